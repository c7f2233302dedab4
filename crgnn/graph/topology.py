"""A graph's edges, and the tensors that are derived from them."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.graph.adjacency import edge_list, normalised, row_sums
from crgnn.ops import SparseMatrix
from crgnn.runtime.shares import Share


class Topology:
    """Row v of `incoming` holds the edges into v: canonical CSR, with no loops or zeros.

    It stays on the host. Each tensor is made on `device` when it is first read, and then kept.
    """

    is_edited = False  # Whether one of its tensors was assigned, and so is not derived.
    is_stored = False  # Whether the edges stay in files, and a worker has only its share of them.

    def __init__(self, incoming: sp.csr_array, directed: bool) -> None:
        self.incoming, self.directed, self.device = incoming, directed, torch.device("cpu")

    @property
    def num_nodes(self) -> int:
        return self.incoming.shape[0]

    @property
    def isolated(self) -> int:
        """The number of nodes without an edge."""
        linked = np.diff(self.incoming.indptr) > 0
        if self.directed:
            linked[self.incoming.indices] = True
        return self.num_nodes - int(linked.sum())

    @property
    def entries(self) -> int:
        """Of `incoming`."""
        return int(self.incoming.nnz)

    @property
    def share(self) -> Share:
        """The nodes whose rows this worker holds: of features, of operands and of products."""
        return Share.all_of(self.num_nodes)

    @cached_property
    def weighted(self) -> bool:
        return bool((self.incoming.data != 1).any())

    @cached_property
    def undirected(self) -> sp.csr_array:
        return self.incoming.maximum(self.incoming.T) if self.directed else self.incoming

    def layer_matrix(self, mean: bool) -> SparseMatrix:
        """What a GCN's layer aggregates with."""
        return self.mean_adjacency if mean else self.adjacency

    def typical_weights(self) -> np.ndarray:
        """All of them, or enough for their median."""
        return self.incoming.data

    def with_weights(self, change: Callable[[np.ndarray], np.ndarray]) -> "Topology":
        """`change` must keep their order."""
        edges = self.incoming
        arrays = change(edges.data).astype(np.float32), edges.indices, edges.indptr
        return Topology(sp.csr_array(arrays, edges.shape), self.directed).to(self.device)

    def with_median_loops(self) -> tuple[SparseMatrix, np.ndarray]:
        """Â of the undirected edges, and the degrees that it was normalised by.

        Self-loops keep a walk from swinging between the sides of a bipartite graph. Their weight is
        the median, so that the unit of the weights does not matter.
        """
        plain = Topology(self.undirected, False).to(self.device) if self.directed else self
        if self.weighted:
            median = np.median(plain.typical_weights())
            plain = plain.with_weights(lambda w: (w.astype(float) / median).clip(1e-30, 1e30))
        return plain.adjacency, 1 + row_sums(plain.incoming)

    def among(self, nodes: np.ndarray) -> "Topology":
        incoming = self.incoming[nodes][:, nodes]
        incoming.sort_indices()
        return Topology(incoming, self.directed)

    @torch.inference_mode(False)
    def to(self, device: torch.device) -> Self:
        moved = copy.copy(self)
        moved.device = device
        for name, cached in vars(moved).items():
            if isinstance(cached, Tensor | SparseMatrix):
                setattr(moved, name, cached.to(device))
        return moved

    # Tensors made in inference mode could not be used in a later training run.
    @cached_property
    @torch.inference_mode(False)
    def adjacency(self) -> SparseMatrix:
        return normalised(self.incoming, mean=False, directed=self.directed).to(self.device)

    @cached_property
    @torch.inference_mode(False)
    def mean_adjacency(self) -> SparseMatrix:
        return normalised(self.incoming, mean=True, directed=self.directed).to(self.device)

    @cached_property
    @torch.inference_mode(False)
    def symmetrised_adjacency(self) -> SparseMatrix:
        return normalised(self.undirected, mean=False, directed=False).to(self.device)

    @cached_property
    @torch.inference_mode(False)
    def edge_index(self) -> Tensor:
        return torch.from_numpy(edge_list(self.incoming)).to(self.device)

    @cached_property
    @torch.inference_mode(False)
    def edge_weight(self) -> Tensor:
        return torch.tensor(self.incoming.data, device=self.device)
