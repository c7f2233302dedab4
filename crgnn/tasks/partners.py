"""The likeliest new edges of each node."""

from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.preprocessing import normalize

from crgnn.graph import Graph
from crgnn.runtime.memory import require_memory

MOST_NODES = 1_000_000
_SCORES_A_BLOCK = 1 << 24


class Links(NamedTuple):
    """A row for each suggestion, by node and then by rank. Nodes are numbers: see `Graph.ids`."""

    nodes: np.ndarray
    partners: np.ndarray
    ranks: np.ndarray  # From 1.
    scores: np.ndarray  # Cosines.


def links(z: Any, graph: Graph, *, k: int = 10) -> Links:
    """For each node, the k most similar nodes that share no edge with it, in either direction.

    A node with fewer such nodes gets those that there are. The search is exact, a block of rows at
    a time: memory grows with N, and time with N².
    """
    count = graph.num_nodes
    if len(z) != count:
        raise ValueError(f"z has {len(z)} rows, but the graph has {count} nodes")
    check_links(k, count)
    unit, k = torch.from_numpy(normalize(np.asarray(z, np.float32))), min(k, count)
    neighbours = graph.topology.undirected
    step = min(count, max(64, _SCORES_A_BLOCK // count))
    block = torch.empty(step, count, dtype=unit.dtype)
    scores, partners = np.empty((count, k), np.float32), np.empty((count, k), np.int64)
    for start in range(0, count, step):
        rows = slice(start, start + step)
        cosines = torch.mm(unit[rows], unit.T, out=block[: len(unit[rows])])
        cosines.numpy()[neighbours[rows].nonzero()] = -np.inf
        cosines.diagonal(start).fill_(-np.inf)
        scores[rows], partners[rows] = (best.numpy() for best in cosines.topk(k))
    nodes, places = np.nonzero(scores > -np.inf)
    return Links(nodes, partners[nodes, places], places + 1, scores[nodes, places].clip(-1, 1))


def check_links(k: int, num_nodes: int) -> None:
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    if num_nodes > MOST_NODES:
        raise ValueError(
            f"the search for partners compares every pair of nodes, so it takes up to "
            f"{MOST_NODES:,} and not {num_nodes:,}: use a nearest-neighbour index"
        )
    require_memory("listing partners", 72 * num_nodes * min(k, num_nodes), "ask for a smaller k")
