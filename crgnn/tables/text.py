"""CSV, TSV and space-separated text."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from crgnn.tables import layout
from crgnn.tables.numbers import decimal_mark
from crgnn.tables.table import TEXT, Table
from crgnn.wording import counted, option, quoted

_SAMPLED_LINES = 100
LONGEST_ROW = 1 << 24  # Bytes. Arrow parses blocks of this size.
_ATTRIBUTES = re.compile(rb" \{(?:.*?'weight': ([^,}]+))?.*\}")
_MOST_ROWS_IN_A_CELL = 4  # An address may have a few lines with a row's number of commas.


class UnevenRowsError(ValueError):
    """A row has another number of cells than the table."""


def read_text_table(
    path: Path, data: bytes, separator: str | None, notes: list[str], again: Callable[[], bytes]
) -> Table:
    """Every cell as text. Unless the table has a header, its first row may still be one.

    The data is read `again` only to find an error's line, so that a table need not keep it.
    """
    with naming_faults(path, data):
        return _read(path, data, separator, notes, again)


@contextmanager
def naming_faults(path: Path, data: bytes) -> Iterator[None]:
    try:
        yield
        return
    except (UnicodeDecodeError, csv.Error, pa.ArrowInvalid) as error:
        cause = str(error).splitlines()[0][:200]
    try:
        data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{path}, line {line}: this is not UTF-8 text; save the table as CSV UTF-8"
        ) from None
    raise ValueError(f"cannot read {path} as a table: {quoted(cause)}") from None


def _read(
    path: Path, data: bytes, given: str | None, notes: list[str], again: Callable[[], bytes]
) -> Table:
    data = _plain(data)
    separator = layout.find_separator(head_of(data), given)
    if separator is None:
        raise ValueError(
            f"{path}: cannot tell whether bars separate the cells; pass {option('separator')}"
        )
    data = _without_padding(data, separator)
    check_ids_are_whole(path, data, separator, cells=2)
    found = layout.find_layout(head_of(data), separator)
    if not found.rows:
        raise ValueError(f"{path} has no rows")
    if found.titles:
        title = quoted(separator.join(found.titles[0].cells).strip(separator))
        notes.append(f"{path}: skipped {counted(len(found.titles), 'title row')}, from {title}")
    first_line = found.rows[0].line
    columns = _parse(path, data, found, notes)
    decimal = decimal_mark((cell for row in found.rows for cell in row.cells), separator)
    locate = partial(_locate, path, again, separator, found.width, first_line)
    table = Table(str(path), columns, found.header, decimal, locate=locate)
    if found.width > 1:
        table = replace(table, separator=layout.SEPARATORS[separator])
    skipped = table.rows_equal_to([""] * found.width)
    if b"#" in data or b"%" in data:
        comments = pc.match_substring_regex(columns[0], f"^(?:{found.comment_pattern})").to_numpy()
        if comments.any():  # They have a row's width, so the user should hear of them.
            count, first = counted(comments.sum(), "comment"), table.row(int(comments.argmax()))
            notes.append(f"{path}: skipped {count}, from {quoted(separator.join(first))}")
        skipped |= comments
    return table.keep(~skipped)


def check_ids_are_whole(path: Path, data: bytes, separator: str, cells: int) -> None:
    if cut := layout.find_cut_id(head_of(data), separator, cells):
        raise ValueError(
            f"{path}, line {cut[0]}: {quoted(cut[1])} is cut in pieces, since "
            f"{layout.SEPARATORS[separator]} separate the cells; put such values in quotes, or "
            "separate the cells with tabs"
        )


def lines_of(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", newline="")


def head_of(data: bytes) -> list[str]:
    """The first lines, with however many comments and empty ones are among them."""
    lines, content = [], 0
    for line in lines_of(data):
        lines.append(line)
        content += bool(line.strip()) and not layout.is_comment(line)
        if content == _SAMPLED_LINES:
            break
    return lines


def _plain(data: bytes) -> bytes:
    """Without the byte-order marks of joined files, and with NetworkX's attributes as a weight."""
    if data.find(b"\xef", 1) > 0:
        data = data.replace(b"\n" + codecs.BOM_UTF8, b"\n")
    lines = [line for line in head_of(data) if line.strip() and not layout.is_comment(line)]
    if lines and all(re.match(r"\S+ \S+ \{('.*)?\}\s*$", line) for line in lines):
        return _ATTRIBUTES.sub(lambda found: b" " + (found[1] or b"1"), data)
    return data


