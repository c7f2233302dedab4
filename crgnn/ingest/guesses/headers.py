"""Whether a text table's first row is a header. A wrong guess loses an edge or invents one."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

import pyarrow as pa

from crgnn.ingest.guesses.type_names import is_named_after
from crgnn.ingest.saved_choices import give_roles_again, has_name
from crgnn.ingest.schema_sections import Section
from crgnn.ingest.sources import Source
from crgnn.tables import column_names as names
from crgnn.tables.dates import has_shape_of_date, names_a_time
from crgnn.tables.ids import count_among
from crgnn.tables.numbers import is_missing, is_number
from crgnn.tables.table import Column, Table, folded, is_position
from crgnn.tables.text_layout import SEPARATORS, is_named, numeric_columns
from crgnn.wording import counted, listed, option

_SAMPLED_ROWS = 50

Columns: TypeAlias = list[pa.ChunkedArray]


def settle_header(source: Source[Any], flag: str, guess: Callable[[Table], bool | None]) -> None:
    """By the user's word, by the columns that are named, by a saved model, or else by `guess`."""
    table, section, earlier = source.rows, source.section, source.earlier
    if table.header is None and len(table):
        first, found = table.row(0), section.header
        named = [*section.named_columns(), *(earlier.get(key) for key in section.COLUMN_KEYS[:2])]
        types = getattr(section, "types", None) or ()
        has_types = types and all(any(is_named_after(cell, t) for cell in first) for t in types)
        if found is None and (has_types or _has_any(first, named)):
            found = True
        had_none = earlier.get("header") is False and not is_named(first)
        if found is None and not (had_none and "header" in earlier["stated"]):
            found = guess(table)
        if found is None and not had_none:
            raise doubt_about_header(table.where(0), first, "header" if source.is_written else flag)
        source.table = table.under_first_row() if found else table
    section.header = source.rows.header is not None
    give_roles_again(source)


def part_has_header(part: Table, section: Section, first: Table, keyed: bool) -> bool | None:
    """Of one of several files. Columns that the user has named show it, if the first has them."""
    if _has_any(first.top, named := [*section.named_columns()]) and section.header is not False:
        return _has_any(part.top, named)
    if section.header is not None:
        return section.header
    if keyed or len(part.columns) < 2:
        return nodes_have_header(part, [], None)
    return edges_have_header(part, [])


def _has_any(top: list[str], columns: list[Any]) -> bool:
    return any(has_name(top, column) and not is_position(column) for column in columns)


def describe(table: Table) -> str:
    cells = (
        f", separated by {SEPARATORS.get(table.separator, table.separator)}"
        if table.separator
        else ""
    )
    return f"{table.source}: {counted(len(table), 'row')}{cells}" + ", no header" * (
        not table.header
    )


def doubt_about_header(place: str, cells: list[str], flag: str) -> ValueError:
    return ValueError(
        f"{place}: cannot tell whether {listed(cells[:5])} is a header; pass "
        f"{option(flag, True)} if it is, or {option(flag, False)}"
    )


def edges_have_header(table: Table, known_nodes: Columns) -> bool | None:
    first = _FirstRow(table)
    endpoints = first.cells[:2]
    if names.find_endpoints(first.cells) or (
        not endpoints[0] and all(first.cells[1:]) and first.is_worded
    ):
        return True
    if any(map(names.is_weight_name, first.cells[2:])) and first.heads_numbers:
        return True
    if endpoints == ["0", "1"] and first.has_worded_ids and not occurs("0", known_nodes):
        return True  # pandas's names for columns that have none.
    if first.gives_sizes:
        return None
    if any(map(is_number, endpoints)) or all(occurs(node, known_nodes) for node in endpoints):
        return False
    if any(occurs(node, first.body.columns[:2]) for node in endpoints) or first.continues_numbers:
        return False
    resembles = all(first.resembles_ids(at) for at in range(len(endpoints)))
    named = all(map(names.may_name_nodes, endpoints))
    if resembles and not (named and [node[-1] for node in endpoints] in (["0", "1"], ["1", "2"])):
        return False
    lettered = [folded(node) for node in endpoints] in (["u", "v"], ["i", "j"])
    paired = bool(names.find_qualified_endpoints(first.cells))
    if first.heads_numbers or first.heads_dates or lettered or paired or (named and not resembles):
        return True
    # The node table knows the second row's endpoints, and neither of the first's.
    second = first.body.row(0)[:2] if len(first.body) else endpoints
    known = [occurs(node, known_nodes) for node in (*endpoints, *second)]
    return True if known == [False, False, True, True] else None


