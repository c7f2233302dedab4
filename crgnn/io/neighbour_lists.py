"""Files with a line for a node and its neighbours: adjacency lists, and Cytoscape's SIF."""

import csv
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.io.edge_table import EdgeTable
from crgnn.io.options import SEPARATOR_NAMES, LoadOptions
from crgnn.tables import layout, names
from crgnn.tables.contents import read_bytes
from crgnn.tables.ids import count_among
from crgnn.tables.table import TEXT
from crgnn.tables.text import check_ids_are_whole, head_of, lines_of, naming_faults
from crgnn.wording import counted, option, quoted

_LINES_AT_ONCE, _SAMPLED_CELLS = 10_000, 1_000
_INSIDE_A_CELL = r"[\s,;:|\[\]{}'\"]+"  # As in 0: 1 and [1, 2].


def read_neighbour_lists(
    path: Path, is_sif: bool, options: LoadOptions, notes: list[str]
) -> EdgeTable:
    """In SIF the kind of the edges stands between a node and its neighbours."""
    options.refuse(["source_column", "target_column", "weight_column"], "is for edge tables")
    data = read_bytes(path)
    with naming_faults(path, data):
        separator = _find_separator(head_of(data), is_sif, options.separator)
        check_ids_are_whole(path, data, separator, cells=1)
        cells, lines = _read_cells(data, separator)
    if not len(cells):
        raise ValueError(f"{path} has no rows")
    if not is_sif:
        cells, lines = _split_further(cells, lines, separator)
    if _has_header(cells, lines) if options.header is None else options.header:
        start = int(np.searchsorted(lines, lines[0], "right"))
        notes.append(f"{path}: skipped the header, from {quoted(cells[0].as_py())}")
        cells, lines = cells[start:], lines[start:]
    if (at := pc.index(pc.starts_with(cells, "{"), True).as_py()) >= 0:
        raise ValueError(f"{path}, line {lines[at]}: an adjacency list holds ids, not attributes")

    starts = np.flatnonzero(np.diff(lines, prepend=0))
    lengths = np.diff(starts, append=len(lines))
    if is_sif and (lengths == 2).any():
        raise ValueError(
            f"{path}, line {lines[starts[(lengths == 2).argmax()]]}: a line of SIF has a node "
            "alone, or a node, a kind of edge and neighbours"
        )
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
    ends = [pa.chunked_array([cells.take(places)]) for places in (heads[kept], kept)]
    where = partial(_where, path, lines[kept])
    return EdgeTable(str(path), ends, None, [TEXT], where, ~alone[kept])


def _where(path: Path, lines: np.ndarray, row: int, side: int) -> str:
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
        preamble = any(map(layout.is_comment, head[number + 1 : number + 2])) and not number
        marked = line.startswith(("#", "%")) and (numbered or preamble)
        yield "\n" if marked or layout.is_comment(line) else line


def _read_cells(data: bytes, separator: str) -> tuple[pa.Array, np.ndarray]:
    """The cells that are not empty, and the line of each."""
    reader = csv.reader(_content(data), delimiter=separator, skipinitialspace=True, strict=True)
    rows = ((reader.line_num, cells) for cells in reader)
    cells, lines = [pa.array([], TEXT)], [np.empty(0, np.int64)]
    while batch := list(islice(rows, _LINES_AT_ONCE)):
        numbers, lists = zip(*batch, strict=True)
        cells.append(pa.array(lists, pa.large_list(TEXT)).flatten())
        lines.append(np.repeat(numbers, list(map(len, lists))))
    return _filled(pc.utf8_trim_whitespace(pa.concat_arrays(cells)), np.concatenate(lines))


def _filled(cells: pa.Array, lines: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    filled = pc.not_equal(cells, "")
    return cells.filter(filled), lines[filled.to_numpy(zero_copy_only=False)]


def _split_further(
    cells: pa.Array, lines: np.ndarray, separator: str
) -> tuple[pa.Array, np.ndarray]:
    """A cell is several ids if its pieces are numbers, or ids elsewhere: New York stays whole."""
    if separator == " ":
        is_head = np.diff(lines, prepend=0) > 0
        colons = pc.ends_with(cells, ":").to_numpy(zero_copy_only=False)
        if (colons == is_head).all():
            return pc.utf8_rtrim(cells, ":"), lines
        if not is_head.all():
            return _filled(pc.replace_substring_regex(cells, r"^(:|->)$", ""), lines)
    composite = pc.match_substring_regex(cells, _INSIDE_A_CELL)
    sample = pc.split_pattern_regex(cells.filter(composite)[:_SAMPLED_CELLS], _INSIDE_A_CELL)
    words = set(filter(None, sample.flatten().to_pylist()))
    worded = [word for word in words if not word.isdecimal()]
    if not len(sample) or (worded and 2 * count_among(worded, cells) <= len(worded)):
        return cells, lines
    pieces = pc.split_pattern_regex(cells, _INSIDE_A_CELL)
    return _filled(pieces.flatten(), lines[pieces.value_parent_indices().to_numpy()])


def _has_header(cells: pa.Array, lines: np.ndarray) -> bool:
    """Whether the first line has words that no other has, above numbers or naming nodes."""
    width = int(np.searchsorted(lines, lines[0], "right"))
    first, rest = cells[:width].to_pylist(), cells[width:]
    if not len(rest) or first[0][-1].isdecimal() or count_among(first, rest):
        return False
    named = names.may_name_nodes(first[0]) or names.find_ends(first) is not None
    return named or bool(pc.ascii_is_decimal(rest[:1])[0].as_py())
