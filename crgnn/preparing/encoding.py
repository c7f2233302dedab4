"""A staged node table's features. The encoder is fitted by columns, and applied by pieces."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.features.columns import Column
from crgnn.features.kinds import Kind
from crgnn.features.node_table import with_matrix
from crgnn.features.table_encoder import TableEncoder, spread_vectors
from crgnn.preparing.contents import TypeContents, stored_table
from crgnn.preparing.matrix import GivenMatrix
from crgnn.preparing.staged_table import StagedTable, as_arrow
from crgnn.tables.numbers import holds_numbers
from crgnn.tables.table import Table
from crgnn.tables.whole_columns import below, deciding_row

_TOP_ROWS = 500
# Of the work on one column: for each row, and times the size of its cells.
_BYTES_A_ROW, _COPIES_OF_A_CELL = 32, 10


def rows_to_fit(staged: StagedTable, room: int) -> np.ndarray:
    """A mask: all of them, if one column at a time leaves room for that."""
    most = room / (_BYTES_A_ROW + _COPIES_OF_A_CELL * staged.widest_cell)
    wanted = np.full(staged.count, staged.count <= most)
    if staged.count > most:
        wanted[staged.sampled_rows(most)] = True
    return wanted


def add_features(
    contents: TypeContents,
    staged: StagedTable,
    fitted: StagedTable,
    kinds: dict[int, Kind],
    matrix: GivenMatrix | None,
) -> None:
    """With the table's cells. The encoder is fitted on the rows of `fitted`."""
    top = staged.take(np.union1d(staged.sampled_rows(_TOP_ROWS), _deciding_rows(staged, kinds)))
    if Kind.VECTOR in kinds.values():
        is_whole, staged = fitted is staged, _with_elements(staged, top, kinds)
        fitted = staged if is_whole else _with_elements(fitted, top, kinds)
        top, kinds = spread_vectors(top, kinds)
    notes: list[str] = []
    encoder = TableEncoder.fit(_Unkept(fitted.by_columns()), kinds, notes)
    contents.table = stored_table(top, kinds, encoder, notes)
    contents.cells = map(as_arrow, staged.pieces())
    if encoder:
        contents.features = _encoded(staged, top, encoder, matrix, notes)
        contents.width += encoder.width
        contents.are_sparse |= sp.issparse(encoder.encode(top, {})[0])


def _deciding_rows(staged: StagedTable, kinds: dict[int, Kind]) -> np.ndarray:
    rows, open_columns = [], [at for at, kind in kinds.items() if kind in (Kind.NUMBER, Kind.DATE)]
    for piece in staged.pieces():
        worded = (at for at in open_columns if not holds_numbers(piece.columns[at]))
        found = {at: deciding_row(piece, at, kinds[at] is Kind.DATE) for at in worded}
        rows += [piece.first_place + row for row in found.values() if row is not None]
        if not (open_columns := [at for at, row in found.items() if row is None]):
            break
    return np.array(rows, np.int64)


def _with_elements(staged: StagedTable, top: Table, kinds: dict[int, Kind]) -> StagedTable:
    def spread(piece: Table) -> Table:
        return spread_vectors(below(top, piece), kinds)[0].slice(len(top), len(top) + len(piece))

    return staged.changed(spread)


def _encoded(
    staged: StagedTable,
    top: Table,
    encoder: TableEncoder,
    matrix: GivenMatrix | None,
    notes: list[str],
) -> Iterator[Any]:
    """The notes on the gaps come after the last piece."""
    of_top = np.array(encoder.encode(top, {})[1])
    gaps = np.zeros_like(of_top)
    for whole in staged.pieces():
        step = matrix.step if matrix else len(whole)
        for piece in (whole.slice(start, start + step) for start in range(0, len(whole), step)):
            x, counts = encoder.encode(below(top, piece), {})
            gaps += counts - of_top
            rows = piece.first_place, piece.first_place + len(piece)
            yield with_matrix(x[len(top) :], matrix.take(*rows) if matrix else None)
    notes += encoder.notes_on(gaps.tolist())


class _Unkept(Mapping[int, Column]):
    """A table's columns, each parsed afresh when it is asked for."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def __getitem__(self, at: int) -> Column:
        return Column(self._table, at)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self._table.columns)
