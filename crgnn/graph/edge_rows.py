"""The rows of the edge tables as events: who met whom, when, and what else the row said."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from crgnn.graph.relations import EdgeChunk, EdgeTimes, places_by_number, relation_in_words
from crgnn.wording import ONE_TYPE, UNNAMED, option

PLAIN = ONE_TYPE, UNNAMED, ONE_TYPE  # The key of a plain graph's only relation.
_YEAR_2099, _YEAR_10000 = 4_070_908_800, 253_402_300_800  # In seconds since 1970.
# Where the calendars of .NET, SQL Server and spreadsheets begin.
_FIRST_DAYS = np.array(
    ["0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01"], "datetime64[D]"
).astype(float)

COLUMN = ":"  # Before the name of a user's column, which may be "source" or "time" too.
Moment = float | str | date | np.datetime64


@dataclass(frozen=True, eq=False)
class EdgeRows:
    """Those of one relation, in the order and the direction of their tables, with any repeats.

    The `table` lies in memory or in a mapped file. Code that may meet the second works on `chunks`.
    """

    key: tuple[str, str, str]
    table: pa.Table
    has_dates: bool = False  # Whether the times are seconds since 1970.
    of_keys: bool = False  # Whether each row is its source's own, in a node table.

    @classmethod
    def of(cls, key: tuple[str, str, str], sources: Any, targets: Any, weights: Any = None) -> Self:
        """Rows that hold nothing but edges."""
        cells = {"source": np.asarray(sources, np.int32), "target": np.asarray(targets, np.int32)}
        cells |= {} if weights is None else {"weight": np.asarray(weights, np.float32)}
        return cls(key, pa.table(cells))

    def __len__(self) -> int:
        return len(self.table)

    def __str__(self) -> str:
        return relation_in_words(*self.key)

    @cached_property
    def sources(self) -> np.ndarray:
        return self._array("source")

    @cached_property
    def targets(self) -> np.ndarray:
        return self._array("target")

    @property
    def is_timed(self) -> bool:
        return "time" in self.table.column_names

    @property
    def has_values(self) -> bool:
        """Whether the rows say more than the edges do."""
        return not {*self.table.column_names} <= {"source", "target", "weight"}

    @cached_property
    def times(self) -> np.ndarray | None:
        """−∞ for a row of a table without times."""
        return self._array("time", -np.inf)

    @cached_property
    def weights(self) -> np.ndarray | None:
        return self._array("weight", 1)

    @cached_property
    def ratings(self) -> np.ndarray | None:
        return self._array("rating")

    @cached_property
    def liked(self) -> np.ndarray | None:
        """False for a dislike, which is no edge."""
        return self._array("liked", True)

    @cached_property
    def columns(self) -> pa.Table:
        """Numbers are float64, dates are timestamps, and categories are text."""
        names = [name for name in self.table.column_names if name.startswith(COLUMN)]
        return self.table.select(names).rename_columns([name[1:] for name in names])

    def _array(self, name: str, missing: Any = None) -> Any:
        if name not in self.table.column_names:
            return None
        cells = self.table[name]
        return (cells if missing is None else cells.fill_null(missing)).to_numpy()

    def take(self, rows: np.ndarray) -> Self:
        """By a mask or by their places."""
        taken = self.table.filter(rows) if rows.dtype == bool else self.table.take(rows)
        return replace(self, table=taken)

    def chunks(self, size: int) -> Iterator[Self]:
        """At least one."""
        starts = range(0, len(self) or 1, size)
        return (replace(self, table=self.table.slice(start, size)) for start in starts)

    def until(self, time: float) -> Self:
        return self if self.times is None else self.take(self.times <= time)

    def likes(self) -> Self:
        return self if self.liked is None else self.take(self.liked)

    def renumbered(self, numbers: np.ndarray) -> Self:
        """Without the rows of the nodes whose new number is −1."""
        pair = numbers[self.sources], numbers[self.targets]
        table = self.table.set_column(0, "source", [pair[0]]).set_column(1, "target", [pair[1]])
        return replace(self, table=table).take(np.minimum(*pair) >= 0)


def bare_rows(edges: EdgeChunk, keys: list[tuple[str, str, str]]) -> tuple[EdgeRows, ...]:
    every = EdgeRows.of(PLAIN, *edges[:3])
    if edges.relations is None:
        return (every,)
    groups = places_by_number(edges.relations, len(keys))
    return tuple(replace(every.take(own), key=key) for key, own in zip(keys, groups, strict=True))


def edges_among(rows: Sequence[EdgeRows]) -> EdgeChunk:
    """Each with the place of its relation among the `rows`."""
    rows = [own.likes() for own in rows]
    weights = [
        np.ones(len(own), np.float32) if own.weights is None else own.weights for own in rows
    ]
    return EdgeChunk(
        np.concatenate([own.sources for own in rows]),
        np.concatenate([own.targets for own in rows]),
        np.concatenate(weights) if any(own.weights is not None for own in rows) else None,
        np.arange(len(rows), dtype=np.int32).repeat([*map(len, rows)]),
    )


def times_among(rows: Sequence[EdgeRows]) -> EdgeTimes | None:
    if not (timed := [own.likes() for own in rows if own.is_timed]):
        return None
    pairs = np.hstack([np.stack([own.sources, own.targets]) for own in timed])
    times = np.concatenate([own.times for own in timed])
    return EdgeTimes(pairs[:, np.isfinite(times)], times[np.isfinite(times)])


def as_time(moment: Moment, has_dates: bool) -> float:
    """In the unit of a table's times. A date without a time or a zone is its midnight in UTC."""
    text = re.sub(r"^(\d{4}-\d\d)$", r"\1-01", str(moment).strip())
    if has_dates and re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d(\d{6})?", text):
        text = f"{text[:8]}T{text[8:] or '00'}"
    try:
        number = float(text)
    except ValueError:
        number = np.nan
    while has_dates and _YEAR_10000 <= number < np.inf:  # Milliseconds, or finer.
        number /= 1000
    if np.isfinite(number):
        return number
    try:
        instant = datetime.fromisoformat(text)
    except ValueError:
        forms = "a date such as 2024-01-31 or 2024-01-31T18:00, or a number as in the time column"
        raise ValueError(f"{option('as_of', moment)}: give {forms}") from None
    if not has_dates:
        raise ValueError(
            f"{option('as_of', moment)}: the times are neither dates nor seconds since 1970, so "
            "give a number in their unit"
        )
    return instant.replace(tzinfo=instant.tzinfo or UTC).timestamp()


def are_placeholders(seconds: np.ndarray) -> np.ndarray:
    """A date such as 9999-12-31 stands for "not yet", and one such as 1900-01-01 for "unknown"."""
    return (seconds >= _YEAR_2099) | np.isin(np.floor(seconds / 86_400), _FIRST_DAYS)


def without_placeholders(times: np.ndarray, has_dates: bool) -> np.ndarray:
    """They are no log's first or latest time, unless it has no other."""
    is_real = ~are_placeholders(times) if has_dates else times < np.inf
    return times[is_real] if (is_real & np.isfinite(times)).any() else times


def time_in_words(time: float, has_dates: bool) -> str:
    if not has_dates:
        return f"{time:.15g}"
    return f"{np.datetime64(int(time), 's')} UTC".replace("T", " ", 1)
