"""A table in memory."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.wording import counted, listed, quoted

TEXT = pa.large_string()
_SAMPLED_ROWS = 1_000
Column = str | int  # A name, or a position from 1; negative ones count from the end.


class NoSuchColumn(ValueError):
    column: Column


def folded(name: str) -> str:
    """What two spellings of one name share."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def words_of(name: str) -> list[str]:
    """["from", "node", "id"] for FromNodeId, from_node_id and "From node ID"."""
    return re.findall(r"[^\W\d_]+|\d+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length. Those of a text file are trimmed text, with "" for an empty cell."""

    source: str
    columns: list[pa.ChunkedArray]
    header: list[str] | None = None  # None until the first row is known to be one, or if it is not.
    decimal: str | None = "."  # The mark that settles 1,234 and 1.234, if the table shows one.
    day_first: bool | None = None  # Whether 01/02/2024 is in February, if the user has said.
    locate: Callable[[int], str | None] | None = None  # A row's file and line, from its place.
    first_place: int = 0
    places: np.ndarray | None = None  # Of every row, if they no longer follow each other.
    index_levels: int = 0  # A data frame's index comes first, and has no position.
    separator: str | None = None  # Of a text file, in words.
    # If these rows are the head of a larger table: its files, and about how many rows they have.
    files: tuple[Any, ...] = ()
    expected_rows: int = 0

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    @cached_property
    def names(self) -> list[str]:
        header = self.header or [""] * len(self.columns)
        numbered = enumerate(header, start=1 - self.index_levels)
        return [name or (f"column {at}" if at > 0 else "the index") for at, name in numbered]

    @property
    def description(self) -> str:
        cells = f", separated by {self.separator}" if self.separator else ""
        header = "" if self.header else ", no header"
        rows = f"about {self.expected_rows:,} rows" if self.files else counted(len(self), "row")
        return f"{self.source}: {rows}{cells}{header}"

    @cached_property
    def positions(self) -> dict[str, list[int]]:
        """The columns of each folded name."""
        found: dict[str, list[int]] = {}
        for at, name in enumerate(self.names):
            found.setdefault(folded(name), []).append(at)
        return found

    def find(self, column: Column) -> int:
        """The index of a column. A name in the header comes before a position."""
        named = self.positions.get(folded(column), []) if isinstance(column, str) else []
        if len(named) > 1:
            named = [at for at in named if self.names[at] == column] or named
        if len(named) > 1:
            raise ValueError(f"{self.source} has {len(named)} columns named {quoted(column)}")
        if named:
            return named[0]
        if is_position(column) and 1 <= abs(int(column)) <= len(self.columns) - self.index_levels:
            return int(column) + (self.index_levels - 1 if int(column) > 0 else len(self.columns))
        error = NoSuchColumn(
            f"{self.source} has no column {quoted(column)}; it has {listed(self.names)}"
        )
        error.column = column
        raise error

    def text(self, at: int) -> pa.ChunkedArray:
        """A column as text, with "" for an empty cell."""
        cells = self.columns[at]
        try:
            cells = cells.cast(TEXT)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise ValueError(
                f"{self.source}, column {quoted(self.names[at])}: {cells.type} is neither text nor "
                "numbers"
            ) from None
        return cells.fill_null("") if cells.null_count else cells

    def is_opaque(self, at: int) -> bool:
        """Whether a column holds lists, records, bytes or the like."""
        kind = self.columns[at].type
        binary = kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind)
        return binary or pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType)

    def row(self, row: int) -> list[str]:
        return [str(cells[row].as_py()) for cells in self.columns]

    def counts_rows(self, at: int) -> bool:
        """Whether a column starts 0, 1, 2, … or 1, 2, 3, …"""
        cells = [str(cell) for cell in self.columns[at][:_SAMPLED_ROWS].to_pylist()]
        return any(cells == [str(start + row) for row in range(len(cells))] for start in (0, 1))

    def where(self, row: int, at: int | None = None) -> str:
        """The place of a row or a cell, for an error."""
        place = int(row + self.first_place if self.places is None else self.places[row])
        where = (self.locate and self.locate(place)) or f"{self.source}, row {place + 1}"
        if at is None:
            return where
        if at < self.index_levels:
            return f"{where}, the index"
        return f"{where}, column {at + 1 - self.index_levels}" + (
            f" ({quoted(self.header[at])})" if self.header else ""
        )

    def with_columns(self, names: list[str], columns: list[pa.ChunkedArray]) -> Self:
        return replace(self, columns=self.columns + columns, header=self.names + names)

    def keep(self, wanted: np.ndarray) -> Self:
        """The rows where a mask is true."""
        return self if wanted.all() else self.take(np.flatnonzero(wanted))

    def slice(self, start: int, stop: int) -> Self:
        places = None if self.places is None else self.places[start:stop]
        columns = [cells[start:stop] for cells in self.columns]
        return replace(self, columns=columns, first_place=self.first_place + start, places=places)

    def take(self, rows: np.ndarray) -> Self:
        origins = rows + self.first_place if self.places is None else self.places[rows]
        return replace(self, columns=[cells.take(rows) for cells in self.columns], places=origins)

    def rows_equal_to(self, values: list[str]) -> np.ndarray:
        """A mask over the rows of a table of text, in any of the usual letter cases."""
        equal = np.ones(len(self), bool)
        for cells, value in zip(self.columns, values, strict=True):
            spellings = {value, value.lower(), value.upper(), value.title()}
            equal &= reduce(pc.or_, (pc.equal(cells, text) for text in spellings)).to_numpy()
            if not equal.any():
                break
        return equal

    def under_first_row(self) -> Self:
        """With the first row as the header. Its repeats, left by joining files, go too."""
        header = self.row(0)
        body = replace(self.slice(1, len(self)), header=header)
        return body.keep(~body.rows_equal_to(header))


def is_position(column: Column) -> bool:
    return re.fullmatch(r"-?[0-9]{1,9}", str(column)) is not None
