"""A table of Arrow columns, which lie in memory or in mapped working files."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import accumulate
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.runtime.memory import require_memory
from crgnn.runtime.row_blocks import sampled_rows
from crgnn.wording import listed, quoted

TEXT = pa.large_string()
_COUNTED_ROWS, _ROWS_A_BLOCK = 1_000, 1 << 14
# How RecBole's and Neo4j's headers declare a column's type, as in age:int or :START_ID(Person).
DECLARED = re.compile(
    r"(?i):(?P<kind>token|token_seq|float|float_seq|int|long|short|byte|double|boolean|string(\[])?"
    r"|date|datetime)$|(?:(?<=_ID)|(?<=:ID))\((?P<type>[^()]+)\)$"
)
Column = str | int  # A name, or a position from 1; negative ones count from the end.
Locate = Callable[[int], str]  # A row's file and line.


class NoSuchColumn(ValueError):
    column: Column


class Storage(Protocol):
    """The disk, as a home for tables that are larger than memory. None stands for memory."""

    chunk_bytes: int
    budget: int  # Of memory, in bytes.

    def expect(self, chunk: "Table", chunks: float, has_nodes: bool) -> None:
        """Refuses a table of so many such chunks, if there is no room to prepare it."""

    def hold(self, chunks: Iterable["Table"]) -> list["Table"]:
        """The same chunks, with their columns in a working file."""

    def number(
        self, columns: list[pa.ChunkedArray], known: pa.ChunkedArray, ordered: bool
    ) -> tuple[list[np.ndarray], pa.ChunkedArray]:
        """As `ids.number` does in memory."""


def folded(name: str) -> str:
    """What two spellings of one name share."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def words_of(name: str) -> list[str]:
    """["from", "node", "id"] for FromNodeId, from_node_id and "From node ID"."""
    name = DECLARED.sub("", name)
    return re.findall(r"[^\W\d_]+|\d+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def is_position(column: Column) -> bool:
    return re.fullmatch(r"-?[0-9]{1,9}", str(column)) is not None


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length. Those of a text file are trimmed text, with "" for an empty cell.

    Code that may meet a table on disk works on its `chunks` or a `sample`, and copies no column.
    """

    source: str
    columns: list[pa.ChunkedArray]
    header: list[str] | None = None  # None until the first row is known to be one, or if it is not.
    decimal: str | None = "."  # The mark that settles 1,234 and 1.234, if the table shows one.
    day_first: bool | None = None  # Whether 01/02/2024 is in February, if the user has said.
    # By column, such as "decimal comma". With these, every chunk is parsed as the whole would be.
    formats: Mapping[str, str] = field(default_factory=dict)
    index_levels: int = 0  # A data frame's index comes first, and has no position.
    separator: str | None = None  # Of a text file.
    files: tuple[Path, ...] = ()
    locate: Locate | None = None
    storage: Storage | None = None

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    @cached_property
    def names(self) -> list[str]:
        header = self.header or [""] * len(self.columns)
        numbered = enumerate(header, start=1 - self.index_levels)
        return [name or (f"column {at}" if at > 0 else "the index") for at, name in numbered]

    @cached_property
    def positions(self) -> dict[str, list[int]]:
        """The columns of each folded name."""
        found: dict[str, list[int]] = {}
        for at, name in enumerate(self.names):
            found.setdefault(folded(name), []).append(at)
        return found

    @property
    def top(self) -> list[str]:
        """The header, or the row that may be it."""
        return self.header or self.row(0)

    def find(self, column: Column) -> int:
        """The index of a column. A name in the header comes before a position."""
        named = self.positions.get(folded(column), []) if isinstance(column, str) else []
        if not named and not is_position(column):
            bare = (folded(DECLARED.sub("", name)) for name in self.names)
            named = [at for at, name in enumerate(bare) if name == folded(str(column))]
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

    def reference(self, at: int) -> Column:
        """What `find` takes for a column: its name, or its position if that alone is clear."""
        is_named = self.header is not None and self.names.count(self.names[at]) == 1
        return self.names[at] if is_named else at + 1 - self.index_levels

    def format(self, at: int) -> str:
        return self.formats.get(self.names[at], "")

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
        cells = [str(cell) for cell in self.columns[at][:_COUNTED_ROWS].to_pylist()]
        return any(cells == [str(start + row) for row in range(len(cells))] for start in (0, 1))

    def where(self, row: int, at: int | None = None) -> str:
        """The place of a row or a cell, for an error."""
        where = self._locate(int(row))
        if at is None:
            return where
        if at < self.index_levels:
            return f"{where}, the index"
        name = f" ({quoted(self.header[at])})" if self.header else ""
        return f"{where}, column {at + 1 - self.index_levels}{name}"

    @property
    def _locate(self) -> Locate:
        return self.locate or partial(_numbered, self.source)

    def with_columns(self, names: list[str], columns: list[pa.ChunkedArray]) -> Self:
        return replace(self, columns=self.columns + columns, header=self.names + names)

    def only(self, at: int) -> Self:
        """One column, which keeps its name and its position in errors."""
        header, before = self.header and [self.header[at]], self.index_levels - at
        return replace(self, columns=[self.columns[at]], header=header, index_levels=before)

    def slice(self, start: int, stop: int) -> Self:
        locate = partial(_moved, self._locate, range(start, stop))
        return replace(self, columns=[cells[start:stop] for cells in self.columns], locate=locate)

    def take(self, rows: np.ndarray) -> Self:
        """In memory."""
        columns = [taken(cells, rows) for cells in self.columns]
        locate = partial(_moved, self._locate, rows)
        return replace(self, columns=columns, locate=locate, storage=None)

    def require_memory(self, job: str, needed: float) -> None:
        require_memory(job, needed, budget=self.storage.budget if self.storage else None)

    def sample(self, most: int) -> Self:
        """In memory: the same random rows every time, wherever the table lies."""
        is_short = len(self) <= most
        return replace(self, storage=None) if is_short else self.take(sampled_rows(len(self), most))

    def chunks(self) -> Iterator[tuple[int, Self]]:
        """At least one, each with its first row. Each may be worked on in memory."""
        size = self.storage and sum(cells.nbytes for cells in self.columns)
        if not self.storage or not size:
            yield 0, self
            return
        step = max(self.storage.chunk_bytes * len(self) // size, 1)
        for start in range(0, len(self), step):
            yield start, replace(self.slice(start, start + step), storage=None)

    def rebuilt(self, chunks: Iterable["Table"]) -> "Table":
        """A table of other chunks, which lies where this one does."""
        return stacked(self.storage.hold(chunks) if self.storage else list(chunks))

    def without(self, rows: np.ndarray) -> "Table":
        """The rows ascend."""

        def kept(start: int, chunk: Table) -> Table:
            own = rows[slice(*np.searchsorted(rows, [start, start + len(chunk)]))] - start
            wanted = pa.array(np.bincount(own, minlength=len(chunk)) == 0)
            return replace(chunk, columns=[cells.filter(wanted) for cells in chunk.columns])

        if not len(rows):
            return self
        rest = self.rebuilt(kept(*chunk) for chunk in self.chunks())
        return replace(rest, locate=partial(_skipping, self._locate, rows - np.arange(len(rows))))

    def rows_equal_to(self, values: list[str]) -> np.ndarray:
        """Of a table of text, in any of the usual letter cases."""
        found = []
        for start, chunk in self.chunks():
            equal = np.ones(len(chunk), bool)
            for cells, value in zip(chunk.columns, values, strict=True):
                spellings = {value, value.lower(), value.upper(), value.title()}
                equal &= reduce(pc.or_, (pc.equal(cells, text) for text in spellings)).to_numpy()
                if not equal.any():
                    break
            found.append(start + np.flatnonzero(equal))
        return np.concatenate(found)

    def under_first_row(self) -> "Table":
        """With the first row as the header. Its repeats, left by joining files, go too."""
        body = replace(self.slice(1, len(self)), header=(header := self.row(0)))
        return body.without(body.rows_equal_to(header))


def stacked(parts: Sequence[Table]) -> Table:
    """Tables whose columns have the same types, below each other."""
    if len(parts) == 1:
        return parts[0]
    columns = [
        pa.chunked_array([chunk for cells in own for chunk in cells.chunks], own[0].type)
        for own in zip(*(part.columns for part in parts), strict=True)
    ]
    starts = [0, *accumulate(map(len, parts[:-1]))]
    locate = partial(_in_parts, starts, [part._locate for part in parts])  # noqa: SLF001
    return replace(parts[0], columns=columns, locate=locate)


def repeated(value: pa.Scalar, rows: int) -> pa.ChunkedArray:
    """One block serves again and again, so a long column takes little memory."""
    size = min(rows, _ROWS_A_BLOCK)
    block = pa.repeat(value, size) if value.is_valid else pa.nulls(size, value.type)
    return pa.chunked_array(
        [block[: rows - at] for at in range(0, rows, _ROWS_A_BLOCK)], value.type
    )


def taken(cells: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    """Arrow's `take` first joins the chunks, which copies the whole column."""
    if cells.num_chunks < 2:
        return cells.take(rows)
    order, starts = rows.argsort(), np.cumsum([0, *map(len, cells.chunks)])
    by_chunk = np.split(rows[order], np.searchsorted(rows[order], starts[1:-1]))
    found = (
        c.take(own - start) for c, own, start in zip(cells.chunks, by_chunk, starts, strict=False)
    )
    return pa.chunked_array([pa.concat_arrays(list(found)).take(order.argsort())])


# These find a row's place. As partial functions they hold no column, and can be pickled.
def _numbered(source: str, row: int) -> str:
    return f"{source}, row {row + 1}"


def _moved(locate: Locate, origins: np.ndarray | range, row: int) -> str:
    return locate(int(origins[row]))


def _skipping(locate: Locate, gaps: np.ndarray, row: int) -> str:
    return locate(row + int(np.searchsorted(gaps, row, "right")))


def _in_parts(starts: list[int], parts: list[Locate], row: int) -> str:
    at = bisect_right(starts, row) - 1
    return parts[at](row - starts[at])
