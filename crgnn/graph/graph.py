"""A validated graph."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.graph.array_checks import checked_edges, checked_features, checked_ids, from_torch
from crgnn.graph.csr import among
from crgnn.graph.edge_rows import PLAIN, EdgeRows, Moment, as_time, edges_among, times_among
from crgnn.graph.label_rows import LabelRows
from crgnn.graph.lazy import Lazy, MaybeLazy
from crgnn.graph.matrices import Matrix, as_operand
from crgnn.graph.memory_topology import MemoryTopology
from crgnn.graph.merging import may_hold_sums, merge_edges
from crgnn.graph.node_data import DataByType, NodeData
from crgnn.graph.node_types import NodeTypes
from crgnn.graph.relations import EdgeTimes, Relation, merged_edges, relation_in_words
from crgnn.graph.topology import Topology
from crgnn.ops import SparseMatrix
from crgnn.runtime.run import Run
from crgnn.wording import abridged, counted, option, quoted

AnyGraph = TypeVar("AnyGraph", bound="Graph")


class Split(NamedTuple):
    """The node numbers of each part of an evaluation split."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @classmethod
    def checked(cls, parts: tuple[Any, Any, Any], num_nodes: int) -> Self:
        return cls(*(checked_ids("split", part, num_nodes) for part in parts))


