"""What a table's columns hold and share, from a sample of its rows."""

import re
from enum import Enum
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.tables import column_names as names
from crgnn.tables.dates import UNIX_TIMES, names_a_time
from crgnn.tables.ids import occurrences, rows_with
from crgnn.tables.numbers import is_missing, is_number
from crgnn.tables.table import Table

FEWEST_ROWS = 20  # Below this, any column may be without repeats, or have few values.
_SAMPLED_ROWS, _TYPED_CELLS, _COMPARED_ROWS = 1_000, 50, 100_000
_FEW_VALUES, _BYTES_A_PARENT = 10, 100
_WHOLE = re.compile(r"[-+]?\d+(\.0|(\.\d+)?e\+\d+)?")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[012])[0-3]\d")


class Flaw(Enum):
    """Why a column is no likely endpoint of an edge."""

    EMPTY = "is mostly empty"
    DATES = "holds dates or times"
    AMOUNTS = "holds amounts"
    # Ids may look like these.
    TIMESTAMPS = "may hold timestamps"
    FEW_VALUES = "has only a few values"
    ROW_IDS = "has another value on every row"

    @property
    def is_plain(self) -> bool:
        return self in (Flaw.EMPTY, Flaw.DATES, Flaw.AMOUNTS)


class Evidence:
    """The sample's cells are looked up in whole columns, so that even a sparse graph's endpoints
    are seen to share ids. That takes one pass over a column, and only when it is asked about."""

    def __init__(self, table: Table, columns: list[int]) -> None:
        self.table, self._drawn = table, min(len(table), _SAMPLED_ROWS)
        self.samples: dict[int, list[str]] = {}
        self._looks: dict[int, Flaw | None] = {}
        self._counts: dict[int, np.ndarray] = {}
        for at in columns:
            cells = table.only(at).sample(_SAMPLED_ROWS).text(0).to_pylist()
            self.samples[at] = [cell for cell in cells if not is_missing(cell)]
            self._looks[at] = self._judge_looks(at)

    def looks(self, at: int) -> Flaw | None:
        """The flaw that the sample alone shows."""
        return self._looks[at]

    def flaw(self, at: int) -> Flaw | None:
        if self._looks[at]:
            return self._looks[at]
        if len(self.table) < FEWEST_ROWS:
            own = names.is_id_name(self.table.names[at]) and self.table.counts_rows(at)
        else:
            own = bool((self._occurrences(at, at) == 1).all())
        return Flaw.ROW_IDS if own else None

    def is_numeric(self, at: int) -> bool:
        """Numbers meet in two columns by chance, and words do not."""
        return all(map(is_number, self.samples[at][:_TYPED_CELLS]))

    def distinct(self, at: int) -> float:
        return self.shared(at, at)

    def shared(self, at: int, other: int) -> float:
        """About how many values of one column are in the other: exactly, in a short table."""
        found = self._occurrences(at, other) > 0
        return float((found / self._occurrences(at, at)).sum()) * len(self.table) / self._drawn

    def overlaps(self, a: int, b: int) -> list[float]:
        """The share of each column's values that the other has, the smaller first."""
        return sorted(self.shared(x, y) / max(self.distinct(x), 1) for x, y in ((a, b), (b, a)))

    def determines(self, key: int, at: int) -> bool:
        """Whether the repeats of a key all have one value beside them, as a user has a country."""
        rows = np.empty(0, np.int64)
        for own in rows_with(self.table.columns[key], [*{*self.samples[key]}]):
            rows = np.append(rows, own)[:_COMPARED_ROWS]
        cells = [self.table.only(column).take(rows).text(0) for column in (key, at)]
        keys = len(cells[0].unique())
        pairs = pa.table(cells, ["key", "value"]).group_by(["key", "value"]).aggregate([])
        return len(pairs) == keys < 0.9 * len(cells[0])

    def is_hierarchy(self, child: int, parent: int) -> bool:
        """Whether going from each row to its parent's row ends at a root, and never circles."""
        self.table.require_memory(
            f"looking through {self.table.source}", _BYTES_A_PARENT * len(self.table)
        )
        found = pc.index_in(self.table.text(parent), self.table.text(child).combine_chunks())
        rows = found.fill_null(-1).to_numpy()
        above = roots = np.where(rows < 0, np.arange(len(rows)), rows)
        for _ in range(len(rows).bit_length()):
            roots = roots[roots]
        return bool(2 * (rows >= 0).sum() > len(rows) and (above[roots] == roots).all())

    def _judge_looks(self, at: int) -> Flaw | None:
        sample = self.samples[at]
        cells = sample[:: len(sample) // _TYPED_CELLS + 1]
        if 2 * len(sample) < self._drawn:
            return Flaw.EMPTY
        if 2 * sum(map(names_a_time, cells)) > len(cells):
            return Flaw.DATES
        named = self.table.header is not None and names.may_name_nodes(self.table.names[at])
        if not named and all(map(is_number, cells)):
            if not all(map(_WHOLE.fullmatch, cells)):
                return Flaw.AMOUNTS
            if all(map(is_timestamp, cells)):
                return Flaw.TIMESTAMPS
        values = len(set(sample))
        few = values <= _FEW_VALUES and values**3 <= len(self.table) > 1
        return Flaw.FEW_VALUES if few else None

    @cached_property
    def _numbers(self) -> dict[str, int]:
        cells = dict.fromkeys(cell for sample in self.samples.values() for cell in sample)
        return {cell: number for number, cell in enumerate(cells)}

    def _occurrences(self, at: int, other: int) -> np.ndarray:
        """How often the other column has each sampled cell of this one."""
        if other not in self._counts:
            self._counts[other] = occurrences(self.table.columns[other], [*self._numbers])
        return self._counts[other][[self._numbers[cell] for cell in self.samples[at]]]


def may_list_neighbours(table: Table) -> bool:
    """Whether the first cells of every other column are mostly among those of the first column."""
    first, top = table.columns[0][:_COMPARED_ROWS], table.slice(0, _TYPED_CELLS)
    others = ({*top.text(at).to_pylist()} - {""} for at in range(1, len(table.columns)))
    return not table.header and all(
        2 * np.count_nonzero(occurrences(first, [*cells])) >= len(cells) for cells in others
    )


def is_timestamp(cell: str) -> bool:
    """Whether a whole number could be 20240131, or Unix time in seconds down to nanoseconds."""
    scaled = (float(cell) / 1000**power for power in range(4))
    timed = any(UNIX_TIMES[0] < seconds < UNIX_TIMES[1] for seconds in scaled)
    return timed or _COMPACT_DATE.fullmatch(cell) is not None