def nodes_have_header(table: Table, known_nodes: Columns, id_column: Column | None) -> bool | None:
    first = _FirstRow(table)
    at = table.find(id_column) if id_column is not None and is_position(id_column) else 0
    node = first.cells[at]
    if not node:
        return True
    if occurs(node, known_nodes):
        return is_named(first.cells) and first.heads_numbers
    if is_number(node) or first.resembles_ids(at):
        return False
    if (
        names.may_name_nodes(node)
        or first.heads_numbers
        or first.heads_dates
        or at in first.numeric
    ):
        return True
    lone = [cell for cell in first.cells[1:] if not first.recurs(cell)]
    if any(names.is_label_name(cell, []) or folded(cell) == "id" for cell in lone):
        return True
    numbers = [first.cells[column] for column in first.numeric]
    if len(numbers) > 1 and all(cell.isdecimal() and len(cell) < 9 for cell in numbers):
        start = int(numbers[0])
        if list(map(int, numbers)) == list(range(start, start + len(numbers))):
            return None  # Years, or pandas's 0, 1, 2.
    return False if first.continues_numbers or any(map(first.recurs, first.cells)) else None


def occurs(cell: str, columns: Columns) -> bool:
    return any(count_among([cell], cells) for cells in columns)


class _FirstRow:
    """How the first row compares with the next ones."""

    def __init__(self, table: Table) -> None:
        self.cells, self.body = table.row(0), table.under_first_row()
        self._samples = [cells[:_SAMPLED_ROWS].to_pylist() for cells in self.body.columns]
        self._sampled = {cell for sample in self._samples for cell in sample}
        self.numeric = numeric_columns([list(row) for row in zip(*self._samples, strict=True)])
        above = [self.cells[at] for at in self.numeric if not is_missing(self.cells[at])]
        self.continues_numbers = any(map(is_number, above))
        self.heads_numbers = bool(above) and not self.continues_numbers
        self.is_worded = not any(map(is_number, self.cells))

    @property
    def heads_dates(self) -> bool:
        return any(
            sample and not re.search(r"\d", cell) and not is_missing(cell)
            for cell, sample in zip(self.cells, self._samples, strict=True)
            if all(has_shape_of_date(time) or names_a_time(time) for time in sample)
        )

    @property
    def gives_sizes(self) -> bool:
        """Whether it is 34 78, above 78 edges among the numbers up to 34."""
        if len(self.cells) != 2 or not all(map(str.isdecimal, [*self.cells, *self._sampled])):
            return False
        nodes, edges = map(float, self.cells)
        return max(map(float, self._sampled), default=edges) <= nodes < edges == len(self.body)

    @property
    def has_worded_ids(self) -> bool:
        ids = [cell for sample in self._samples[:2] for cell in sample]
        return bool(ids) and not any(map(is_number, ids))

    def recurs(self, cell: str) -> bool:
        return bool(cell) and cell in self._sampled

    def resembles_ids(self, at: int) -> bool:
        """An address, a code, or numbered as the ids below it are."""
        cell = self.cells[at]
        digits = [sum(map(str.isdecimal, text)) for text in (cell, *self._samples[at])]
        if re.search(r"\w@\w|://", cell) or (digits[0] > 2 and any(digits[1:] or digits)):
            return True
        shapes = {re.sub(r"\d+", "0", other) for other in self._samples[at]}
        return any(map(str.isdecimal, cell)) and re.sub(r"\d+", "0", cell) in shapes
