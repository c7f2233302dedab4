"""Files with a line for a node and its neighbours: adjacency lists, and Cytoscape's SIF."""

import csv
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.ingest.file_formats import for_adjacency_lists
from crgnn.ingest.guesses.headers import doubt_about_header
from crgnn.ingest.schema_sections import SEPARATOR_NAMES, EdgeSection
from crgnn.tables import column_names as names
from crgnn.tables import text_layout as layout
from crgnn.tables.file_bytes import Stretch, read_bytes
from crgnn.tables.ids import BETWEEN_IDS, count_among
from crgnn.tables.numbers import is_number
from crgnn.tables.table import TEXT, Table
from crgnn.tables.text import check_ids_are_whole, head_of, lines_of, naming_faults
from crgnn.wording import counted, option, quoted

_LINES_AT_ONCE, _SAMPLED_CELLS = 10_000, 1_000
_ATTRIBUTE = r"^\{|^\d+:\d*\.\d+$"  # NetworkX's dictionary, or a neighbour with its weight.
_COUNTED = (
    ": each line starts with the number of its items. Put its node's id in place of that number"
)
_LAST_COMMENT = re.compile(r"\s#\s.*")


def read_adjacency_lists(
    path: Path, is_sif: bool, section: EdgeSection, notes: list[str], budget: int | None
) -> Table:
    """In SIF the relation stands between a node and its neighbours."""
    section.refuse(section.COLUMN_KEYS, "is for edge tables")
    data = read_bytes(path, budget)
    with naming_faults(path, Stretch(data)):
        separator = section.separator = _find_separator(head_of(data), is_sif, section.separator)
        check_ids_are_whole(path, data, separator, cells=1)
        cells, lines = _read_cells(data, separator)
    if not len(cells):
        raise ValueError(f"{path} has no rows")
    are_numbers = pc.all(pc.ascii_is_decimal(cells)).as_py()  # Then no pattern needs a search.
    if not is_sif and not are_numbers:
        cells, lines = _split_further(cells, lines, separator)
    section.header = _has_header(path, cells, lines) if section.header is None else section.header
    if section.header:
        start = int(np.searchsorted(lines, lines[0], "right"))
        notes.append(f"{path}: skipped the header, from {quoted(cells[0].as_py())}")
        cells, lines = cells[start:], lines[start:]
    if (
        not are_numbers
        and (at := pc.index(pc.match_substring_regex(cells, _ATTRIBUTE), True).as_py()) >= 0
    ):
        raise ValueError(f"{path}, line {lines[at]}: an adjacency list holds ids, not attributes")

    starts = np.flatnonzero(np.diff(lines, prepend=0))
    lengths = np.diff(starts, append=len(lines))
    if is_sif and (lengths == 2).any():
        raise ValueError(
            f"{path}, line {lines[starts[(lengths == 2).argmax()]]}: a line of SIF has a node "
            "alone, or a node, a kind of edge and neighbours"
        )
    if _are_counted(
        cells.take(starts[:_SAMPLED_CELLS]).to_pylist(), lengths[:_SAMPLED_CELLS].tolist()
    ):
        raise ValueError(f"{path} is no adjacency list{_COUNTED}")
    heads = starts.repeat(lengths)
    alone = (lengths == 1).repeat(lengths)
    kept = np.flatnonzero(alone | (np.arange(len(lines)) - heads > is_sif))
    if alone.all():
        raise ValueError(
            f"{path} has one cell a line, and so no edges; check {option('separator')}"
        )
    notes.append(
        f"{path}: {counted(len(starts), 'line')} of a node and its neighbours, separated by "
        f"{layout.SEPARATORS[separator]}" + "; ignored the kinds of the edges" * is_sif
    )
    columns = [cells.take(heads[kept]), cells.take(kept), pa.array(~alone[kept])]
    header, locate = ["source", "target", "is_edge"], partial(_where, path, lines[kept])
    return Table(str(path), [pa.chunked_array([own]) for own in columns], header, locate=locate)


def advice_on_uneven(rows: list[list[str]]) -> str:
    """For a table whose first rows these are. It names the format only if they fit that."""
    lengths, cells = list(map(len, rows)), [cell for row in rows[1:] for cell in row if cell]
    if _are_counted([row[0] for row in rows], lengths):
        return _COUNTED
    if min(lengths) > 1 and _are_counted([row[1] for row in rows], [n - 1 for n in lengths]):
        return ": each line's second number counts the items after it. Delete that number"
    if len(rows) > 2 and len({*lengths[1:]}) == 1 and lengths[0] != lengths[1]:
        return "; if the first line only gives sizes, delete it"
    # A node has one line. METIS's lines list only neighbours, so their first cells repeat.
    firsts = [row[0] for row in rows]
    if len({*firsts}) < 0.9 * len(firsts) or any(row[-1] == "." for row in rows):
        return ""
    are_ids = len({is_number(cell) and (cell.isdecimal() or None) for cell in cells}) == 1
    fits = are_ids and not any("::" in cell or cell.count(" ") > 2 for cell in cells)
    return for_adjacency_lists() * (
        fits and len({*lengths}) > 1 and not names.find_endpoints(rows[0])
    )


def _are_counted(firsts: list[str], lengths: list[int]) -> bool:
    counted = all(first == str(length - 1) for first, length in zip(firsts, lengths, strict=True))
    return counted and len({*lengths}) > 1 and len({*lengths}) < len(lengths)


def _where(path: Path, lines: np.ndarray, row: int) -> str:
    return f"{path}, line {lines[row]}"


