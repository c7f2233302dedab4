"""Communities: groups with many edges inside, weighted by the vectors at their endpoints."""

import numpy as np
import scipy.sparse as sp
from scipy.special import entr

from crgnn.graph import Graph
from crgnn.runtime.memory import require_memory
from crgnn.tasks.clustering.geometry import edge_cosines
from crgnn.tasks.clustering.modularity import Network

_LEAST_COSINE = 0.05  # So that no edge is lost, and no node with it.
_DEGREE_POWER = 0.75
_BYTES_AN_ENTRY = 100
_NODES_AT_FINEST, _PATIENCE = 16, 2  # The highest resolution is the nodes divided by the first.
_BROAD_RESOLUTION = 0.5
# Small communities form broad ones if their own graph has this much more modularity than chance.
_FEWEST_TO_MERGE, _EXCESS_MODULARITY = 40, 0.14
_REWIRINGS, _ENOUGH_REWIRED = 5, 100_000  # The second counts entries.
_MOST_SEARCHES = 8


def find_communities(
    z: np.ndarray, graph: Graph, method: str, resolution: float | None, rng: np.random.Generator
) -> tuple[np.ndarray, str, float]:
    """Each node's community, and the method and resolution that gave it."""
    edges = graph.topology.undirected
    if not edges.nnz:
        raise ValueError("communities need edges, and the graph has none")
    require_memory("finding communities", z.nbytes + _BYTES_AN_ENTRY * edges.nnz)
    cosines = edge_cosines(z, edges, graph.device).clip(min=_LEAST_COSINE)
    if method != "broad":
        # Without the degrees, a hub's many loose edges would join the tight groups around it.
        degrees = np.diff(edges.indptr)
        damping = degrees.clip(min=1) ** -_DEGREE_POWER
        network = _weighted(edges, cosines**2 * damping.repeat(degrees) * damping[edges.indices])
        if resolution is not None:
            return network.communities(resolution, rng), "communities", resolution
        numbers, best = _by_map_equation(network, rng)
        if method == "communities" or not _form_broad_groups(network, numbers, rng):
            return network.communities(best, rng), "communities", best
    resolution = resolution or _BROAD_RESOLUTION
    return _weighted(edges, cosines).communities(resolution, rng), "broad", resolution


def _weighted(edges: sp.csr_array, factors: np.ndarray) -> Network:
    weights = edges.data * factors.astype(float)
    weights = (weights / weights.mean()).clip(min=1e-30)
    return Network.of(sp.csr_array((weights, edges.indices, edges.indptr), edges.shape))


def _by_map_equation(network: Network, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Rough communities at its best resolution among the powers of 2.

    Those of each resolution merge into the next one's, so only the first reads the whole graph.
    """
    count = len(network.volumes)
    resolution = 2.0 ** max(2, (count // _NODES_AT_FINEST).bit_length() - 1)
    coarse, numbers, misses = network, np.arange(count), 0
    shortest, best = np.inf, (numbers, resolution)
    while misses < _PATIENCE:
        above = coarse.moved(resolution, rng)
        coarse, numbers, misses = coarse.merged(above), above[numbers], misses + 1
        if (length := code_length(coarse)) < shortest - 1e-9:
            shortest, best, misses = length, (numbers, resolution), 0
        resolution /= 2
    return network.moved(best[1], rng, best[0]), best[1]


def code_length(communities: Network) -> float:
    """The map equation (Rosvall and Bergstrom 2008): nats a step to describe a random walk.

    It leaves out the entropy of the nodes, which is the same for all communities.
    """
    total = communities.volumes.sum()
    exits = communities.edges.sum(axis=1, dtype=float) / total
    within = entr(exits + communities.volumes / total).sum()
    return float(2 * entr(exits).sum() - entr(exits.sum()) - within)


def _form_broad_groups(network: Network, numbers: np.ndarray, rng: np.random.Generator) -> bool:
    """Whether the communities are pieces of larger ones, and not joined to each other at random.

    With few links between them the measure varies by chance, so a close call takes more searches.
    """
    links = network.merged(numbers).edges
    if np.count_nonzero(np.diff(links.indptr)) < _FEWEST_TO_MERGE:
        return False
    margins = [_excess_modularity(links, rng) - _EXCESS_MODULARITY]
    while len(margins) < _MOST_SEARCHES and sum(margins) ** 2 < len(margins) / links.nnz:
        others = network.merged(_by_map_equation(network, rng)[0]).edges
        margins.append(_excess_modularity(others, rng) - _EXCESS_MODULARITY)
    return sum(margins) > 0


def _excess_modularity(links: sp.csr_array, rng: np.random.Generator) -> float:
    """Any sparse graph has some modularity, so it is compared with that of rewired copies."""

    def rewired() -> sp.csr_array:
        sources, targets = rng.permutation(links.indices)[: links.nnz // 2 * 2].reshape(2, -1)
        one_way = sp.csr_array((sources != targets, (sources, targets)), links.shape)
        return one_way + one_way.T

    copies = min(_REWIRINGS, 1 + _ENOUGH_REWIRED // links.nnz)
    by_chance = sum(_modularity(rewired(), rng) for _ in range(copies)) / copies
    return _modularity(links, rng) - by_chance


def _modularity(links: sp.csr_array, rng: np.random.Generator) -> float:
    """Of the best communities of a graph, without its weights."""
    network = Network.of(sp.csr_array(links != 0))
    return network.modularity(network.communities(1, rng), 1)
