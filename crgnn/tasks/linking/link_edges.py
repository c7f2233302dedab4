"""The kind of edge that is to be suggested, and what the graph has of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.graph import Graph, Relation
from crgnn.graph.csr import for_kernels
from crgnn.graph.edge_rows import EdgeRows
from crgnn.ops import SparseMatrix
from crgnn.tasks.linking.link_rows import Log, first_times, rows_in
from crgnn.tasks.linking.sparse_rows import from_pairs, with_values
from crgnn.wording import listed, option, quoted

RelationName: TypeAlias = str | tuple[str, ...] | None

_PRIMES = np.array([[2654435761], [2246822519]], np.uint32)


@dataclass(frozen=True, eq=False)
class Edges:
    """The edges of one relation, from some of the `sources` to some of the `targets`.

    They are on the host. What is computed from them lies on the graph's device.
    """

    num_nodes: int
    sources: np.ndarray
    targets: np.ndarray
    undirected: bool  # Whether u → v is v → u. A pair is then listed once, the smaller above.
    pairs: np.ndarray  # 2 × E.
    weights: np.ndarray | None
    times: np.ndarray | None  # When each pair first occurred; −∞ if that is not known.
    others: sp.csr_array | None  # The pattern of the other relations, in both directions.
    repeats: bool  # Whether a node may be offered a partner that it has.
    graph: Graph
    key: tuple[str, str, str] | None  # The relation's.

    @classmethod
    def of(cls, graph: Graph, relation: RelationName = None, repeats: bool = False) -> Self:
        count, others, key = graph.num_nodes, None, None
        sources = targets = np.arange(count)
        if graph.relations or relation is not None:
            chosen, backwards = find_relation(graph, relation)
            key, types = chosen.key, (chosen.source, chosen.target)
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
        self = cls(
            count, sources, targets, undirected, pairs, weights, None, others, repeats, graph, key
        )
        if timed := graph.edge_times:
            times = first_times(pairs, self.oriented(timed.pairs), timed.times, count)
            return replace(self, times=times) if np.isfinite(times).any() else self
        return self

    def like(self, other: Self) -> Self:
        """With the same kinds of data, though hiding some edges may have changed which show."""
        weights = np.ones(len(self), np.float32) if self.weights is None else self.weights
        times = np.full(len(self), -np.inf) if self.times is None else self.times
        return replace(
            self,
            weights=None if other.weights is None else weights,
            times=None if other.times is None else times,
        )

    @property
    def has_history(self) -> bool:
        return self.times is not None or self.repeats

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.graph.device)

    def operand(self, matrix: sp.csr_array) -> SparseMatrix:
        matrix.sort_indices()
        return for_kernels(matrix.astype(np.float32, copy=False), self.graph.device)

    @cached_property
    def rows(self) -> tuple[int, EdgeRows]:
        """The relation's place among the graph's rows, and its own."""
        every = rows_in(self.graph)
        at = next((at for at, own in enumerate(every) if own.key == self.key), 0)
        return at, every[at]

    @cached_property
    def _every_row(self) -> Log:
        own = self.rows[1]
        pairs = np.stack([own.sources, own.targets])
        pairs = self.oriented(pairs) if self.bipartite else pairs
        times = None if self.times is None else own.times
        weights = own.weights if len(own) and own.weights is not None else None
        log = Log(pairs, times, weights, np.arange(len(own)))
        return log.take(pairs[0] != pairs[1])

    @cached_property
    def log(self) -> Log:
        log, liked = self._every_row, self.rows[1].liked
        return log if liked is None else log.take(liked[log.places])

    @cached_property
    def disliked(self) -> sp.csr_array | None:
        """The pairs whose last rating is low, if the rows have ratings."""
        if not self.graph.edge_rows or (liked := self.rows[1].liked) is None:
            return None
        log = self._every_row
        log = log.take(log.order.argsort(kind="stable")[::-1])
        last = log.take(np.unique(self.keys_of(log.pairs), return_index=True)[1])
        return self.matrix_of(last.pairs[:, ~liked[last.places]])

    def keys_of(self, pairs: np.ndarray) -> np.ndarray:
        """A number for each pair."""
        sources, targets = self.oriented(pairs)
        return sources.astype(np.int64) * self.num_nodes + targets

    def distinct(self, pairs: np.ndarray) -> np.ndarray:
        return np.stack(np.divmod(np.unique(self.keys_of(pairs)), self.num_nodes))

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

    @cached_property
    def new_targets(self) -> np.ndarray:
        """Between two types, those that have no row of this relation, not even a low rating."""
        seen = self.popularity > 0
        if self.disliked is not None:
            seen[self.disliked.indices] = True
        return self.targets[~seen[self.targets] & self.bipartite]

    def taken(self, nodes: np.ndarray, strangers: bool = False) -> sp.csr_array:
        """What may not be offered: a row for each node, with itself and all that it dislikes.

        Without `repeats` it has its partners too, and for `strangers` all its neighbours.
        """
        parts = np.ones(len(nodes), np.float32), nodes, np.arange(len(nodes) + 1)
        rows = sp.csr_array(parts, (len(nodes), self.num_nodes))
        if self.disliked is not None:
            rows = rows + self.disliked[nodes]
        if strangers or not self.repeats:
            rows = rows + (self.neighbours if strangers else self.partners)[nodes]
        return rows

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


def check_repeats(edges: Edges) -> None:
    if edges.repeats and edges.times is None and len(edges.log.places) <= len(edges):
        raise ValueError(
            f"{option('repeats')} learns from pairs that have several rows, and this graph has "
            f"none: pass the log itself, best with {option('time_column')}"
        )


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
