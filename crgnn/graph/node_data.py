"""What is known of a graph's nodes, apart from their edges."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from crgnn.graph.lazy import Lazy, MaybeLazy
from crgnn.graph.matrices import Matrix
from crgnn.graph.node_types import NodeTypes
from crgnn.wording import ONE_TYPE


class NodeData:
    """Of the nodes of one type: here, features that are checked. A subclass may make its own."""

    _features = MaybeLazy[Matrix | None]()

    def __init__(self, features: Matrix | Lazy | None) -> None:
        self._features = features

    @property
    def features(self) -> Matrix | None:
        return self._features

    @property
    def matrices(self) -> list[Matrix]:
        """The features as they are kept, which costs nothing."""
        return [] if self.features is None else [self.features]

    @cached_property
    def width(self) -> int:
        return sum(x.shape[1] for x in self.matrices)

    @cached_property
    def nonzeros(self) -> int | None:
        """Of the features, if they are sparse."""
        x: Any = self.features
        return x.nnz if sp.issparse(x) else None

    @property
    def notes(self) -> list[str]:
        """The summary's lines on how the features were made."""
        return []

    def take(self, nodes: np.ndarray) -> "NodeData":
        return NodeData(None if self.features is None else self.features[nodes])


class DataByType:
    """Each type's own, with a row for each node of the type, in the graph's order."""

    def __init__(self, types: NodeTypes, by_type: dict[str, NodeData]) -> None:
        self.types, self.by_type = types, by_type

    @classmethod
    def plain(cls, data: NodeData, count: int) -> Self:
        return cls(NodeTypes.one(count), {ONE_TYPE: data})

    def of(self, type_name: str | None = None) -> NodeData:
        """Without a name, the columns that all the nodes have. Several types share none."""
        if not self.types.several:
            return self.by_type[self.types.names[0]]
        return self.by_type[self.types.find(type_name)] if type_name else NodeData(None)

    @cached_property
    def features(self) -> Matrix | None:
        """Each type has columns of its own, and zeros in the others."""
        if not self.types.several:
            return self.of().features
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

    @property
    def notes(self) -> list[str]:
        prefix = "{}: " * self.types.several
        return [prefix.format(n) + line for n, own in self.by_type.items() for line in own.notes]

    def take(self, nodes: np.ndarray) -> "DataByType":
        if not self.types.several:
            return DataByType(self.types.take(nodes), {self.types.names[0]: self.of().take(nodes)})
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
