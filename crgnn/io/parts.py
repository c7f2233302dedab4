"""What a reader found, on its way to a Graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from crgnn.graph import Graph
from crgnn.tables.table import Table


@dataclass
class Parts:
    edges: Any  # As Graph takes them.
    num_nodes: int | None
    weights: Any = None
    ids: np.ndarray | None = None
    numbered_by_ids: bool = False  # Nothing but their sorted ids gives the nodes an order.
    features: Any = None
    labels: Any = None
    split: Any = None
    node_table: Table | None = None  # A row for each node.
    id_columns: tuple[int, ...] = ()  # The node table's columns that say nothing about a node.

    def graph(self, labels: np.ndarray | None, source: object, directed: bool = False) -> Graph:
        """An error names the source, if there is one."""
        try:
            return Graph(
                self.edges,
                self.features,
                weights=self.weights,
                num_nodes=self.num_nodes,
                directed=directed,
                labels=labels,
                split=self.split,
            )
        except ValueError as error:
            raise ValueError(f"{source}: {error}" if source else str(error)) from None
