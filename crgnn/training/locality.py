"""Numbers the nodes so that neighbours come together, while their rows are still in the cache."""

import numpy as np

from crgnn import ops
from crgnn._adjacency import normalised
from crgnn.graph import Graph
from crgnn.nn import CO, LC, ML, ContrastModel
from crgnn.training.settings import Settings

_SIGNALS, _HOPS, _LEVELS = 32, 8, 3
# With fewer values in all the rows, or gathered in one product, a new order gains too little.
_LEAST_VALUES, _LEAST_GATHERED = 2**22, 10**8
_LEAST_EPOCHS = 10  # It costs a few of them.


def pays(graph: Graph, model: ContrastModel, settings: Settings) -> bool:
    """A user's own model may rely on the numbers that it knows."""
    built_in, long = type(model) in (LC, ML, CO), settings.epochs >= _LEAST_EPOCHS
    return built_in and long and not settings.batch_size and suits(graph, settings.encoder_dim)


def suits(graph: Graph, dim: int) -> bool:
    """A GPU would finish many epochs while the host found the order."""
    large = graph.num_nodes * dim >= _LEAST_VALUES and graph._incoming.nnz * dim >= _LEAST_GATHERED
    return large and graph.device.type == "cpu"


def local_order(graph: Graph) -> np.ndarray:
    """Random signals that have spread along the edges are alike within a community.

    The nodes are sorted by which signal is their strongest, then their second and their third.
    """
    mean = normalised(graph._undirected, mean=True, directed=False)
    signals = ops.random_uniform((graph.num_nodes, _SIGNALS), seed=0, device="cpu")
    for _ in range(_HOPS):
        signals = ops.spmm(mean, signals)
    strongest = (signals - signals.mean(0)).topk(_LEVELS, dim=1).indices
    return np.lexsort(strongest.numpy().T[::-1])


def renumbered(graph: Graph) -> Graph:
    return graph.subgraph(local_order(graph))
