"""Communities of high modularity: by Leiden's method, or Louvain's with many moves at once."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

_BATCHES, _ROUNDS = 16, 12
_SETTLED = 0.01  # The share of the nodes that may still move in the last round.
# Entries. Leiden's method is a little better on a small graph, and far slower on a large one.
_MOST_FOR_LEIDEN = 500_000


class Network(NamedTuple):
    """A graph whose nodes may stand for the communities of another. Those are numbered from 0."""

    edges: sp.csr_array  # Symmetric, positive and without loops.
    volumes: np.ndarray  # Each node's sum of weights, with those inside it.

    @classmethod
    def of(cls, edges: sp.csr_array) -> Self:
        edges = _with(edges, edges.data.astype(np.float32), edges.indices)
        return cls(edges, edges.sum(axis=1, dtype=float))

    def merged(self, numbers: np.ndarray) -> "Network":
        """With a node for each community."""
        count = numbers.max() + 1
        members = sp.csr_array(_membership(numbers, count).T)
        edges = members @ _with(self.edges, self.edges.data, numbers[self.edges.indices])
        edges.resize(count, count)
        edges.data *= edges.indices != np.arange(count).repeat(np.diff(edges.indptr))
        edges.eliminate_zeros()
        return Network(edges, np.bincount(numbers, self.volumes))

    def modularity(self, numbers: np.ndarray, resolution: float) -> float:
        merged, total = self.merged(numbers), self.volumes.sum()
        apart, shares = merged.edges.data.sum(dtype=float) / total, merged.volumes / total
        return float(1 - apart - resolution * shares @ shares)

    def communities(self, resolution: float, rng: np.random.Generator) -> np.ndarray:
        """Connected ones, of a graph that was not merged."""
        if self.edges.nnz <= _MOST_FOR_LEIDEN:
            return _leiden(self.edges, resolution, int(rng.integers(2**32)))
        numbers, edges = _louvain(self, resolution, rng), self.edges.copy()
        edges.data *= numbers.repeat(np.diff(edges.indptr)) == numbers[edges.indices]
        edges.eliminate_zeros()
        return connected_components(edges, connection="strong")[1]  # It needs no transpose.

    def moved(
        self, resolution: float, rng: np.random.Generator, start: np.ndarray | None = None
    ) -> np.ndarray:
        """Nodes move in random batches, and are asked again only after a neighbour has moved."""
        count, volumes = len(self.volumes), self.volumes
        numbers = np.arange(count, dtype=np.int32) if start is None else start.astype(np.int32)
        totals, costs = np.bincount(numbers, volumes, count), resolution * volumes / volumes.sum()
        waits, identity = np.diff(self.edges.indptr) > 0, _membership(np.arange(count), count)
        for _ in range(_ROUNDS):
            order, moves = rng.permutation(np.flatnonzero(waits)), 0
            for nodes in (np.sort(order[at::_BATCHES]) for at in range(min(_BATCHES, len(order)))):
                rows, own = self.edges[nodes], numbers[nodes]
                # The product adds up a node's edges to each community, with no sort.
                ties = _with(rows, rows.data, numbers.take(rows.indices)) @ identity
                chosen = _best_communities(ties, own, volumes[nodes], costs[nodes], totals)
                leaves = chosen != own
                np.subtract.at(totals, own[leaves], volumes[nodes[leaves]])
                np.add.at(totals, chosen[leaves], volumes[nodes[leaves]])
                numbers[nodes], waits[nodes], moves = chosen, False, moves + leaves.sum()
                sizes = np.diff(rows.indptr)
                around = rows.indices[leaves.repeat(sizes)]
                waits[around[numbers[around] != chosen[leaves].repeat(sizes[leaves])]] = True
            if moves <= _SETTLED * count:
                break
        return (np.cumsum(np.bincount(numbers) > 0, dtype=np.int32) - 1)[numbers]


def _louvain(network: Network, resolution: float, rng: np.random.Generator) -> np.ndarray:
    """Whole communities move, level by level, and then their parts do on the way back."""
    numbers = network.moved(resolution, rng)
    if numbers.max() + 1 == len(numbers):
        return numbers
    above = _louvain(network.merged(numbers), resolution, rng)
    return network.moved(resolution, rng, above[numbers])


def _leiden(edges: sp.csr_array, resolution: float, seed: int) -> np.ndarray:
    import graspologic_native  # type: ignore[import-untyped]

    nodes = edges.shape[0]
    parts = edges.indptr.astype(np.int64), edges.indices.astype(np.int32), edges.data.astype(float)
    _, found = graspologic_native.leiden_csr(
        *parts, nodes, resolution=float(resolution), iterations=2, seed=seed
    )
    numbers = np.arange(nodes) + nodes  # A node without edges has a community of its own.
    numbers[list(found)] = list(found.values())
    return np.unique(numbers, return_inverse=True)[1]


def _best_communities(
    ties: sp.csr_array, own: np.ndarray, volumes: np.ndarray, costs: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    """Where each node adds most to the modularity. `ties` has its weight to each community."""
    starts, sizes = ties.indptr[:-1], np.diff(ties.indptr)
    gains = ties.data - costs.repeat(sizes) * totals.take(ties.indices)
    inside = np.add.reduceat(ties.data * (ties.indices == own.repeat(sizes)), starts)
    best, staying = np.maximum.reduceat(gains, starts), inside - costs * (totals[own] - volumes)
    places = np.flatnonzero(gains == best.repeat(sizes))
    others = ties.indices[places[places.searchsorted(starts)]]
    return np.where(best > staying + 1e-6 * volumes, others, own)


def _with(edges: sp.csr_array, values: np.ndarray, columns: np.ndarray) -> sp.csr_array:
    return sp.csr_array((values, columns, edges.indptr), edges.shape)


def _membership(numbers: np.ndarray, count: int) -> sp.csr_array:
    starts, ones = np.arange(len(numbers) + 1, dtype=np.int32), np.ones(len(numbers), np.float32)
    return sp.csr_array((ones, numbers.astype(np.int32), starts), (len(numbers), count))
