"""Where the table is in a text file and what separates its cells, from the file's first lines."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from crgnn.tables import column_names as names
from crgnn.tables.numbers import is_missing, is_number

SEPARATORS = {
    "\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", "\x01": "Hive's Ctrl-A",
    " ": "spaces",
}  # fmt: skip
_MOST_TITLE_ROWS = 30
# "#tag" may be an id, so the mark alone does not make a comment.
_COMMENT = re.compile(r"\s*[#%]([\s#%]|$)")
_MARKED = r"%|#($|[^A-Z]|[A-Z][^A-Z/])"  # But not a spreadsheet's #N/A or #REF!.
_BRACKETED = re.compile(r"\(([^()]|\([^()]*\))*\)|\[[^\[\]]*\]")

csv.field_size_limit(2**31 - 1)


class Row(NamedTuple):
    line: int  # Where it starts, from 1.
    cells: list[str]


class Layout(NamedTuple):
    separator: str
    width: int
    rows: list[Row]  # The table's first rows. The first of all may be a header.
    header: list[str] | None  # One that stands above them, in a comment or a cell short.
    titles: list[Row]
    comment_pattern: str  # Of the first cell of a comment that has a row's width.


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


def split_rows(lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    reader, line = csv.reader(lines, delimiter=separator), first_line
    for cells in reader:
        yield Row(line, cells)
        line = first_line + reader.line_num


def find_separator(lines: list[str], given: str | None) -> str | None:
    """The given one if the lines have it, else the one that cuts the most of them into the same
    number of cells, else spaces. None if bars and another do so equally well."""
    lines = [line for line in lines if line.strip() and not is_comment(line)]
    if given and any(given in line for line in lines):
        return given

    def merit(separator: str) -> tuple[float, bool, int]:
        widths = [len(row.cells) for row in split_rows(lines, separator)]
        width, count = _commonest(widths)
        return count / max(1, len(widths)), separator == "\t", width

    best = max(list(SEPARATORS)[:-1], key=merit)
    share = merit(best)[0]
    words = [line.split() for line in lines]
    spaced = _commonest(list(map(len, words)))[1] / max(1, len(words))
    if share <= 1 / 3:
        listing = len(words) > 1 and len(words[0]) == 1 and names.is_id_name(words[0][0])
        apart = (spaced > 1 / 3 and not listing) or '" "' in "".join(lines)
        return " " if apart else "\t"  # The last: one column.
    if best == "\t":
        return " " if share < spaced == 1 else best  # Tabs and spaces, mixed.
    if spaced == 1 and _are_cells(words, best):
        return " "
    for rival in ";| ":
        if rival != best and merit(rival)[0] >= share and are_ids(lines, rival, best):
            return rival
    tied = [separator for separator in ";,|" if merit(separator)[0] == share]
    return None if "|" in tied and len(tied) > 1 else best


def has_double_colons(lines: list[str]) -> bool:
    """As MovieLens has them between the cells, and unlike std::vector,std::map."""
    lines = [line for line in lines if line.strip() and not is_comment(line)]
    if len({line.count("::") for line in lines}) != 1 or "::" not in lines[0]:
        return False
    is_numbered = lines[-1].partition("::")[0].isdecimal()
    return is_numbered or not any(
        all(mark in line.strip() for line in lines) for mark in SEPARATORS
    )


def _are_cells(words: list[list[str]], rival: str) -> bool:
    """Whether spaces separate a header or numbers, so that the rival is a part of some cell."""
    if not any(rival in word for word in words[0]):
        return is_named(words[0]) or is_number(words[0][0])
    return all(
        is_number(word) and word == word.strip(rival) for row in words for word in row[2:]
    ) and all(len(row) > 2 and rival not in row[0] + row[1] for row in words)


def are_ids(lines: list[str], separator: str, mark: str) -> bool:
    """Whether the first two cells share values that have the mark inside, as in 0,0 0,1."""
    rows = [row.cells[:2] for row in split_rows(lines, separator) if len(row.cells) > 1]
    sources, targets = ({row[at].strip() for row in rows} for at in (0, 1))
    unmarked = [cell for cell in sources | targets if mark not in cell.strip(mark)]
    return len(unmarked) <= 2 and bool((sources & targets) - {*unmarked})  # A header has two.


def find_cut_id(lines: list[str], separator: str, ids: int) -> tuple[int, str] | None:
    """The line and text of the first id such as (0, 1), if most rows have one that is cut.

    A row starts with that many `ids`.
    """
    rows = [row for row in split_rows(lines, separator) if row.cells]
    rows = [row for row in rows if not is_comment(row.cells[0])]
    cut = []
    for line, cells in rows:
        for at, cell in enumerate(cells[:ids]):
            bracketed = _BRACKETED.search(separator.join(cells[at:]))
            if bracketed and bracketed.start() < len(cell) < bracketed.end():
                cut.append((line, bracketed[0]))
                break
    return cut[0] if 2 * len(cut) > len(rows) else None


def _commonest(widths: list[int]) -> tuple[int, int]:
    """Of the widths above 1, with its count. The later wins a tie, since titles come first."""
    counts = Counter(width for width in reversed(widths) if width > 1)
    return counts.most_common(1)[0] if counts else (1, 0)


def find_layout(lines: list[str], separator: str) -> Layout:
    uncommented = ("\n" if is_comment(line) else line for line in lines)
    rows = [
        Row(line, [cell.strip() for cell in cells])
        for line, cells in split_rows(uncommented, separator)
    ]
    rows = [row for row in rows if any(row.cells)]
    width, _ = _commonest([len(row.cells) for row in rows])

    def marked(row: Row) -> bool:
        return re.match(_MARKED, row.cells[0]) is not None

    # Among numbered nodes, "#1 2" is an edge that was commented out.
    unmarked = [row.cells[0] for row in rows if not marked(row) and len(row.cells) == width]
    numbered = bool(unmarked) and all(cell.isdecimal() for cell in unmarked[1:] or unmarked)
    rows = [row for row in rows if not (marked(row) and (numbered or len(row.cells) != width))]
    pattern = _MARKED if numbered else _COMMENT.pattern

    start = _count_titles(rows, width)
    titles, rows = rows[:start], rows[start:]
    header = None
    if len(rows) > 1 and (header := _short_header(rows[0].cells, rows[1:], width)):
        rows = rows[1:]
    elif rows and not is_named(rows[0].cells):
        header = _commented_header(lines[: rows[0].line - 1], separator, width)
    return Layout(separator, width, rows, header, titles, pattern)


def is_named(cells: list[str]) -> bool:
    """Whether a row has the names that head an edge table or a node table."""
    first = next(filter(None, cells), "")
    return names.find_endpoints(cells) is not None or names.is_id_name(first)


def numeric_columns(rows: list[list[str]]) -> list[int]:
    """Those with a number, and with nothing but numbers and gaps."""
    found = []
    for at, cells in enumerate(zip(*rows, strict=True)):
        present = [cell for cell in set(cells) if not is_missing(cell)]
        if present and all(map(is_number, present)):
            found.append(at)
    return found


def _count_titles(rows: list[Row], width: int) -> int:
    """A row that could be data is a title only if a header follows it, so no edge is lost."""

    def filled(row: Row) -> int:
        return sum(map(bool, row.cells))

    def heads_numbers(at: int) -> bool:
        below = [row.cells for row in rows[at + 1 :] if len(row.cells) == width]
        cells = [rows[at].cells[column] for column in numeric_columns(below)]
        return not all(map(is_missing, cells)) and not any(map(is_number, cells))

    def worded(row: Row) -> bool:
        """Whether it starts with a word that is no number and no id."""
        words = re.split(r"[\s,;|]+", " ".join(row.cells).strip())
        ids = {cell for other in rows if len(other.cells) == width for cell in other.cells[:2]}
        return not is_number(words[0]) and (len(row.cells) == width or ids.isdisjoint(words[:1]))

    if width == 1:
        return 0
    for at, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        if filled(row) < 2:
            continue
        if _short_header(row.cells, rows[at + 1 :], width) and (not at or is_named(row.cells)):
            return at
        if len(row.cells) != width:
            continue
        above = rows[:at]
        set_apart = all(len(title.cells) != width or filled(title) < width for title in above) or (
            row.line > above[-1].line + 1
        )
        if not set_apart:
            reused = any(
                cell in other.cells for other in rows[at + 1 :] for cell in row.cells if cell
            )
            if names.find_endpoints(row.cells) and not reused and not is_named(rows[0].cells):
                return at
        elif is_named(row.cells) or heads_numbers(at):
            return at
    # With no header: lone cells, and words above rows that start with a number.
    numbered = bool(rows) and is_number(rows[-1].cells[0])
    titles = itertools.takewhile(
        lambda row: (
            worded(row)
            and (
                len(row.cells) == 1 or (numbered and (len(row.cells) != width or filled(row) == 1))
            )
        ),
        rows[:_MOST_TITLE_ROWS],
    )
    return len(list(titles))


def _short_header(cells: list[str], below: list[Row], width: int) -> list[str] | None:
    """A header with no name for R's row numbers, or for the gap after a trailing separator."""
    if len(cells) != width - 1 or width < 3 or not below or any(map(is_number, cells)):
        return None
    if any(len(row.cells) != width for row in below[:3]):
        return None
    if is_named(cells) and not any(row.cells[-1] for row in below):
        return [*cells, ""]
    counted = all(row.cells[0] == str(at) for at, row in enumerate(below, start=1))
    is_matrix = all(row.cells[0] == name for row, name in zip(below, cells, strict=False))
    is_matrix &= len(below) > 1 and all(map(is_number, below[0].cells[1:]))
    return ["", *cells] if counted or is_matrix or is_named(cells) else None


def _commented_header(above: list[str], separator: str, width: int) -> list[str] | None:
    """As SNAP and NumPy write one: "# FromNodeId ToNodeId"."""
    last = above[-1].strip() if above else ""
    if not last.startswith(("#", "%")):
        return None
    cells = [cell.strip() for cell in next(split_rows([last.lstrip("#% \t")], separator)).cells]
    return cells if len(cells) == width and is_named(cells) else None
