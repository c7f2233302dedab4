"""What the builder makes of a schema, and the graph in memory that holds it.

`prepare/folder_writer.py` writes the same contents to a folder.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from crgnn.features.kinds import Kind
from crgnn.features.node_table import NodeTable
from crgnn.graph import EdgeRows, Graph, MemoryTopology, NodeData, NodeTypes, Relation, Split
from crgnn.graph.edge_rows import bare_rows, times_among
from crgnn.graph.label_rows import LabelRows
from crgnn.graph.lazy import Lazy
from crgnn.graph.merging import may_hold_sums
from crgnn.graph.node_types import joined_ids
from crgnn.graph.relations import EdgeChunk, merged_edges
from crgnn.ingest.feature_matrix import FeatureMatrix
from crgnn.ingest.labels import Labels
from crgnn.ingest.sources import FittedColumns, Key
from crgnn.runtime.run import Run
from crgnn.tables.table import Table


@dataclass
class NodeSet:
    """The nodes of one type."""

    ids: pa.ChunkedArray | np.ndarray
    table: Table | None = None  # With a row for each node.
    kinds: dict[int, Kind] = field(default_factory=dict)  # Of the columns that are features.
    matrix: FeatureMatrix | None = None
    fitted: FittedColumns | None = None
    naming: Callable[[], AbstractContextManager[None]] = nullcontext
    encoded: NodeTable | None = None  # If the matrix is the table, encoded already.

    @property
    def count(self) -> int:
        return len(self.ids)


@dataclass
class Contents:
    types: dict[str, NodeSet]  # Their nodes follow each other.
    edges: Iterator[EdgeChunk]
    directed: bool
    repeated: str | None  # The rule of `graph/merging.py`, if one was chosen.
    relations: list[Key]
    rows: tuple[EdgeRows, ...]  # Of each relation, unless the tables hold nothing but edges.
    node_times: np.ndarray | None
    labels: Labels | None
    split: Split | None
    bipartite_sets: NodeTypes | None
    notes: list[str]
    schema: dict[str, Any] | None
    label_rows: LabelRows | None = None


def graph_in_memory(contents: Contents, run: Run) -> Graph:
    types = NodeTypes.in_turn({name: own.count for name, own in contents.types.items()})
    count, directed, labels = len(types.numbers), contents.directed, contents.labels
    edges = EdgeChunk(*map(_joined, zip(*contents.edges, strict=True)))
    given = edges, contents.relations, contents.bipartite_sets, count, directed
    incoming, relations, merged = merged_edges(*given, contents.repeated or "sum")
    has_repeats = may_hold_sums(incoming, len(edges.sources), directed)
    return Graph.from_parts(
        MemoryTopology(incoming, directed),
        types,
        {name: _node_data(own, run) for name, own in contents.types.items()},
        joined_ids([own.ids for own in contents.types.values()]),
        labels=labels and labels.numbers,
        classes=labels and labels.classes,
        label_column=labels and labels.column,
        label_sets=labels and labels.sets,
        label_rows=contents.label_rows,
        split=contents.split,
        relations=relations,
        edge_rows=contents.rows
        or (Lazy(bare_rows, edges, contents.relations) if has_repeats else ()),
        edge_times=Lazy(times_among, contents.rows),
        node_times=contents.node_times,
        bipartite_sets=contents.bipartite_sets,
        notes=contents.notes,
        notes_on_edges=merged,
        schema=contents.schema,
        unsummed=partial(_largest_of, *given) if has_repeats and not contents.repeated else None,
    )


def _largest_of(*given: Any) -> tuple[sp.csr_array, tuple[Relation, ...]]:
    return merged_edges(*given, repeated="max")[:2]  # type: ignore[misc]


def _joined(parts: tuple[Any, ...]) -> Any:
    return parts[0] if len(parts) == 1 or parts[0] is None else np.hstack(parts)


def _node_data(nodes: NodeSet, run: Run) -> NodeData:
    with nodes.naming():
        matrix = nodes.matrix and nodes.matrix.whole()
        if nodes.table is None:
            return NodeData(matrix)
        data = NodeTable(nodes.table, nodes.kinds, matrix)
        return data.encoded_by(nodes.fitted.table_encoder, run) if nodes.fitted else data
