"""What goes into a prepared graph's folder. Whatever may be large comes in pieces, once."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from crgnn.features.kinds import Kind
from crgnn.features.node_table import NodeTable
from crgnn.features.table_encoder import TableEncoder
from crgnn.graph import Graph, NodeData, NodeTypes, Split
from crgnn.io.labels import Labels
from crgnn.io.prepared.layout import StoredTable
from crgnn.preparing.edges import NumberedEdges
from crgnn.preparing.staged_table import as_arrow
from crgnn.preparing.workspace import Workspace
from crgnn.runtime.blocks import row_blocks
from crgnn.tables.ids import as_text
from crgnn.tables.table import Table


@dataclass
class TypeContents:
    name: str
    count: int
    ids: Iterator[pa.Array]
    features: Iterator[Any] | None = None
    width: int = 0
    are_sparse: bool = False
    table: StoredTable | None = None
    cells: Iterator[pa.Table] | None = None


@dataclass
class Contents:
    types: list[TypeContents]
    edges: NumberedEdges
    notes: list[str]
    notes_on_edges: list[str] = field(default_factory=list)
    labels: Labels | None = None
    split: Split | None = None
    sides: NodeTypes | None = None
    times: Path | None = None  # Parquet, with an edge's two ends and its time.
    schema: dict[str, Any] | None = None


def stored_table(
    table: Table, kinds: dict[int, Kind], encoder: TableEncoder | None, notes: list[str]
) -> StoredTable:
    read_as = table.header, table.decimal, table.day_first, table.index_levels
    named = {str(at): kind.name for at, kind in kinds.items()}
    return StoredTable(
        table.source, *read_as, named, encoder.describe() if encoder else None, notes
    )


def contents_of_graph(graph: Graph, workspace: Workspace) -> Contents:
    """Of one that is in memory."""
    data, types = graph.node_data, graph.node_data.types
    if types.several and (np.diff(types.numbers) < 0).any():
        raise ValueError("the nodes of each type must follow each other, as crgnn.load has them")
    ids = np.split(graph.ids, np.cumsum(types.counts, dtype=int))
    found = [_of_type(*named, own) for named, own in zip(data.by_type.items(), ids, strict=False)]
    before, after = graph.notes, graph.notes_on_edges
    contents = Contents(
        found, _edges_of(graph, workspace), list(before), list(after), split=graph.split
    )
    contents.sides, contents.schema = graph.bipartite_sets, graph.schema
    if graph.labels is not None:
        classes: Any = graph.classes
        contents.labels = Labels(graph.labels, classes, graph.label_column, graph.label_sets)
    if timed := graph.edge_times:
        columns = [*timed.pairs.astype(np.int32), timed.times]
        contents.times = workspace.staged(
            "times", [pa.table(columns, ["source", "target", "times"])]
        )
    return contents


def _of_type(name: str, data: NodeData, ids: np.ndarray) -> TypeContents:
    given = (
        np.array(ids.tolist()) if ids.dtype == object and all(type(i) is int for i in ids) else ids
    )
    found = TypeContents(
        name, len(ids), iter([pa.array(given) if given.dtype.kind in "iu" else as_text(ids)])
    )
    if len(as_text(ids).unique()) < len(ids):
        raise ValueError("two nodes have ids that read alike as text, which is how they are stored")
    if (x := data.features) is not None:
        found.width = x.shape[1]
        found.features, found.are_sparse = (
            (x[rows] for rows in row_blocks(*x.shape)),
            sp.issparse(x),
        )
    if isinstance(data, NodeTable):
        found.table = stored_table(data.cells, data.kinds, data.encoded.encoder, data.notes)
        found.cells = iter([as_arrow(data.cells)])
    return found


def _edges_of(graph: Graph, workspace: Workspace) -> NumberedEdges:
    relations = () if graph.bipartite_sets else graph.relations
    incoming = graph.topology.incoming
    matrices = [own.edges for own in relations]
    matrices = matrices or [
        incoming.T.tocoo() if graph.directed else sp.triu(incoming, format="coo")
    ]
    weighted = any((edges.data != 1).any() for edges in matrices)

    def table(at: int, edges: sp.coo_array) -> pa.Table:
        columns = {"source": edges.row.astype(np.int32), "target": edges.col.astype(np.int32)}
        columns |= {"relation": np.full(edges.nnz, at, np.int32)} if relations else {}
        return pa.table(columns | ({"weights": edges.data} if weighted else {}))

    path = workspace.staged("edges", (table(*own) for own in enumerate(matrices)))
    return NumberedEdges([path], graph.directed, [own.key for own in relations])
