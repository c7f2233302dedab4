"""A fitted column: how the cells of one name become features. Its fields are plain JSON."""

import re
import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder, normalize

from crgnn._options import option
from crgnn._wording import quoted
from crgnn.tables.numbers import is_missing, missing_cells, read_numbers
from crgnn.tables.table import Table, folded

MOST_CATEGORIES = 1_000
MOST_WORDS = 20_000
_WHOLE = re.compile(r"^(-?\d+)\.0$")  # How pandas saves an integer in a column with a gap.
# Chinese and Japanese have no spaces, so each of their characters is a word. \w lacks the vowel
# signs of Indic scripts and Thai.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
WORD = rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[\u0900-\u0963\u0966-\u0e7f])+"


def numbers_in(table: Table, at: int, is_date: bool) -> np.ndarray:
    """NaN where a value is missing. A date is its seconds since 1970."""
    if not is_date:
        fix = f"; correct it, or name the column in {option('categorical_columns')} or "
        return read_numbers(table, at, fix + option("ignore_columns"))
    cells = table.text(at)
    cells = pc.if_else(missing_cells(cells), None, cells)
    # Zones and fractions of a second are too fine to matter.
    padded = pc.replace_substring_regex(cells, r"^(.{10})$", r"\1 00:00")
    minutes = pc.replace_substring(pc.utf8_slice_codeunits(padded, 0, 16), "T", " ")
    times = pc.strptime(minutes, "%Y-%m-%d %H:%M", "s", error_is_null=True)
    if (row := pc.index(pc.and_(times.is_null(), cells.is_valid()), True).as_py()) >= 0:
        raise ValueError(
            f"{table.where(row, at)}: {quoted(cells[row].as_py())} is not a date like 2024-01-31"
        )
    return times.cast(pa.int64()).cast(pa.float64()).to_numpy()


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

    def apply(self, table: Table, at: int) -> tuple[sp.sparray, int]:
        """The features, and the number of cells that were filled in."""
        values = numbers_in(table, at, self.is_date)
        gaps = np.isnan(values)
        scaled = (np.where(gaps, self.fill, values) - self.centre) / self.scale
        block = np.stack([scaled, gaps][: self.width], axis=1, dtype=np.float32)
        return sp.csc_array(block), int(gaps.sum())


def _distinct(table: Table, at: int) -> tuple[np.ndarray, np.ndarray]:
    """A column's spellings without their case and spacing, and each row's place among them."""
    encoded = table.text(at).combine_chunks().dictionary_encode()
    spellings = (_WHOLE.sub(r"\1", folded(cell)) for cell in encoded.dictionary.to_pylist())
    values = np.array(["" if is_missing(cell) else cell for cell in spellings], object)
    return values, encoded.indices.to_numpy()


@dataclass(frozen=True)
class Category:
    """One-hot. A missing value is a category like any other, and an unseen one is all zeros."""

    name: str
    categories: list[str]

    @classmethod
    def fit(cls, table: Table, at: int) -> Self | None:
        values, rows = _distinct(table, at)
        categories, merged = np.unique(values, return_inverse=True)
        commonest = np.argsort(-np.bincount(merged[rows]), kind="stable")[:MOST_CATEGORIES]
        kept = categories[np.sort(commonest)].tolist()
        return cls(table.names[at], kept) if len(kept) > 1 else None

    @property
    def width(self) -> int:
        return len(self.categories)

    def apply(self, table: Table, at: int) -> tuple[sp.sparray, int]:
        """The features, and the number of cells of another category."""
        values, rows = _distinct(table, at)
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
    def fit(cls, table: Table, at: int) -> Self | None:
        values, rows = _distinct(table, at)
        vectorizer = TfidfVectorizer(token_pattern=WORD, min_df=2, max_features=MOST_WORDS)
        try:
            vectorizer.fit(values[rows])
        except ValueError:  # No word is left.
            return None
        words = vectorizer.get_feature_names_out().tolist()
        return cls(table.names[at], words, vectorizer.idf_.tolist())

    @property
    def width(self) -> int:
        return len(self.words)

    def apply(self, table: Table, at: int) -> tuple[sp.sparray, int]:
        """The features, and the number of cells with no known word."""
        values, rows = _distinct(table, at)
        counts = CountVectorizer(token_pattern=WORD, vocabulary=self.words).transform(values)
        block = sp.csr_array(normalize(counts @ sp.diags_array(self.weights)), dtype=np.float32)
        block = block[rows]
        return block, int((np.diff(block.indptr) == 0).sum())


FittedColumn = Number | Category | Text
