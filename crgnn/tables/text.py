"""CSV, TSV and space-separated text."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from crgnn.tables import text_layout as layout
from crgnn.tables.file_bytes import LONGEST_ROW, Stretch, ends_in_quotes, stretches
from crgnn.tables.numbers import decimal_mark
from crgnn.tables.table import TEXT, Table
from crgnn.wording import counted, option, quoted

_SAMPLED_LINES = 100
_ATTRIBUTES = re.compile(rb" \{(?:.*?'weight': ([^,}]+))?.*\}")
_TRIPLES = re.compile(rb"(\s*#.*\n)*\s*(<\S+>|_:\S+)[ \t]+<\S+>[ \t]+.*\.\s*\n")

Repair = Callable[[bytes], bytes]  # It keeps the number of lines.


class UnevenRowsError(ValueError):
    """A row has another number of cells than the table."""

    rows: list[list[str]]  # The file's first.


def text_chunks(
    path: Path, given: Iterable[Stretch], size: int | None, separator: str | None, notes: list[str]
) -> Iterator[tuple[Table, float]]:
    """Every cell as text, with the share of the file that is read. The first row may be a header.

    `given` are the file's stretches of that `size`.
    """
    file, comments, first_comment = None, 0, ""
    for number, stretch in enumerate(given):
        with naming_faults(path, stretch):
            file = file or _TextFile.find(path, size, stretch.data, separator, notes)
            table, found = file.parse(stretch, number), file.layout
        skipped = table.rows_equal_to([""] * found.width)
        if b"#" in stretch.data or b"%" in stretch.data:
            marked = pc.match_substring_regex(table.columns[0], f"^(?:{found.comment_pattern})")
            if len(rows := np.flatnonzero(marked.to_numpy())):
                first_comment = first_comment or found.separator.join(table.row(rows[0]))
                comments, skipped = comments + len(rows), np.union1d(skipped, rows)
        yield table.without(skipped), stretch.done
    if comments:  # They have a row's width, so the user should hear of them.
        count = counted(comments, "comment")
        notes.append(f"{path}: skipped {count}, from {quoted(first_comment)}")


@dataclass(frozen=True)
class _TextFile:
    """What its first lines show, by which every stretch is parsed."""

    path: Path
    size: int | None
    repairs: list[Repair]
    layout: layout.Layout
    decimal: str | None
    separator: str  # As the file has it, before the repairs.

    @classmethod
    def find(
        cls, path: Path, size: int | None, data: bytes, given: str | None, notes: list[str]
    ) -> "_TextFile":
        head, repairs = "".join(head_of(data)).encode(), list[Repair]([_without_joined_marks])
        has_colons = False
        if _has_attributes(head_of(head)):
            repairs.append(partial(_ATTRIBUTES.sub, _weight_alone))
        if are_triples := _TRIPLES.match(head):
            repairs, given = [*repairs, _triples_of_resources], " "
            notes += [f"{path}: N-Triples; skipped any triple whose object is a literal"]
        elif has_colons := given == "::" or (not given and layout.has_double_colons(head_of(head))):
            repairs, given = [*repairs, _single_separators], "\x01"
        separator = layout.find_separator(head_of(head := _repaired(head, repairs)), given)
        if separator is None:
            raise ValueError(
                f"{path}: cannot tell whether bars separate the cells; pass {option('separator')}"
            )
        padding = _padding_repairs(head_of(head), separator)
        check_ids_are_whole(path, head := _repaired(head, padding), separator, cells=2)
        found = layout.find_layout(head_of(head), separator)
        if not found.rows:
            raise ValueError(f"{path} has no rows")
        if are_triples:
            found = found._replace(
                header=["subject", "predicate", "object", "graph"][: found.width]
            )
        if found.titles:
            title = quoted(separator.join(found.titles[0].cells).strip(separator))
            notes.append(f"{path}: skipped {counted(len(found.titles), 'title row')}, from {title}")
        decimal = decimal_mark((cell for row in found.rows for cell in row.cells), separator)
        as_typed = "::" if has_colons else separator
        return cls(path, size, repairs + padding, found, decimal, as_typed)

    def parse(self, stretch: Stretch, number: int) -> Table:
        data, separator = _repaired(stretch.data, self.repairs), self.layout.separator

        def on_other_width(row: pyarrow.csv.InvalidRow) -> str:
            return "skip" if _is_filler(row.text, separator) else "error"

        names, has_quotes = [str(at) for at in range(self.layout.width)], b'"' in data
        is_closed = data.endswith(b"\n") or len(data) > LONGEST_ROW
        try:
            columns = pyarrow.csv.read_csv(
                pa.py_buffer(data if is_closed else data + b"\n"),
                pyarrow.csv.ReadOptions(
                    skip_rows=self._titles(stretch), column_names=names, block_size=LONGEST_ROW
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=separator,
                    newlines_in_values=has_quotes,
                    invalid_row_handler=on_other_width,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT)),
            ).columns
        except pa.ArrowInvalid:
            self._check_rows(stretch)
            raise
        # A quote that is never closed swallows the rows after it.
        if has_quotes and any(pc.any(pc.match_substring(c, "\n")).as_py() for c in columns):
            self._check_rows(stretch)
        blanks = {b" ", b"\t"} - {separator.encode()}
        if has_quotes or not data.isascii() or any(blank in data for blank in blanks):
            columns = [pc.utf8_trim_whitespace(cells) for cells in columns]  # It copies every cell.
        return Table(
            str(self.path),
            columns,
            self.layout.header,
            self.decimal,
            separator=self.separator if len(columns) > 1 else None,
            locate=partial(self._locate, number),
        )

    def _titles(self, stretch: Stretch) -> int:
        """The lines above the table."""
        return 0 if stretch.lines_before else self.layout.rows[0].line - 1

    def _lines(self, stretch: Stretch) -> tuple[Iterator[str], int]:
        """Those of the table, and the number of the first."""
        lines, titles = lines_of(_repaired(stretch.data, self.repairs)), self._titles(stretch)
        return itertools.islice(lines, titles, None), stretch.lines_before + titles + 1

    def _locate(self, number: int, place: int) -> str:
        """The file is read again, so that a table need not keep the lines of its rows."""
        try:
            stretch = next(itertools.islice(stretches(self.path, self.size), number, None))
            lines, first_line = self._lines(stretch)
            rows = layout.split_rows(lines, self.layout.separator, first_line)
            whole = (row.line for row in rows if len(row.cells) == self.layout.width)
            return f"{self.path}, line {next(itertools.islice(whole, place, None))}"
        except (OSError, ValueError, StopIteration):  # The file has changed since.
            return str(self.path)

    def _check_rows(self, stretch: Stretch) -> None:
        """Names the first line with an open quote, too many bytes or the wrong number of cells."""
        separator, width = self.layout.separator, self.layout.width
        lines, first_line = self._lines(stretch)
        lines, again = itertools.tee(lines)
        rows = itertools.chain(layout.split_rows(lines, separator, first_line), [None])
        for row, following in itertools.pairwise(rows):
            assert row is not None
            place, cells = f"{self.path}, line {row.line}", row.cells
            own = list(itertools.islice(again, following and following.line - row.line))
            if len(own) > 1 or re.search(r"[\r\n]", "".join(cells)):
                try:
                    next(csv.reader(own, delimiter=separator, strict=True))
                except csv.Error:
                    raise ValueError(f"{place}: a quote opens and is not closed") from None
                if _look_like_rows(own, separator, width):
                    raise ValueError(
                        f"{place}: quotes join {len(own)} lines that look like rows; double a "
                        "quote that is part of the text, or save the table as Parquet"
                    )
            if (size := len("".join(own).encode())) > LONGEST_ROW:
                raise ValueError(
                    f"{place}: the row has {size / 2**20:,.0f} MB, and a row of a text table may "
                    f"have {LONGEST_ROW >> 20} MB; Parquet has no such limit"
                )
            if len(cells) != width and not _is_filler(own[0], separator):
                error = UnevenRowsError(
                    f"{place}: {quoted(own[0].strip())} has {counted(len(cells), 'cell')}, but the "
                    f"table has {width}, separated by {layout.SEPARATORS[separator]}"
                )
                error.rows = [own.cells for own in self.layout.titles + self.layout.rows]
                raise error


@contextmanager
def naming_faults(path: Path, stretch: Stretch) -> Iterator[None]:
    try:
        yield
        return
    except (UnicodeDecodeError, csv.Error, pa.ArrowInvalid) as error:
        cause = str(error).splitlines()[0][:200]
    try:
        stretch.data.decode()
    except UnicodeDecodeError as error:
        line = stretch.lines_before + stretch.data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{path}, line {line}: this is not UTF-8 text; save the table as CSV UTF-8"
        ) from None
    raise ValueError(f"cannot read {path} as a table: {quoted(cause)}") from None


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
    lines, content, open_row = [], 0, ""
    for line in lines_of(data):
        line = f"-{line}" if open_row and line.lstrip()[:1] in "#%" else line  # It is no comment.
        if not layout.is_comment(line) and (open_row or '"' in line):
            open_row = row if ends_in_quotes((row := open_row + line).encode()) else ""
        lines.append(line)
        content += bool(line.strip()) and not layout.is_comment(line)
        if content == _SAMPLED_LINES:
            break
    return lines


def _repaired(data: bytes, repairs: list[Repair]) -> bytes:
    return reduce(lambda data, repair: repair(data), repairs, data)


def _without_joined_marks(data: bytes) -> bytes:
    """Files that were joined leave their byte-order marks at the start of a line."""
    return data.replace(b"\n" + codecs.BOM_UTF8, b"\n") if data.find(b"\xef", 1) > 0 else data


def _has_attributes(head: list[str]) -> bool:
    """As NetworkX writes them after an edge."""
    lines = [line for line in head if line.strip() and not layout.is_comment(line)]
    return bool(lines) and all(re.match(r"\S+ \S+ \{('.*)?\}\s*$", line) for line in lines)


def _triples_of_resources(data: bytes) -> bytes:
    """A literal is a value, and no node."""
    return re.sub(rb'(?m)^\S+[ \t]+\S+[ \t]+".*|[ \t]*\.[ \t]*(?=\r?$)', b"", data)


def _single_separators(data: bytes) -> bytes:
    return data.replace(b"::", b"\x01")


def _weight_alone(attributes: re.Match[bytes]) -> bytes:
    return b" " + (attributes[1] or b"1")


def _padding_repairs(head: list[str], separator: str) -> list[Repair]:
    """They drop the spaces that align columns, or that keep a quote from opening a cell."""
    head = [line for line in head if not layout.is_comment(line)]
    if separator == " ":
        is_quoted = any('"' in line for line in head)
        return [_trimmed_lines] if is_quoted else [_single_spaces, _trimmed_lines]
    rows = layout.split_rows(head, separator)
    is_padded = any(cell.startswith(' "') for row in rows for cell in row.cells[1:])
    return [partial(_quotes_at_separators, separator.encode())] * is_padded


def _single_spaces(data: bytes) -> bytes:
    data = data.replace(b"\t", b" ")
    while b"  " in data:
        data = data.replace(b"  ", b" ")
    return data


def _trimmed_lines(data: bytes) -> bytes:
    return data.replace(b"\n ", b"\n").replace(b" \n", b"\n").replace(b" \r", b"\r").strip(b" ")


def _quotes_at_separators(separator: bytes, data: bytes) -> bytes:
    return data.replace(separator + b' "', separator + b'"')


def _look_like_rows(lines: list[str], separator: str, width: int) -> bool:
    """A line of an address may have a row's number of commas, but does not start as a row does."""
    shapes = [
        re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", own.split(separator)[0])) for own in lines
    ]
    alike = [
        own.count(separator) >= width - 1 and shape == shapes[0]
        for own, shape in zip(lines, shapes, strict=True)
    ]
    # Prose has a space or the end of the line after its commas.
    marks = re.escape(separator) + r"(?!\s)" * (separator in ",;")
    is_tight = separator != " " and all(len(re.findall(marks, own)) == width - 1 for own in lines)
    is_enough = len(lines) > 4 or (is_tight and (len(lines) - 1) * (width - 1) > 1)
    is_regular = is_enough and all(own.count(separator) == width - 1 for own in lines)
    return is_regular or (len(lines) > 1 and lines[0].count(separator) >= width - 1 and all(alike))


def _is_filler(line: str, separator: str) -> bool:
    """Whether a line that does not have the table's width can go without loss."""
    return line.lstrip().startswith(("#", "%")) or not line.replace(separator, "").strip()
