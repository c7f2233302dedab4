"""A table that is larger than memory, a piece at a time.

Its first rows, the *head*, settle what the columns are. Every piece then gets the head's form.
"""

import gzip
import io
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet

from crgnn.tables import sources
from crgnn.tables.contents import GZIP, check_is_file, unpacking
from crgnn.tables.file_sets import partitions_of
from crgnn.tables.table import Table, folded
from crgnn.tables.text import LONGEST_ROW, head_of, read_text_table
from crgnn.wording import listed, quoted

_LINE = re.compile(r"(?<=[,:] line )\d+")
_BYTES_A_CELL = 16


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
        return self._line_pieces(size, notes, packed=start.startswith(GZIP))

    def _whole(self, notes: list[str]) -> Iterator[tuple[Table, float]]:
        path, suffix = self.path, self.suffix
        yield sources.read_table(path, suffix, notes, keyed=self.keyed, separator=self.separator), 1

    def _parquet_pieces(self, size: int) -> Iterator[tuple[Table, float]]:
        with (
            sources.reading_parquet(self.path),
            pyarrow.parquet.ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False) as file,
        ):
            if not (total := file.metadata.num_rows):
                yield from self._whole([])
                return
            few, first = next(file.iter_batches(256)), 0  # How large are rows once unpacked?
            row_bytes = max(few.nbytes // len(few), _BYTES_A_CELL * few.num_columns)
            for batch in file.iter_batches(max(size // row_bytes, 1)):
                rows = pa.Table.from_batches([batch], file.schema_arrow)
                cells = sources.cells_of_parquet(rows, self.keyed, first, total)
                table = replace(sources.table_of(str(self.path), *cells), first_place=first)
                yield table, (first := first + len(rows)) / total

    def _line_pieces(
        self, size: int, notes: list[str], packed: bool
    ) -> Iterator[tuple[Table, float]]:
        is_json, length = self.suffix in sources.JSON, self.path.stat().st_size
        with ExitStack() as files, unpacking(self.path):
            raw = files.enter_context(self.path.open("rb"))
            file: Any = files.enter_context(gzip.open(raw)) if packed else raw
            data, lines, top, top_rows = _whole_rows(file, size), 0, b"", 0
            records = re.match(rb"(\xef\xbb\xbf)?\s*\{.*\}\s*\n\s*\{", data)
            if not file.peek(1) or (is_json and not records) or data.startswith(sources.PARQUET):
                yield from self._whole(notes)
                return
            while data:
                # Under the file's first lines, every piece is parsed by the same rules.
                table = self._parsed(top + data, lines - top.count(b"\n"), notes)
                done = min(raw.tell(), length - 1) / length if file.peek(1) else 1
                yield table.slice(top_rows, len(table)), done
                if not top and not is_json:
                    top = _top_of(data)
                    top_rows = len(self._parsed(top, 0, []))
                lines += data.count(b"\n")
                data = _whole_rows(file, size)

    def _parsed(self, data: bytes, skipped: int, notes: list[str]) -> Table:
        """`skipped` lines of the file lie before those that are new in the data."""
        shifted = partial(_LINE.sub, lambda line: str(int(line[0]) + skipped), count=1)
        said: list[str] = []
        try:
            if self.suffix in sources.JSON:
                table = sources.table_of(str(self.path), sources.json_cells(self.path, data))
                return replace(table, first_place=skipped)
            table = read_text_table(self.path, data, self.separator, said, again=lambda: data)
        except ValueError as error:
            raise type(error)(shifted(str(error))) from None
        notes += [line for line in map(shifted, said) if line not in notes]
        locate = table.locate
        return replace(table, locate=lambda place: shifted((locate and locate(place)) or ""))


def _whole_rows(file: IO[bytes], size: int) -> bytes:
    """They end outside quotes. A stray quote, as in 5" disk, only makes them longer."""
    parts = [file.read(size), file.readline(LONGEST_ROW)]
    quotes, room = sum(part.count(b'"') for part in parts), LONGEST_ROW
    while quotes % 2 and room > 0 and (line := file.readline(LONGEST_ROW)):
        parts.append(line)
        quotes, room = quotes + line.count(b'"'), room - len(line)
    return b"".join(parts)


def _top_of(data: bytes) -> bytes:
    """The rows by which the separator, the titles and the comments are settled."""
    size = len("".join(head_of(data)).encode())
    top = _whole_rows(io.BytesIO(data), size)
    return top if top.count(b'"') % 2 == 0 else data[: data.index(b"\n", size - 1) + 1]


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
        if new := [name for name in piece.names if folded(name) not in head.positions]:
            raise ValueError(_changes(piece, f"has {listed(new)}, which the first rows lack"))
        values = partitions_of(path)
        columns = [
            piece.columns[piece.find(name)]
            if folded(name) in piece.positions
            else pa.chunked_array([pa.repeat(values.get(name), len(piece))])
            for name in head.names
        ]
    cast = []
    for name, cells, like in zip(head.names, columns, head.columns, strict=True):
        try:
            cast.append(cells if cells.type == like.type else cells.cast(like.type))
        except pa.ArrowException:
            kinds = f"{cells.type} in {quoted(name)}, where the first rows have {like.type}"
            raise ValueError(_changes(piece, f"has {kinds}")) from None
    place: Any = {"locate": piece.where, "first_place": 0, "places": None}
    return replace(head, columns=cast, files=(), **place)


def _changes(piece: Table, how: str) -> str:
    return f"from {piece.where(0)} on, the table {how}: save it as CSV, or as Parquet of one schema"


def below(top: Table, piece: Table) -> Table:
    """Under the same `top` rows, every piece's numbers and dates are read in the same form."""
    columns = [
        pa.chunked_array([*above.chunks, *own.chunks], own.type)
        for above, own in zip(top.columns, piece.columns, strict=True)
    ]

    def locate(place: int) -> str:
        return top.where(place) if place < len(top) else piece.where(place - len(top))

    return replace(piece, columns=columns, locate=locate, first_place=0, places=None)
