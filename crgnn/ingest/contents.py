"""What the builder makes of a schema, and the graph in memory that holds it.

`prepare/folder_writer.py` writes the same contents to a folder.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from crgnn.features.kinds import Kind
from crgnn.features.node_table import NodeTable
from crgnn.graph import EdgeTimes, Graph, MemoryTopology, NodeData, NodeTypes, Relation, Split
from crgnn.graph.merging import may_hold_sums, merge_edges
from crgnn.graph.node_types import joined_ids
from crgnn.ingest.feature_matrix import FeatureMatrix
from crgnn.ingest.labels import Labels
from crgnn.ingest.sources import FittedColumns, Key
from crgnn.runtime.run import Run
from crgnn.tables.table import Table


class EdgeChunk(NamedTuple):
    """Edges as they were given, with any repeats and loops, by the whole graph's node numbers."""

    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None = None  # All chunks of a graph have them, or none does.
    relations: np.ndarray | None = None  # Each edge's place among the graph's relations.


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
    times: Iterator[EdgeTimes] | None
    labels: Labels | None
    split: Split | None
    bipartite_sets: NodeTypes | None
    notes: list[str]
    schema: dict[str, Any] | None


def graph_in_memory(contents: Contents, run: Run) -> Graph:
    types = NodeTypes.in_turn({name: own.count for name, own in contents.types.items()})
    count, directed, labels = len(types.numbers), contents.directed, contents.labels
    edges = EdgeChunk(*map(_joined, zip(*contents.edges, strict=True)))
    times = EdgeTimes(*map(_joined, zip(*contents.times, strict=True))) if contents.times else None
    given = edges, contents.relations, contents.bipartite_sets, count, directed
    incoming, relations, merged = _merged(*given, contents.repeated or "sum")
    is_open = not contents.repeated and may_hold_sums(incoming, len(edges.sources), directed)
    return Graph.from_parts(
        MemoryTopology(incoming, directed),
        types,
        {name: _node_data(own, run) for name, own in contents.types.items()},
        joined_ids([own.ids for own in contents.types.values()]),
        labels=labels and labels.numbers,
        classes=labels and labels.classes,
        label_column=labels and labels.column,
        label_sets=labels and labels.sets,
        split=contents.split,
        relations=relations,
        edge_times=times,
        bipartite_sets=contents.bipartite_sets,
        notes=contents.notes,
        notes_on_edges=merged,
        schema=contents.schema,
        unsummed=partial(_largest_of, *given) if is_open else None,
    )


def _merged(
    edges: EdgeChunk,
    keys: list[Key],
    sets: NodeTypes | None,
    count: int,
    directed: bool,
    repeated: str,
) -> tuple[sp.csr_array, tuple[Relation, ...], list[str]]:
    matrices = zip(keys, _by_relation(edges, len(keys), count), strict=False)
    relations = tuple(Relation.merged(key, own, directed, repeated) for key, own in matrices)
    incoming, notes = merge_edges(
        edges.targets, edges.sources, edges.weights, count, directed, repeated
    )
    if sum(own.edges.nnz for own in relations) > incoming.nnz // (1 if directed else 2):
        # A pair is in several relations, and those are not added up.
        parts = [(own.edges.col, own.edges.row, own.edges.data) for own in relations]
        targets, sources, weights = map(np.hstack, zip(*parts, strict=True))
        incoming, _ = merge_edges(targets, sources, weights, count, directed, "max")
    if sets:
        relations = (Relation.between_sets(sets, MemoryTopology(incoming, directed).undirected),)
    return incoming, relations, notes


def _largest_of(*given: Any) -> tuple[sp.csr_array, tuple[Relation, ...]]:
    return _merged(*given, repeated="max")[:2]  # type: ignore[misc]


def _joined(parts: tuple[Any, ...]) -> Any:
    return parts[0] if len(parts) == 1 or parts[0] is None else np.hstack(parts)


def _by_relation(edges: EdgeChunk, relations: int, count: int) -> Iterator[sp.coo_array]:
    if edges.relations is None:
        return
    weights = np.ones(len(edges.sources), np.float32) if edges.weights is None else edges.weights
    sizes = np.bincount(edges.relations, minlength=relations)
    for own in np.split(edges.relations.argsort(kind="stable"), sizes.cumsum()):
        yield sp.coo_array((weights[own], (edges.sources[own], edges.targets[own])), (count, count))


def _node_data(nodes: NodeSet, run: Run) -> NodeData:
    with nodes.naming():
        matrix = nodes.matrix and nodes.matrix.whole()
        if nodes.table is None:
            return NodeData(matrix)
        data = NodeTable(nodes.table, nodes.kinds, matrix)
        return data.encoded_by(nodes.fitted.table_encoder, run) if nodes.fitted else data
