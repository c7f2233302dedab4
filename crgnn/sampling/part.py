"""The part of a graph that a mini-batch holds. Only what the sampler drew costs anything."""

import numpy as np
from torch import Tensor

from crgnn.graph import Graph, MemoryTopology, NodeData, part_of
from crgnn.graph.csr import among
from crgnn.graph.lazy import Lazy
from crgnn.graph.matrices import Matrix
from crgnn.ops import SparseMatrix


def sampled_part(
    whole: Graph, nodes: Tensor, adjacency: SparseMatrix, undirected: SparseMatrix | None = None
) -> Graph:
    """These matrices are not derived from its edges: they are estimates of the whole graph's."""
    numbers = nodes.numpy()
    edges = Lazy(among, whole.topology.incoming, numbers)
    topology = MemoryTopology(edges, whole.directed, whole.run)
    topology.num_nodes, topology.adjacency = len(numbers), adjacency
    if undirected is not None:
        topology.undirected_adjacency = undirected
    return part_of(whole, numbers, topology, NodeData(Lazy(_features_of, whole, numbers)))


def _features_of(whole: Graph, nodes: np.ndarray) -> Matrix | None:
    return whole.node_data.take(nodes).features
