"""A prepared graph's contents from tables that are read in pieces, by `crgnn.load`'s rules."""

from dataclasses import replace
from typing import Any

import numpy as np

from crgnn.graph import NodeTypes
from crgnn.graph.node_types import ONE_TYPE
from crgnn.graph.relations import UNNAMED
from crgnn.io import sides, typed_tables
from crgnn.io.edge_table import EdgeTable
from crgnn.io.loading import check_options, holds_edge_tables, open_untyped
from crgnn.io.opening import opening_heads
from crgnn.io.options import LoadOptions
from crgnn.io.schema import EdgeSource, NodeSource, Schema
from crgnn.io.schema_arguments import schema_of
from crgnn.io.typed import labels_of_types, read_edges_of
from crgnn.preparing import disk
from crgnn.preparing.contents import Contents
from crgnn.preparing.edges import ENDS, StagedEdges
from crgnn.preparing.joining import Joining, Key
from crgnn.preparing.nodes import Nodes
from crgnn.preparing.workspace import Workspace, read_batches
from crgnn.tables.table import Table


def contents_of_tables(source: Any, options: LoadOptions, workspace: Workspace) -> Contents | None:
    """None for a source that only a reader of whole graphs knows."""
    with opening_heads(workspace.piece_bytes):
        return _Reading(options, workspace).read(source)


class _Reading:
    """A graph without types is read as a schema of one type."""

    def __init__(self, options: LoadOptions, workspace: Workspace) -> None:
        self._options, self._workspace, self._notes = options, workspace, list[str]()
        self._staged: dict[int, StagedEdges] = {}  # By the identity of their head.
        self._is_typed = True

    def read(self, source: Any) -> Contents | None:
        schema = schema_of(source, self._options) or self._schema_of_tables(source)
        if not schema or any(own.keys or own.classes or own.parts for own in schema.nodes.values()):
            return None
        self._notes += schema.notes
        tables, heads = [], {}
        for own in schema.edges:
            with schema.reading(own.place):
                if not isinstance(table := read_edges_of(own, self._notes), EdgeTable):
                    return None
            tables.append(table)
        for name, of_type in schema.nodes.items():
            if of_type.options.nodes is not None:
                with schema.reading(of_type.place):
                    heads[name] = typed_tables.open_table(of_type, self._notes)
        self._require_disk(schema, tables, heads)
        edges = []
        for own, table in zip(schema.edges, tables, strict=True):
            with schema.reading(own.place):
                edges.append((own.key, self._stage(table)))
        return self._contents(schema, edges, heads)

    def _schema_of_tables(self, source: Any) -> Schema | None:
        if not holds_edge_tables(source, self._options):
            return None
        check_options(self._options)
        opened = open_untyped(source, self._options, self._notes, self._share_an_id)
        if isinstance(opened, Schema):
            return opened
        self._is_typed, options = False, replace(self._options, nodes=opened[1])
        edges = EdgeSource("", (ONE_TYPE, UNNAMED, ONE_TYPE), opened[0], options)
        return Schema({ONE_TYPE: NodeSource("", options)}, [edges], options.directed)

    def _stage(self, head: EdgeTable) -> StagedEdges:
        if id(head) not in self._staged:
            self._staged[id(head)] = StagedEdges(head, self._workspace)
        return self._staged[id(head)]

    def _share_an_id(self, head: EdgeTable) -> bool:
        if sides.share_an_id(head):
            return True
        self._workspace.require_disk(disk.for_edges(head, self._options.directed))
        staged = self._stage(head)
        with self._workspace.database() as database:
            return staged.share_an_id(database)

    def _require_disk(
        self, schema: Schema, edges: list[EdgeTable], nodes: dict[str, Table]
    ) -> None:
        size = sum(disk.for_edges(head, schema.directed or self._is_typed) for head in edges)
        size += sum(map(disk.for_nodes, nodes.values()))
        size += sum(disk.for_matrix(own.options.features) for own in schema.nodes.values())
        self._workspace.require_disk(
            size - sum(s.path.stat().st_size for s in self._staged.values())
        )

    def _contents(
        self, schema: Schema, edges: list[tuple[Key, StagedEdges]], heads: dict[str, Table]
    ) -> Contents:
        notes, is_typed, nodes, labelled = self._notes, self._is_typed, dict[str, Nodes](), {}
        for name, source in schema.nodes.items():
            ends = [(own, side) for key, own in edges for side in (0, 1) if key[2 * side] == name]
            nodes[name] = Nodes(name, source, ends, self._workspace)
            with schema.reading(source.place):
                nodes[name].read(heads.get(name), is_typed, notes)
        joining = Joining(schema, nodes, edges, is_typed, self._workspace)
        contents = Contents([], joining.numbered(), notes, times=joining.times())
        for _, staged in edges:
            staged.path.unlink(missing_ok=True)
        for name, own in nodes.items():
            with schema.reading(own.source.place):
                found, labels = own.contents()
            contents.types.append(found)
            if labels and (len(labels.classes) or not is_typed):
                contents.labels = labelled[name] = labels
                (own.notes if is_typed else contents.notes_on_edges).append(labels.describe())
            notes += [f"{name}: {line}" if is_typed else line for line in own.notes]
        total = sum(own.count for own in nodes.values())
        if is_typed:
            contents.labels = labels_of_types(labelled, joining.starts, total)
        elif self._options.types is None and not contents.edges.relations:
            contents.sides = self._implied_sides(contents, total, edges[0][1].table)
        return contents

    def _implied_sides(self, contents: Contents, nodes: int, head: EdgeTable) -> NodeTypes | None:
        batches = read_batches(contents.edges.paths[0], self._workspace.piece_bytes // 8, [*ENDS])
        pieces = (np.stack([end.to_numpy() for end in batch.columns]) for batch in batches)
        return sides.implied(pieces, nodes, head.end_names, self._notes)
