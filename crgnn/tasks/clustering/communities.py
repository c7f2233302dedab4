"""Communities: Leiden's method on the edges, weighted by the vectors at their endpoints."""

import numpy as np
import scipy.sparse as sp
from scipy.special import entr

from crgnn.graph import Graph
from crgnn.runtime.memory import require_memory

_LEAST_COSINE = 0.05  # So that no edge is lost, and no node with it.
_DEGREE_POWER = 0.75
_VALUES_AT_ONCE = 1 << 19
_BYTES_AN_ENTRY = 100
_PATIENCE = 2
_BROAD_RESOLUTION = 0.5
# Small communities form broad ones if their own graph has this much more modularity than chance.
_FEWEST_TO_MERGE, _EXCESS_MODULARITY = 40, 0.14
_REWIRINGS = 5


def find_communities(
    z: np.ndarray, graph: Graph, method: str, resolution: float | None, random_state: int | None
) -> tuple[np.ndarray, str, float]:
    """Each node's community, and the method and resolution that gave it."""
    entries = graph.topology.undirected.nnz
    if not entries:
        raise ValueError("communities need edges, and the graph has none")
    require_memory("finding communities", z.nbytes + _BYTES_AN_ENTRY * entries)
    seed = int(np.random.default_rng(random_state).integers(2**32))
    if method != "broad":
        edges = weighted_edges(z, graph)
        if resolution is not None:
            return _leiden(edges, resolution, seed), "communities", resolution
        numbers, best = _by_map_equation(edges, seed)
        if method == "communities" or not _form_broad_groups(edges, numbers, seed):
            return numbers, "communities", best
    resolution = resolution or _BROAD_RESOLUTION
    return _leiden(weighted_edges(z, graph, broad=True), resolution, seed), "broad", resolution


def _by_map_equation(edges: sp.csr_array, seed: int) -> tuple[np.ndarray, float]:
    """The communities at its best resolution among the powers of 2."""
    best, resolution = _leiden(edges, 1.0, seed), 1.0
    shortest = code_length(edges, best)
    for factor in (2, 0.5):
        tried, misses = 1.0, 0
        while misses < _PATIENCE:
            numbers = _leiden(edges, tried := tried * factor, seed)
            misses += 1
            if (length := code_length(edges, numbers)) < shortest - 1e-9:
                best, resolution, shortest, misses = numbers, tried, length, 0
        if resolution > 1:
            break
    return best, resolution


def _form_broad_groups(edges: sp.csr_array, numbers: np.ndarray, seed: int) -> bool:
    """Whether the communities are pieces of larger ones, and not joined to each other at random.

    Any sparse graph has some modularity, so theirs is compared with that of rewired copies.
    """
    count, entries = numbers.max() + 1, edges.tocoo()

    def joined(sources: np.ndarray, targets: np.ndarray) -> sp.csr_array:
        apart = sources != targets
        links = sp.csr_array((apart[apart], (sources[apart], targets[apart])), (count, count))
        return sp.csr_array(links + links.T, dtype=np.float64)

    links = joined(numbers[entries.row], numbers[entries.col])
    if np.count_nonzero(np.diff(links.indptr)) < _FEWEST_TO_MERGE:
        return False
    rng = np.random.default_rng(seed)
    rewired = (joined(*rng.permutation(links.indices).reshape(2, -1)) for _ in range(_REWIRINGS))
    by_chance = sum(_modularity(own, seed) for own in rewired) / _REWIRINGS
    return _modularity(links, seed) - by_chance > _EXCESS_MODULARITY


def _modularity(edges: sp.csr_array, seed: int) -> float:
    """Of the best communities of an unweighted graph."""
    numbers, entries = _leiden(edges, 1.0, seed), edges.tocoo()
    sources, targets = numbers[entries.row], numbers[entries.col]
    return float(np.mean(sources == targets) - np.sum((np.bincount(sources) / edges.nnz) ** 2))


def weighted_edges(z: np.ndarray, graph: Graph, broad: bool = False) -> sp.csr_array:
    """Each weight times cosine² / (the product of the endpoints' degrees)^¾.

    Without the degrees, a hub's many loose edges would join the tight groups around it. That suits
    `broad` communities, whose weights are times the cosine alone.
    """
    edges = sp.csr_array(graph.topology.undirected, dtype=np.float64, copy=True)
    degrees, unit = np.diff(edges.indptr), np.array(z, np.float32)
    unit -= unit.mean(axis=0, dtype=np.float64).astype(np.float32)
    unit /= np.sqrt(np.einsum("ij,ij->i", unit, unit)).clip(min=1e-30)[:, None]
    rows, step = np.repeat(np.arange(len(z)), degrees), max(1, _VALUES_AT_ONCE // z.shape[1])
    damping = degrees.clip(min=1) ** -_DEGREE_POWER
    for start in range(0, edges.nnz, step):
        part = slice(start, start + step)
        u, v = rows[part], edges.indices[part]
        cosines = np.einsum("ij,ij->i", unit[u], unit[v]).clip(min=_LEAST_COSINE)
        edges.data[part] *= cosines if broad else cosines**2 * (damping[u] * damping[v])
    edges.data /= edges.data.mean()
    return edges


def code_length(edges: sp.csr_array, numbers: np.ndarray) -> float:
    """The map equation (Rosvall and Bergstrom 2008): nats a step to describe a random walk."""
    flow, pairs = edges.data / edges.data.sum(), edges.tocoo()
    sources, count = numbers[pairs.row], numbers.max() + 1
    exits = np.bincount(sources, flow * (sources != numbers[pairs.col]), count)
    within = entr(np.bincount(pairs.row, flow)).sum()
    within -= entr(exits + np.bincount(sources, flow, count)).sum()
    return float(within + 2 * entr(exits).sum() - entr(exits.sum()))


def _leiden(edges: sp.csr_array, resolution: float, seed: int) -> np.ndarray:
    import graspologic_native  # type: ignore[import-untyped]

    nodes = edges.shape[0]
    parts = edges.indptr.astype(np.int64), edges.indices.astype(np.int32, copy=False), edges.data
    _, found = graspologic_native.leiden_csr(
        *parts, nodes, resolution=float(resolution), iterations=2, seed=seed
    )
    numbers = np.arange(nodes) + nodes  # A node without edges has a community of its own.
    numbers[list(found)] = list(found.values())
    return np.unique(numbers, return_inverse=True)[1]
