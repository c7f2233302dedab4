"""A table with a row for each node: a node table, or one of labels."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.tables import names
from crgnn.tables.headers import Columns, nodes_have_header, occurs, settle_header
from crgnn.tables.ids import canonical, count_among, encode, id_cells
from crgnn.tables.table import Column, Table, folded
from crgnn.wording import counted, option, quoted

_SAMPLED_IDS = 1_000


class KeyedTable(NamedTuple):
    table: Table  # With no id twice, unless it was read with its `repeats`.
    id_columns: tuple[int, ...]  # The ids, then any row numbers.
    ids: pa.ChunkedArray


def read_keyed(
    table: Table,
    known_nodes: Columns,
    notes: list[str],
    *,
    header_flag: str,
    header: bool | None,
    id_column: Column | None,
    wanted: list[Column],
    repeats: bool = False,
) -> KeyedTable:
    guess = partial(nodes_have_header, known_nodes=known_nodes, id_column=id_column)
    table = settle_header(table, header_flag, header, wanted, guess)
    if not len(table):
        raise ValueError(f"{table.source} has a header and no rows")
    at = _find_ids(table, known_nodes) if id_column is None else table.find(id_column)
    last = str(table.columns[at][-1].as_py())
    if folded(last).rstrip(":") in ("total", "grand total") and not occurs(last, known_nodes):
        notes.append(f"{table.source}: skipped the last row, {quoted(last)}")
        table = table.keep(np.arange(len(table)) < len(table) - 1)
    notes.append(f"{table.description}; ids in {quoted(table.names[at])}")
    unnamed = table.header is not None and names.is_row_number_name(table.header[0])
    id_columns = (at, 0) if unnamed else (at,)
    table = table if repeats else _without_repeats(table, id_columns, notes)
    return KeyedTable(table, id_columns, id_cells(table, at))


def column_with(table: Table, known_nodes: Columns) -> int | None:
    """The first column that has the most of a sample of the nodes, if any has one."""
    counts = [count_known(table, at, known_nodes) for at in range(len(table.columns))]
    return int(np.argmax(counts)) if any(counts) else None


def count_known(table: Table, at: int, known_nodes: Columns) -> int:
    if table.is_opaque(at):
        return 0
    sample = [cell for cells in known_nodes for cell in cells[:_SAMPLED_IDS].to_pylist()]
    return count_among(sample, table.text(at))


def _find_ids(table: Table, known_nodes: Columns) -> int:
    """The first column, unless it only numbers the rows, or one named id has more of the nodes."""
    header = table.header or []
    if len(header) < 2:
        return 0
    counter = names.is_counter_name(header[0]) and table.counts_rows(0)
    if names.is_id_name(header[0]) and not counter:
        return 0
    first = count_known(table, 0, known_nodes)
    if names.is_row_number_name(header[0]):
        second = count_known(table, 1, known_nodes)
        named = bool(second) and names.may_name_nodes(header[1]) and table.counts_rows(0)
        if named or second >= max(first, 1):
            return 1
    others = (at for at, name in enumerate(header) if at and names.is_id_name(name))
    least = max(first, 1) if counter else first + 1
    return next((at for at in others if count_known(table, at, known_nodes) >= least), 0)


def _without_repeats(table: Table, id_columns: tuple[int, ...], notes: list[str]) -> Table:
    numbers, ids = encode([id_cells(table, id_columns[0])])
    if len(ids) == len(table):
        return table
    firsts = np.unique(numbers, return_index=True)[1][numbers]
    repeats = np.flatnonzero(firsts != np.arange(len(table)))
    check_repeats_agree(table, id_columns, repeats, firsts[repeats])
    notes.append(f"{table.source}: dropped {counted(len(repeats), 'repeated row')}")
    return table.keep(firsts == np.arange(len(table)))


def check_repeats_agree(
    table: Table, id_columns: tuple[int, ...], repeats: np.ndarray, firsts: np.ndarray
) -> None:
    """Each of the rows `repeats` has the id of that one of `firsts`."""
    for at in range(len(table.columns)):
        if at in id_columns or table.is_opaque(at):
            continue
        differ = pc.not_equal(*(canonical(table.text(at).take(r)) for r in (repeats, firsts)))
        if (found := pc.index(differ, True).as_py()) >= 0:
            node = id_cells(table, id_columns[0])[firsts[found]].as_py()
            earlier = table.where(firsts[found]).removeprefix(f"{table.source}, ")
            raise ValueError(
                f"{table.where(repeats[found])}: the id {quoted(node)} is also on {earlier}, with "
                f"another {quoted(table.names[at])}; give each node one row, or name the ids with "
                f"{option('id_column')}"
            )
