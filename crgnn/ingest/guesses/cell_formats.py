"""How the cells of a column are parsed: its decimal mark, its order of day and month, its lists."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pyarrow.compute as pc

from crgnn.ingest.sources import Source
from crgnn.tables import dates, lists, numbers
from crgnn.tables.table import Table

Guess = Callable[[Table, int, str | None], str | None]  # The last is a saved model's format.
_SAMPLED_ROWS = 1 << 18


def infer(source: Source[Any], guesses: Mapping[int, Guess]) -> None:
    """Freezes the formats of some columns, in the schema and in the table."""
    section, table, earlier = source.section, source.rows, source.earlier
    table = replace(table, decimal=section.decimal or table.decimal, day_first=section.day_first)
    is_alike = not section.decimal and earlier.get("separator") == table.separator
    before = earlier.get("formats", {}) if is_alike else {}
    formats = {table.names[table.find(column)]: own for column, own in section.formats.items()}
    for at, guess in guesses.items():
        name = table.names[at]
        if guess is of_labels and section.label_separator:
            formats[name] = lists.format_of(section.label_separator.replace("none", ""))
        if name not in formats and (found := guess(table, at, before.get(name))):
            formats[name] = found
    source.table, section.separator = replace(table, formats=formats), table.separator
    if any(own in numbers.FORMATS for own in formats.values()):
        section.decimal = table.decimal
    # The table's own decimal mark need not be repeated for each column.
    section.formats = {
        n: own for n, own in formats.items() if numbers.FORMATS.get(own, "") != table.decimal
    }


def of_numbers(table: Table, at: int, earlier: str | None) -> str | None:
    if (shown := numbers.format_shown(table.columns[at])) is not None:
        return shown
    preferred = (name for name, mark in numbers.FORMATS.items() if mark == table.decimal)
    return earlier if earlier in numbers.FORMATS else next(preferred, None)


def of_dates(table: Table, at: int, earlier: str | None) -> str | None:
    return dates.format_shown(table.columns[at]) or (earlier if earlier in dates.FORMATS else None)


def of_times(table: Table, at: int, earlier: str | None) -> str | None:
    if any(map(dates.has_shape_of_date, table.slice(0, 100).text(at).to_pylist())):
        return of_dates(table, at, earlier) or "date"
    return "date" if dates.are_compact(table, at) else of_numbers(table, at, earlier)


def of_labels(table: Table, at: int, earlier: str | None) -> str:
    return lists.format_of(lists.mark_of_labels(_distinct(table, at)))


def of_keys(table: Table, at: int, earlier: str | None, is_list: bool = False) -> str:
    """Hardly a name has a bar or a semicolon in it, but Smith, John is one person."""
    if not len(distinct := _distinct(table, at, present=True)):
        return lists.format_of("")
    sample = lists.sample_of(distinct).to_pylist()
    counts = {mark: pc.sum(pc.match_substring(distinct, mark)).as_py() for mark in ("|", "; ")}
    common = (mark.strip() for mark in counts if counts[mark] > min(1, len(sample) / 20))
    forced = max(lists.MARKS, key="".join(sample).count) if is_list else ""
    return lists.format_of(lists.mark_of(sample) or next(common, forced))


def _distinct(table: Table, at: int, present: bool = False) -> Any:
    cells = table.only(at).sample(_SAMPLED_ROWS).text(0).unique()
    return cells.filter(pc.invert(numbers.missing_cells(cells))) if present else cells
