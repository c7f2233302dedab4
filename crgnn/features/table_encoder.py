"""An encoder for each column of a node table, which a model keeps for the next table."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch

from crgnn.features.columns import Category, CategoryList, Column, Number, Text
from crgnn.features.kinds import WORD, Kind
from crgnn.features.sentences import Sentences
from crgnn.features.text_model import TextModel
from crgnn.graph.edge_rows import are_placeholders
from crgnn.graph.matrices import SPARSE_TO_STORE, Matrix, in_best_form
from crgnn.runtime.run import PLAIN_RUN, Run
from crgnn.tables.lists import vector_name, with_elements
from crgnn.tables.numbers import is_missing
from crgnn.tables.table import Table, folded
from crgnn.wording import counted, listed, option

ColumnEncoder = Number | Category | CategoryList | Text | Sentences

_EPSILON = np.finfo(float).eps
_MOST_WORDS_OF_SHORT_TEXT, _SAMPLED_TEXTS = 20, 500
COLUMN_ENCODERS: dict[str, type[ColumnEncoder]] = {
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
    table.require_memory(f"preparing {table.source}", 32 * len(table) * numeric)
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
        given: Mapping[int, Column],
        kinds: dict[int, Kind],
        notes: list[str],
        text_model: TextModel | None = None,
        run: Run = PLAIN_RUN,
    ) -> Self | None:
        """None if no column tells the nodes apart. Without a `text_model`, text is TF-IDF."""
        numeric = {at: kind for at, kind in kinds.items() if kind in _NUMERIC}
        numbers, intercept = _fit_numbers(given, numeric)
        columns, unused = [], defaultdict(list)
        for at, kind in kinds.items():
            column: ColumnEncoder | None = numbers.get(at)
            if kind is Kind.TEXT and text_model:
                column = Sentences.fit(given[at], text_model, run)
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

    def apply(self, table: Table, parsed: dict[int, Column], notes: list[str], run: Run) -> Matrix:
        x, gaps = self.encode(table, parsed, run)
        notes += self.notes_on(gaps)
        return x

    def encode(
        self, table: Table, parsed: dict[int, Column], run: Run = PLAIN_RUN
    ) -> tuple[Matrix, list[int]]:
        """With how many cells of each column it could not use.

        Columns are found by name. Mostly zero features come out sparse.
        """
        absent = [c.name for c in self.columns if folded(c.name) not in table.positions]
        for name in dict.fromkeys(map(vector_name, absent)):
            if folded(name) in table.positions:
                table = with_elements(table, table.find(name))
        self.check_has_columns(table)
        blocks, gaps = [], []
        for column in self.columns:
            at = table.find(column.name)
            cells = parsed.get(at) or Column(table, at)
            block, count = (
                column.apply(cells, run) if isinstance(column, Sentences) else column.apply(cells)
            )
            blocks.append(block)
            gaps.append(count)
        if self.intercept:
            blocks.append(np.ones((len(table), 1), np.float32))
        return _side_by_side(blocks), gaps

    def notes_on(self, counts: Sequence[int]) -> list[str]:
        notes, used, gaps = [], defaultdict(list), defaultdict(list)
        for column, count in zip(self.columns, counts, strict=True):
            used[type(column)].append(column.name)
            if count:
                gaps[type(column)].append((column.name, count))
        for name, kind in COLUMN_ENCODERS.items():
            if used[kind]:
                notes.append(f"features ({name}): {listed(used[kind])}")
            if gaps[kind]:
                names, counts = zip(*gaps[kind], strict=True)
                notes.append(f"{listed(names)}: {_GAPS[kind].format(counted(sum(counts), 'cell'))}")
        return notes + [f"text model: {model}" for model in self.text_models]

    def describe(self) -> dict[str, Any]:
        kinds = {kind: name for name, kind in COLUMN_ENCODERS.items()}
        columns = [{"kind": kinds[type(column)], **asdict(column)} for column in self.columns]
        return {"columns": columns, "intercept": self.intercept}

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Self:
        columns = [dict(column) for column in description["columns"]]
        return cls([COLUMN_ENCODERS[c.pop("kind")](**c) for c in columns], description["intercept"])


def _side_by_side(blocks: list[Any]) -> Matrix:
    if any(map(sp.issparse, blocks)):
        return in_best_form(sp.hstack(list(map(sp.csc_array, blocks)), "csc"), SPARSE_TO_STORE)
    columns = torch.from_numpy(np.concatenate([block.T for block in blocks]))
    return in_best_form(columns.T.contiguous().numpy(), SPARSE_TO_STORE)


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
    columns: Mapping[int, Column], kinds: dict[int, Kind]
) -> tuple[dict[int, Number], bool]:
    """The columns that vary, and whether any is more than 0 or 1.

    Those of 0 and 1 stay as they are. The others are standardised, unless together they are
    mostly zeros, as counts of words are: then they are only scaled, and stay sparse.
    """
    fitted, if_sparse, if_dense, filled = {}, {}, {}, []
    for at, kind in kinds.items():  # One at a time, since they may be read from a file.
        column, is_date = columns[at], kind is Kind.DATE
        values = column.dates if is_date else column.numbers
        # One 9999-12-31 would leave the other dates nearly alike once they are standardised.
        skips = is_date and not (np.isnan(values) | are_placeholders(values)).all()
        gaps = np.isnan(values) | (skips and are_placeholders(values))
        present, has_gaps = values[~gaps], bool(gaps.any())
        if not len(present) or (present.min() == present.max() and not has_gaps):
            continue
        if ((present == 0) | (present == 1)).all():
            fill = float(np.median(present)) if has_gaps else float(present.mean() > 0.5)
            fitted[at] = Number(column.name, is_date, fill, 0, 1, has_gaps)
            continue
        fill = float(np.median(present, overwrite_input=True))
        values = np.where(gaps, fill, values) if has_gaps else values
        filled.append(np.count_nonzero(values) / len(values))
        mean, deviation, largest = float(values.mean()), float(values.std()), np.abs(values).max()
        # As scikit-learn's scalers, which leave alone what varies by rounding alone.
        varies = deviation > len(values) * abs(mean) * _EPSILON
        if_dense[at] = Number(
            column.name, is_date, fill, mean, deviation if varies else 1.0, has_gaps, skips
        )
        scale = float(largest) if largest >= 10 * _EPSILON else 1.0
        if_sparse[at] = replace(if_dense[at], centre=0.0, scale=scale)
    if not filled:
        return fitted, False
    return fitted | (if_sparse if np.mean(filled) < SPARSE_TO_STORE else if_dense), True
