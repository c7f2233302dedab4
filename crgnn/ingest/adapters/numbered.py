"""Nodes and edges that a file or another library has numbered already."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.graph.array_checks import checked_edges
from crgnn.tables.table import Table


@dataclass(eq=False)
class Numbered:
    """A whole graph of one type, or else the nodes of one type or the edges of one relation."""

    edges: Any = None  # As `Graph` takes them.
    num_nodes: int | None = None
    weights: Any = None
    ids: np.ndarray | None = None
    features: Any = None
    labels: Any = None
    split: Any = None
    table: Table | None = None  # The nodes' attributes.
    marks: tuple[int, ...] = ()  # Its columns that give the nodes' types, and so are no features.
    times: np.ndarray | None = None  # Of each edge.

    @property
    def has_weights(self) -> bool:
        return self.weights is not None or sp.issparse(self.edges)

    def node_ids(self, count: int | None = None) -> np.ndarray:
        """Bare edges do not show the nodes without one, but other data may `count` them."""
        if self.ids is not None:
            return self.ids
        count = count if self.num_nodes is None else self.num_nodes
        return np.arange(checked_edges(self.edges, None, None)[-1] if count is None else count)
