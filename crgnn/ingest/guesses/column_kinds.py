"""What a column holds, from a sample of its cells."""

import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from crgnn.features.kinds import WORD, Kind
from crgnn.runtime.row_blocks import sampled_rows
from crgnn.tables import column_names as names
from crgnn.tables import dates, lists
from crgnn.tables.ids import canonical
from crgnn.tables.numbers import holds_numbers, is_number, missing_cells
from crgnn.tables.table import Table

_SAMPLED_CELLS = 500
_SAMPLED_BYTES, _BYTES_A_CELL = 1 << 24, 8  # The same in memory and on disk, so that both agree.
_DECLARED = dict.fromkeys(("float", "double", "int", "long"), Kind.NUMBER)
_DECLARED |= {"string[]": Kind.LIST, "token_seq": Kind.TEXT, "float_seq": Kind.VECTOR}
_BASE64 = re.compile(r"(data:[\w/+.-]+;base64,)?[A-Za-z0-9+/]{100,}=*")
_FEWEST_BARE_INTEGERS = 4  # Fewer may be a telephone number, or a list of ids.


def kind_of(table: Table, at: int, *, wanted: bool) -> Kind:
    """A column that the user `wanted` is never taken for an id."""
    cells = table.columns[at]
    if table.is_opaque(at):
        return Kind.OTHER_TYPE
    if cells.null_count == len(cells):
        return Kind.EMPTY
    if kind := _DECLARED.get(declared := names.declared(table.names[at], "kind")):
        return kind
    named_as_id = (
        table.header is not None
        and not wanted
        and (names.is_id_name(table.names[at]) or names.is_row_number_name(table.header[at]))
    )
    if holds_numbers(cells) and not named_as_id and not declared:
        return Kind.NUMBER
    text = _sampled_text(table.only(at))
    present = text.filter(pc.invert(missing_cells(text)))
    if not len(present):
        return Kind.EMPTY
    distinct = pc.utf8_lower(canonical(present.unique())).unique()
    unique = len(distinct) > 0.9 * len(present)
    places = sampled_rows(len(present), _SAMPLED_CELLS)
    sample = present.take(places).value_counts().to_pylist()

    def mostly(test: Callable[[str], object]) -> bool:
        return 2 * sum(cell["counts"] for cell in sample if test(cell["values"])) >= len(places)

    if declared == "token" or (declared == "string" and mostly(is_number)):
        return Kind.IDENTIFIER if unique and not wanted else Kind.CATEGORY
    if mostly(is_number):
        if named_as_id and unique and mostly(str.isdecimal):
            return Kind.IDENTIFIER
        # Postcodes, and numbers that stand for something else, such as a city_id.
        coded = any(re.fullmatch(r"0\d+", cell["values"]) for cell in sample)
        return Kind.CATEGORY if coded or (named_as_id and mostly(str.isdecimal)) else Kind.NUMBER
    if mostly(dates.has_shape_of_date):
        # Some sort codes, such as 20-11-22, are dates by chance.
        shaped = [cell for cell in sample if dates.has_shape_of_date(cell["values"])]
        misfits = sum(cell["counts"] for cell in shaped if not dates.is_date(cell["values"]))
        by_chance = misfits > max(2, len(places) / 10) or not mostly(dates.is_date)
        return Kind.OTHER_DATE if by_chance else Kind.DATE
    if not wanted and mostly(_BASE64.fullmatch):
        return Kind.OTHER_TYPE
    if mostly(lists.is_sparse_vector):
        return Kind.SPARSE_VECTOR
    if mostly(lists.numbers_in) and _are_vectors([cell["values"] for cell in sample]):
        return Kind.VECTOR
    if lists.mark_of([cell.as_py() for cell in lists.sample_of(distinct)]):
        return Kind.LIST
    if mostly(_is_phrase) and (2 * len(distinct) > len(present) or len(distinct) > 100):
        return Kind.TEXT
    return Kind.IDENTIFIER if unique and not wanted else Kind.CATEGORY


def _sampled_text(column: Table) -> pa.ChunkedArray:
    if column.columns[0].nbytes > _SAMPLED_BYTES // 4:
        length = pc.mean(pc.binary_length(column.sample(_SAMPLED_CELLS).text(0))).as_py()
        column = column.sample(max(int(_SAMPLED_BYTES / (_BYTES_A_CELL + length)), _SAMPLED_CELLS))
    return column.text(0)


def _are_vectors(cells: list[str]) -> bool:
    """Whole numbers in lists of several lengths are ids or codes."""
    vectors = list(filter(None, map(lists.numbers_in, cells)))
    if not all(number.lstrip("-").isdecimal() for vector in vectors for number in vector):
        return True
    lengths = set(map(len, vectors))
    bare = lists.inside_brackets(cells[0]) is None
    return len(lengths) == 1 and (not bare or min(lengths) >= _FEWEST_BARE_INTEGERS)


def _is_phrase(cell: str) -> bool:
    """The parts of a code or an address, which dots and dashes join, are no words."""
    return len(re.findall(WORD, re.sub(r"[-./:@]", "", cell[:200]))) > 1
