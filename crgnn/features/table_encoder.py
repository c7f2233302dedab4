"""An encoder for each column of a node table, which a model keeps for the next table."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from crgnn.features.columns import Category, CategoryList, Column, ColumnEncoder, Number, Text
from crgnn.features.kinds import Kind
from crgnn.graph.matrices import SPARSE_TO_STORE, Matrix, in_best_form
from crgnn.runtime.memory import require_memory
from crgnn.tables.lists import vector_name, with_elements
from crgnn.tables.table import Table, folded
from crgnn.wording import counted, listed

_TYPES: dict[str, type[ColumnEncoder]] = {
    "number": Number,
    "category": Category,
    "list": CategoryList,
    "text": Text,
}
_GAPS = {
    Number: "filled in {} with the median",
    Category: "a new or rare category in {}, taken as none",
    CategoryList: "no known category in {}",
    Text: "no known word in {}",
}
_NUMERIC: set[Kind] = {Kind.NUMBER, Kind.DATE}
_PARSED_AS = {Kind.NUMBER: "numbers", Kind.DATE: "dates"}
_WORDED: dict[Kind, type[Category | CategoryList | Text]] = {
    Kind.CATEGORY: Category,
    Kind.LIST: CategoryList,
    Kind.TEXT: Text,
}
_PARSED_AS |= dict.fromkeys(_WORDED, "spellings")


def spread_vectors(table: Table, kinds: dict[int, Kind]) -> tuple[Table, dict[int, Kind]]:
    """A column of vectors becomes a column of numbers for each element, as it does in Parquet."""
    given = len(table.columns)
    for at in (at for at, kind in kinds.items() if kind is Kind.VECTOR):
        table = with_elements(table, at)
    others = {at: kind for at, kind in kinds.items() if kind is not Kind.VECTOR}
    return table, others | dict.fromkeys(range(given, len(table.columns)), Kind.NUMBER)


def parse_columns(table: Table, kinds: dict[int, Kind]) -> dict[int, Column]:
    """Raises for a cell that does not fit its column's kind."""
    numeric = sum(kind in _NUMERIC for kind in kinds.values())
    require_memory(f"preparing {table.source}", 32 * len(table) * numeric)
    columns = {at: Column(table, at) for at in kinds}
    for at, kind in kinds.items():
        if kind in _PARSED_AS:
            getattr(columns[at], _PARSED_AS[kind])
    return columns


@dataclass(frozen=True)
class TableEncoder:
    columns: list[ColumnEncoder]
    # A last feature that is always 1: a row scaled to length 1 then still shows how large it was.
    intercept: bool

    @classmethod
    def fit(cls, given: dict[int, Column], kinds: dict[int, Kind], notes: list[str]) -> Self | None:
        """None if no column tells the nodes apart."""
        numeric = {at: kind for at, kind in kinds.items() if kind in _NUMERIC}
        numbers, intercept = _fit_numbers(given, numeric)
        columns, unused = [], defaultdict(list)
        for at, kind in kinds.items():
            column: ColumnEncoder | None = numbers.get(at)
            if kind in _WORDED:
                column = _WORDED[kind].fit(given[at])
            if column:
                columns.append(column)
            elif kind is Kind.TEXT:
                unused[Kind.NO_SHARED_WORDS].append(given[at].name)
            else:
                usable = kind in _WORDED or at in numeric
                unused[Kind.CONSTANT if usable else kind].append(given[at].name)
        notes += [f"ignored {listed(names)}: {why.value}" for why, names in unused.items()]
        # By name, so that the order of the table's columns does not change the result.
        columns.sort(key=lambda column: (len(column.name), folded(column.name)))
        return cls(columns, intercept) if columns else None

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns) + self.intercept

    def check_has_columns(self, table: Table | None) -> None:
        lacking = [
            c.name for c in self.columns if not table or folded(c.name) not in table.positions
        ]
        if table is None or lacking:
            has = "the graph has no node table" if table is None else f"{table.source} lacks them"
            raise ValueError(f"the model reads the node columns {listed(lacking)}, but {has}")

    def apply(self, table: Table, parsed: dict[int, Column], notes: list[str]) -> Matrix:
        """Columns are found by name. Mostly zero features come out sparse."""
        absent = [c.name for c in self.columns if folded(c.name) not in table.positions]
        for name in dict.fromkeys(map(vector_name, absent)):
            if folded(name) in table.positions:
                table = with_elements(table, table.find(name))
        self.check_has_columns(table)
        blocks, used, gaps = [], defaultdict(list), defaultdict(list)
        for column in self.columns:
            at = table.find(column.name)
            block, count = column.apply(parsed.get(at) or Column(table, at))
            blocks.append(block.tocsc())
            used[type(column)].append(column.name)
            if count:
                gaps[type(column)].append((column.name, count))
        if self.intercept:
            blocks.append(sp.csc_array(np.ones((len(table), 1), np.float32)))
        for name, kind in _TYPES.items():
            if used[kind]:
                notes.append(f"features ({name}): {listed(used[kind])}")
            if gaps[kind]:
                names, counts = zip(*gaps[kind], strict=True)
                notes.append(f"{listed(names)}: {_GAPS[kind].format(counted(sum(counts), 'cell'))}")
        return in_best_form(sp.hstack(blocks, format="csc"), SPARSE_TO_STORE)

    def describe(self) -> dict[str, Any]:
        kinds = {kind: name for name, kind in _TYPES.items()}
        columns = [{"kind": kinds[type(column)], **asdict(column)} for column in self.columns]
        return {"columns": columns, "intercept": self.intercept}

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Self:
        columns = [dict(column) for column in description["columns"]]
        return cls([_TYPES[c.pop("kind")](**c) for c in columns], description["intercept"])


def _fit_numbers(
    columns: dict[int, Column], kinds: dict[int, Kind]
) -> tuple[dict[int, Number], bool]:
    """The columns that vary, and whether any is more than 0 or 1.

    Those of 0 and 1 stay as they are. The others are standardised, unless together they are
    mostly zeros, as counts of words are: then they are only scaled, and stay sparse.
    """
    fitted, graded = {}, {}
    for at, kind in kinds.items():
        values = columns[at].dates if kind is Kind.DATE else columns[at].numbers
        gaps = np.isnan(values)
        present = values[~gaps]
        if not len(present) or (present.min() == present.max() and not gaps.any()):
            continue
        if ((present == 0) | (present == 1)).all():
            fill = float(np.median(present)) if gaps.any() else float(present.mean() > 0.5)
            fitted[at] = Number(columns[at].name, kind is Kind.DATE, fill, 0, 1, bool(gaps.any()))
        else:
            graded[at] = values
    if not graded:
        return fitted, False
    given = np.stack(list(graded.values())).T
    have_gaps = np.isnan(given).any(axis=0)
    from sklearn.impute import SimpleImputer  # Half a second, which only a node table needs.

    imputer = SimpleImputer(strategy="median", copy=False)
    filled = imputer.fit_transform(given)
    if np.count_nonzero(filled) < SPARSE_TO_STORE * filled.size:
        centres, scales = np.zeros(len(graded)), MaxAbsScaler().fit(filled).scale_
    else:
        scaler = StandardScaler().fit(filled)
        centres, scales = scaler.mean_, scaler.scale_
    rules = (imputer.statistics_.tolist(), centres.tolist(), scales.tolist(), have_gaps.tolist())
    for at, fill, centre, scale, marked in zip(graded, *rules, strict=True):
        fitted[at] = Number(columns[at].name, kinds[at] is Kind.DATE, fill, centre, scale, marked)
    return fitted, True
