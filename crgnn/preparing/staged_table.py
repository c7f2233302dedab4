"""A node table in a working file, to be read a piece or a column at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from crgnn.preparing.workspace import Workspace
from crgnn.runtime.blocks import sampled_rows
from crgnn.runtime.progress import Progress
from crgnn.tables.table import Table

_FIRST_ROWS = 1000  # They show whether a column only counts the rows.


class StagedTable:
    """`pieces` gives the rows. It is called again only to find the place of a bad cell."""

    def __init__(
        self, pieces: Callable[[], Iterator[Table]], workspace: Workspace, expected_rows: int
    ) -> None:
        self._pieces, self._workspace, self.count = pieces, workspace, 0
        self._bytes: Any = 0  # Of each column.
        self._path, self._offsets = workspace.new_file("nodes"), list[np.ndarray]()
        progress = Progress("reading the nodes", expected_rows)
        # An Arrow message for each column of each piece. Parquet would keep a kilobyte for each.
        with self._path.open("wb") as file:
            for piece in pieces():
                self._form, self.count = replace(piece, columns=[]), self.count + len(piece)
                columns = [_storable(piece, at) for at in range(len(piece.columns))]
                self._schemas = [own.schema for own in columns]
                self._bytes += np.array([own.nbytes for own in columns])
                self._offsets.append(
                    np.cumsum([file.tell(), *(file.write(own.serialize()) for own in columns)])
                )
                progress.advance(len(piece))

    @property
    def rows_a_piece(self) -> int:
        return max(int(self._workspace.piece_bytes * self.count / (self._bytes.sum() or 1)), 1)

    @property
    def widest_cell(self) -> float:
        """The mean bytes of a cell in the largest column."""
        return float(self._bytes.max() / self.count)

    def pieces(self) -> Iterator[Table]:
        first = 0
        for offsets in self._offsets:
            columns = [self._read(at, [offsets]) for at in range(len(self._schemas))]
            yield (piece := self._table(columns, first))
            first += len(piece)

    def by_columns(self) -> Table:
        """Unless it is small, each column is read when it is used, and not kept."""
        columns = _Columns(len(self._schemas), lambda at: self._read(at, self._offsets))
        return self._table(list(columns) if self.count <= self.rows_a_piece else columns, 0)

    def _read(self, at: int, pieces: list[np.ndarray]) -> pa.ChunkedArray:
        with pa.OSFile(str(self._path)) as file:
            messages = (file.read_at(own[at + 1] - own[at], own[at]) for own in pieces)
            batches = (
                pa.ipc.read_record_batch(pa.py_buffer(own), self._schemas[at]) for own in messages
            )
            return pa.chunked_array([batch[0] for batch in batches])

    def changed(self, change: Callable[[Table], Table]) -> "StagedTable":
        """`change` gets each piece, whose `first_place` is the number of its first row."""

        def pieces() -> Iterator[Table]:
            return filter(len, map(change, self.pieces()))

        return StagedTable(pieces, self._workspace, self.count)

    def keep(self, wanted: np.ndarray) -> "StagedTable":
        if wanted.all():
            return self
        return self.changed(lambda piece: piece.keep(wanted[piece.first_place :][: len(piece)]))

    def take(self, rows: np.ndarray) -> Table:
        """In memory. The rows ascend."""
        parts = []
        for piece in self.pieces():
            inside = slice(*np.searchsorted(rows, piece.first_place + np.array([0, len(piece)])))
            parts.append(as_arrow(piece).take(rows[inside] - piece.first_place))
        columns = pa.concat_tables(parts).combine_chunks().columns
        return replace(self._table(columns, 0), places=rows)

    def sampled_rows(self, most: float) -> np.ndarray:
        """With the first rows and the last."""
        if self.count <= most:
            return np.arange(self.count)
        ends = [*range(min(_FIRST_ROWS, self.count)), self.count - 1]
        return np.union1d(ends, sampled_rows(self.count, int(most)))

    def padded(self, rows: int) -> "StagedTable":
        """With so many empty rows at its end."""

        def pieces() -> Iterator[Table]:
            for piece in self.pieces():
                yield piece
            for start in range(0, rows, step := self.rows_a_piece):
                empty = [pa.nulls(min(step, rows - start), cells.type) for cells in piece.columns]
                yield self._table(
                    [pa.chunked_array([cells]) for cells in empty], self.count + start
                )

        return StagedTable(pieces, self._workspace, self.count + rows) if rows else self

    def _table(self, columns: Any, first: int) -> Table:
        place: Any = {"locate": self._locate, "first_place": first, "places": None}
        return replace(self._form, columns=columns, files=(), **place)

    def _locate(self, place: int) -> str | None:
        for piece in self._pieces():
            if place < len(piece):
                return piece.where(place)
            place -= len(piece)
        return None


def as_arrow(table: Table) -> pa.Table:
    """Its columns are named by their places, since a header may repeat a name."""
    return pa.table(table.columns, list(map(str, range(len(table.columns)))))


def _storable(table: Table, at: int) -> pa.RecordBatch:
    """Nothing reads the cells of a column of records or bytes."""
    cells = (
        pa.nulls(len(table), pa.binary())
        if table.is_opaque(at)
        else table.columns[at].combine_chunks()
    )
    return pa.record_batch([cells], [""])


class _Columns(Sequence[pa.ChunkedArray]):
    def __init__(self, count: int, read: Callable[[int], pa.ChunkedArray]) -> None:
        self._count, self._read = count, lru_cache(2)(read)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, at: Any) -> Any:
        return self._read(range(self._count)[at])
