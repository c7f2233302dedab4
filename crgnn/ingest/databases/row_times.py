"""Which column dates a table's rows, or which of its parents do."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from crgnn.features.kinds import Kind
from crgnn.ingest.databases.catalog import Entry, Reference
from crgnn.ingest.guesses.column_kinds import kind_of
from crgnn.tables.column_names import CHANGED
from crgnn.tables.databases.database import sql_name
from crgnn.tables.dates import are_compact
from crgnn.tables.numbers import holds_numbers
from crgnn.tables.table import Table, folded, words_of

_TIME = {"date", "time", "timestamp", "datetime", "at", "on", "ts", "dt", "utc", "unix", "ms"}
_CREATED = {"created", "creation", "create", "inserted", "added"}
_NOT_THE_ROWS = set(
    "birth birthdate birthday dateofbirth born dob death died end ended until to due deadline "  # noqa: SIM905
    "expiry expires expired expiration next planned required cancelled canceled cancellation "
    "deleted closed churn churned left termination discontinued".split()
)
_UNIX_TIMES = 1e8, 1e10
_DEEPEST = 3
_NAMED, _PLAIN, _CREATION, _OTHER, _CHANGE = range(5)  # How well a column dates its rows.


class Clock(NamedTuple):
    """A column of times, at the end of a path of keys."""

    path: tuple[Reference, ...]
    table: Entry
    column: str
    ticks: int | None  # In a second, if it holds numbers.
    rank: int
    is_compact: bool  # Whether it holds days or months such as 20240314 and 2024-03.

    def __str__(self) -> str:
        return f"{self.table.name}.{self.column}"

    def is_filled(self, row: str) -> str:
        return self.table.database.HAS_DATE.format(f"{row}.{sql_name(self.column)}")

    @property
    def is_complete(self) -> bool:
        return self.table.always(self.is_filled("t"))

    def sql(self, row: str) -> str:
        cell = f"{row}.{sql_name(self.column)}"
        if self.ticks:
            seconds = cell + f" / {self.ticks}.0" * (self.ticks > 1)
            cell = self.table.database.FROM_SECONDS.format(seconds)
        elif self.is_compact:  # As other tables' dates, with which it may be compared.
            digits = f"replace(replace(CAST({cell} AS text), '-', ''), '/', '') || '01'"
            cell = " || '-' || ".join(f"substr({digits}, {at})" for at in ("1, 4", "5, 2", "7, 2"))
        return cell if self.is_complete else f"CASE WHEN {self.is_filled(row)} THEN {cell} END"


def clocks_of(entry: Entry, path: tuple[Reference, ...] = ()) -> list[Clock]:
    """Its own, or else its parents', of which the latest counts."""
    ranked = sorted(_own_clocks(entry, path), key=lambda own: (own.rank, not own.is_complete))
    if ranked and (ranked[0].rank, not ranked[0].is_complete) <= (_OTHER, False):
        return ranked[:1]
    seen, inherited = {entry, *(key.table for key in path)}, []
    for key in entry.keys if len(path) < _DEEPEST else ():
        # A customer is no younger than a campaign that only some customers came by.
        if key.parent not in seen and (key.is_complete or not entry.is_parent):
            inherited += clocks_of(key.parent, (*path, key))
    return inherited or ([] if entry.is_parent else ranked[:1])


def _own_clocks(entry: Entry, path: tuple[Reference, ...]) -> Iterator[Clock]:
    """A plain name is such as date, or order_date in the table of orders."""
    table = entry.sample
    nouns = {word.removesuffix("s") for word in words_of(entry.name)}
    keys = {column for key in entry.keys for column in key.columns}
    for at, name in enumerate(table.names):
        words = set(words_of(name))
        rest = {word for word in words - _TIME if not word.startswith(tuple(nouns))}
        ticks = _ticks(table, at) if words & (_TIME | _CREATED) and name not in keys else None
        is_named = entry.time_column and folded(name) == folded(entry.time_column)
        may_date = is_named or (words & (_TIME | _CREATED | {"day", "month"}) and name not in keys)
        is_compact = bool(may_date) and _is_compact(table, at)
        if is_named:
            yield Clock(path, entry, name, ticks, _NAMED, is_compact)
        elif not rest & _NOT_THE_ROWS and (ticks or is_compact or _holds_dates(table, at)):
            # A row's last change is no earlier than the row, so it serves where nothing else does.
            rank = _CHANGE if rest & CHANGED else _CREATION if rest <= _CREATED else _OTHER
            yield Clock(path, entry, name, ticks, rank if rest else _PLAIN, is_compact)


def _holds_dates(table: Table, at: int) -> bool:
    kind = table.columns[at].type
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return table.columns[at].null_count < len(table)
    return kind_of(table, at, wanted=True) is Kind.DATE


def _is_compact(table: Table, at: int) -> bool:
    return are_compact(table, at) and max(map(len, table.text(at).to_pylist())) <= len("20240314")


def _ticks(table: Table, at: int) -> int | None:
    """For Unix times in seconds, milliseconds or microseconds."""
    if not holds_numbers(cells := table.columns[at]) or cells.null_count == len(cells):
        return None
    usual = np.median(cells.drop_null().cast(pa.float64(), safe=False).to_numpy())
    return next((n for n in (1, 10**3, 10**6) if _UNIX_TIMES[0] < usual / n < _UNIX_TIMES[1]), None)
