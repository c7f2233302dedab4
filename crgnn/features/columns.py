"""Column encoders: how the cells of one name become features. Their fields are plain JSON.

Each has a `name`, a `width`, and `apply`, which also counts the cells that it could not use.
"""

import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder, normalize

from crgnn.tables.numbers import is_missing, missing_cells, read_numbers
from crgnn.tables.table import Table, folded
from crgnn.wording import option, quoted

MOST_CATEGORIES = 1_000
MOST_WORDS = 20_000
_WHOLE = re.compile(r"^(-?\d+)\.0$")  # How pandas saves an integer in a column with a gap.
# Chinese and Japanese have no spaces, so each of their characters is a word. \w lacks the vowel
# signs of Indic scripts and Thai.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
WORD = rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[\u0900-\u0963\u0966-\u0e7f])+"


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
        cells = self._table.text(self._at)
        cells = pc.if_else(missing_cells(cells), None, cells)
        # Zones and fractions of a second are too fine to matter.
        padded = pc.replace_substring_regex(cells, r"^(.{10})$", r"\1 00:00")
        minutes = pc.replace_substring(pc.utf8_slice_codeunits(padded, 0, 16), "T", " ")
        times = pc.strptime(minutes, "%Y-%m-%d %H:%M", "s", error_is_null=True)
        if (row := pc.index(pc.and_(times.is_null(), cells.is_valid()), True).as_py()) >= 0:
            where, cell = self._table.where(row, self._at), quoted(cells[row].as_py())
            raise ValueError(f"{where}: {cell} is not a date like 2024-01-31")
        return times.cast(pa.int64()).cast(pa.float64()).to_numpy()

    @cached_property
    def spellings(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct cells without their case and spacing, and each row's place among them."""
        encoded = self._table.text(self._at).combine_chunks().dictionary_encode()
        spellings = (_WHOLE.sub(r"\1", folded(cell)) for cell in encoded.dictionary.to_pylist())
        values = np.array(["" if is_missing(cell) else cell for cell in spellings], object)
        return values, encoded.indices.to_numpy()


@dataclass(frozen=True)
class Number:
    """(value − centre) / scale, and beside it a 1 where the value was missing, if `marks_gaps`."""

    name: str
    is_date: bool
    fill: float
    centre: float
    scale: float
    marks_gaps: bool

    @property
    def width(self) -> int:
        return 1 + self.marks_gaps

    def apply(self, column: Column) -> tuple[sp.sparray, int]:
        """The features, and the number of cells that were filled in."""
        values = column.dates if self.is_date else column.numbers
        gaps = np.isnan(values)
        scaled = (np.where(gaps, self.fill, values) - self.centre) / self.scale
        block = np.stack([scaled, gaps][: self.width], axis=1, dtype=np.float32)
        return sp.csc_array(block), int(gaps.sum())


@dataclass(frozen=True)
class Category:
    """One-hot. A missing value is a category like any other, and an unseen one is all zeros."""

    name: str
    categories: list[str]

    @classmethod
    def fit(cls, column: Column) -> Self | None:
        values, rows = column.spellings
        categories, merged = np.unique(values, return_inverse=True)
        commonest = np.argsort(-np.bincount(merged[rows]), kind="stable")[:MOST_CATEGORIES]
        kept = categories[np.sort(commonest)].tolist()
        return cls(column.name, kept) if len(kept) > 1 else None

    @property
    def width(self) -> int:
        return len(self.categories)

    def apply(self, column: Column) -> tuple[sp.sparray, int]:
        """The features, and the number of cells of another category."""
        values, rows = column.spellings
        encoder = OneHotEncoder(
            categories=[self.categories], handle_unknown="ignore", dtype=np.float32
        )
        block = sp.csr_array(encoder.fit_transform(values[:, None]))[rows]
        if 2 * block.nnz < len(rows) and self.width < MOST_CATEGORIES:
            message = f"most cells of {quoted(self.name)} hold categories that the model never saw"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return block, len(rows) - block.nnz


@dataclass(frozen=True)
class Text:
    """TF-IDF of the words that two or more nodes use, at length 1."""

    name: str
    words: list[str]
    weights: list[float]

    @classmethod
    def fit(cls, column: Column) -> Self | None:
        values, rows = column.spellings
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
        values, rows = column.spellings
        counts = CountVectorizer(token_pattern=WORD, vocabulary=self.words).transform(values)
        block = sp.csr_array(normalize(counts @ sp.diags_array(self.weights)), dtype=np.float32)
        block = block[rows]
        return block, int((np.diff(block.indptr) == 0).sum())


ColumnEncoder = Number | Category | Text
