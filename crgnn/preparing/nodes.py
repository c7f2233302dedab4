"""The nodes of one type, from tables that are read in pieces: their ids, features and labels."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from crgnn.io import attaching, typed_tables
from crgnn.io.from_tables import advice_on_unknown, read_nodes
from crgnn.io.keyed_table import KeyedTable
from crgnn.io.labels import Labels, labels_of_column
from crgnn.io.node_columns import assign_roles
from crgnn.io.parts import Parts
from crgnn.io.schema import NodeSource
from crgnn.preparing.contents import TypeContents
from crgnn.preparing.edges import StagedEdges
from crgnn.preparing.encoding import add_features, rows_to_fit
from crgnn.preparing.matrix import GivenMatrix
from crgnn.preparing.node_rows import NodeRows, read_rows
from crgnn.preparing.numbering import Numbering, Strangers
from crgnn.preparing.workspace import Workspace, require_room_for_nodes
from crgnn.runtime.progress import lasting
from crgnn.tables.ids import describe_oddities, in_given_type
from crgnn.tables.table import TEXT, Table
from crgnn.wording import counted, option, quoted

_MOST_IDS_COMPARED = 1 << 20


class Nodes:
    """Call `read`, then `meet` if an edge may have another id, then `contents`."""

    def __init__(
        self,
        name: str,
        source: NodeSource,
        ends: list[tuple[StagedEdges, int]],
        workspace: Workspace,
    ) -> None:
        self.name, self.source, self._ends, self._workspace = name, source, ends, workspace
        self.numbering, self.notes = Numbering(ends, workspace), list[str]()
        self.dropped_for = ""  # The nodes whose edges are dropped, in words.
        self._options = source.options
        self._first_ends = [edges.table.ends[side] for edges, side in ends]
        self._rows: NodeRows | None = None
        self._matrix: GivenMatrix | None = None

    @property
    def count(self) -> int:
        return self.numbering.known + self.numbering.added

    def read(self, head: Table | None, is_typed: bool, notes: list[str]) -> None:
        def find_ids(table: Table, header: bool | None, said: list[str]) -> KeyedTable:
            options = (
                self._options if header is None else replace(self._options, nodes_header=header)
            )
            if not is_typed:
                return read_nodes(table, options, self._first_ends, said, repeats=True)
            source = replace(self.source, options=options)
            return typed_tables.with_ids(table, self.name, source, self._first_ends, said, True)

        if self._options.features is not None:
            attaching.check_rows_stay_known(self._options)
            self._matrix = GivenMatrix(self._options.features, self._workspace.piece_bytes)
        if head is not None:
            labelled = self._options.labels is not None or self._options.label_column is not None
            require_room_for_nodes(head.expected_rows, labelled)  # Before any long work.
            self._rows = read_rows(head, find_ids, self.numbering, self._workspace, notes)
            return
        attaching.check_has_no_table(self._options)
        if self._matrix:
            self.numbering.know(map(pa.array, self._matrix.numbers()), are_integers=True)

    def meet(self) -> None:
        """Settles the ids that the edges have and the node table lacks."""
        with self._workspace.database() as database:
            if (strangers := self.numbering.meet(database)) and self._admits(strangers):
                self.numbering.add_strangers(database)

    def _admits(self, strangers: Strangers) -> bool:
        if not self._rows:
            if self._matrix:
                raise attaching.no_such_row(self._matrix.name, self._matrix.rows, strangers.example)
            return True
        source, count = self._rows.sample.table.source, counted(strangers.nodes, "node")
        if self._options.unknown_nodes == "error" or strangers.are_all:
            raise ValueError(
                f"{source} lacks {count}, such as {quoted(strangers.example)} ({strangers.where}): "
                + advice_on_unknown(self._rows.sample, self._first_ends, strangers.are_all)
            )
        if self._options.unknown_nodes == "drop":
            self.dropped_for = f"{count} that {source} lacks"
            return False
        self.notes.append(f"added {count} that {source} lacks, with missing values")
        return True

    def contents(self) -> tuple[TypeContents, Labels | None]:
        contents = TypeContents(self.name, self.count, self._ids())
        if self.numbering.added and self.count <= _MOST_IDS_COMPARED:
            self.notes += describe_oddities(pa.concat_arrays(list(self.numbering.ids())))
        if x := self._matrix:
            order = "in node order" if self._rows else "row i for the id i"
            self.notes.append(
                attaching.describe_matrix(x.name, x.rows, x.columns, self.count, order)
            )
            contents.features, contents.width, contents.are_sparse = (
                x.pieces(),
                x.columns,
                x.is_sparse,
            )
        labels = self._outside_labels()
        if self._rows:
            with lasting("fitting the columns"):
                labels = self._add_table(self._rows, contents, labels)
        return contents, labels

    def _ids(self) -> Iterator[pa.Array]:
        origins = [kind for edges, side in self._ends for kind in edges.table.origins[side::2]]
        source = self._ends[0][0].table.source if self._ends else self.name
        if self._rows:
            table, (at, *_), _ = self._rows.sample
            origins = [table.columns[at].type, *(origins if self.numbering.added else [])]
        return (in_given_type(ids, origins, source) for ids in self.numbering.ids())

    def _outside_labels(self) -> Labels | None:
        if self._options.labels is None:
            return None
        require_room_for_nodes(self.count, with_labels=True)
        ids = pa.chunked_array(list(self.numbering.ids()), TEXT).combine_chunks()
        return attaching.outside_labels(Parts(None, self.count, ids=ids), self._options, self.notes)

    def _add_table(
        self, rows: NodeRows, contents: TypeContents, labels: Labels | None
    ) -> Labels | None:
        staged = rows.staged.padded(self.numbering.added)
        wanted = rows_to_fit(staged, self._workspace.room)
        if (fitted := staged.keep(wanted)) is not staged:
            more = f"a larger {option('memory')} takes more"
            self.notes.append(f"fitted the columns on {fitted.count:,} rows; {more}")
        outside = labels._replace(numbers=labels.numbers[wanted]) if labels else None
        kinds, label = assign_roles(
            fitted.by_columns(), rows.sample.id_columns, self._options, outside, self.notes
        )
        if label is not None:
            require_room_for_nodes(self.count, with_labels=True)
            labels = labels_of_column(staged.by_columns(), label)
        add_features(contents, staged, fitted, kinds, self._matrix)
        return labels
