"""A graph's edges in memory, and the tensors that are derived from them."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.graph.csr import edge_list, normalised, on_device, row_sums, scaled_both_ways
from crgnn.graph.lazy import Lazy, MaybeLazy
from crgnn.graph.topology import Topology
from crgnn.ops import SparseMatrix
from crgnn.ops.blocks import sample_block
from crgnn.runtime.row_partition import RowPartition
from crgnn.runtime.run import PLAIN_RUN, Run


def _kept(make: Callable[[Any], Any]) -> Any:
    """Tensors made in inference mode could not be used in a later training run."""
    return cached_property(torch.inference_mode(False)(make))


class MemoryTopology(Topology):
    """Each tensor is made on the device when it is first read, and then kept.

    Whoever gives it `Lazy` edges may also assign the sizes and matrices that are known already.
    """

    is_stored = False
    incoming = MaybeLazy[sp.csr_array]()

    def __init__(self, incoming: sp.csr_array | Lazy, directed: bool, run: Run = PLAIN_RUN) -> None:
        self.incoming, self.directed, self.run = incoming, directed, run
        # A, by `directed`. The copies on one card share it, and derive their matrices from it.
        self._uploaded: dict[bool, SparseMatrix] = {}

    @cached_property
    def num_nodes(self) -> int:
        return self.incoming.shape[0]

    @cached_property
    def isolated(self) -> int:
        """The number of nodes without an edge."""
        linked = np.diff(self.incoming.indptr) > 0
        if self.directed:
            linked[self.incoming.indices] = True
        return self.num_nodes - int(linked.sum())

    @cached_property
    def entries(self) -> int:
        return int(self.incoming.nnz)

    @cached_property
    def weighted(self) -> bool:
        return bool((self.incoming.data != 1).any())

    @property
    def partition(self) -> RowPartition:
        return RowPartition((0, self.num_nodes), self.run.alone())

    @cached_property
    def undirected(self) -> sp.csr_array:
        return self.incoming.maximum(self.incoming.T) if self.directed else self.incoming

    @torch.inference_mode(False)
    def on(self, run: Run) -> Self:
        moved = copy.copy(self)
        moved.run = run
        if run.device != self.device:
            moved._uploaded = {}  # noqa: SLF001
        for name, cached in vars(moved).items():
            if isinstance(cached, Tensor | SparseMatrix) and run.device != self.device:
                setattr(moved, name, cached.to(run.device))
        return moved

    def without_directions(self) -> "MemoryTopology":
        if not self.directed:
            return self
        plain = MemoryTopology(self.undirected, False, self.run)
        plain._uploaded = self._uploaded
        return plain

    def with_weights(self, change: Callable[[np.ndarray], np.ndarray]) -> "MemoryTopology":
        edges = self.incoming
        arrays = change(edges.data).astype(np.float32), edges.indices, edges.indptr
        return MemoryTopology(sp.csr_array(arrays, edges.shape), self.directed, self.run)

    def typical_weights(self) -> np.ndarray:
        return self.incoming.data

    def degrees(self) -> np.ndarray:
        edges = self.incoming
        return row_sums(edges) if self.weighted else np.diff(edges.indptr).astype(float)

    @torch.inference_mode(False)
    def operator(self) -> SparseMatrix:
        matrix = self._uploaded.get(self.directed)
        matrix = matrix or on_device(self.incoming, self.weighted, self.device)
        if self.device.type != "cpu":
            self._uploaded[self.directed] = matrix
        return matrix

    def scaled(self, scales: np.ndarray) -> SparseMatrix:
        return scaled_both_ways(self.incoming, scales, self.operator())

    def layer_matrix(self, mean: bool = False) -> SparseMatrix:
        return self.mean_adjacency if mean else self.adjacency

    def with_median_loops(self) -> tuple[SparseMatrix, np.ndarray]:
        plain = self.without_directions()
        if self.weighted:
            median = np.median(plain.typical_weights())
            plain = plain.with_weights(lambda w: (w.astype(float) / median).clip(1e-30, 1e30))
        return plain.adjacency, 1 + plain.degrees()

    def sample(
        self, nodes: Tensor, fanout: int, seed: int, mean: bool = False
    ) -> tuple[SparseMatrix, Tensor]:
        return sample_block(self.layer_matrix(mean), nodes, fanout, seed, mean=mean)

    @_kept
    def adjacency(self) -> SparseMatrix:
        return normalised(self.incoming, False, self.directed, self.operator())

    @_kept
    def mean_adjacency(self) -> SparseMatrix:
        return normalised(self.incoming, True, self.directed, self.operator())

    @_kept
    def undirected_adjacency(self) -> SparseMatrix:
        return self.without_directions().adjacency

    @_kept
    def edge_index(self) -> Tensor:
        return torch.from_numpy(edge_list(self.incoming)).to(self.device)

    @_kept
    def edge_weight(self) -> Tensor:
        return torch.tensor(self.incoming.data, device=self.device)
