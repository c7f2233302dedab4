"""The kinds of edge in a graph."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from crgnn.graph.merging import merge_relation
from crgnn.graph.node_types import NodeTypes
from crgnn.wording import ONE_TYPE, UNNAMED


def relation_in_words(source: str, name: str, target: str) -> str:
    if source == target == ONE_TYPE:
        return name
    return f"{source}-{target}" + f" ({name})" * (name not in (UNNAMED, target))


class EdgeTimes(NamedTuple):
    """A column for each row of the edge tables that has a time. An edge may come several times."""

    pairs: np.ndarray  # 2 × E node numbers, sources above targets.
    times: np.ndarray  # Seconds since 1970, or the table's own numbers.


@dataclass(frozen=True, eq=False)
class Relation:
    """The edges of one kind, from nodes of the type `source` to nodes of the type `target`.

    Entry (u, v) of `edges` is the weight of u → v, by the whole graph's node numbers. Each edge is
    there once, and none is a loop.
    """

    source: str
    name: str
    target: str
    edges: sp.coo_array

    @classmethod
    def merged(
        cls, key: tuple[str, str, str], edges: sp.coo_array, directed: bool, repeated: str = "max"
    ) -> Self:
        return cls(*key, merge_relation(edges, key[0] == key[2] and not directed, repeated))

    @classmethod
    def between_sets(cls, sets: NodeTypes, undirected: sp.csr_array) -> Self:
        edges = undirected.tocoo()
        return cls(sets.names[0], UNNAMED, sets.names[1], edges).keep(sets.numbers[edges.row] == 0)

    @property
    def key(self) -> tuple[str, str, str]:
        return self.source, self.name, self.target

    def __str__(self) -> str:
        return relation_in_words(*self.key)

    def keep(self, wanted: np.ndarray) -> Self:
        edges = self.edges
        kept = edges.data[wanted], (edges.row[wanted], edges.col[wanted])
        return replace(self, edges=sp.coo_array(kept, edges.shape))

    def renumbered(self, numbers: np.ndarray, count: int) -> Self:
        """Without the edges of the nodes whose new number is −1."""
        rows, cols = numbers[self.edges.row], numbers[self.edges.col]
        kept = (rows >= 0) & (cols >= 0)
        edges = self.edges.data[kept], (rows[kept], cols[kept])
        return replace(self, edges=sp.coo_array(edges, (count, count)))
