"""An edge table's ends, weights, relations and times."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.graph.relations import UNNAMED
from crgnn.io.ends import find_ends
from crgnn.io.formats import for_adjacency_lists
from crgnn.io.options import EDGE_COLUMN_OPTIONS, LoadOptions
from crgnn.io.sides import are_crossed, with_ends_named_by_types
from crgnn.tables import dates, names
from crgnn.tables.evidence import UNIX_TIMES
from crgnn.tables.headers import Columns, edges_have_header, settle_header
from crgnn.tables.ids import id_cells
from crgnn.tables.numbers import is_number, read_numbers
from crgnn.tables.pieces import pieces_of
from crgnn.tables.table import TEXT, Table
from crgnn.tables.whole_columns import below, deciding_row, undecided_row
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
    # If these rows are only the head of larger tables: all the rows, in pieces of so many bytes.
    pieces: Callable[[int], Iterator["EdgeTable"]] | None = None
    expected_rows: int = 0

    def in_pieces(self, size: int) -> Iterator["EdgeTable"]:
        """The ids of a piece may be integers, where the file has those."""
        return self.pieces(size) if self.pieces else iter([self])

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
        lambda size: (piece for table in tables for piece in table.in_pieces(size)),
        sum(table.expected_rows for table in tables),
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
    if are_crossed((table.names[positions[0]], table.names[positions[1]]), options):
        positions = positions[1], positions[0]
    ends = [id_cells(table, at) for at in positions]
    source, target = (quoted(table.names[at]) for at in positions)
    notes.append(f"{table.description}; edges from {source} to {target}")

    others = [at for at in range(len(table.columns)) if at not in positions]
    found: dict[str, int] = {}
    if (at := _find_relations(table, options, positions)) is not None:
        notes.append(f"relations in {quoted(table.names[at])}")
        others.remove(found.setdefault("relations", at))
    if options.time_column is not None:
        at = table.find(options.time_column)
        notes.append(f"times: {quoted(table.names[at])}")
        others.remove(found.setdefault("times", at))
    # A column that gave way to the ends is no weight either.
    later = [at for at in others if not moved or table.header or at > max(positions)]
    if (at := _find_weights(table, options, later)) is not None:
        notes.append(f"weights: {quoted(table.names[at])}")
        others.remove(found.setdefault("weights", at))
    if others:
        hint = f"; {option('weight_column')} names weights"
        hint *= "weights" not in found and options.weights
        hint += for_adjacency_lists() * (not table.header and not moved)
        notes.append(f"ignored the edge columns {listed([table.names[at] for at in others])}{hint}")

    end_names = (table.names[positions[0]], table.names[positions[1]]) if table.header else None

    def edges_of(rows: Table, ends: list[pa.ChunkedArray], cells: dict[str, Any]) -> EdgeTable:
        return EdgeTable(
            table.source,
            ends,
            cells.pop("weights", None),
            origins=[table.columns[at].type for at in positions],
            where=lambda row, side: rows.where(row, positions[side]),
            end_names=end_names,
            **cells,
        )

    def pieces(size: int) -> Iterator[EdgeTable]:
        columns = {role: _InPieces(table, at, _READERS[role]) for role, at in found.items()}
        for rows in pieces_of(table, size, notes):
            ends = [id_cells(rows, at, or_integers=True) for at in positions]
            yield edges_of(rows, ends, {role: own.read(rows) for role, own in columns.items()})

    head = edges_of(table, ends, {role: _READERS[role](table, at) for role, at in found.items()})
    return head._replace(pieces=pieces, expected_rows=table.expected_rows or len(table))


class _InPieces:
    """Reads a column's pieces under the cells that have shown its form so far."""

    def __init__(self, head: Table, at: int, read: Callable[[Table, int], Any]) -> None:
        self._at, self._read = at, read
        self._top = self._telling(head)

    def read(self, piece: Table) -> Any:
        top, at = self._top, self._at
        values = self._read(joined := below(top, piece), at)
        if len(top) and not np.array_equal(values[: len(top)], self._read(top, at)):
            raise ValueError(
                f"{top.where(0, at)}: {quoted(top.columns[at][0].as_py())} may have a decimal mark "
                f"or one for thousands, and only later rows show which: pass {option('decimal')}"
            )
        self._top = self._telling(joined)
        return values[len(top) :]

    def _telling(self, table: Table) -> Table:
        rows = []
        if self._read is not _read_relations and not table.is_opaque(self._at):
            is_date = self._read is _read_times and _has_dates(table.slice(0, 100), self._at)
            rows = [undecided_row(table, self._at), deciding_row(table, self._at, is_date)]
        found = table.take(np.array([row for row in rows if row is not None], np.int64))
        # Without its lines, which would keep every piece in memory.
        return replace(
            found, locate=partial(_anywhere_in, table.source), first_place=0, places=None
        )


def _anywhere_in(source: str, place: int) -> str:
    return source


def _find_relations(table: Table, options: LoadOptions, ends: tuple[int, int]) -> int | None:
    """In triples, words stand between the ends. Naming the ends leaves them out."""
    if options.relation_column is not None:
        return table.find(options.relation_column)
    between = min(ends) + 1
    if between + 1 != max(ends) or table.is_opaque(between):
        return None
    named = [table.find(c) for role in EDGE_COLUMN_OPTIONS for c in options.columns(role)]
    if not {between, *ends}.isdisjoint(named):
        return None
    if table.header:
        return between if names.is_relation_name(table.names[between]) else None
    cells = table.text(between)
    sample = cells[:100].to_pylist()
    worded = not any(is_number(cell) or dates.names_a_time(cell) for cell in sample)
    return between if worded and 2 * len(cells.unique()) <= len(cells) else None


def _read_relations(table: Table, at: int) -> pa.ChunkedArray:
    cells = pa.chunked_array([table.text(at).combine_chunks()])  # if_else may spoil sliced text.
    return pc.if_else(pc.equal(cells, ""), UNNAMED, cells)


def _has_dates(table: Table, at: int) -> bool:
    return any(map(dates.has_shape_of_date, table.text(at)[:100].to_pylist()))


def _read_times(table: Table, at: int) -> np.ndarray:
    """Numbers, such as years or Unix times, or dates."""
    cells = table.columns[at]
    if pa.types.is_timestamp(cells.type):
        times = cells.cast(pa.timestamp("us", cells.type.tz), safe=False).cast(pa.int64())
        times = times.to_numpy() / 1e6
    elif _has_dates(table, at):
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


_READERS = {"relations": _read_relations, "times": _read_times, "weights": _read_weights}
