"""Several values in one cell: Sci-Fi|War, ["red", "blue"], or a vector such as [0.1, 0.2]."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.tables.numbers import is_missing, is_number, missing_cells, read_numbers
from crgnn.tables.table import TEXT, Column, Table, folded
from crgnn.wording import counted, quoted

MARKS = "|;,"
FORMATS = {f"split at {mark}": mark for mark in MARKS} | {"no list": ""}
_SAMPLED_CELLS, _SAMPLED_VECTORS = 2_000, 25
# As JSON, Python, NumPy, torch and PostgreSQL print a list.
_BRACKETED = re.compile(r"(?s)\w*\(?\[(.*)\](?:,\s+\w+=.*)?\)?|\{(.*)\}|\((.*)\)")
_QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\"""")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))")
_AROUND_NUMBERS = r"(?s)^\w*[\[({\s]+|(?:\s*\],\s+\w+=.*|[\])}\s,]+)$"
_BETWEEN_NUMBERS = r"\s*[,;|]\s*|\s+"
_PLAIN_NUMBER = re.compile(r"(?i)[-+]?(((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf)|null|none")
_SCALAR = r"np\.\w+\(([^()]*)\)"  # As NumPy 2 prints a list's elements.
_SPARSE_VECTOR = re.compile(r"\(\d+, ?\[[\d, ]*\], ?\[.*\]\)")
_ELEMENT = re.compile(r"(.+)\[\d+\]")


def inside_brackets(cell: str) -> str | None:
    found = _BRACKETED.fullmatch(cell)
    return found[found.lastindex or 0] if found else None


def items_of(cell: str, mark: str, keep_na: bool = False) -> list[str]:
    """Those of a list in brackets, or those between the marks."""
    inner = inside_brackets(cell) if cell[:1] != "(" or cell[1:2] in "'\"" else None
    if inner is None:
        items = cell.split(mark)
    elif not _QUOTED.sub("", inner).strip(", \r\n"):
        items = [_unescaped(single or double) for single, double in _QUOTED.findall(inner)]
    else:
        items = next(csv.reader([" ".join(inner.split())], skipinitialspace=True))
    return [
        item
        for item in map(str.strip, items)
        if not is_missing(item) or (keep_na and item.lower() == "na")
    ]


def format_of(mark: str) -> str:
    return next(name for name, own in FORMATS.items() if own == mark)


def split_cells(column: pa.ChunkedArray, mark: str) -> tuple[pa.ChunkedArray, np.ndarray]:
    """All the cells' items, and the row of each. A cell that repeats is split once."""
    cells = column.combine_chunks().dictionary_encode()
    items = [items_of(cell, mark, True) for cell in cells.dictionary.to_pylist()]
    lists = pa.array(items, pa.large_list(TEXT)).take(cells.indices)
    return pa.chunked_array([lists.flatten()]), lists.value_parent_indices().to_numpy()


