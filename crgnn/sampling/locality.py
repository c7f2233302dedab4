"""Numbers the nodes so that neighbours come together, while their rows are still in the cache."""

import numpy as np

from crgnn import ops
from crgnn.graph import Graph
from crgnn.graph.csr import normalised

_SIGNALS, _HOPS, _LEVELS = 32, 8, 3


def local_order(graph: Graph) -> np.ndarray:
    """Random signals that have spread along the edges are alike within a community.

    The nodes are sorted by which signal is their strongest, then their second and their third.
    """
    mean = normalised(graph.topology.undirected, mean=True, directed=False)
    signals = ops.random_uniform((graph.num_nodes, _SIGNALS), seed=0, device="cpu")
    for _ in range(_HOPS):
        signals = ops.spmm(mean, signals)
    strongest = (signals - signals.mean(0)).topk(_LEVELS, dim=1).indices
    return np.lexsort(strongest.numpy().T[::-1])


def renumbered(graph: Graph) -> Graph:
    return graph.subgraph(local_order(graph))
