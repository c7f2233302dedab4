"""Column encoders: how the cells of one name become features. Their fields are plain JSON.

Each has a `name`, a `width`, and `apply`, which also counts the cells that it could not use.
scikit-learn is imported where it is used: it takes a second, which only a node table needs.
"""

import re
import warnings
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import scipy.sparse as sp

from crgnn.features.kinds import WORD
from crgnn.graph.edge_rows import are_placeholders
from crgnn.tables import lists
from crgnn.tables.dates import read_dates
from crgnn.tables.numbers import is_missing, read_numbers, takes_na_as_a_value
from crgnn.tables.table import Table, folded
from crgnn.wording import option, quoted

MOST_CATEGORIES = 1_000
MOST_WORDS = 20_000
_WHOLE = re.compile(r"^(-?\d+)\.0$")  # How pandas saves an integer in a column with a gap.


class Column:
    """A column's cells, parsed at most once in each way, into arrays of their own."""

    def __init__(self, table: Table, at: int) -> None:
        self.name, self._table, self._at = table.names[at], table, at

    @cached_property
    def numbers(self) -> np.ndarray:
        """NaN where a value is missing."""
        fix = f"; correct it, or name the column in {option('categorical_columns')} or "
        return read_numbers(self._table, self._at, fix + option("ignore_columns")).copy()

    @cached_property
    def dates(self) -> np.ndarray:
        """Seconds since 1970, or NaN."""
        return read_dates(self._table, self._at)

    @cached_property
    def spellings(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct cells without their case and spacing, and each row's place among them."""
        encoded = self._table.text(self._at).combine_chunks().dictionary_encode()
        spellings = (_WHOLE.sub(r"\1", folded(cell)) for cell in encoded.dictionary.to_pylist())
        return np.array(list(spellings), object), encoded.indices.to_numpy()

    def values(self, known: Collection[str] = ()) -> tuple[np.ndarray, np.ndarray]:
        """`spellings` with "" for a missing value. A model may know nan or na as a value."""
        spellings, rows = self.spellings
        kept = {word for word in ("nan", "na") if word in known}
        return np.array(
            [c if c in kept or not is_missing(c) else "" for c in spellings], object
        ), rows

    def as_typed(self) -> tuple[list[str], np.ndarray]:
        """As `values`, but a cell loses only the spaces around it."""
        encoded = self._table.text(self._at).combine_chunks().dictionary_encode()
        cells = (cell.strip() for cell in encoded.dictionary.to_pylist())
        return ["" if is_missing(cell) else cell for cell in cells], encoded.indices.to_numpy()


@dataclass(frozen=True)
class Number:
    """(value − centre) / scale, and beside it a 1 where the value was missing, if `marks_gaps`."""

    name: str
    is_date: bool
    fill: float
    centre: float
    scale: float
    marks_gaps: bool
    skips_placeholders: bool = False  # Whether a date such as 9999-12-31 counts as missing.

    @property
    def width(self) -> int:
        return 1 + self.marks_gaps

    def apply(self, column: Column) -> tuple[np.ndarray, int]:
        """The features, and the number of cells that were filled in."""
        values = column.dates if self.is_date else column.numbers
        gaps = np.isnan(values) | (self.skips_placeholders and are_placeholders(values))
        scaled = (np.where(gaps, self.fill, values) - self.centre) / self.scale
        return np.stack([scaled, gaps][: self.width], dtype=np.float32).T, int(gaps.sum())


@dataclass(frozen=True)
class Category:
    """One-hot. A missing value is a category like any other, and an unseen one is all zeros."""

    name: str
    categories: list[str]

    @classmethod
    def fit(cls, column: Column) -> Self | None:
        has_na = "na" in column.spellings[0] and takes_na_as_a_value(column.spellings[0].tolist())
        values, rows = column.values(["na"] * has_na)
        categories, merged = np.unique(values, return_inverse=True)
        commonest = np.argsort(-np.bincount(merged[rows]), kind="stable")[:MOST_CATEGORIES]
        kept = categories[np.sort(commonest)].tolist()
        return cls(column.name, kept) if len(kept) > 1 else None

    @property
    def width(self) -> int:
        return len(self.categories)

    def apply(self, column: Column) -> tuple[sp.sparray, int]:
        """The features, and the number of cells of another category."""
        from sklearn.preprocessing import OneHotEncoder

        values, rows = column.values(self.categories)
        encoder = OneHotEncoder(
            categories=[self.categories], handle_unknown="ignore", dtype=np.float32
        )
        block = sp.csr_array(encoder.fit_transform(values[:, None]))[rows]
        if 2 * block.nnz < len(rows) and self.width < MOST_CATEGORIES:
            message = f"most cells of {quoted(self.name)} hold categories that the model never saw"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return block, len(rows) - block.nnz


@dataclass(frozen=True)
class CategoryList:
    """A 1 for each category that a cell lists."""

    name: str
    categories: list[str]

    @classmethod
    def fit(cls, column: Column) -> Self | None:
        values, rows = column.values()
        mark = lists.mark_of(lists.sample_of(values)) or max(lists.MARKS, key="".join(values).count)
        counts = Counter[str]()
        for cell, nodes in zip(values, np.bincount(rows).tolist(), strict=True):
            for item in dict.fromkeys(lists.items_of(cell, mark)):
                counts[item] += nodes
        commonest = sorted(counts, key=lambda item: (-counts[item], item))[:MOST_WORDS]
        fewest = 1 if len(counts) <= MOST_CATEGORIES else 2
        kept = sorted(item for item in commonest if counts[item] >= fewest)
        return cls(column.name, kept) if any(counts[item] < len(rows) for item in kept) else None

    @property
    def width(self) -> int:
        return len(self.categories)

    def apply(self, column: Column) -> tuple[sp.sparray, int]:
        """The features, and the number of cells that list none of the categories."""
        from sklearn.feature_extraction.text import CountVectorizer

        values, rows = column.values()
        known, sample = set(self.categories), lists.sample_of(values)
        # The next table may have been saved another way.
        mark = max(
            lists.MARKS, key=lambda m: sum(i in known for c in sample for i in lists.items_of(c, m))
        )
        analyzer = partial(lists.items_of, mark=mark)
        counter = CountVectorizer(analyzer=analyzer, vocabulary=self.categories, binary=True)
        block = sp.csr_array(counter.transform(values), dtype=np.float32)[rows]
        return block, int((np.diff(block.indptr) == 0).sum())


@dataclass(frozen=True)
class Text:
    """TF-IDF of the words that two or more nodes use, at length 1."""

    name: str
    words: list[str]
    weights: list[float]

    @classmethod
    def fit(cls, column: Column) -> Self | None:
        from sklearn.feature_extraction.text import TfidfVectorizer

        values, rows = column.values()
        vectorizer = TfidfVectorizer(token_pattern=WORD, min_df=2, max_features=MOST_WORDS)
        try:
            vectorizer.fit(values[rows])
        except ValueError:  # No word is left.
            return None
        words = vectorizer.get_feature_names_out().tolist()
        return cls(column.name, words, vectorizer.idf_.tolist())

    @property
    def width(self) -> int:
        return len(self.words)

    def apply(self, column: Column) -> tuple[sp.sparray, int]:
        """The features, and the number of cells with no known word."""
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.preprocessing import normalize

        values, rows = column.values(self.words)
        counts = CountVectorizer(token_pattern=WORD, vocabulary=self.words).transform(values)
        block = sp.csr_array(normalize(counts @ sp.diags_array(self.weights)), dtype=np.float32)
        block = block[rows]
        return block, int((np.diff(block.indptr) == 0).sum())