def _unescaped(text: str) -> str:
    text = _ESCAPE.sub(lambda found: found[2] or chr(int(found[1], 16)), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # JSON's pairs.


def sample_of(cells: Any) -> Any:
    return cells[:: -(-len(cells) // _SAMPLED_CELLS)]


def mark_of(cells: Sequence[str]) -> str | None:
    """What separates the items, if these distinct cells are lists and not names or prose."""
    if 2 * sum(map(_is_plainly_a_list, cells)) > len(cells):
        return ","
    for mark in MARKS:
        lists = [items for cell in cells if (items := items_of(cell, mark))]
        if sum(len(items) > 1 for items in lists) < max(2, len(lists) / 20):
            continue
        # An item of a list may stand anywhere. In "Paris, France" each part has its place.
        leading = {items[0] for items in lists}
        later = [item for items in lists for item in items[1:]]
        moving = sum(item in leading for item in later) / len(later)
        words = np.mean([len(item.split()) for items in lists for item in items])
        terse = words < 3 and 4 * len(later) > len(lists) and len(set(map(len, lists))) > 1
        if _stand_anywhere(lists) if mark == "," else moving >= 0.1 or terse:
            return mark
    return None


def mark_of_labels(distinct: pa.Array) -> str:
    """As `mark_of`, for a column of labels. It is "" if they are no lists."""
    sample = sample_of(distinct).to_pylist() if len(distinct) else []
    return next((mark for mark in MARKS if _are_lists_of_labels(sample, mark)), "")


def _are_lists_of_labels(cells: list[str], mark: str) -> bool:
    """A true list's later items also come first in other cells. Those of "Food, Drink" do not."""
    if 2 * sum(cell.startswith(("['", '["')) for cell in cells) > len(cells):
        return True
    found = [list(dict.fromkeys(items_of(cell, mark))) for cell in cells if not is_number(cell)]
    leading = {items[0] for items in found if items} | set(cells)
    later = [item for items in found for item in items[1:]]
    # Bins such as [0, 10] and [10, 20] share their ends, but all have two.
    are_bins = all(len(items) == 2 and all(map(is_number, items)) for items in found)
    moves = bool(later) and 2 * sum(map(leading.__contains__, later)) > len(later)
    return (
        moves and not are_bins and (mark != "," or _stand_anywhere([*found, *([c] for c in cells)]))
    )


def _stand_anywhere(lists: list[list[str]]) -> bool:
    """Whether items between commas change places. Illinois may stand alone, but Springfield not."""
    longer = [items for items in lists if len(items) > 1]
    first, later = {own[0] for own in lists if own}, [item for own in longer for item in own[1:]]
    elsewhere = {*later, *(own[0] for own in lists if len(own) == 1)}
    moving = sum(item in first for item in later), sum(own[0] in elsewhere for own in longer)
    return 2 * moving[0] >= len(later) and 2 * moving[1] >= len(longer)


def _is_plainly_a_list(cell: str) -> bool:
    record = cell.startswith(("{", "[{")) and ":" in cell
    return cell[:1] in "[{" and inside_brackets(cell) is not None and not record


def numbers_in(cell: str) -> list[str] | None:
    """The elements, if a cell is a vector. NumPy prints ... for those that it leaves out."""
    cell = re.sub(_SCALAR, r"\1", cell)
    inner = inside_brackets(cell)
    parts = re.split(_BETWEEN_NUMBERS, (cell if inner is None else inner).strip("[], \r\n"))
    plain = all(_PLAIN_NUMBER.fullmatch(part) or part == "..." for part in parts)
    return parts if plain and (inner is not None or len(parts) > 1) else None


def is_sparse_vector(cell: str) -> bool:
    return _SPARSE_VECTOR.fullmatch(cell) is not None


def element_name(name: str, at: int) -> str:
    return f"{name}[{at}]"


def vector_name(name: str) -> str:
    """The name of the column that this one is an element of, or its own."""
    found = _ELEMENT.fullmatch(name)
    return found[1] if found else name


def find_spread(table: Table, column: Column) -> list[int]:
    """A column, or those into which the vectors of that name were spread."""
    name = folded(str(column))
    if name not in table.positions and element_name(name, 0) in table.positions:
        return [at for at, other in enumerate(table.names) if folded(vector_name(other)) == name]
    return [table.find(column)]


def with_elements(table: Table, at: int) -> Table:
    """With a further column for each element of a column of vectors in text."""
    some = (numbers_in(cell or "") for cell in _first_filled(table.columns[at]))
    width = int(np.bincount([len(vector) for vector in some if vector], minlength=1).argmax())
    names = [element_name(table.names[at], element) for element in range(width)]
    found = table.rebuilt(
        replace(chunk, columns=_elements(chunk, at, width)) for _, chunk in table.chunks()
    )
    return table.with_columns(names, found.columns)


def _first_filled(cells: pa.ChunkedArray) -> Iterator[str]:
    filled = (chunk.filter(pc.invert(missing_cells(chunk.cast(TEXT)))) for chunk in cells.chunks)
    return islice((str(cell.as_py()) for chunk in filled for cell in chunk), _SAMPLED_VECTORS)


def _elements(table: Table, at: int, width: int) -> list[pa.ChunkedArray]:
    cells = pc.replace_substring_regex(table.text(at), _SCALAR, r"\1")
    cells = pc.replace_substring_regex(cells, _AROUND_NUMBERS, "")
    rows = np.flatnonzero(~missing_cells(cells).to_numpy())
    table.require_memory(f"preparing {table.source}", 6 * cells.nbytes)
    vectors = pc.split_pattern_regex(cells.take(rows), _BETWEEN_NUMBERS)
    lengths = pc.list_value_length(vectors).to_numpy()
    if (lengths != width).any():
        odd = int((lengths != width).argmax())
        raise ValueError(
            f"{table.where(rows[odd], at)}: {quoted(table.text(at)[rows[odd]].as_py())} has "
            f"{counted(int(lengths[odd]), 'number')}, and most vectors have {width:,}"
        )
    if (cut := pc.index(pc.match_substring(cells, "..."), True).as_py()) >= 0:
        raise ValueError(
            f"{table.where(cut, at)}: the vector was shortened with ... when it was printed; "
            "save it with .tolist(), or as Parquet"
        )
    flat = replace(
        table,
        columns=[pc.list_flatten(vectors)] * len(table.columns),
        decimal=".",
        locate=lambda place: table.where(rows[place // width]),
    )
    values = np.full((width, len(table)), np.nan)
    values[:, rows] = read_numbers(flat, at).reshape(len(rows), width).T
    return [pa.chunked_array([element]) for element in values]
