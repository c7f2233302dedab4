"""What is known of a graph's nodes, apart from their edges."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.graph.matrices import Matrix
from crgnn.graph.node_types import NodeTypes


class NodeData:
    """What is known of each node: here, features that are checked. A subclass may make its own."""

    def __init__(self, features: Matrix | None) -> None:
        self._features = features

    @property
    def features(self) -> Matrix | None:
        return self._features

    @property
    def matrices(self) -> list[Matrix]:
        """The features as they are kept, which costs nothing."""
        return [] if self.features is None else [self.features]

    @property
    def width(self) -> int:
        return sum(x.shape[1] for x in self.matrices)

    @property
    def nonzeros(self) -> int | None:
        """Of the features, if they are sparse."""
        x: Any = self.features
        return x.nnz if sp.issparse(x) else None

    def take(self, nodes: np.ndarray) -> "NodeData":
        return NodeData(None if self.features is None else self.features[nodes])


class DataByType(NodeData):
    """Each type's own, with a row for each node of the type, in the graph's order."""

    def __init__(self, types: NodeTypes, by_type: dict[str, NodeData]) -> None:
        self.types, self.by_type = types, by_type

    @cached_property
    def features(self) -> Matrix | None:
        """Each type has columns of its own, and zeros in the others."""
        if not self.matrices:
            return None
        blocks = [
            sp.csr_array((count, 0) if (x := self.by_type[name].features) is None else x)
            for name, count in zip(self.types.names, self.types.counts, strict=True)
        ]
        return sp.csr_array(sp.block_diag(blocks), dtype=np.float32)[self._places]

    @property
    def matrices(self) -> list[Matrix]:
        return [x for data in self.by_type.values() for x in data.matrices]

    @property
    def width(self) -> int:
        return sum(data.width for data in self.by_type.values())

    def take(self, nodes: np.ndarray) -> "DataByType":
        types, starts = self.types.take(nodes), np.cumsum([0, *self.types.counts])
        by_type = {
            name: self.by_type[name].take(self._places[nodes[types.numbers == at]] - starts[at])
            for at, name in enumerate(types.names)
        }
        return DataByType(types, by_type)

    @cached_property
    def _places(self) -> np.ndarray:
        """Of each node, once the nodes are sorted by type."""
        return self.types.numbers.argsort(kind="stable").argsort()
