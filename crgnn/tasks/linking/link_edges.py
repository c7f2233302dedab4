"""The kind of edge that is to be suggested, and what the graph has of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
import scipy.sparse as sp

from crgnn.graph import Graph, Relation
from crgnn.tasks.linking.sparse_rows import from_pairs, values_at, with_values
from crgnn.wording import listed, quoted

RelationName: TypeAlias = str | tuple[str, ...] | None

_PRIMES = np.array([[2654435761], [2246822519]], np.uint32)


@dataclass(frozen=True, eq=False)
class Edges:
    """The edges of one relation, from some of the `sources` to some of the `targets`."""

    num_nodes: int
    sources: np.ndarray
    targets: np.ndarray
    undirected: (
        bool  # Whether u → v is also v → u. Each pair is then listed once, the smaller above.
    )
    pairs: np.ndarray  # 2 × E.
    weights: np.ndarray | None
    times: np.ndarray | None  # When each pair first occurred; −∞ if that is not known.
    others: sp.csr_array | None  # The pattern of the other relations, in both directions.

    @classmethod
    def of(cls, graph: Graph, relation: RelationName = None) -> Self:
        count, others = graph.num_nodes, None
        sources = targets = np.arange(count)
        if graph.relations or relation is not None:
            chosen, backwards = find_relation(graph, relation)
            types = chosen.source, chosen.target
            if graph.types_or_sets:
                sources, targets = map(graph.nodes_of_type, types[::-1] if backwards else types)
            edges = chosen.edges.T if backwards else chosen.edges
            undirected = types[0] == types[1] and not graph.directed
            if rest := [r.edges for r in graph.relations if r is not chosen]:
                others = _both_ways(np.hstack([np.stack([e.row, e.col]) for e in rest]), count)
        else:
            undirected, incoming = not graph.directed, graph.topology.incoming
            edges = sp.triu(incoming, format="coo") if undirected else incoming.T.tocoo()
        pairs = np.stack([edges.row, edges.col])
        if undirected:
            pairs.sort(axis=0)
        weights = edges.data if edges.nnz and np.ptp(edges.data) else None
        self = cls(count, sources, targets, undirected, pairs, weights, None, others)
        timed = graph.edge_times
        return replace(self, times=self._first_times(*timed)) if timed else self

    def _first_times(self, pairs: np.ndarray, times: np.ndarray) -> np.ndarray | None:
        numbers = from_pairs(self.pairs, self.num_nodes).astype(np.int64)
        numbers.data = 1 + np.lexsort(self.pairs[::-1])
        edges = values_at(numbers, *self.oriented(pairs)) - 1
        dated = (edges >= 0) & np.isfinite(times)
        first = np.full(len(self), np.inf)
        np.minimum.at(first, edges[dated], times[dated])
        return np.where(first < np.inf, first, -np.inf) if dated.any() else None

    def __len__(self) -> int:
        return self.pairs.shape[1]

    @property
    def bipartite(self) -> bool:
        return self.sources is not self.targets and not np.array_equal(self.sources, self.targets)

    @cached_property
    def is_target(self) -> np.ndarray:
        return np.bincount(self.targets, minlength=self.num_nodes) > 0

    def oriented(self, pairs: np.ndarray) -> np.ndarray:
        """Turned as this relation's are, where their order says nothing."""
        if self.undirected:
            return np.sort(pairs, axis=0)
        return np.where(self.is_target[pairs[0]], pairs[::-1], pairs) if self.bipartite else pairs

    def matrix_of(self, pairs: np.ndarray, values: np.ndarray | None = None) -> sp.csr_array:
        """Row u holds u's partners among these pairs."""
        matrix = from_pairs(pairs, self.num_nodes, values)
        return matrix + matrix.T if self.undirected else matrix

    @cached_property
    def partners(self) -> sp.csr_array:
        return self.matrix_of(self.pairs)

    @cached_property
    def neighbours(self) -> sp.csr_array:
        """The pattern of every edge of the graph, in both directions."""
        own = self.partners if self.undirected else _both_ways(self.pairs, self.num_nodes)
        return own if self.others is None else own.maximum(self.others)

    @cached_property
    def by_popularity(self) -> np.ndarray:
        return self.targets[(-self.popularity[self.targets]).argsort(kind="stable")]

    @cached_property
    def popularity(self) -> np.ndarray:
        return np.bincount(self.partners.indices, minlength=self.num_nodes)

    def taken(self, nodes: np.ndarray, strangers: bool = False) -> sp.csr_array:
        """A row for each node, with itself and its partners; for `strangers`, all neighbours."""
        rows = (self.neighbours if strangers else self.partners)[nodes]
        parts = np.ones(len(nodes), np.float32), nodes, np.arange(len(nodes) + 1)
        return rows + sp.csr_array(parts, rows.shape)

    def keep(self, kept: np.ndarray) -> Self:
        weights, times = (None if x is None else x[kept] for x in (self.weights, self.times))
        return replace(self, pairs=self.pairs[:, kept], weights=weights, times=times)

    def apart(self, pairs: np.ndarray) -> Self:
        """With no edge of any relation or direction between these pairs."""
        gone = _both_ways(pairs, self.num_nodes)
        rest = self.keep(values_at(gone, *self.pairs) == 0)
        if self.others is None:
            return rest
        return replace(rest, others=self.others - self.others.multiply(gone))

    def ages(self, by_source: bool) -> np.ndarray:
        """For each edge, how many came after it: of all, or of its source's."""
        assert self.times is not None
        groups = self.pairs[0] if by_source else np.zeros(len(self), np.int32)
        # A hash breaks the ties, since the order of the ids may follow popularity.
        ties = (self.pairs.astype(np.uint32) * _PRIMES).sum(axis=0)
        order = np.lexsort((ties.astype(np.uint32), self.times, groups))
        ages = np.empty(len(self), np.int64)
        ages[order] = np.bincount(groups).cumsum()[groups[order]] - 1 - np.arange(len(self))
        return ages

    def latest(self, share: float) -> np.ndarray:
        """A mask of each source's latest edges in a bipartite relation, else of the graph's."""
        counts = np.bincount(self.pairs[0])[self.pairs[0]] if self.bipartite else len(self)
        return self.ages(self.bipartite) < np.minimum(np.round(share * counts), counts - 1)


def find_relation(graph: Graph, name: RelationName) -> tuple[Relation, bool]:
    """By its name, its source's type, both types, or all three; and whether it is to be turned."""
    if not graph.relations:
        raise ValueError(f"the graph has one kind of node and of edge, so none is {quoted(name)}")
    if name is None:
        return graph.relations[0], False
    words = name.split(",") if isinstance(name, str) else name
    wanted = [str(word).strip().casefold() for word in words]
    for backwards in (False, True):
        for relation in graph.relations:
            source, verb, target = (w.casefold() for w in relation.key[:: -1 if backwards else 1])
            if wanted in ([verb], [source], [source, target], [source, verb, target]):
                return relation, backwards
    known = listed([",".join(relation.key) for relation in graph.relations])
    raise ValueError(f"the graph has no type or relation {quoted(','.join(words))}; it has {known}")


def _both_ways(pairs: np.ndarray, count: int) -> sp.csr_array:
    matrix = from_pairs(np.hstack([pairs, pairs[::-1]]), count)
    return with_values(matrix, np.ones_like(matrix.data))
