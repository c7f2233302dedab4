"""A few words on why each link was suggested."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.features.structural import are_uninformative
from crgnn.graph import Graph
from crgnn.graph.indices import rows_in
from crgnn.optional import is_instance
from crgnn.tasks.linking.link_edges import Edges, RelationName
from crgnn.tasks.linking.link_lists import Links
from crgnn.tasks.linking.sparse_rows import blocks, scaled, spans, values_at
from crgnn.tasks.linking.walks import nearest_neighbours
from crgnn.wording import counted

_NAMED = 3
_PAIRS_A_BLOCK = 1 << 14
_POPULAR = 0.99  # The quantile of the targets' degrees from which one counts as popular.


def explain_links(
    links: Links, graph: Graph, *, names: Any = None, relation: RelationName = None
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

    Returns:
        A few words for each row of `links`.
    """
    if is_instance(names, "pandas", "Series"):
        names = names.iloc[rows_in(names.index, graph)]
    names = np.asarray(graph.ids if names is None else names)
    if names.shape != (graph.num_nodes,):
        raise ValueError(f"names of shape {names.shape} do not fit {graph.num_nodes} nodes")
    edges = Edges.of(graph, links.relation if relation is None else relation)
    partners, neighbours = edges.partners, edges.neighbours
    transposed = sp.csr_array(partners.T)
    rare_first = scaled(neighbours, None, 1 / np.diff(neighbours.indptr).clip(min=1))
    reasons = np.full(len(links.nodes), "", object)
    pairs = np.stack([links.nodes, links.partners])
    reasons[values_at(neighbours, *pairs) > 0] = "already linked by another relation"
    if not edges.bipartite:
        reasons[values_at(transposed, *pairs) > 0] = "already links back"
    reasons[values_at(partners, *pairs) > 0] = "an earlier partner"

    def explain(left: sp.csr_array, right: sp.csr_array, wording: str) -> None:
        unexplained = np.flatnonzero(reasons == "")
        for at in blocks(len(unexplained), _PAIRS_A_BLOCK):
            rows = unexplained[at]
            for row, count, best in _shared(left, right, pairs[:, rows]):
                named = "; ".join(map(str, names[best]))
                reasons[rows[row]] = wording.format(counted(count, "neighbour"), named)

    explain(rare_first, neighbours, "shares {0}: {1}")
    explain(partners, nearest_neighbours(transposed, partners), "like its partners: {1}")
    explain(nearest_neighbours(partners, transposed), transposed, "a partner of nodes like it: {1}")
    rest, popularity = reasons == "", edges.popularity
    has_features = not all(map(are_uninformative, graph.node_data.matrices))
    reasons[rest] = "suits its features" if has_features else "no direct evidence"
    least = max(2, np.quantile(popularity[edges.targets], _POPULAR))
    for row in np.flatnonzero(rest & (popularity[links.partners] >= least)):
        reasons[row] = f"popular: {counted(popularity[links.partners[row]], 'edge')}"
    return reasons


def _shared(
    left: sp.csr_array, right: sp.csr_array, pairs: np.ndarray
) -> list[tuple[int, int, np.ndarray]]:
    """For each pair whose rows share columns: its place, their number, and the weightiest."""
    lengths = np.stack(
        [m.indptr[e + 1] - m.indptr[e] for m, e in zip((left, right), pairs, strict=True)]
    )
    found = []
    for side, (walked, searched) in enumerate(((left, right), (right, left))):
        rows, places = spans(lengths[side] * (lengths.argmin(axis=0) == side))
        entries = walked.indptr[pairs[side, rows]] + places
        columns = walked.indices[entries]
        weights = walked.data[entries] * values_at(searched, pairs[1 - side, rows], columns)
        rows, columns, weights = (x[weights > 0] for x in (rows, columns, weights))
        columns = columns[np.lexsort((-weights, rows))]
        groups = np.unique(rows, return_index=True, return_counts=True)
        for row, start, count in zip(*groups, strict=True):
            found.append((row, count, columns[start : start + min(count, _NAMED)]))
    return found
