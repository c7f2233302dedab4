"""An encoder for each column of a node table, which a model keeps for the next table."""

import re
from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from crgnn.features.columns import WORD, Category, CategoryList, Column, Number, Text
from crgnn.features.kinds import Kind
from crgnn.features.sentences import Sentences
from crgnn.features.text_model import TextModel
from crgnn.graph.matrices import SPARSE_TO_STORE, Matrix, in_best_form
from crgnn.runtime.memory import require_memory
from crgnn.tables.lists import vector_name, with_elements
from crgnn.tables.numbers import is_missing
from crgnn.tables.table import Table, folded
from crgnn.wording import counted, listed, option

ColumnEncoder = Number | Category | CategoryList | Text | Sentences

_MOST_WORDS_OF_SHORT_TEXT, _SAMPLED_TEXTS = 20, 500
_TYPES: dict[str, type[ColumnEncoder]] = {
    "number": Number,
    "category": Category,
    "list": CategoryList,
    "text": Text,
    "sentences": Sentences,
}
_GAPS = {
    Number: "filled in {} with the median",
    Category: "a new or rare category in {}, taken as none",
    CategoryList: "no known category in {}",
    Text: "no known word in {}",
    Sentences: "no text in {}",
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
    def fit(
        cls,
        given: dict[int, Column],
        kinds: dict[int, Kind],
        notes: list[str],
        text_model: TextModel | None = None,
    ) -> Self | None:
        """None if no column tells the nodes apart. Without a `text_model`, text is TF-IDF."""
        numeric = {at: kind for at, kind in kinds.items() if kind in _NUMERIC}
        numbers, intercept = _fit_numbers(given, numeric)
        columns, unused = [], defaultdict(list)
        for at, kind in kinds.items():
            column: ColumnEncoder | None = numbers.get(at)
            if kind is Kind.TEXT and text_model:
                column = Sentences.fit(given[at], text_model)
            elif kind in _WORDED:
                column = _WORDED[kind].fit(given[at])
            if column:
                columns.append(column)
            elif kind is Kind.TEXT and not text_model:
                unused[Kind.NO_SHARED_WORDS].append(given[at].name)
            else:
                usable = kind in _WORDED or at in numeric
                unused[Kind.CONSTANT if usable else kind].append(given[at].name)
        notes += [f"ignored {listed(names)}: {why.value}" for why, names in unused.items()]
        texts = [given[at] for at, kind in kinds.items() if kind is Kind.TEXT and not text_model]
        if short := [column.name for column in texts if _has_short_texts(column)]:
            advice = f"{option('text_model')} reads their meaning"
            notes.append(f"{listed(short)}: short texts share few words; {advice}")
        # By name, so that the order of the table's columns does not change the result.
        columns.sort(key=lambda column: (len(column.name), folded(column.name)))
        return cls(columns, intercept) if columns else None

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns) + self.intercept

    @property
    def text_models(self) -> set[TextModel]:
        return {column.text_model for column in self.columns if isinstance(column, Sentences)}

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
        notes += [f"text model: {model}" for model in self.text_models]
        return in_best_form(sp.hstack(blocks, format="csc"), SPARSE_TO_STORE)

    def describe(self) -> dict[str, Any]:
        kinds = {kind: name for name, kind in _TYPES.items()}
        columns = [{"kind": kinds[type(column)], **asdict(column)} for column in self.columns]
        return {"columns": columns, "intercept": self.intercept}

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Self:
        columns = [dict(column) for column in description["columns"]]
        return cls([_TYPES[c.pop("kind")](**c) for c in columns], description["intercept"])


def names_read_by(encoder: TableEncoder | None) -> set[str]:
    """Folded: the columns that it reads in a node table."""
    names = [column.name for column in encoder.columns] if encoder else []
    return {folded(name) for name in (*names, *map(vector_name, names))}


def _has_short_texts(column: Column) -> bool:
    spellings = column.spellings[0]
    sample = spellings[:: 1 + len(spellings) // _SAMPLED_TEXTS]
    lengths = [len(re.findall(WORD, text)) for text in sample if not is_missing(text)]
    return len(lengths) > 1 and bool(np.median(lengths) <= _MOST_WORDS_OF_SHORT_TEXT)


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
    from sklearn.impute import SimpleImputer  # A second, which only a node table needs.
    from sklearn.preprocessing import MaxAbsScaler, StandardScaler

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
