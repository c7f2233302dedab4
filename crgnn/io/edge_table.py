"""An edge table's ends and weights."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from crgnn.io.ends import find_ends
from crgnn.io.formats import for_adjacency_lists
from crgnn.io.options import LoadOptions
from crgnn.tables import names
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
    origins: list[pa.DataType]  # Of the columns that the ids came from.
    where: Callable[[int, int], str]  # The place of a row's source (0) or target (1).
    is_edge: np.ndarray | None = None  # A row may only say that a node exists.


def join_edges(tables: list[EdgeTable], notes: list[str]) -> EdgeTable:
    if len(tables) == 1:
        return tables[0]
    sizes = [len(table.ends[0]) for table in tables]
    starts = np.cumsum([0, *sizes])

    def where(row: int, side: int) -> str:
        at = int(np.searchsorted(starts, row, "right")) - 1
        return tables[at].where(row - starts[at], side)

    def joined(arrays: list[np.ndarray | None], dtype: type) -> np.ndarray | None:
        if all(array is None for array in arrays):
            return None
        filled = zip(arrays, sizes, strict=True)
        return np.concatenate([np.ones(n, dtype) if a is None else a for a, n in filled])

    weights = joined([table.weights for table in tables], float)
    if weights is not None and (plain := [t.source for t in tables if t.weights is None]):
        notes.append(f"the edges of {listed(plain)} have no weights, and weigh 1")
    return EdgeTable(
        f"{tables[0].source} and the others",
        [pa.chunked_array([c for t in tables for c in t.ends[s].chunks], TEXT) for s in (0, 1)],
        weights,
        [kind for table in tables for kind in table.origins],
        where,
        joined([table.is_edge for table in tables], bool),
    )


def read_edges(
    table: Table, options: LoadOptions, known_nodes: Columns, notes: list[str]
) -> EdgeTable:
    if len(table.columns) < 2:
        raise ValueError(
            f"{table.source} has one column, and an edge needs a source and a target"
            + for_adjacency_lists()
        )
    roles = ("source_column", "target_column", "weight_column")
    wanted = [column for role in roles for column in options.columns(role)]
    guess = partial(edges_have_header, known_nodes=known_nodes)
    table = settle_header(table, "header", options.header, wanted, guess)
    if not len(table):
        raise ValueError(f"{table.source} has a header and no edges")
    positions, moved = find_ends(table, options, known_nodes)
    ends = [id_cells(table, at) for at in positions]
    source, target = (quoted(table.names[at]) for at in positions)
    notes.append(f"{table.description}; edges from {source} to {target}")

    others = [at for at in range(len(table.columns)) if at not in positions]
    weights = None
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
    return EdgeTable(
        table.source, ends, weights, origins, lambda row, side: table.where(row, positions[side])
    )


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
