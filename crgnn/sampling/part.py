"""The part of a graph that a mini-batch holds. Only what the sampler drew costs anything."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from crgnn.graph import DataByType, Graph, NodeData, Topology, part_of
from crgnn.graph.matrices import Matrix
from crgnn.ops import SparseMatrix


class _SampledTopology(Topology):
    """The edges among some nodes, cut out only if a rule asks for them.

    `adjacency` is not derived from these: it is the sampler's estimate of the whole graph's.
    """

    def __init__(self, whole: Topology, nodes: np.ndarray, adjacency: SparseMatrix) -> None:
        self._whole, self._nodes, self.adjacency = whole, nodes, adjacency
        self.directed, self.device = whole.directed, whole.device

    @property
    def num_nodes(self) -> int:
        return len(self._nodes)

    @cached_property
    def incoming(self) -> sp.csr_array:
        return self._whole.among(self._nodes).incoming


class _RowsOnDemand(NodeData):
    def __init__(self, whole: DataByType, nodes: np.ndarray) -> None:
        self._whole, self._nodes = whole, nodes

    @cached_property
    def features(self) -> Matrix | None:
        return self._whole.take(self._nodes).features


def sampled_part(whole: Graph, nodes: Tensor, adjacency: SparseMatrix) -> Graph:
    numbers = nodes.numpy()
    topology = _SampledTopology(whole.topology, numbers, adjacency)
    return part_of(whole, numbers, topology, _RowsOnDemand(whole.node_data, numbers))
