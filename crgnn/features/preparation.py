"""A node table's columns as features, by rules that a model keeps for the next table."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from crgnn._wording import counted, listed
from crgnn.features.columns import Category, FittedColumn, Number, Text, numbers_in
from crgnn.features.kinds import Kind
from crgnn.memory import require_memory
from crgnn.tables.table import Table, folded

_TYPES: dict[str, type[FittedColumn]] = {"number": Number, "category": Category, "text": Text}
_GAPS = {
    Number: "filled in {} with the median",
    Category: "a new or rare category in {}, taken as none",
    Text: "no known word in {}",
}
_NUMERIC: set[Kind] = {Kind.NUMBER, Kind.DATE}
_SPARSE_DENSITY = 1 / 3


@dataclass(frozen=True)
class Preparation:
    columns: list[FittedColumn]
    # A last feature that is always 1: a row scaled to length 1 then still shows how large it was.
    intercept: bool

    @classmethod
    def fit(cls, table: Table, kinds: dict[int, Kind], notes: list[str]) -> Self | None:
        """None if no column tells the nodes apart."""
        numeric = {at: kind for at, kind in kinds.items() if kind in _NUMERIC}
        require_memory(f"preparing {table.source}", 32 * len(table) * len(numeric))
        numbers, intercept = _fit_numbers(table, numeric)
        columns, unused = [], defaultdict(list)
        for at, kind in kinds.items():
            column: FittedColumn | None = numbers.get(at)
            if kind in (Kind.CATEGORY, Kind.TEXT):
                column = (Text if kind is Kind.TEXT else Category).fit(table, at)
            if column:
                columns.append(column)
            elif kind is Kind.TEXT:
                unused[Kind.NO_SHARED_WORDS].append(table.names[at])
            else:
                usable = kind is Kind.CATEGORY or at in numeric
                unused[Kind.CONSTANT if usable else kind].append(table.names[at])
        notes += [f"ignored {listed(names)}: {why.value}" for why, names in unused.items()]
        # By name, so that the order of the table's columns does not change the result.
        columns.sort(key=lambda column: (len(column.name), folded(column.name)))
        return cls(columns, intercept) if columns else None

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns) + self.intercept

    def apply(self, table: Table | None, notes: list[str]) -> sp.csr_array | np.ndarray:
        """Columns are found by name. Mostly zero features come out sparse."""
        lacking = [
            c.name for c in self.columns if not table or folded(c.name) not in table.positions
        ]
        if table is None or lacking:
            has = "the graph has no node table" if table is None else f"{table.source} lacks them"
            raise ValueError(f"the model reads the node columns {listed(lacking)}, but {has}")
        blocks, used, gaps = [], defaultdict(list), defaultdict(list)
        for column in self.columns:
            block, count = column.apply(table, table.find(column.name))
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
        x = sp.hstack(blocks, format="csc")
        return x.tocsr() if x.nnz < _SPARSE_DENSITY * x.shape[0] * x.shape[1] else x.toarray("C")

    def describe(self) -> dict[str, Any]:
        kinds = {kind: name for name, kind in _TYPES.items()}
        columns = [{"kind": kinds[type(column)], **asdict(column)} for column in self.columns]
        return {"columns": columns, "intercept": self.intercept}

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Self:
        columns = [dict(column) for column in description["columns"]]
        return cls([_TYPES[c.pop("kind")](**c) for c in columns], description["intercept"])


def _fit_numbers(table: Table, kinds: dict[int, Kind]) -> tuple[dict[int, Number], bool]:
    """The columns that vary, and whether any is more than 0 or 1.

    Those of 0 and 1 stay as they are. The others are standardised, unless together they are
    mostly zeros, as counts of words are: then they are only scaled, and stay sparse.
    """
    fitted, graded = {}, {}
    for at, kind in kinds.items():
        values = numbers_in(table, at, kind is Kind.DATE)
        gaps = np.isnan(values)
        present = values[~gaps]
        if not len(present) or (present.min() == present.max() and not gaps.any()):
            continue
        if ((present == 0) | (present == 1)).all():
            fill = float(np.median(present)) if gaps.any() else float(present.mean() > 0.5)
            fitted[at] = Number(table.names[at], kind is Kind.DATE, fill, 0, 1, bool(gaps.any()))
        else:
            graded[at] = values
    if not graded:
        return fitted, False
    given = np.stack(list(graded.values())).T
    have_gaps = np.isnan(given).any(axis=0)
    from sklearn.impute import SimpleImputer  # Half a second, which only a node table needs.

    imputer = SimpleImputer(strategy="median", copy=False)
    filled = imputer.fit_transform(given)
    if np.count_nonzero(filled) < _SPARSE_DENSITY * filled.size:
        centres, scales = np.zeros(len(graded)), MaxAbsScaler().fit(filled).scale_
    else:
        scaler = StandardScaler().fit(filled)
        centres, scales = scaler.mean_, scaler.scale_
    rules = (imputer.statistics_.tolist(), centres.tolist(), scales.tolist(), have_gaps.tolist())
    for at, fill, centre, scale, marked in zip(graded, *rules, strict=True):
        fitted[at] = Number(table.names[at], kinds[at] is Kind.DATE, fill, centre, scale, marked)
    return fitted, True
