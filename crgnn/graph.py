"""A validated graph, and the tensors that training derives from it."""

import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn._adjacency import edge_list, merge_edges, normalised
from crgnn._graph_input import checked_edges, checked_features, checked_ids, from_torch
from crgnn._wording import counted
from crgnn.ops.sparse import SparseMatrix

if TYPE_CHECKING:
    from crgnn.features.preparation import Preparation
    from crgnn.tables.table import Table

# Below this share of non-zeros, X W and its gradient are faster as sparse products. The
# CPU's is measured; the GPU's is an estimate, from its far higher rate of arithmetic to memory.
_CPU_SPARSE_DENSITY, _GPU_SPARSE_DENSITY = 0.4, 0.05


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

    Attributes:
        ids: each node's id in the source of `crgnn.load`, else its number.
        classes: where `crgnn.load` numbered the labels, the class that each number stands for.

    An edge given several times, in either direction unless directed, counts once with its largest
    weight. Given self-loops are dropped, and Â has one of weight 1 on every node. A graph may share
    memory with its arguments and caches what it derives: make a new one instead of changing either.
    """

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
    ) -> None:
        self._features = None if features is None else checked_features(features)
        if num_nodes is None and self._features is not None:
            num_nodes = self._features.shape[0]
        sources, targets, weights, num_nodes = checked_edges(edges, weights, num_nodes)
        self.labels = None if labels is None else np.array(from_torch(labels))
        for name, table in (("features", self._features), ("labels", self.labels)):
            if table is not None and table.shape[:1] != (num_nodes,):
                raise ValueError(f"{name} of shape {table.shape} do not fit {num_nodes} nodes")
        self.split = None if split is None else Split.checked(split, num_nodes)
        self._directed = directed
        # Row v holds the edges into v.
        self._incoming, self._notes = merge_edges(targets, sources, weights, num_nodes, directed)
        self._device = torch.device("cpu")
        self.ids: np.ndarray = np.arange(num_nodes)
        self.classes: np.ndarray | None = None
        self._label_column: str | None = None
        # The first features may be a node table's. It is kept for a model with other rules.
        self._node_table: Table | None = None
        self._preparation: Preparation | None = None

    def _with_features(self, features: Any) -> Self:
        graph = copy.copy(self)
        graph._features, graph._preparation = features, None
        return graph

    def _prepared_by(self, preparation: "Preparation | None", notes: list[str]) -> Self:
        """With the node table read by these rules, ahead of any features that came as a matrix."""
        if preparation == self._preparation:
            return self
        skipped = self._preparation.width if self._preparation else 0
        blocks = [preparation.apply(self._node_table, notes)] if preparation else []
        if self._features is not None and self.num_features > skipped:
            blocks.append(self._features[:, skipped:])
        if len(blocks) > 1:
            dense = not any(map(sp.issparse, blocks))
            blocks = [np.hstack(blocks) if dense else sp.hstack(list(map(sp.csr_array, blocks)))]
        graph = self._with_features(checked_features(blocks[0]) if blocks else None)
        graph._preparation = preparation
        return graph

    def _with_edges(self, incoming: sp.csr_array) -> Self:
        """On the CPU, with nothing that was derived from the earlier edges."""
        graph = copy.copy(self)
        for name, cached in vars(self).items():
            if isinstance(cached, Tensor | SparseMatrix):
                delattr(graph, name)
        graph._incoming, graph._notes, graph._device = incoming, [], torch.device("cpu")
        return graph

    def subgraph(self, nodes: Any) -> "Graph":
        """The graph that these nodes induce, in their order, with their ids, features and labels.

        `nodes` are distinct node numbers or a mask. The result is on the CPU, and has no split.
        """
        nodes = np.asarray(from_torch(nodes))
        if nodes.ndim != 1 or (nodes.dtype == bool and len(nodes) != self.num_nodes):
            raise ValueError(f"nodes must be a list of numbers or a mask of {self.num_nodes} nodes")
        nodes = np.flatnonzero(nodes) if nodes.dtype == bool else nodes
        nodes = checked_ids("nodes", nodes, self.num_nodes)
        if len(np.unique(nodes)) < len(nodes):
            raise ValueError("the nodes of a subgraph must be distinct")
        edges = self._incoming[nodes][:, nodes]
        edges.sort_indices()
        part = self._with_edges(edges)
        part.ids, part.split = self.ids[nodes], None
        part.labels = None if self.labels is None else self.labels[nodes]
        part._features = None if self._features is None else self._features[nodes]
        part._node_table = None if self._node_table is None else self._node_table.take(nodes)
        return part

    @torch.inference_mode(False)
    def to(self, device: torch.device | str) -> Self:
        """The same graph with its tensors on a device: itself, if they are there already."""
        device = torch.empty(0, device=device).device  # "cuda" gets its number.
        if device == self.device:
            return self
        moved = copy.copy(self)
        moved._device = device
        for name, cached in vars(self).items():
            if isinstance(cached, Tensor | SparseMatrix):
                setattr(moved, name, cached.to(device))
        return moved

    @property
    def device(self) -> torch.device:
        return self._device

    @property
    def num_nodes(self) -> int:
        return self._incoming.shape[0]

    @property
    def num_edges(self) -> int:
        """Distinct edges without self-loops. An undirected edge counts once."""
        return self._incoming.nnz // (1 if self.directed else 2)

    @property
    def num_features(self) -> int:
        return 0 if self._features is None else self._features.shape[1]

    @property
    def directed(self) -> bool:
        return self._directed

    @property
    def features(self) -> np.ndarray | sp.csr_array | None:
        """N × F float32, sparse if they were given sparse."""
        return self._features

    @property
    def weighted(self) -> bool:
        return bool((self._incoming.data != 1).any())

    @property
    def summary(self) -> str:
        """What was read, merged, dropped, filled in and ignored: a line each."""
        linked = np.diff(self._incoming.indptr) > 0
        if self.directed:
            linked[self._incoming.indices] = True
        isolated = self.num_nodes - int(linked.sum())
        kind = ("weighted " * self.weighted) + ("directed" if self.directed else "undirected")
        sizes = [
            counted(self.num_nodes, "node") + f" ({isolated:,} isolated)" * bool(isolated),
            counted(self.num_edges, f"{kind} edge"),
            counted(self.num_features, "feature"),
        ]
        return "\n".join([*self._notes, ", ".join(sizes)])

    # Tensors made in inference mode could not be used in a later training run.
    @cached_property
    @torch.inference_mode(False)
    def adjacency(self) -> SparseMatrix:
        """Â = D^-1/2 (A + I) D^-1/2, where row v holds the edges into v and D the row sums."""
        return normalised(self._incoming, mean=False, directed=self.directed).to(self.device)

    @cached_property
    @torch.inference_mode(False)
    def mean_adjacency(self) -> SparseMatrix:
        """D^-1 (A + I): the mean over a node and its neighbours, as GraphSAGE-GCN takes it."""
        return normalised(self._incoming, mean=True, directed=self.directed).to(self.device)

    @property
    def undirected_adjacency(self) -> SparseMatrix:
        """Â as it would be without `directed`."""
        return self._symmetrised if self.directed else self.adjacency

    @property
    def _undirected(self) -> sp.csr_array:
        return self._incoming.maximum(self._incoming.T) if self.directed else self._incoming

    @cached_property
    @torch.inference_mode(False)
    def _symmetrised(self) -> SparseMatrix:
        return normalised(self._undirected, mean=False, directed=False).to(self.device)

    @cached_property
    @torch.inference_mode(False)
    def edge_index(self) -> Tensor:
        """The edges in PyG's form, sorted by target: no self-loops, both ways if undirected."""
        return torch.from_numpy(edge_list(self._incoming)).to(self.device)

    @cached_property
    @torch.inference_mode(False)
    def edge_weight(self) -> Tensor:
        """The weight of each column of `edge_index`."""
        return torch.tensor(self._incoming.data, device=self.device)

    def feature_tensor(
        self, *, dense: bool = False, unit_rows: bool = False
    ) -> Tensor | SparseMatrix:
        """The features as an encoder's input: sparse where that is faster, unless `dense` is set.

        `unit_rows` scales each non-zero row to length 1. Every call builds a new tensor.
        """
        x: Any = self._features
        if x is None:
            raise ValueError("the graph has no node features; pass them as Graph(edges, features)")
        nonzeros = x.nnz if sp.issparse(x) else np.count_nonzero(x)
        density = _CPU_SPARSE_DENSITY if self.device.type == "cpu" else _GPU_SPARSE_DENSITY
        sparse = not dense and nonzeros < density * x.shape[0] * x.shape[1]
        # The form follows the values alone, so dense and sparse input give the same bits.
        if sparse:
            x = sp.csr_array(x, copy=True)
        elif sp.issparse(x):
            x = x.toarray()
        else:
            x = np.array(x)
        if unit_rows:
            _scale_to_unit_rows(x)
        if sparse:
            return SparseMatrix.from_scipy(x).to(self.device)
        # torch's copy starts on a cache line, which spares a gather one line a row.
        return torch.from_numpy(x).to(self.device, copy=True)

    def __repr__(self) -> str:
        sizes = f"nodes={self.num_nodes}, edges={self.num_edges}, features={self.num_features}"
        return f"Graph({sizes}{', directed' if self.directed else ''})"


def _scale_to_unit_rows(x: Any) -> None:
    # Squares are summed in float64, where no float32 overflows or vanishes.
    if sp.issparse(x):
        norms = np.sqrt(x.astype(np.float64).power(2).sum(axis=1))
        x.data /= np.repeat(norms, np.diff(x.indptr))
    else:
        norms = np.sqrt(np.einsum("ij,ij->i", x, x, dtype=np.float64))
        x /= np.where(norms > 0, norms, 1)[:, None]
