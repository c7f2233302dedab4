"""The topology of a graph whose edges stay in their files."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.graph.csr import for_kernels
from crgnn.graph.stored_edges import Entries, StoredEdges, StoredMatrix, Weigh
from crgnn.graph.topology import Topology
from crgnn.ops import SparseMatrix
from crgnn.ops.blocks import draw_ranks
from crgnn.runtime.paging import inverse_of
from crgnn.runtime.row_partition import RowPartition
from crgnn.runtime.run import Run

_SAMPLED_WEIGHTS = 1 << 20


class DiskTopology(Topology):
    """A pair of nodes may have several `stored` entries, one for each relation and direction.

    `weigh` gives each its weight as an edge into its row, and `combine` makes them one.
    """

    is_stored = True

    def __init__(
        self,
        stored: StoredEdges,
        directed: bool,
        run: Run,
        weigh: Weigh | None = None,
        combine: np.ufunc = np.maximum,
    ) -> None:
        self.stored, self.directed, self.run, self._combine = stored, directed, run, combine
        self._weigh = weigh or (_if_inward if directed else _as_given)
        # By their number of directions. Copies share them, since each takes a pass over the edges.
        self._merged = {1: stored} if weigh is None and stored.shards[0].kinds is None else {}

    @property
    def partition(self) -> RowPartition:
        return self.stored.partition

    @cached_property
    def entries(self) -> int:
        return self.incoming.nnz

    @cached_property
    def weighted(self) -> bool:
        return self.incoming.weighted

    @property
    def incoming(self) -> StoredEdges:
        return self._merge(self._weigh)

    @property
    def undirected(self) -> StoredEdges:
        return self._merge(self._weigh, self._weigh_reversed) if self.directed else self.incoming

    def _weigh_reversed(self, entries: Entries) -> np.ndarray:
        return self._weigh(entries._replace(kinds=entries.kinds ^ 1))

    def _merge(self, *weighings: Weigh) -> StoredEdges:
        if len(weighings) not in self._merged:
            self._merged[len(weighings)] = self.stored.merged(list(weighings), self._combine)
        return self._merged[len(weighings)]

    def on(self, run: Run) -> Self:
        moved = copy.copy(self)
        moved.run = run
        return moved

    def without_directions(self) -> "DiskTopology":
        return DiskTopology(self.undirected, False, self.run)

    def with_weights(self, change: Callable[[np.ndarray], np.ndarray]) -> "DiskTopology":
        def weigh(entries: Entries) -> np.ndarray:
            weights = self._weigh(entries)
            return np.where(weights > 0, change(weights), 0)

        return DiskTopology(self.stored, self.directed, self.run, weigh)

    def typical_weights(self) -> np.ndarray:
        edges = self.incoming
        return edges.data[np.arange(0, edges.nnz, -(-edges.nnz // _SAMPLED_WEIGHTS) or 1)]

    def degrees(self) -> np.ndarray:
        return self.incoming.row_sums()

    def operator(self) -> StoredMatrix:
        return StoredMatrix(self.incoming)

    def scaled(self, scales: np.ndarray) -> StoredMatrix:
        return StoredMatrix(self.incoming, scales.astype(np.float32))

    def layer_matrix(self, mean: bool = False) -> StoredMatrix:
        assert not mean, "only the default recipe leaves the edges on disk"
        return replace(self._adjacency)  # Its blocks on a card go when the caller is done with it.

    @cached_property
    def _adjacency(self) -> StoredMatrix:
        return StoredMatrix.normalised(self.incoming)

    def with_median_loops(self) -> tuple[StoredMatrix, np.ndarray]:
        plain = self.without_directions()
        median = float(np.median(plain.typical_weights())) if plain.weighted else 1
        return StoredMatrix.normalised(plain.incoming, median), 1 + plain.degrees() / median

    def sample(
        self, nodes: Tensor, fanout: int, seed: int, mean: bool = False
    ) -> tuple[SparseMatrix, Tensor]:
        """Every worker knows the degrees, so it draws for itself and asks only for those edges."""
        edges, scales, own = self.incoming, self.layer_matrix(mean).scales, nodes.numpy()
        assert scales is not None
        starts, degrees = edges.indptr[own], edges.indptr[own + 1] - edges.indptr[own]
        counts, ranks = (t.numpy() for t in draw_ranks(torch.from_numpy(degrees), fanout, seed))
        loops = np.arange(len(own))
        rows = np.concatenate([loops, loops.repeat(counts)])
        places = starts.repeat(counts) + ranks
        columns = np.concatenate([own, edges.indices[places]])
        stands_for = (degrees / counts.clip(1)).astype(np.float32).repeat(counts)
        weights = np.concatenate([np.ones(len(own), np.float32), edges.data[places] * stands_for])
        # The nodes come first, then the others as they are met.
        met, firsts, numbers = np.unique(columns, return_index=True, return_inverse=True)
        order = firsts.argsort()
        entries = scales[own][rows] * scales[columns] * weights, (rows, inverse_of(order)[numbers])
        block = sp.csr_array(entries, (len(own), len(met)))
        return for_kernels(block, nodes.device), torch.from_numpy(met[order])


def _as_given(entries: Entries) -> np.ndarray:
    return entries.weights


def _if_inward(entries: Entries) -> np.ndarray:
    return np.where(entries.kinds % 2, 0, entries.weights)
