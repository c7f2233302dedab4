"""The sections of a schema with their data opened: what inference hands to the builder."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import pyarrow as pa

from crgnn.ingest.schema_sections import (
    EdgeSection,
    LabelSection,
    NodeSection,
    Schema,
    Section,
    as_dict,
)
from crgnn.tables.ids import id_cells, occurrences, places_in
from crgnn.tables.numbers import read_numbers
from crgnn.tables.ratings import read_ratings
from crgnn.tables.table import TEXT, NoSuchColumn, Storage, Table
from crgnn.wording import UNNAMED, spelling_options

if TYPE_CHECKING:  # `crgnn similar` reads a node table without waiting for torch.
    from crgnn.features.table_encoder import TableEncoder
    from crgnn.graph import NodeTypes
    from crgnn.ingest.adapters.numbered import Numbered

S = TypeVar("S", bound=Section)
Key = tuple[str, str, str]  # A relation's source type, name and target type.
NO, YES = (
    [*{form(word) for word in words.split() for form in (str, str.title, str.upper)}]
    for words in ("false f no n neg negative", "true t yes y pos positive")
)


class FittedColumns(Protocol):
    """A saved model's rules for one type's node table."""

    @property
    def table_encoder(self) -> "TableEncoder | None": ...


@dataclass(eq=False)
class Source(Generic[S]):
    section: S
    place: str = ""  # For errors: its key in a schema, or its type.
    is_written: bool = False  # In a schema, and not given by flags or keywords.
    table: Table | None = None
    numbered: "Numbered | None" = None  # Nodes or edges that another format has numbered.
    earlier: dict[str, Any] = field(default_factory=dict)  # A saved model's choices.
    pointed: dict[int, str] = field(default_factory=dict)  # The ".0" that id columns had.
    stated: list[str] = field(default_factory=list)  # The keys that were given, not inferred.
    is_settled: bool = False  # By a saved model or a graph, so that no further column gets a use.
    judged_until: float | None = None  # Later rows have no say in the kinds of its columns.
    needs_times: bool = False  # Since the labels are dated.

    def __post_init__(self) -> None:
        self.stated = self.stated or [*as_dict(self.section)]

    @property
    def rows(self) -> Table:
        assert self.table is not None
        return self.table

    def naming(self) -> AbstractContextManager[None]:
        return naming(self.place, self.is_written, self.section)


@dataclass(eq=False)
class EdgeSource(Source[EdgeSection]):
    # If an adapter made the table, its columns are named source, target, weight and is_edge.
    is_converted: bool = False
    of_keys: bool = False  # Whether its rows are those of a dated node table.

    @property
    def key(self) -> Key:
        assert self.section.types
        return self.section.types[0], self.section.name or UNNAMED, self.section.types[1]

    def find(self, role: str) -> int | None:
        """The column of the sources, the weights and so on."""
        if self.table is None or self.is_converted:
            return self.table.positions.get(role, [None])[0] if self.table is not None else None
        column = getattr(self.section, f"{role}_column", None)
        return None if column is None else self.table.find(column)

    @property
    def endpoints(self) -> list[int]:
        return [at for at in map(self.find, ("source", "target")) if at is not None]

    def are_edges(self, rows: Table) -> Any:
        """Of some of its rows, since a row may only name a node, or a pair that is not linked."""
        if (at := self.find("is_edge")) is None:
            return True
        cells = rows.columns[at]
        if cells.type == TEXT and occurrences(cells, NO + YES).sum() == len(rows):
            return places_in(cells, pa.array(YES, TEXT)) >= 0
        return read_numbers(rows, at) > 0

    def are_liked(self, rows: Table) -> Any:
        """Of some of its rows. One without a rating is no dislike."""
        if (at := self.find("rating")) is None:
            return True
        return ~(read_ratings(rows, at) < self.section.rating_threshold)

    def where(self, row: int, side: int) -> str:
        return self.rows.where(row, None if self.is_converted else self.endpoints[side])


@dataclass(eq=False)
class NodeSource(Source[NodeSection]):
    labels: Source[LabelSection] | None = None
    fitted: FittedColumns | None = None
    may_guess_label: bool = True
    is_cut: bool = False  # Whether the graph is as of a date, and may lack a labelled node.
    later_ids: pa.ChunkedArray | None = None  # Of the rows that a cut-off left out.
    notes: list[str] = field(default_factory=list)


def ids_of(source: Source[Any]) -> pa.ChunkedArray:
    """Of the rows of a table of nodes or labels."""
    if source.section.id_column is None:
        return pa.chunked_array([range(1, len(source.rows) + 1)], pa.int64())
    return id_cells(source.rows, source.rows.find(source.section.id_column))


@dataclass
class Sources:
    edges: list[EdgeSource]
    nodes: dict[str, NodeSource]
    directed: bool
    repeated: str | None  # If none was chosen, repeats add up.
    storage: Storage | None
    notes: list[str]
    bipartite_sets: "NodeTypes | None" = None  # Those that the nodes' own attribute marks.
    whole: EdgeSection | None = None  # If one file or object holds the nodes and all the edges.
    as_of: Any = None
    summarises: bool = True  # False if a flag says so, which covers the edges of keys too.

    def all_notes(self) -> list[str]:
        prefix = "{}: " * (len(self.nodes) > 1)
        return self.notes + [
            prefix.format(n) + line for n, own in self.nodes.items() for line in own.notes
        ]

    @property
    def schema(self) -> Schema:
        edges = [self.whole] if self.whole else [own.section for own in self.edges]
        names = self.whole.types if self.whole and self.whole.types else self.nodes
        return Schema(
            edges,
            {name: self.nodes[name].section for name in names},
            self.directed,
            self.repeated or "sum",
            self.as_of,
        )


@contextmanager
def naming(place: str, as_keys: bool = False, section: Section | None = None) -> Iterator[None]:
    """An error names the place. In a schema, its advice names keys, even on the command line."""
    kinds = (FileNotFoundError, TypeError, ValueError)
    try:
        with spelling_options(as_flags=False) if as_keys else nullcontext():
            yield
    except kinds as error:
        if not place:
            raise
        named = section.named_columns() if section and as_keys else {}
        key = named.get(error.column, "") if isinstance(error, NoSuchColumn) else ""
        kind = next(kind for kind in kinds if isinstance(error, kind))
        raise kind(": ".join(filter(None, (place, key, str(error))))) from None
