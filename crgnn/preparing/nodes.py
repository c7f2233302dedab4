"""The nodes of one type, from tables that are read in pieces: their ids, features and labels."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from crgnn.features.columns import Column
from crgnn.features.kinds import Kind
from crgnn.features.node_table import with_matrix
from crgnn.features.table_encoder import TableEncoder, spread_vectors
from crgnn.graph.checks import checked_features, from_torch
from crgnn.io import arrays, typed_tables
from crgnn.io.attaching import (
    check_has_no_table,
    check_rows_stay_known,
    no_such_row,
    outside_labels,
)
from crgnn.io.from_tables import advice_on_unknown, read_nodes
from crgnn.io.keyed_table import KeyedTable, check_repeats_agree
from crgnn.io.labels import Labels, labels_of_column
from crgnn.io.node_columns import assign_roles
from crgnn.io.parts import Parts
from crgnn.io.schema import NodeSource
from crgnn.preparing.contents import TypeContents, stored_table
from crgnn.preparing.edges import StagedEdges
from crgnn.preparing.numbering import Numbering, Strangers
from crgnn.preparing.staged_table import StagedTable, as_arrow
from crgnn.preparing.workspace import Workspace
from crgnn.runtime.memory import require_memory
from crgnn.runtime.progress import counting, lasting
from crgnn.tables.file_sets import is_path
from crgnn.tables.ids import describe_oddities, fits_int64, id_cells, in_given_type
from crgnn.tables.pieces import below, pieces_of
from crgnn.tables.table import TEXT, Table
from crgnn.wording import counted, option, quoted

_TOP_ROWS, _MOST_IDS_COMPARED = 500, 1 << 20
_BYTES_A_LABEL = 100  # For each node, while labels are found.
# Of the work on one column: for each row, and times the size of its cells.
_BYTES_A_ROW, _COPIES_OF_A_CELL = 32, 10


class Nodes:
    """Call `read_table`, then `meet` if an edge may have another id, then `contents`."""

    def __init__(
        self,
        name: str,
        source: NodeSource,
        ends: list[tuple[StagedEdges, int]],
        workspace: Workspace,
    ) -> None:
        self.name, self.source, self._ends, self._workspace = name, source, ends, workspace
        self._options, self.numbering, self.notes = (
            source.options,
            Numbering(ends, workspace),
            list[str](),
        )
        self._keyed: KeyedTable | None = None  # Of a sample.
        self._staged: StagedTable | None = None
        self._matrix: Any = None
        self._matrix_name, self.dropped_for = "the feature matrix", ""

    @property
    def count(self) -> int:
        return self.numbering.known + self.numbering.added

    def read_table(self, head: Table | None, is_typed: bool, notes: list[str]) -> None:
        self._open_matrix()
        if head is not None:
            self._stage(head, is_typed, notes)
            self._know_the_ids()
            self._drop_repeats(notes)
            return
        check_has_no_table(self._options)
        if self._matrix is not None:
            numbers = (pa.chunked_array([np.arange(*own)]) for own in self._stretches(8))
            self.numbering.know(numbers, are_integers=True)

    def _open_matrix(self) -> None:
        if (given := self._options.features) is None:
            return
        check_rows_stay_known(self._options)
        if is_path(given):
            given, self._matrix_name = arrays.read_features(Path(given).expanduser()), str(given)
        given = from_torch(given)
        is_mapped = isinstance(given, np.memmap) and given.ndim == 2 and given.size
        self._matrix = given if is_mapped else self._checked(given)

    def _stretches(self, row_bytes: float) -> Iterator[tuple[int, int]]:
        rows, step = self._matrix.shape[0], max(int(self._workspace.piece_bytes / row_bytes), 1)
        return ((start, min(start + step, rows)) for start in range(0, max(rows, 1), step))

    def _checked(self, matrix: Any, first_row: int = 0) -> Any:
        try:
            return checked_features(matrix, first_row)
        except ValueError as error:
            raise ValueError(f"{self._matrix_name}: {error}") from None

    def _stage(self, head: Table, is_typed: bool, notes: list[str]) -> None:
        """The head settles the header, and then a sample of all the rows settles the ids."""
        known, size = (
            [edges.table.ends[side] for edges, side in self._ends],
            self._workspace.piece_bytes,
        )

        def keyed(table: Table, said: list[str]) -> KeyedTable:
            if is_typed:
                return typed_tables.with_ids(
                    table, self.name, self.source, known, said, repeats=True
                )
            return read_nodes(table, self._options, known, said, repeats=True)

        settled = replace(head, header=keyed(head, []).table.header)
        if settled.header != head.header:
            settled = head.under_first_row()
        expected = head.expected_rows or len(head)
        staged = StagedTable(lambda: pieces_of(settled, size, notes), self._workspace, expected)
        sample, said = staged.take(staged.sampled_rows(size / (staged.row_bytes or 1))), list[str]()
        self._options = replace(self._options, nodes_header=settled.header is not None)
        self.source = replace(self.source, options=self._options)
        self._keyed = keyed(sample, said)
        if len(self._keyed.table) < len(sample):  # A last row of totals.
            staged = staged.keep(np.arange(staged.count) < staged.count - 1)
        some, every = (f": {counted(n, 'row')}" for n in (len(self._keyed.table), staged.count))
        notes += [line.replace(some, every, 1) for line in said]
        self._staged = staged

    def _know_the_ids(self) -> None:
        assert self._staged
        assert self._keyed
        at = self._keyed.id_columns[0]
        ids = (id_cells(piece, at, or_integers=True) for piece in self._staged.pieces())
        self.numbering.know(ids, fits_int64(self._keyed.table.columns[at].type))

    def _drop_repeats(self, notes: list[str]) -> None:
        assert self._staged
        assert self._keyed
        with self._workspace.database() as database:
            repeats, firsts = self.numbering.repeats(database)
        if not len(repeats):
            return
        step = max(int(self._workspace.piece_bytes / (self._staged.row_bytes or 1)), 1)
        for start in counting("comparing repeated rows", range(0, len(repeats), step)):
            pairs = [rows[start : start + step] for rows in (repeats, firsts)]
            rows, places = np.unique(np.concatenate(pairs), return_inverse=True)
            check_repeats_agree(
                self._staged.take(rows), self._keyed.id_columns, *np.split(places, 2)
            )
        wanted = np.ones(self._staged.count, bool)
        wanted[repeats] = False
        self._staged = self._staged.keep(wanted)
        self._know_the_ids()
        notes.append(f"{self._keyed.table.source}: dropped {counted(len(repeats), 'repeated row')}")

    def meet(self) -> None:
        """Settles the ids that the edges have and the node table lacks."""
        with self._workspace.database() as database:
            if (strangers := self.numbering.meet(database)) and self._admits(strangers):
                self.numbering.add_strangers(database)

    def _admits(self, strangers: Strangers) -> bool:
        if self._keyed is None:
            if self._matrix is not None:
                raise no_such_row(self._matrix_name, self._matrix.shape[0], strangers.example)
            return True
        source, count = self._keyed.table.source, counted(strangers.count, "node")
        if self._options.unknown_nodes == "error" or strangers.are_all:
            known = [edges.table.ends[side] for edges, side in self._ends]
            raise ValueError(
                f"{source} lacks {count}, such as {quoted(strangers.example)} ({strangers.where}): "
                + advice_on_unknown(self._keyed, known, strangers.are_all)
            )
        if self._options.unknown_nodes == "drop":
            self.dropped_for = f"{count} that {source} lacks"
            return False
        self.notes.append(f"added {count} that {source} lacks, with missing values")
        return True

    def contents(self) -> tuple[TypeContents, Labels | None]:
        if self.numbering.added and self.count <= _MOST_IDS_COMPARED:
            self.notes += describe_oddities(pa.concat_arrays(list(self.numbering.ids())))
        if self._matrix is not None:
            (rows, columns), name = self._matrix.shape, self._matrix_name
            if rows != self.count:
                raise ValueError(
                    f"{name} has {rows:,} rows, and the graph has {self.count:,} nodes"
                )
            order = "in node order" if self._staged else "row i for the id i"
            self.notes.append(f"features: {name}, {rows:,} x {columns:,}, {order}")
        contents, labels = TypeContents(self.name, self.count, self._ids()), self._outside_labels()
        if self._staged:
            with lasting("fitting the columns"):
                labels = self._add_table(contents, labels)
        elif self._matrix is not None:
            stretches = self._stretches(8 * self._matrix.shape[1])
            contents.features = (self._rows_of_matrix(*rows) for rows in stretches)
            contents.are_sparse = sp.issparse(self._matrix)
        return contents, labels

    def _ids(self) -> Iterator[pa.Array]:
        origins = [kind for edges, side in self._ends for kind in edges.table.origins[side::2]]
        source = self._ends[0][0].table.source if self._ends else self.name
        if keyed := self._keyed:
            own = keyed.table.columns[keyed.id_columns[0]].type
            origins = [own, *(origins if self.numbering.added else [])]
        return (in_given_type(ids, origins, source) for ids in self.numbering.ids())

    def _rows_of_matrix(self, start: int, stop: int) -> Any:
        return None if self._matrix is None else self._checked(self._matrix[start:stop], start)

    def _require_room_for_labels(self) -> None:
        advice = f"raise {option('memory')}, or leave out the labels, which no training reads"
        require_memory(
            f"finding the labels of {self.count:,} nodes", _BYTES_A_LABEL * self.count, advice
        )

    def _outside_labels(self) -> Labels | None:
        if self._options.labels is None:
            return None
        self._require_room_for_labels()
        ids = pa.chunked_array(list(self.numbering.ids()), TEXT).combine_chunks()
        return outside_labels(Parts(None, self.count, ids=ids), self._options, self.notes)

    def _add_table(self, contents: TypeContents, labels: Labels | None) -> Labels | None:
        """Its encoder is fitted a column at a time, on all the rows that memory allows."""
        assert self._staged
        assert self._keyed
        staged = fitted = self._staged.padded(self.numbering.added)
        most = self._workspace.room / (_BYTES_A_ROW + _COPIES_OF_A_CELL * staged.widest_cell)
        rows: Any = slice(None)
        if staged.count > most:
            rows, wanted = staged.sampled_rows(most), np.zeros(staged.count, bool)
            wanted[rows] = True
            fitted = staged.keep(wanted)
            self.notes.append(
                f"fitted the columns on {len(rows):,} rows; a larger {option('memory')} takes more"
            )
        table, outside = (
            fitted.by_columns(),
            labels and labels._replace(numbers=labels.numbers[rows]),
        )
        kinds, label = assign_roles(
            table, self._keyed.id_columns, self._options, outside, self.notes
        )
        if label is not None:
            self._require_room_for_labels()
            labels = labels_of_column(staged.by_columns(), label)
        top = fitted.take(fitted.sampled_rows(_TOP_ROWS))
        if Kind.VECTOR in kinds.values():

            def spread(
                piece: Table, _: int, kinds: dict[int, Kind] = kinds, top: Table = top
            ) -> Table:
                return spread_vectors(below(top, piece), kinds)[0].slice(
                    len(top), len(top) + len(piece)
                )

            is_whole, staged = fitted is staged, staged.changed(spread)
            table = (staged if is_whole else fitted.changed(spread)).by_columns()
            top, kinds = spread_vectors(top, kinds)
        notes: list[str] = []
        encoder = TableEncoder.fit(_Unkept(table), kinds, notes)
        contents.table, contents.cells = (
            stored_table(top, kinds, encoder, notes),
            map(as_arrow, staged.pieces()),
        )
        if encoder or self._matrix is not None:
            sample = encoder and encoder.encode(top, {})[0]
            contents.are_sparse = sp.issparse(sample) or sp.issparse(self._matrix)
            contents.features = self._encoded(staged, top, encoder, notes)
        return labels

    def _encoded(
        self, staged: StagedTable, top: Table, encoder: TableEncoder | None, notes: list[str]
    ) -> Iterator[Any]:
        """The notes on the gaps come after the last piece."""
        gaps, of_top = 0, np.array(encoder.encode(top, {})[1]) if encoder else 0
        width = self._matrix.shape[1] if isinstance(self._matrix, np.ndarray) else 0
        step = max(self._workspace.piece_bytes // (8 * width or 1), 1)
        for whole in staged.pieces():
            for start in range(0, len(whole), step):
                piece = whole.slice(start, start + step)
                matrix = self._rows_of_matrix(piece.first_place, piece.first_place + len(piece))
                if encoder:
                    x, counts = encoder.encode(below(top, piece), {})
                    gaps, matrix = (
                        gaps + np.array(counts) - of_top,
                        with_matrix(x[len(top) :], matrix),
                    )
                yield matrix
        notes += encoder.notes_on(gaps.tolist()) if encoder else []  # type: ignore[attr-defined]


class _Unkept(Mapping[int, Column]):
    """A table's columns, each parsed afresh when it is asked for."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def __getitem__(self, at: int) -> Column:
        return Column(self._table, at)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self._table.columns)