def _find_separator(head: list[str], is_sif: bool, given: str | None) -> str:
    head = [line for line in head if not line.startswith("#")] or head
    text = "".join(head)
    if given and SEPARATOR_NAMES[given] in text:
        return SEPARATOR_NAMES[given]
    marks = [mark for mark in ("\t" if is_sif else "\t;,|") if mark in text]
    if not marks or marks[0] == "\t":
        return marks[0] if marks else " "
    return " " if layout.are_ids(head, " ", marks[0]) else marks[0]


def _content(data: bytes) -> Iterator[str]:
    """With comments emptied. NetworkX's first has no space after its #, as an id may not."""
    head = head_of(data)
    numbered = all(line.lstrip()[:1] in "#%0123456789" for line in head)
    for number, line in enumerate(lines_of(data)):
        if "#" not in line and "%" not in line:
            yield line
            continue
        preamble = any(map(layout.is_comment, head[number + 1 : number + 2])) and not number
        marked = line.startswith(("#", "%")) and (numbered or preamble)
        yield "\n" if marked or layout.is_comment(line) else _LAST_COMMENT.sub("", line)


def _read_cells(data: bytes, separator: str) -> tuple[pa.Array, np.ndarray]:
    """The cells that are not empty, and the line of each."""
    cells, lines = [pa.array([], TEXT)], [np.empty(0, np.int64)]
    for numbers, lists in _split_lines(data, separator):
        cells.append(lists.flatten())
        lines.append(np.repeat(numbers, pc.list_value_length(lists)))
    return _filled(pc.utf8_trim_whitespace(pa.concat_arrays(cells)), np.concatenate(lines))


def _split_lines(data: bytes, separator: str) -> Iterator[tuple[Any, pa.Array]]:
    """Batches of line numbers and of lists of cells. Arrow is quicker, but knows no quotes."""
    if b'"' not in data:
        lists = pc.split_pattern(pa.array(_content(data), TEXT), separator)
        yield 1 + np.arange(len(lists)), lists
        return
    reader = csv.reader(_content(data), delimiter=separator, skipinitialspace=True, strict=True)
    rows = ((reader.line_num, cells) for cells in reader)
    while batch := list(islice(rows, _LINES_AT_ONCE)):
        numbers, cells = zip(*batch, strict=True)
        yield numbers, pa.array(cells, pa.large_list(TEXT))


def _filled(cells: pa.Array, lines: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    filled = pc.not_equal(cells, "")
    return cells.filter(filled), lines[filled.to_numpy(zero_copy_only=False)]


def _split_further(
    cells: pa.Array, lines: np.ndarray, separator: str
) -> tuple[pa.Array, np.ndarray]:
    is_head = np.diff(lines, prepend=0) > 0
    followed = is_head & ~np.append(is_head[1:], True)
    colons = pc.match_substring_regex(cells, r":(\s|$)").to_numpy(zero_copy_only=False)
    if colons.any() and not colons[~is_head].any() and colons[followed].all():
        cells, lines = _split(cells, lines, r"\s*:(\s+|$)")
    elif separator == " " and followed.any():
        return _filled(pc.replace_substring_regex(cells, r"^(:|->)$", ""), lines)
    return _split(cells, lines, BETWEEN_IDS) if _are_several_ids(cells, lines) else (cells, lines)


def _split(cells: pa.Array, lines: np.ndarray, pattern: str) -> tuple[pa.Array, np.ndarray]:
    pieces = pc.split_pattern_regex(cells, pattern)
    return _filled(pieces.flatten(), lines[pieces.value_parent_indices().to_numpy()])


def _are_several_ids(cells: pa.Array, lines: np.ndarray) -> bool:
    """Whether the pieces of cells are numbers, or ids elsewhere: New York and 1:100 stay whole."""
    is_head = np.diff(lines, prepend=0) > 0
    composite = pc.match_substring_regex(cells, BETWEEN_IDS).to_numpy(zero_copy_only=False)
    heads, neighbours = cells.filter(is_head), cells.filter(~is_head)
    composite_heads = cells.filter(composite & is_head)[:_SAMPLED_CELLS].to_pylist()
    if not composite.any() or count_among(composite_heads, neighbours):
        return False
    sample = pc.split_pattern_regex(cells.filter(composite)[:_SAMPLED_CELLS], BETWEEN_IDS)
    worded = {word for word in sample.flatten().to_pylist() if word and not word.isdecimal()}
    if not worded or 2 * count_among(worded, cells) > len(worded):
        return True
    # A tree's leaves start no line, but its other nodes do.
    first_heads = set(heads[1:_SAMPLED_CELLS].to_pylist())
    return not composite_heads and 2 * len(first_heads & worded) > len(first_heads)


def _has_header(path: Path, cells: pa.Array, lines: np.ndarray) -> bool:
    """Whether the first line has words that no other has, and that name nodes."""
    width = int(np.searchsorted(lines, lines[0], "right"))
    first, rest = cells[:width].to_pylist(), cells[width:]
    if not len(rest) or first[0][-1].isdecimal() or count_among(first, rest):
        return False
    below = rest[0].as_py()
    if names.may_name_nodes(below):
        return False
    paired = width == 3 and names.are_numbered_alike(first[0], first[2]) and "_" not in below
    if paired or names.may_name_nodes(first[0]) or names.find_endpoints(first):
        return True
    if below.isdecimal():
        raise doubt_about_header(f"{path}, line {lines[0]}", first, "header")
    return False
