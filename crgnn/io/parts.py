"""What a reader found, on its way to a Graph."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.graph import Graph
from crgnn.graph.relations import UNNAMED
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
    times: np.ndarray | None = None  # Of each edge.
    relations: tuple[np.ndarray, list[str]] | None = None  # Each edge's place among these names.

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

    def edges_by_relation(self, name: str = UNNAMED) -> Iterator[tuple[str, sp.coo_array]]:
        """From 2 × E edges. `name` is that of them all, if their table names none."""
        weights = np.ones(self.edges.shape[1], np.float32) if self.weights is None else self.weights
        shape = self.num_nodes, self.num_nodes
        if self.relations is None:
            yield name, sp.coo_array((weights, tuple(self.edges)), shape)
            return
        numbers, names = self.relations
        groups = np.split(numbers.argsort(), np.bincount(numbers, minlength=len(names)).cumsum())
        for name, rows in zip(names, groups, strict=False):
            yield name, sp.coo_array((weights[rows], tuple(self.edges[:, rows])), shape)
