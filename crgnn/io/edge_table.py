"""An edge table's ends, weights, relations and times."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.graph.relations import UNNAMED
from crgnn.io.ends import find_ends
from crgnn.io.formats import for_adjacency_lists
from crgnn.io.options import EDGE_COLUMN_OPTIONS, LoadOptions
from crgnn.io.sides import with_ends_named_by_types
from crgnn.tables import dates, names
from crgnn.tables.evidence import UNIX_TIMES
from crgnn.tables.headers import Columns, edges_have_header, settle_header
from crgnn.tables.ids import id_cells
from crgnn.tables.numbers import is_number, read_numbers
from crgnn.tables.table import TEXT, Table
from crgnn.wording import listed, option, quoted


class EdgeTable(NamedTuple):
    source: str
    ends: list[pa.ChunkedArray]
    weights: np.ndarray | None
    origins: list[pa.DataType]  # Of the columns that the ids came from: an end after the other.
    where: Callable[[int, int], str]  # The place of a row's source (0) or target (1).
    is_edge: np.ndarray | None = None  # A row may only say that a node exists.
    times: np.ndarray | None = None
    relations: pa.ChunkedArray | None = None  # The name of each row's.
    end_names: tuple[str, str] | None = None  # From the header.

    def one_end(self, side: int) -> "EdgeTable":
        origins, where = self.origins[side::2], lambda row, _: self.where(row, side)
        return EdgeTable(self.source, [self.ends[side]], None, origins, where)


def join_edges(tables: list[EdgeTable], notes: list[str]) -> EdgeTable:
    if len(tables) == 1:
        return tables[0]
    sizes = [len(table.ends[0]) for table in tables]
    starts = np.cumsum([0, *sizes])

    def where(row: int, side: int) -> str:
        at = int(np.searchsorted(starts, row, "right")) - 1
        return tables[at].where(row - starts[at], side)

    def joined(arrays: list[np.ndarray | None], fill: float) -> np.ndarray | None:
        if all(array is None for array in arrays):
            return None
        filled = zip(arrays, sizes, strict=True)
        return np.concatenate([np.full(n, fill) if a is None else a for a, n in filled])

    weights = joined([table.weights for table in tables], 1.0)
    if weights is not None and (plain := [t.source for t in tables if t.weights is None]):
        notes.append(f"the edges of {listed(plain)} have no weights, and weigh 1")
    relations = None
    if any(table.relations is not None for table in tables):
        unnamed = (pa.chunked_array([pa.repeat(pa.scalar(UNNAMED, TEXT), n)]) for n in sizes)
        named = zip(tables, unnamed, strict=True)
        relations = _end_to_end([none if t.relations is None else t.relations for t, none in named])
    return EdgeTable(
        f"{tables[0].source} and the others",
        [_end_to_end(cells) for cells in zip(*(table.ends for table in tables), strict=True)],
        weights,
        [kind for table in tables for kind in table.origins],
        where,
        joined([table.is_edge for table in tables], True),
        joined([table.times for table in tables], np.nan),
        relations,
        tables[0].end_names,
    )


def _end_to_end(columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    return pa.chunked_array([chunk for cells in columns for chunk in cells.chunks], TEXT)


def read_edges(
    table: Table, options: LoadOptions, known_nodes: Columns, notes: list[str]
) -> EdgeTable:
    if len(table.columns) < 2:
        raise ValueError(
            f"{table.source} has one column, and an edge needs a source and a target"
            + for_adjacency_lists()
        )
    wanted = [column for role in EDGE_COLUMN_OPTIONS for column in options.columns(role)]
    guess = partial(edges_have_header, known_nodes=known_nodes)
    table = settle_header(table, "header", options.header, wanted, guess)
    if not len(table):
        raise ValueError(f"{table.source} has a header and no edges")
    positions, moved = find_ends(table, with_ends_named_by_types(table, options), known_nodes)
    ends = [id_cells(table, at) for at in positions]
    source, target = (quoted(table.names[at]) for at in positions)
    notes.append(f"{table.description}; edges from {source} to {target}")

    others = [at for at in range(len(table.columns)) if at not in positions]
    weights = times = relations = None
    if (at := _find_relations(table, options, positions)) is not None:
        relations = pc.if_else(pc.equal(table.text(at), ""), UNNAMED, table.text(at))
        notes.append(f"relations in {quoted(table.names[at])}")
        others.remove(at)
    if options.time_column is not None:
        times = _read_times(table, at := table.find(options.time_column))
        notes.append(f"times: {quoted(table.names[at])}")
        others.remove(at)
    # A column that gave way to the ends is no weight either.
    later = [at for at in others if not moved or table.header or at > max(positions)]
    if (at := _find_weights(table, options, later)) is not None:
        weights = _read_weights(table, at)
        notes.append(f"weights: {quoted(table.names[at])}")
        others.remove(at)
    if others:
        hint = f"; {option('weight_column')} names weights" * (weights is None and options.weights)
        hint += for_adjacency_lists() * (not table.header and not moved)
        notes.append(f"ignored the edge columns {listed([table.names[at] for at in others])}{hint}")
    origins = [table.columns[at].type for at in positions]
    end_names = (table.names[positions[0]], table.names[positions[1]]) if table.header else None

    def where(row: int, side: int) -> str:
        return table.where(row, positions[side])

    return EdgeTable(table.source, ends, weights, origins, where, None, times, relations, end_names)


def _find_relations(table: Table, options: LoadOptions, ends: tuple[int, int]) -> int | None:
    """In triples, words stand between the ends."""
    if options.relation_column is not None:
        return table.find(options.relation_column)
    between = min(ends) + 1
    if between + 1 != max(ends) or table.is_opaque(between):
        return None
    if any(table.find(c) == between for role in EDGE_COLUMN_OPTIONS for c in options.columns(role)):
        return None
    if table.header:
        return between if names.is_relation_name(table.names[between]) else None
    cells = table.text(between)
    sample = cells[:100].to_pylist()
    worded = not any(is_number(cell) or dates.names_a_time(cell) for cell in sample)
    return between if worded and 2 * len(cells.unique()) <= len(cells) else None


def _read_times(table: Table, at: int) -> np.ndarray:
    """Numbers, such as years or Unix times, or dates."""
    cells = table.columns[at]
    if pa.types.is_timestamp(cells.type):
        times = cells.cast(pa.timestamp("us", cells.type.tz), safe=False).cast(pa.int64())
        times = times.to_numpy() / 1e6
    elif any(map(dates.has_shape_of_date, table.text(at)[:100].to_pylist())):
        times = dates.read_dates(table, at, to_the_second=True)
    else:
        times = read_numbers(table, at, "; a time is a number or a date")
    if np.isnan(times).any():
        raise ValueError(f"{table.where(int(np.isnan(times).argmax()), at)}: the time is missing")
    return times


def _find_weights(table: Table, options: LoadOptions, others: list[int]) -> int | None:
    if options.weight_column is not None:
        return table.find(options.weight_column)
    if not options.weights:
        return None
    if table.header:
        return next((at for at in others if names.is_weight_name(table.names[at])), None)
    # With no names to go by: the only other column, unless it holds words or SNAP's timestamps.
    samples = {at: table.text(at)[:100].to_pylist() for at in others}
    filled = [at for at, cells in samples.items() if any(cells)]
    if len(filled) != 1:
        return None
    cells = samples[filled[0]]
    times = all(cell.isdecimal() and float(cell) > UNIX_TIMES[0] for cell in cells)
    return filled[0] if 2 * sum(map(is_number, cells)) >= len(cells) and not times else None


def _read_weights(table: Table, at: int) -> np.ndarray:
    advice = f"; {option('weights', False)} ignores the column"
    weights = read_numbers(table, at, advice)
    bad = ~(weights >= 0)
    if bad.any():
        row = int(bad.argmax())
        fault = "is missing" if np.isnan(weights[row]) else f"{weights[row]:g} is negative"
        raise ValueError(f"{table.where(row, at)}: the weight {fault}{advice}")
    return weights
