"""A few words on why each link was suggested."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch

from crgnn.features.structural import are_uninformative
from crgnn.graph import Graph
from crgnn.graph.indices import rows_in
from crgnn.optional import is_instance
from crgnn.runtime.devices import choose_device
from crgnn.tasks.linking.link_edges import Edges, RelationName
from crgnn.tasks.linking.link_lists import Links
from crgnn.tasks.linking.sparse_rows import as_scipy, blocks, spans, values_at
from crgnn.tasks.linking.walks import nearest_neighbours
from crgnn.wording import counted

Namer = Callable[[np.ndarray], Iterable[Any]]  # From nodes to their names.

_NAMED = 3
_PAIRS_A_BLOCK = 1 << 14
_POPULAR = 0.99  # The quantile of the targets' degrees from which one counts as popular.


def explain_links(
    links: Links,
    graph: Graph,
    *,
    names: Any = None,
    relation: RelationName = None,
    device: str | torch.device = "auto",
) -> np.ndarray:
    """Gives, for each suggestion, the most direct evidence that the graph has for it.

    That is an edge the other way or of another relation; else shared neighbours; else partners of
    the node that are like the suggested one; else similar nodes that have it. The scorer weighs
    more than this.

    Args:
        links: the suggestions.
        graph: the graph that they were made for.
        names: a name for each node; by default its id. A Series is matched by id.
        relation: the kind of edge that was suggested; by default that of `links`.
        device: where the nearest neighbours are found, as in `Embedder`.

    Returns:
        A few words for each row of `links`.
    """
    spelled = names_of(graph, names)
    edges = Edges.of(graph.to(choose_device(device, graph.device)), relation or links.relation)
    return Evidence.of(edges).reasons(np.stack([links.nodes, links.partners]), spelled.__getitem__)


def names_of(graph: Graph, names: Any) -> np.ndarray:
    if is_instance(names, "pandas", "Series"):
        names = names.iloc[rows_in(names.index, graph)]
    names = np.asarray(graph.ids if names is None else names)
    if names.shape != (graph.num_nodes,):
        raise ValueError(f"names of shape {names.shape} do not fit {graph.num_nodes} nodes")
    return names


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that reasons are made of. A matrix is None if it equals the one before it."""

    partners: sp.csr_array
    transposed: sp.csr_array | None
    nearest_targets: sp.csr_array
    nearest_sources: sp.csr_array | None
    neighbours: sp.csr_array | None  # By any relation; None if those are the partners.
    bipartite: bool
    has_features: bool
    least_popular: float

    @classmethod
    def of(cls, edges: Edges) -> Self:
        partners, is_plain = edges.partners, edges.undirected and edges.others is None
        transposed = partners if edges.undirected else sp.csr_array(partners.T)
        rows = edges.operand(partners)
        columns = rows if edges.undirected else edges.operand(transposed)
        return cls(
            partners,
            None if edges.undirected else transposed,
            as_scipy(nearest_neighbours(columns, rows)[0]),
            None if edges.undirected else as_scipy(nearest_neighbours(rows, columns)[0]),
            None if is_plain else edges.neighbours,
            edges.bipartite,
            not all(map(are_uninformative, edges.graph.node_data.matrices)),
            max(2.0, float(np.quantile(edges.popularity[edges.targets], _POPULAR))),
        )

    def popularity(self, targets: np.ndarray) -> np.ndarray:
        return _lengths(_either(self.transposed, self.partners), targets)

    def reasons(
        self, pairs: np.ndarray, name: Namer, own: sp.csr_array | None = None
    ) -> np.ndarray:
        """The pairs' first nodes may be strangers to the graph, whose partners are `own`'s rows."""
        transposed, neighbours = (
            _either(m, self.partners) for m in (self.transposed, self.neighbours)
        )
        reasons = np.full(pairs.shape[1], "", object)

        def explain(
            left: sp.csr_array, right: sp.csr_array, wording: str, rare: bool = False
        ) -> None:
            unexplained = np.flatnonzero(reasons == "")
            for at in blocks(len(unexplained), _PAIRS_A_BLOCK):
                rows = unexplained[at]
                for row, count, best in _shared(left, right, pairs[:, rows], rare):
                    named = "; ".join(map(str, name(best)))
                    reasons[rows[row]] = wording.format(counted(count, "neighbour"), named)

        if own is None:
            reasons[values_at(neighbours, *pairs) > 0] = "already linked by another relation"
            if not self.bipartite:
                reasons[values_at(transposed, *pairs) > 0] = "already links back"
            reasons[values_at(self.partners, *pairs) > 0] = "an earlier partner"
        explain(_either(own, neighbours), neighbours, "shares {0}: {1}", rare=True)
        explain(_either(own, self.partners), self.nearest_targets, "like its partners: {1}")
        if own is None:
            nearest = _either(self.nearest_sources, self.nearest_targets)
            explain(nearest, transposed, "a partner of nodes like it: {1}")
        rest, popularity = reasons == "", self.popularity(pairs[1])
        reasons[rest] = (
            "suits its features" if self.has_features and own is None else "no direct evidence"
        )
        for row in np.flatnonzero(rest & (popularity >= self.least_popular)):
            reasons[row] = f"popular: {counted(popularity[row], 'edge')}"
        return reasons


def _either(matrix: sp.csr_array | None, otherwise: sp.csr_array) -> sp.csr_array:
    return otherwise if matrix is None else matrix


def _lengths(matrix: sp.csr_array, rows: np.ndarray) -> np.ndarray:
    return matrix.indptr[rows + 1] - matrix.indptr[rows]


def _shared(
    left: sp.csr_array, right: sp.csr_array, pairs: np.ndarray, rare_first: bool
) -> list[tuple[int, int, np.ndarray]]:
    """For each pair whose rows share columns: its place, their number, and the weightiest."""
    lengths = np.stack([_lengths(left, pairs[0]), _lengths(right, pairs[1])])
    found = []
    for side, (walked, searched) in enumerate(((left, right), (right, left))):
        rows, places = spans(lengths[side] * (lengths.argmin(axis=0) == side))
        entries = walked.indptr[pairs[side, rows]] + places
        columns = walked.indices[entries]
        weights = walked.data[entries] * values_at(searched, pairs[1 - side, rows], columns)
        rows, columns, weights = (x[weights > 0] for x in (rows, columns, weights))
        weights = weights / _lengths(right, columns).clip(min=1) if rare_first else weights
        columns = columns[np.lexsort((-weights, rows))]
        groups = np.unique(rows, return_index=True, return_counts=True)
        for row, start, count in zip(*groups, strict=True):
            found.append((row, count, columns[start : start + min(count, _NAMED)]))
    return found
