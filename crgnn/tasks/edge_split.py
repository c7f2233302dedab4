"""Holding edges out."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from crgnn.graph import Graph, Topology, changed


class CannotSplit(ValueError):
    """The graph has too few edges, or too few pairs without one."""


class EdgeSplit(NamedTuple):
    """The pairs are 2 × n node numbers, the smaller above. No pair is in two of the parts."""

    train: Graph
    validation: np.ndarray
    validation_negatives: np.ndarray
    test: np.ndarray
    test_negatives: np.ndarray


def split_edges(
    graph: Graph, *, validation: float = 0.05, test: float = 0.1, random_state: int | None = 0
) -> EdgeSplit:
    """Holds out shares of the distinct unordered pairs, each with as many pairs that are no edge.

    `train` has the same nodes and features, and neither direction of a held-out pair.
    """
    if not (validation >= 0 and test > 0 and validation + test < 1):
        raise ValueError("test must be above 0, validation not below 0, and their sum below 1")
    rng, count = np.random.default_rng(random_state), graph.num_nodes
    # Pair (u, v) with u < v is number starts[u] + v − u − 1 of all N (N − 1) / 2.
    starts = np.concatenate([[0], np.cumsum(np.arange(count - 1, -1, -1))])

    def pairs_of(numbers: np.ndarray) -> np.ndarray:
        smaller = np.searchsorted(starts, numbers, side="right") - 1
        return np.stack([smaller, numbers - starts[smaller] + smaller + 1])

    upper = sp.triu(graph.topology.undirected, format="coo")
    edges = np.sort(starts[upper.row] + upper.col - upper.row - 1)
    for_validation = round(validation * len(edges))
    wanted = for_validation + max(1, round(test * len(edges)))
    if wanted >= len(edges):
        raise CannotSplit(f"the graph has {len(edges)} edges: too few to hold some out")
    if (free := starts[-1] - len(edges)) < wanted:
        raise CannotSplit(
            f"the graph is {'nearly ' * bool(free)}complete: holding out {wanted:,} edges needs as "
            f"many pairs of nodes with no edge, and there are {free:,}"
        )
    held = pairs_of(rng.choice(edges, wanted, replace=False))
    # The r-th pair that is no edge, counted past the edges: no draw is ever rejected.
    ranks = rng.choice(free, wanted, replace=False)
    negatives = pairs_of(ranks + np.searchsorted(edges - np.arange(len(edges)), ranks, "right"))

    mask = sp.csr_array((np.ones(wanted, np.float32), tuple(held)), shape=(count, count))
    kept = graph.topology.incoming - graph.topology.incoming.multiply(mask + mask.T)
    first, rest = slice(for_validation), slice(for_validation, None)
    return EdgeSplit(
        changed(graph, topology=Topology(kept, graph.directed), notes=[]),
        held[:, first],
        negatives[:, first],
        held[:, rest],
        negatives[:, rest],
    )
