"""The kinds of edge in a graph."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from crgnn.graph.merging import merge_edges, merge_relation
from crgnn.graph.node_types import NodeTypes
from crgnn.wording import ONE_TYPE, UNNAMED


def relation_in_words(source: str, name: str, target: str) -> str:
    if source == target == ONE_TYPE:
        return name
    return f"{source}-{target}" + f" ({name})" * (name not in (UNNAMED, target))


class EdgeChunk(NamedTuple):
    """Edges as they were given, with any repeats and loops, by the whole graph's node numbers."""

    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None = None  # All chunks of a graph have them, or none does.
    relations: np.ndarray | None = None  # Each edge's place among the graph's relations.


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


def merged_edges(
    edges: EdgeChunk,
    keys: list[tuple[str, str, str]],
    sets: NodeTypes | None,
    count: int,
    directed: bool,
    repeated: str,
) -> tuple[sp.csr_array, tuple[Relation, ...], list[str]]:
    """The matrix of incoming edges, the relations, and the notes on what was merged."""
    matrices = zip(keys, _by_relation(edges, len(keys), count), strict=False)
    relations = tuple(Relation.merged(key, own, directed, repeated) for key, own in matrices)
    incoming, notes = merge_edges(
        edges.targets, edges.sources, edges.weights, count, directed, repeated
    )
    if sum(own.edges.nnz for own in relations) > incoming.nnz // (1 if directed else 2):
        # A pair is in several relations, and those are not added up.
        parts = [(own.edges.col, own.edges.row, own.edges.data) for own in relations]
        targets, sources, weights = map(np.hstack, zip(*parts, strict=True))
        incoming, _ = merge_edges(targets, sources, weights, count, directed, "max")
    if sets:
        relations = (
            Relation.between_sets(sets, incoming.maximum(incoming.T) if directed else incoming),
        )
    return incoming, relations, notes


def places_by_number(numbers: np.ndarray, count: int) -> list[np.ndarray]:
    """Where each of the numbers from 0 to `count` − 1 stands, in order."""
    sizes = np.bincount(numbers, minlength=count)
    return np.split(numbers.argsort(kind="stable"), sizes.cumsum())[:count]


def _by_relation(edges: EdgeChunk, relations: int, count: int) -> Iterator[sp.coo_array]:
    if edges.relations is None:
        return
    weights = np.ones(len(edges.sources), np.float32) if edges.weights is None else edges.weights
    for own in places_by_number(edges.relations, relations):
        yield sp.coo_array((weights[own], (edges.sources[own], edges.targets[own])), (count, count))
