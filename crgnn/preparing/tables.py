"""A prepared graph's contents from tables that are read in pieces, by `crgnn.load`'s rules."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from crgnn.graph.relations import ONE_TYPE, UNNAMED
from crgnn.io import sides, typed_tables
from crgnn.io.edge_table import EdgeTable
from crgnn.io.loading import check_options, holds_edge_tables, open_untyped
from crgnn.io.opening import opening_heads
from crgnn.io.options import LoadOptions
from crgnn.io.schema import EdgeSource, NodeSource, Schema
from crgnn.io.schema_arguments import schema_of
from crgnn.io.typed import labels_of_types, read_edges_of
from crgnn.ops.sparse import MAX_SIDE
from crgnn.preparing.contents import Contents
from crgnn.preparing.edges import ENDS, NumberedEdges, StagedEdges
from crgnn.preparing.nodes import Nodes
from crgnn.preparing.workspace import Database, Workspace, count_rows, read_batches, rows_of
from crgnn.tables.file_sets import is_path
from crgnn.tables.ids import fits_int64
from crgnn.tables.table import Table
from crgnn.wording import counted

# On disk, at the step that needs most: the sort of an edge's two entries, beside its numbered ends.
_BYTES_AN_EDGE, _BYTES_A_FURTHER_VALUE = 44, 28
_COPIES_OF_A_NODE_TABLE = 3  # The working file, the cells and the features.

Key = tuple[str, str, str]


def contents_of_tables(source: Any, options: LoadOptions, workspace: Workspace) -> Contents | None:
    """None for a source that only a reader of whole graphs knows."""
    with opening_heads(workspace.piece_bytes):
        return _Reading(options, workspace).read(source)


class _Reading:
    def __init__(self, options: LoadOptions, workspace: Workspace) -> None:
        self._options, self._workspace, self._notes = options, workspace, list[str]()
        self._staged: dict[int, StagedEdges] = {}

    def read(self, source: Any) -> Contents | None:
        options, notes, is_typed = self._options, self._notes, True
        if not (schema := schema_of(source, options)):
            if not holds_edge_tables(source, options):
                return None
            check_options(options)
            opened = open_untyped(source, options, notes, self._share_an_id)
            schema = (
                opened if (is_typed := isinstance(opened, Schema)) else self._of_one_type(*opened)
            )  # type: ignore[assignment]
        assert schema
        if any(own.keys or own.classes or own.parts for own in schema.nodes.values()):
            return None
        notes += schema.notes
        tables, heads = [], dict[str, Table]()
        for own in schema.edges:
            with schema.reading(own.place):
                tables.append((own.key, read_edges_of(own, notes)))
        if not all(isinstance(table, EdgeTable) for _, table in tables):
            return None
        for name, of_type in schema.nodes.items():
            if of_type.options.nodes is not None:
                with schema.reading(of_type.place):
                    heads[name] = typed_tables.open_table(of_type, notes)
        self._require_disk([table for _, table in tables], schema, heads)  # type: ignore[misc]
        edges = []
        for own, (key, table) in zip(schema.edges, tables, strict=True):
            with schema.reading(own.place):
                edges.append((key, self._stage(table)))  # type: ignore[arg-type]
        return self._contents(schema, edges, heads, is_typed)

    def _of_one_type(self, edges: EdgeTable, table: Table | None) -> Schema:
        options = replace(self._options, nodes=table)
        source = EdgeSource("", (ONE_TYPE, UNNAMED, ONE_TYPE), edges, options)
        return Schema({ONE_TYPE: NodeSource("", options)}, [source], options.directed)

    def _stage(self, table: EdgeTable) -> StagedEdges:
        if id(table) not in self._staged:
            self._staged[id(table)] = StagedEdges(table, self._workspace)
        return self._staged[id(table)]

    def _share_an_id(self, table: EdgeTable) -> bool:
        if sides.share_an_id(table):  # The first rows show it.
            return True
        self._workspace.require_disk(_disk_for(table, self._options.directed))
        with self._workspace.database() as database:
            return self._stage(table).share_an_id(database)

    def _require_disk(
        self, tables: list[EdgeTable], schema: Schema, heads: dict[str, Table]
    ) -> None:
        has_kinds = schema.directed or len(schema.nodes) > 1
        size = sum(_disk_for(table, has_kinds) for table in tables)
        for head in heads.values():
            row_bytes = sum(cells.nbytes for cells in head.columns) / max(len(head), 1)
            size += _COPIES_OF_A_NODE_TABLE * row_bytes * (head.expected_rows or len(head))
        matrices = (own.options.features for own in schema.nodes.values())
        files = (Path(matrix).expanduser() for matrix in matrices if is_path(matrix))
        size += sum(file.stat().st_size for file in files if file.is_file())
        self._workspace.require_disk(
            size - sum(own.path.stat().st_size for own in self._staged.values())
        )

    def _contents(
        self,
        schema: Schema,
        edges: list[tuple[Key, StagedEdges]],
        heads: dict[str, Table],
        is_typed: bool,
    ) -> Contents:
        notes, nodes = self._notes, dict[str, Nodes]()
        for name, source in schema.nodes.items():
            ends = [(own, side) for key, own in edges for side in (0, 1) if key[2 * side] == name]
            nodes[name] = Nodes(name, source, ends, self._workspace)
            with schema.reading(source.place):
                nodes[name].read_table(heads.get(name), is_typed, notes)
        joining = _Joining(schema, nodes, edges, is_typed, self._workspace)
        contents = Contents([], joining.numbered(), notes, times=joining.times())
        for _, own in edges:
            own.path.unlink(missing_ok=True)
        labelled = {}
        for name, of_type in nodes.items():
            with schema.reading(of_type.source.place):
                found, labels = of_type.contents()
            contents.types.append(found)
            if labels and (len(labels.classes) or not is_typed):
                labelled[name] = labels
                (of_type.notes if is_typed else contents.notes_on_edges).append(labels.describe())
            notes += [f"{name}: {line}" if is_typed else line for line in of_type.notes]
        total = sum(own.count for own in nodes.values())
        contents.labels = (
            labels_of_types(labelled, joining.starts, total) if is_typed else labelled.get(ONE_TYPE)
        )
        if not is_typed and self._options.types is None and not contents.edges.relations:
            batches = read_batches(*contents.edges.paths, self._workspace.piece_bytes // 8, [*ENDS])
            pieces = (np.stack([end.to_numpy() for end in batch]) for batch in batches)
            contents.sides = sides.implied(pieces, total, edges[0][1].table.end_names, notes)
        return contents


def _disk_for(table: EdgeTable, has_kinds: bool) -> float:
    values = sum(
        (
            table.weights is not None,
            has_kinds or table.relations is not None,
            table.times is not None,
        )
    )
    are_text = not all(map(fits_int64, table.origins))
    ids = sum(end.nbytes for end in table.ends) / max(len(table.ends[0]), 1) * are_text
    return (_BYTES_AN_EDGE + ids + _BYTES_A_FURTHER_VALUE * values) * (
        table.expected_rows or len(table.ends[0])
    )


class _Joining:
    """Puts the nodes' numbers in place of the edges' ids."""

    def __init__(
        self,
        schema: Schema,
        nodes: dict[str, Nodes],
        edges: list[tuple[Key, StagedEdges]],
        is_typed: bool,
        workspace: Workspace,
    ) -> None:
        self._schema, self._nodes, self._edges, self._workspace = schema, nodes, edges, workspace
        self._names = [  # Of each table's relations, by their numbers in its file.
            [*own.relations] if own.table.relations is not None else [key[1]] * is_typed
            for key, own in edges
        ]
        keys = (
            (k[0], name, k[2])
            for (k, _), names in zip(edges, self._names, strict=True)
            for name in sorted(names)
        )
        self._relations = list(dict.fromkeys(keys))

    @property
    def starts(self) -> dict[str, int]:
        counts = [own.count for own in self._nodes.values()]
        if sum(counts) > MAX_SIDE:
            raise ValueError(f"a graph has at most {MAX_SIDE:,} nodes, not {sum(counts):,}")
        return dict(zip(self._nodes, np.cumsum([0, *counts]).tolist(), strict=False))

    def numbered(self) -> NumberedEdges:
        """If the node tables have every id, as they usually do, one join shows it."""
        paths = self._join() if all(own.numbering.known for own in self._nodes.values()) else []
        if not paths or any(self._lost(paths)):
            for path in paths:
                path.unlink()
            for own in self._nodes.values():
                with self._schema.reading(own.source.place):
                    own.meet()
            paths = self._join()
        for name, own in self._nodes.items():
            lost = zip(self._edges, self._lost(paths), strict=True)
            if own.dropped_for:
                count = sum(count for (key, _), count in lost if name in key[::2])
                own.notes.append(f"dropped {counted(count, 'edge')} to {own.dropped_for}")
        return NumberedEdges(paths, self._schema.directed, self._relations)

    def times(self) -> Path | None:
        """In the order of the tables' rows."""
        ends = "a.node AS source, b.node AS target, times, e.file_row_number AS row"
        timed = [
            f"SELECT {ends}, {at} AS file {self._joined(key, own)} AND NOT isnan(times)"
            for at, (key, own) in enumerate(self._edges)
            if own.table.times is not None
        ]
        if not timed:
            return None
        query = f"SELECT source, target, times FROM ({' UNION ALL '.join(timed)})"
        with self._workspace.database() as database:
            return database.write("numbering the times", f"{query} ORDER BY file, row")

    def _lost(self, paths: list[Path]) -> list[int]:
        return [
            own.edges - count_rows(path) for (_, own), path in zip(self._edges, paths, strict=True)
        ]

    def _join(self) -> list[Path]:
        with self._workspace.database() as database:
            return [
                self._write(database, *own, names)
                for own, names in zip(self._edges, self._names, strict=True)
            ]

    def _write(self, database: Database, key: Key, edges: StagedEdges, names: list[str]) -> Path:
        values = ["a.node AS source", "b.node AS target"]
        if names and key[0] == key[2] and not self._schema.directed:
            values = ["least(a.node, b.node) AS source", "greatest(a.node, b.node) AS target"]
        if names:
            places = {own: at for at, own in enumerate(self._relations)}
            numbers = [places[key[0], name, key[2]] for name in names]
            values.append(f"{numbers}[{'relation + 1' if edges.relations else 1}] AS relation")
        values += ["weights"] * (edges.table.weights is not None)
        return database.write(
            "numbering the edges", f"SELECT {', '.join(values)} {self._joined(key, edges)}"
        )

    def _joined(self, key: Key, edges: StagedEdges) -> str:
        query = f"FROM {rows_of(edges.path)} e"
        for alias, name, end in zip("ab", key[::2], ENDS, strict=True):
            numbering = self._nodes[name].numbering
            numbers = numbering.numbers(self.starts[name])
            query += f" JOIN ({numbers}) {alias} ON {numbering.cast(f'e.{end}')} = {alias}.id"
        return f"{query} WHERE {'true' if edges.table.is_edge is None else 'is_edge'}"