class Graph:
    """Nodes 0 … N − 1, the edges between them, and their features.

    Args:
        edges: 2 × E integers, sources above targets, or a sparse adjacency (SciPy, torch or
            torch-sparse) whose entry (u, v) is the weight of the edge u → v.
        features: N × F numbers, dense or sparse. A float32 `np.memmap` is not copied.
        weights: one for each of the 2 × E edges; 1 by default. An edge of weight 0 is no edge.
        num_nodes: by default the number of feature rows, else the largest id + 1.
        directed: keep directions, so that v aggregates u along u → v but not the reverse.
        labels: for evaluation alone; training never reads them. −1 is no label.
        split: three lists of node numbers, for an evaluation's training, validation and test.
        repeated: "sum", the default, adds the weights of an edge that is given several times, and
            "max" takes the largest.

    Attributes:
        ids: each node's id in the source of `crgnn.load`, else its number.
        labels: each node's label, with −1 for none, or None if the graph has no labels.
        split: the `train`, `validation` and `test` nodes, or None if the graph has no split.
        label_sets: nodes × classes, if some node has several labels. `labels` has −1 for those.
        types: each node's type, if `crgnn.load` found several; else None. Two types may share ids.
        relations: the kinds of edge in such a graph, or in one of triples. Each has a `source`
            and a `target` type, a `name`, and its `edges` as a SciPy matrix of all the nodes.
        edge_times: the `pairs` and `times` of the edges, if `crgnn.load` was given their column.
        edge_rows: the rows of each relation, if its tables had times, ratings or other columns.
            Each has `sources`, `targets`, `times`, `ratings`, `liked` and an Arrow table `columns`.
        classes: where `crgnn.load` numbered the labels, the class that each number stands for.
        adjacency: Â = D^-1/2 (A + I) D^-1/2, where row v holds the edges into v and D the row sums.
        mean_adjacency: D^-1 (A + I), the mean over a node and its neighbours, as in GraphSAGE-GCN.
        edge_index: the edges in PyG's form, sorted by target: no loops, both ways if undirected.
        edge_weight: the weight of each column of `edge_index`.

    An undirected edge that is given in both directions counts once, with the larger of the two
    weights. Self-loops are dropped, and Â has one of weight 1 on every node. A graph may share
    memory with its arguments and caches what it derives: make a new one instead of changing either.
    """

    topology: Topology
    node_types: NodeTypes  # Those that the model and the files of vectors tell apart.
    node_data: DataByType
    ids = MaybeLazy[np.ndarray]()
    labels = MaybeLazy[np.ndarray | None]()
    classes = MaybeLazy[np.ndarray | None]()
    label_column: str | None = None
    label_sets = MaybeLazy[sp.csr_array | None]()
    label_rows: LabelRows | None = None  # In place of `labels`, if they have dates.
    split = MaybeLazy[Split | None]()
    relations = MaybeLazy[tuple[Relation, ...]](())
    edge_times = MaybeLazy[EdgeTimes | None]()
    edge_rows = MaybeLazy[tuple[EdgeRows, ...]](())
    node_times = MaybeLazy[np.ndarray | None]()  # −∞ for a node without one.
    bipartite_sets = MaybeLazy[NodeTypes | None]()  # Of one type, if the data showed two.
    folder: Any = None  # The prepared folder that has exactly its edges, ids and features.
    notes: Sequence[str] = ()  # The summary's lines before those on the features,
    notes_on_edges: Sequence[str] = ()  # and after them.
    schema: dict[str, Any] | None = None  # How it was read, as JSON,
    inputs: Sequence[Path] = ()  # and the files and folders, which no output may replace or enter.
    given_weights: bool = True  # False if it was built from arrays without any.
    # If repeats were added up only by default: the edges and relations by the rule "max".
    unsummed: Callable[[], tuple[sp.csr_array, tuple[Relation, ...]]] | None = None

    def __init__(
        self,
        edges: Any,
        features: Any = None,
        *,
        weights: Any = None,
        num_nodes: int | None = None,
        directed: bool = False,
        labels: Any = None,
        split: tuple[Any, Any, Any] | None = None,
        repeated: str | None = None,
    ) -> None:
        features = None if features is None else checked_features(features)
        if num_nodes is None and features is not None:
            num_nodes = features.shape[0]
        sources, targets, weights, num_nodes = checked_edges(edges, weights, num_nodes)
        self.labels = None if labels is None else np.array(from_torch(labels))
        for name, table in (("features", features), ("labels", self.labels)):
            if table is not None and table.shape[:1] != (num_nodes,):
                raise ValueError(f"{name} of shape {table.shape} do not fit {num_nodes} nodes")
        self.split = None if split is None else Split.checked(split, num_nodes)
        given = targets, sources, weights, num_nodes, directed
        incoming, self.notes_on_edges = merge_edges(*given, repeated or "sum")
        self.topology, self.ids = MemoryTopology(incoming, directed), np.arange(num_nodes)
        self.given_weights = weights is not None
        if repeated is None and may_hold_sums(incoming, len(sources), directed):
            self.unsummed = partial(_largest_of, *given)
        self.node_data = DataByType.plain(NodeData(features), num_nodes)
        self.node_types = self.node_data.types

    @classmethod
    def from_parts(
        cls,
        topology: Topology,
        node_types: NodeTypes,
        node_data: dict[str, NodeData],
        ids: np.ndarray | Lazy[np.ndarray],
        **others: Any,
    ) -> Self:
        """Puts together parts that are checked already. It is for crgnn's own readers.

        Args:
            topology: the edges.
            node_types: each node's type.
            node_data: each type's features or node table.
            ids: each node's id.
            **others: any of the graph's other attributes.

        Returns:
            The graph. A part that is `Lazy` is made when it is first read.
        """
        self = cls.__new__(cls)
        self.topology, self.node_types, self.ids = topology, node_types, ids
        self.node_data = DataByType(node_types, node_data)
        for name, part in others.items():
            setattr(self, name, part)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("topology", "node_data", "ids"):
            self.folder = None
        if name == "topology":
            self.unsummed = None
        super().__setattr__(name, value)

    def subgraph(self, nodes: Any) -> "Graph":
        """Returns the graph that some nodes induce, with their ids, features and labels.

        Args:
            nodes: distinct node numbers, or a mask with a value for each node.

        Returns:
            A graph with the nodes in that order. It is on the CPU, and has no split.
        """
        nodes = np.asarray(from_torch(nodes))
        if nodes.ndim != 1 or (nodes.dtype == bool and len(nodes) != self.num_nodes):
            raise ValueError(f"nodes must be a list of numbers or a mask of {self.num_nodes} nodes")
        nodes = np.flatnonzero(nodes) if nodes.dtype == bool else nodes
        nodes = checked_ids("nodes", nodes, self.num_nodes)
        if len(np.unique(nodes)) < len(nodes):
            raise ValueError("the nodes of a subgraph must be distinct")
        topology = MemoryTopology(
            among(self.topology.incoming, nodes), self.directed, self._on_host
        )
        part = part_of(self, nodes, topology, self.node_data.take(nodes))
        part.ids = self.ids[nodes]  # So that it does not keep the whole graph's.
        if self.relations or self.edge_rows or self.edge_times:
            numbers = np.full(self.num_nodes, -1, np.int32)
            numbers[nodes] = np.arange(len(nodes))
            part.relations = tuple(r.renumbered(numbers, len(nodes)) for r in self.relations)
            part.edge_rows = tuple(own.renumbered(numbers) for own in self.edge_rows)
            part.node_times = None if self.node_times is None else self.node_times[nodes]
            if timed := self.edge_times:
                inside = (numbers[timed.pairs] >= 0).all(axis=0)
                part.edge_times = EdgeTimes(numbers[timed.pairs[:, inside]], timed.times[inside])
        return part

    def without_edges(self, pairs: Any) -> "Graph":
        """Returns the same nodes with some edges removed.

        Args:
            pairs: 2 × n node numbers.

        Returns:
            A graph with no edge between those pairs, in either direction.
        """
        pairs, edges = checked_ids("pairs", pairs, self.num_nodes), self.topology.incoming
        if pairs.shape[:-1] != (2,):
            raise ValueError(f"pairs must be 2 × n node numbers, not of shape {pairs.shape}")
        both = tuple(np.hstack([pairs, pairs[::-1]]))
        gone = sp.csr_array((np.ones(len(both[0]), bool), both), edges.shape)

        def stay(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
            return ~np.ravel(gone[sources, targets]) if len(sources) else np.empty(0, bool)

        topology = MemoryTopology(edges - edges.multiply(gone), self.directed, self._on_host)
        rest = changed(self, topology=topology, notes=(), notes_on_edges=())
        rest.relations = tuple(r.keep(stay(r.edges.row, r.edges.col)) for r in self.relations)
        rest.edge_rows = tuple(own.take(stay(own.sources, own.targets)) for own in self.edge_rows)
        if timed := self.edge_times:
            kept = stay(*timed.pairs)
            rest.edge_times = EdgeTimes(timed.pairs[:, kept], timed.times[kept])
        return rest

    def as_of(self, time: Moment) -> "Graph":
        """Returns the same nodes with the edges that they had at some time.

        Args:
            time: a date, which stands for its midnight in UTC, an instant, or a number in the unit
                of the time column.

        Returns:
            A graph without the rows that are dated later. Rows without a time stay.
        """
        if not (timed := [own for own in self.edge_rows if own.is_timed]):
            again = ", to crgnn prepare" * bool(self.folder)
            raise ValueError(f"{option('as_of')} needs times: pass {option('time_column')}{again}")
        cutoff = as_time(time, any(own.has_dates for own in timed))
        return self.with_rows([own.until(cutoff) for own in self.edge_rows])

    def with_rows(self, rows: Sequence[EdgeRows]) -> "Graph":
        """Returns the same nodes with the edges that other rows give.

        Args:
            rows: for each of `edge_rows`, those that stay, as from its `take`.

        Returns:
            A graph whose edges are merged from them, by the rule that this one's were.
        """
        keys, sets = [own.key for own in rows], self.bipartite_sets
        keys = [] if keys == [PLAIN] else keys
        rule = (self.schema or {}).get("repeated") or "sum"
        given = edges_among(rows), keys, sets, self.num_nodes, self.directed, rule
        incoming, relations, notes = merged_edges(*given)
        topology = MemoryTopology(incoming, self.directed, self._on_host)
        other = changed(self, topology=topology, relations=relations, notes_on_edges=notes)
        other.edge_rows, other.edge_times = tuple(rows), Lazy(times_among, tuple(rows))
        return other

    def nodes_of_type(self, name: str) -> np.ndarray:
        """Finds the nodes of one type.

        Args:
            name: the type.

        Returns:
            Their numbers, which are their rows of the vectors.
        """
        if (types := self.types_or_sets) is None:
            raise ValueError(
                f"the graph has no type {quoted(name)}, nor any: see {option('types')}"
            )
        return types.members(name)

    @property
    def types(self) -> np.ndarray | None:
        """Each node's type, or None in a graph without types."""
        return types.of_nodes if (types := self.types_or_sets) else None

    @property
    def types_or_sets(self) -> NodeTypes | None:
        """What a user can choose nodes by: several types, or else the bipartite sets."""
        return self.node_types if self.node_types.several else self.bipartite_sets

    def to(self, device: torch.device | str) -> Self:
        """Moves the graph's tensors to a device.

        Args:
            device: a torch device, or its name.

        Returns:
            The same graph on that device, or this one if it is there already.
        """
        device = torch.empty(0, device=device).device  # "cuda" gets its number.
        return self if device == self.device else in_run(self, replace(self.run, device=device))

    @property
    def run(self) -> Run:
        return self.topology.run

    @property
    def _on_host(self) -> Run:
        return replace(self.run, device=torch.device("cpu"))

    @property
    def _in_memory(self) -> MemoryTopology:
        assert isinstance(self.topology, MemoryTopology), "the edges stay in their files"
        return self.topology

    @property
    def adjacency(self) -> SparseMatrix:
        return self.topology.layer_matrix()

    @property
    def mean_adjacency(self) -> SparseMatrix:
        return self.topology.layer_matrix(mean=True)

    @property
    def edge_index(self) -> Tensor:
        return self._in_memory.edge_index

    @property
    def edge_weight(self) -> Tensor:
        return self._in_memory.edge_weight

    @property
    def device(self) -> torch.device:
        """The device that holds the graph's tensors."""
        return self.topology.device

    @property
    def num_nodes(self) -> int:
        """The number of nodes, N."""
        return self.topology.num_nodes

    @property
    def num_edges(self) -> int:
        """Distinct edges without self-loops. An undirected edge counts once."""
        return self.topology.entries // (1 if self.directed else 2)

    @property
    def num_features(self) -> int:
        """The number of features, F, after a node table's columns are encoded."""
        return self.node_data.width

    @property
    def directed(self) -> bool:
        """Whether the edges keep their directions."""
        return self.topology.directed

    @property
    def weighted(self) -> bool:
        """Whether the edges have weights."""
        return self.topology.weighted

    @property
    def features(self) -> Matrix | None:
        """N × F float32, sparse if they were given sparse. A node table is encoded on first use."""
        return self.node_data.features

    @property
    def summary(self) -> str:
        """What was read, merged, dropped, filled in and ignored: a line each."""
        isolated = self._in_memory.isolated
        kind = ("weighted " * self.weighted) + ("directed" if self.directed else "undirected")
        sizes = [
            counted(self.num_nodes, "node") + f" ({isolated:,} isolated)" * bool(isolated),
            counted(self.num_edges, f"{kind} edge"),
            counted(self.num_features, "feature"),
        ]
        lines = [*self.notes, *self.node_data.notes, *self.notes_on_edges]
        if types := self.types_or_sets:
            lines.append(f"types: {_sizes(zip(types.names, types.counts, strict=True))}")
        if len(relations := self._relation_sizes()) > 1:
            lines.append(
                f"relations: {_sizes((relation_in_words(*key), n) for key, n in relations)}"
            )
        return "\n".join([*lines, ", ".join(sizes)])

    def _relation_sizes(self) -> list[tuple[tuple[str, ...], int]]:
        if manifest := self.folder and self.folder.manifest:
            return list(zip(manifest.relations, manifest.relation_sizes, strict=True))
        return [(relation.key, relation.edges.nnz) for relation in self.relations]

    @property
    def undirected_adjacency(self) -> SparseMatrix:
        """Â as it would be without `directed`."""
        return self._in_memory.undirected_adjacency if self.directed else self.adjacency

    def feature_tensor(
        self, *, dense: bool = False, unit_rows: bool = False
    ) -> Tensor | SparseMatrix:
        """Builds the features as an encoder's input. Every call builds a new tensor.

        Args:
            dense: return a dense tensor even where a sparse matrix is faster.
            unit_rows: scale each non-zero row to length 1.

        Returns:
            The N × F features, on the graph's device.
        """
        if self.features is None:
            raise ValueError("the graph has no node features; pass them as Graph(edges, features)")
        return as_operand(self.features, self.device, dense=dense, unit_rows=unit_rows)

    def __repr__(self) -> str:
        sizes = f"nodes={self.num_nodes}, edges={self.num_edges}, features={self.num_features}"
        return f"Graph({sizes}{', directed' if self.directed else ''})"


def _sizes(named: Iterable[tuple[str, int]]) -> str:
    return abridged([f"{quoted(name)} {size:,}" for name, size in named])


def changed(graph: AnyGraph, **attributes: Any) -> AnyGraph:
    """A copy with other attributes, which are not checked. What it derives stays with it."""
    other = copy.copy(graph)
    vars(other)["topology"] = copy.copy(graph.topology)
    for name, value in attributes.items():
        setattr(other, name, value)
    return other


def in_run(graph: AnyGraph, run: Run) -> AnyGraph:
    kept = {"folder": graph.folder, "unsummed": graph.unsummed}
    return changed(graph, topology=graph.topology.on(run), **kept)


def with_largest_weights(graph: AnyGraph) -> AnyGraph:
    """For a model or a checkpoint that was made by the rule "max". A rule that was named stays."""
    if graph.unsummed is None:
        return graph
    incoming, relations = graph.unsummed()
    topology = MemoryTopology(incoming, graph.directed, graph.run)
    schema = (graph.schema or {}) | {"repeated": "max"}
    return changed(graph, topology=topology, relations=relations, schema=schema)


def _largest_of(*given: Any) -> tuple[sp.csr_array, tuple[Relation, ...]]:
    return merge_edges(*given, repeated="max")[0], ()  # type: ignore[misc]


def chosen_nodes(graph: Graph, type_name: str | None) -> np.ndarray:
    return np.arange(graph.num_nodes) if type_name is None else graph.nodes_of_type(type_name)


def with_features(graph: Graph, checked: Matrix | NodeData | None) -> Graph:
    """All the nodes get the same columns, whatever their types."""
    data = checked if isinstance(checked, NodeData) else NodeData(checked)
    return changed(graph, node_data=DataByType.plain(data, graph.num_nodes))


def part_of(
    graph: Graph, nodes: np.ndarray, topology: Topology, node_data: NodeData | DataByType
) -> Graph:
    if isinstance(node_data, NodeData):
        node_data = DataByType.plain(node_data, len(nodes))
    part = changed(graph, topology=topology, node_data=node_data, split=None, edge_times=None)
    part.notes = part.notes_on_edges = part.relations = part.edge_rows = ()
    part.node_times = part.label_rows = None
    part.ids, part.node_types = Lazy(getitem, graph.ids, nodes), graph.node_types.take(nodes)
    part.bipartite_sets = graph.bipartite_sets and graph.bipartite_sets.take(nodes)
    part.labels = None if graph.labels is None else graph.labels[nodes]
    part.label_sets = None if graph.label_sets is None else graph.label_sets[nodes]
    return part
