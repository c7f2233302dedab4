"""A table that is larger than memory, a piece at a time.

Its first rows, the *head*, settle what the columns are. Every piece then gets the head's form.
"""

import gzip
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet

from crgnn.runtime.progress import lasting
from crgnn.tables import sources
from crgnn.tables.contents import GZIP, check_is_file, unpacking
from crgnn.tables.file_sets import partitions_of
from crgnn.tables.table import Table, folded
from crgnn.tables.text import LONGEST_ROW, head_of, read_text_table
from crgnn.tables.whole_columns import ColumnTypes

_LINE = re.compile(r"(?<=[,:] line )\d+")
_RECORDS = re.compile(rb"(\xef\xbb\xbf)?\s*\{.*\}\s*\n\s*\{")
# Up to a quote that opens a cell and is not closed. One as in 5" disk opens nothing.
_OPENING = rb"(?:(?<![^,;|\t\x01\n\xbf])|(?<=[,;|\t] ))"
_CLOSED = re.compile(rb'(?:[^"]++|%b"(?:[^"]++|"")*+"|(?!%b)")*+' % (_OPENING, _OPENING))
_BYTES_A_CELL, _FEW_ROWS, _JSON_BYTES = 16, 1024, 1 << 21


@dataclass(frozen=True)
class TableFile:
    path: Path
    suffix: str
    keyed: bool
    separator: str | None

    def pieces(self, size: int, notes: list[str]) -> Iterator[tuple[Table, float]]:
        """Of about `size` bytes, each with the share of the file that has then been read."""
        check_is_file(self.path)
        sources.check_is_a_table(self.path, self.suffix)
        with self.path.open("rb") as file:
            start = file.read(4)
        if start == sources.PARQUET or (self.suffix == ".parquet" and not start.startswith(GZIP)):
            return self._parquet_pieces(size) if start else self._whole(notes)
        return self._line_pieces(size, notes)

    def _whole(self, notes: list[str]) -> Iterator[tuple[Table, float]]:
        path, suffix = self.path, self.suffix
        yield sources.read_table(path, suffix, notes, keyed=self.keyed, separator=self.separator), 1

    @cached_property
    def _parquet_types(self) -> ColumnTypes:
        types = ColumnTypes()
        with self._parquet() as file:
            lists = [own.name for own in file.schema_arrow if sources.holds_vectors(own.type)]
            for batch in file.iter_batches(_FEW_ROWS, columns=lists) if lists else ():
                types.see(list(zip(batch.column_names, batch.columns, strict=True)))
        return types

    @contextmanager
    def _parquet(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        with (
            sources.reading_parquet(self.path),
            pyarrow.parquet.ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False) as file,
        ):
            yield file

    def _parquet_pieces(self, size: int) -> Iterator[tuple[Table, float]]:
        with self._parquet() as file:
            if not (total := file.metadata.num_rows):
                yield from self._whole([])
                return
            few, first = next(file.iter_batches(_FEW_ROWS)), 0  # How large are rows once unpacked?
            row_bytes = max(few.nbytes // len(few), _BYTES_A_CELL * few.num_columns)
            for batch in file.iter_batches(max(size // row_bytes, 1)):
                rows = pa.Table.from_batches([batch], file.schema_arrow)
                cells, levels = sources.cells_of_parquet(rows, self.keyed, first, total)
                table = sources.table_of(str(self.path), self._parquet_types.settled(cells), levels)
                yield replace(table, first_place=first), (first := first + len(rows)) / total

    def _line_pieces(self, size: int, notes: list[str]) -> Iterator[tuple[Table, float]]:
        data, _, done = next(self._stretches(size))
        is_json = self.suffix in sources.JSON
        if done == 1 or data.startswith(sources.PARQUET) or (is_json and not _RECORDS.match(data)):
            return self._whole(notes)
        return self._json_pieces(size) if is_json else self._text_pieces(size, notes)

    def _stretches(self, size: int) -> Iterator[tuple[bytes, int, float]]:
        """Whole rows, with the number of lines before them and the share that has been read."""
        length, lines, done = self.path.stat().st_size, 0, 0.0
        with self.path.open("rb") as raw, unpacking(self.path):
            file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(GZIP) else raw
            while done < 1:
                data = _whole_rows(file, size, quoted=self.suffix not in sources.JSON)
                done = min(raw.tell(), length - 1) / length if file.peek(1) else 1
                if done < 1 and not data.endswith(b"\n"):
                    raise ValueError(
                        f"{self.path} has {LONGEST_ROW >> 20} MB without a line feed: save it with "
                        "one at the end of each row"
                    )
                yield data, lines, done
                lines += data.count(b"\n")

    def _records(self, size: int) -> Iterator[tuple[sources.NamedCells, int, float]]:
        for data, lines, done in self._stretches(size):
            with _counting_from(lines):
                cells = [] if data.isspace() else sources.json_cells(self.path, data)
            yield cells, lines, done

    @cached_property
    def _json_types(self) -> ColumnTypes:
        """They take a pass of their own, since any record may bring a new column or type."""
        types = ColumnTypes()
        with lasting(f"looking through {self.path}"):
            for cells, _, _ in self._records(_JSON_BYTES):
                types.see(cells)
        return types

    def _json_pieces(self, size: int) -> Iterator[tuple[Table, float]]:
        for cells, lines, done in self._records(size):
            cells = self._json_types.settled(self._json_types.with_every_column(cells))
            yield replace(sources.table_of(str(self.path), cells), first_place=lines), done

    def _text_pieces(self, size: int, notes: list[str]) -> Iterator[tuple[Table, float]]:
        """Under the file's first lines, every piece is parsed by the same rules."""
        top, top_rows = b"", 0
        for data, lines, done in self._stretches(size):
            table = self._parsed(top + data, lines - top.count(b"\n"), notes)
            yield table.slice(top_rows, len(table)), done
            if not top:
                top = _whole_rows(io.BytesIO(data), len("".join(head_of(data)).encode()), True)
                top_rows = len(self._parsed(top, 0, []))

    def _parsed(self, data: bytes, skipped: int, notes: list[str]) -> Table:
        """`skipped` lines of the file lie before those that are new in the data."""
        said: list[str] = []
        with _counting_from(skipped):
            table = read_text_table(self.path, data, self.separator, said, again=lambda: data)
        notes += [line for line in (_shifted(own, skipped) for own in said) if line not in notes]
        locate = table.locate
        return replace(table, locate=lambda at: _shifted((locate and locate(at)) or "", skipped))


def _shifted(message: str, lines: int) -> str:
    return _LINE.sub(lambda line: str(int(line[0]) + lines), message, count=1)


@contextmanager
def _counting_from(lines: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise type(error)(_shifted(str(error), lines)) from None


def _whole_rows(file: IO[bytes], size: int, quoted: bool) -> bytes:
    """They end outside quotes."""
    data, settled = bytearray(file.read(size) + file.readline(LONGEST_ROW)), 0
    while quoted and b'"' in data and len(data) < size + LONGEST_ROW:
        settled = _CLOSED.match(data, settled).end()  # type: ignore[union-attr]
        longer = (len(data) - settled) // 2  # So that a long cell is not searched for each line.
        if settled == len(data) or not (more := file.read(longer) + file.readline(LONGEST_ROW)):
            break
        data += more
    return bytes(data)


def pieces_of(head: Table, size: int, notes: list[str]) -> Iterator[Table]:
    """All the rows of a table whose header is settled."""
    if not head.files:
        yield head
    for file in head.files:
        for at, (piece, _) in enumerate(file.pieces(size, notes)):
            if len(piece) and len(piece := _like(head, piece, file.path, is_first=not at)):
                yield piece


def _like(head: Table, piece: Table, path: Path, is_first: bool) -> Table:
    if piece.header is None and head.header is not None:
        own = head.header[: len(piece.columns)]
        if is_first and list(map(folded, piece.row(0))) == list(map(folded, own)):
            piece = piece.under_first_row()
        else:
            piece = replace(piece.keep(~piece.rows_equal_to(own)), header=own)
    columns = piece.columns
    if head.header is not None and piece.header != head.header:
        values = partitions_of(path)
        columns = [
            piece.columns[piece.find(name)]
            if folded(name) in piece.positions
            else pa.chunked_array([pa.repeat(values.get(name), len(piece))])
            for name in head.names
        ]
    # The heads of the files, joined, have a type that serves them all.
    cast = [own.cast(like.type) for own, like in zip(columns, head.columns, strict=True)]
    place: Any = {"locate": piece.where, "first_place": 0, "places": None}
    return replace(head, columns=cast, files=(), **place)
