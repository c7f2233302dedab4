"""A node table in a working file, with one row for each id."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from crgnn.io.keyed_table import KeyedTable, check_repeats_agree
from crgnn.preparing.numbering import Numbering
from crgnn.preparing.staged_table import StagedTable
from crgnn.preparing.workspace import Workspace
from crgnn.runtime.progress import counting
from crgnn.tables.ids import fits_int64, id_cells
from crgnn.tables.pieces import pieces_of
from crgnn.tables.table import Table
from crgnn.wording import counted

_PIECES_COMPARED = 4  # Each comparison takes a pass over the table.

# From a table, whether it has a header if that is known, and the notes.
FindIds = Callable[[Table, bool | None, list[str]], KeyedTable]


class NodeRows(NamedTuple):
    staged: StagedTable
    sample: KeyedTable


def read_rows(
    head: Table, find_ids: FindIds, numbering: Numbering, workspace: Workspace, notes: list[str]
) -> NodeRows:
    """The head settles the header, and a sample of the rows the ids, which `numbering` learns."""
    if find_ids(head, None, []).table.header != head.header:
        head = head.under_first_row()
    expected = head.expected_rows or len(head)
    staged = StagedTable(lambda: pieces_of(head, workspace.piece_bytes, notes), workspace, expected)
    some, said = staged.take(staged.sampled_rows(staged.rows_a_piece)), list[str]()
    sample = find_ids(some, head.header is not None, said)
    if len(sample.table) < len(some):  # A last row of totals.
        staged = staged.keep(np.arange(staged.count) < staged.count - 1)
    rows, every = (f": {counted(count, 'row')}" for count in (len(sample.table), staged.count))
    notes += [line.replace(rows, every, 1) for line in said]

    _tell_the_ids(staged, sample, numbering)
    with workspace.database() as database:
        repeats, firsts = numbering.repeats(database)
    if len(repeats):
        staged = _without(repeats, firsts, staged, sample)
        _tell_the_ids(staged, sample, numbering)
        notes.append(f"{head.source}: dropped {counted(len(repeats), 'repeated row')}")
    return NodeRows(staged, sample)


def _tell_the_ids(staged: StagedTable, sample: KeyedTable, numbering: Numbering) -> None:
    at = sample.id_columns[0]
    ids = (id_cells(piece, at, or_integers=True) for piece in staged.pieces())
    numbering.know(ids, fits_int64(sample.table.columns[at].type))


def _without(
    repeats: np.ndarray, firsts: np.ndarray, staged: StagedTable, sample: KeyedTable
) -> StagedTable:
    step = _PIECES_COMPARED * staged.rows_a_piece
    for start in counting("comparing repeated rows", range(0, len(repeats), step)):
        pairs = [rows[start : start + step] for rows in (repeats, firsts)]
        rows, places = np.unique(np.concatenate(pairs), return_inverse=True)
        check_repeats_agree(staged.take(rows), sample.id_columns, *np.split(places, 2))
    wanted = np.ones(staged.count, bool)
    wanted[repeats] = False
    return staged.keep(wanted)