def _without_padding(data: bytes, separator: str) -> bytes:
    """Drops the spaces that align columns, or that keep a quote from opening a cell."""
    head = [line for line in head_of(data) if not layout.is_comment(line)]
    if separator != " ":
        padded = f'{separator} "'
        rows = layout.split_rows(head, separator)
        opens_cell = any(cell.startswith(' "') for row in rows for cell in row.cells[1:])
        return data.replace(padded.encode(), f'{separator}"'.encode()) if opens_cell else data
    if not any('"' in line for line in head):
        data = data.replace(b"\t", b" ")
        while b"  " in data:
            data = data.replace(b"  ", b" ")
    for padded, plain in (("\n ", "\n"), (" \n", "\n"), (" \r", "\r")):
        data = data.replace(padded.encode(), plain.encode())
    return data.strip(b" ")


def _is_filler(line: str, separator: str) -> bool:
    """Whether a line that does not have the table's width can go without loss."""
    return line.lstrip().startswith(("#", "%")) or not line.replace(separator, "").strip()


def _parse(
    path: Path, data: bytes, found: layout.Layout, notes: list[str]
) -> list[pa.ChunkedArray]:
    separator, first_line = found.separator, found.rows[0].line

    def on_other_width(row: pyarrow.csv.InvalidRow) -> str:
        return "skip" if _is_filler(row.text, separator) else "error"

    names, has_quotes = [str(at) for at in range(found.width)], b'"' in data
    try:
        columns = pyarrow.csv.read_csv(
            pa.py_buffer(data if data.endswith(b"\n") or len(data) > LONGEST_ROW else data + b"\n"),
            pyarrow.csv.ReadOptions(
                skip_rows=first_line - 1, column_names=names, block_size=LONGEST_ROW
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=has_quotes,
                invalid_row_handler=on_other_width,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT)),
        ).columns
    except pa.ArrowInvalid:
        _check_rows(path, data, found, notes)
        raise
    # A quote that is never closed swallows the rows after it.
    if has_quotes and any(pc.any(pc.match_substring(c, "\n")).as_py() for c in columns):
        _check_rows(path, data, found, notes)
    blanks = {b" ", b"\t"} - {separator.encode()}
    if not has_quotes and data.isascii() and not any(blank in data for blank in blanks):
        return columns  # Trimming copies every cell.
    return [pc.utf8_trim_whitespace(cells) for cells in columns]


def _check_rows(path: Path, data: bytes, found: layout.Layout, notes: list[str]) -> None:
    """Names the first line with an open quote, too many bytes or the wrong number of cells."""
    line = first_line = found.rows[0].line
    doubt = None
    lines, again = itertools.tee(itertools.islice(lines_of(data), first_line - 1, None))
    for row, following in itertools.pairwise(
        itertools.chain(layout.split_rows(lines, found.separator, first_line), [None])
    ):
        assert row is not None
        line, cells = row
        own = list(itertools.islice(again, following and following.line - line))
        if len(own) > 1 or re.search(r"[\r\n]", "".join(cells)):
            try:
                next(csv.reader(own, delimiter=found.separator, strict=True))
            except csv.Error:
                raise ValueError(f"{path}, line {line}: a quote opens and is not closed") from None
            if own[1:] and all(text.count(found.separator) == found.width - 1 for text in own):
                message = f"{path}, line {line}: quotes join {len(own)} lines that look like rows"
                if len(own) > _MOST_ROWS_IN_A_CELL:
                    raise ValueError(f"{message}; double a quote that is part of the text")
                doubt = doubt or message
        if (size := len("".join(own).encode())) > LONGEST_ROW:
            raise ValueError(
                f"{path}, line {line}: the row has {size / 2**20:,.0f} MB, and a row of a text "
                f"table may have {LONGEST_ROW >> 20} MB; Parquet has no such limit"
            )
        if len(cells) != found.width and not _is_filler(own[0], found.separator):
            raise UnevenRowsError(
                f"{path}, line {line}: {quoted(own[0].strip())} has {counted(len(cells), 'cell')}, "
                f"but the table has {found.width}, separated by "
                f"{layout.SEPARATORS[found.separator]}"
            )
    if doubt:
        notes.append(doubt)


def _locate(
    path: Path, read: Callable[[], bytes], separator: str, width: int, first_line: int, place: int
) -> str | None:
    try:
        lines = lines_of(_without_padding(_plain(read()), separator))
        rows = layout.split_rows(
            itertools.islice(lines, first_line - 1, None), separator, first_line
        )
        whole = (f"{path}, line {row.line}" for row in rows if len(row.cells) == width)
        return next(itertools.islice(whole, place, None), None)
    except (OSError, ValueError):  # The file has changed since.
        return None
