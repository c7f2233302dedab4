"""How far to trust the edges, from a graph's edges and features alone."""

import numpy as np

from crgnn.features.evidence import SAMPLED_EDGES, sampled_edges
from crgnn.graph import Graph

_LEADING_COMPONENTS = 8
# The own part is this many times as long if no component agrees, or if the leading ones do not.
_IF_NONE_AGREES, _IF_DISTRUSTED = 2, 4


def edge_agreement(graph: Graph) -> np.ndarray:
    """The correlation between an edge's ends, in each column of the features."""
    edges, x = graph.topology.incoming, np.asarray(graph.features)
    if not edges.nnz:
        return np.zeros(x.shape[1])
    ends = [x[end] for end in sampled_edges(edges)]
    left, right = (end - end.mean(axis=0) for end in ends)
    both, *squares = (
        np.einsum("ij,ij->j", *pair) for pair in ((left, right), (left, left), (right, right))
    )
    return both / np.maximum(np.sqrt(squares).prod(axis=0), 1e-12)


def trust_in_edges(reduced: Graph, columns: int) -> tuple[np.ndarray, float]:
    """From 0 to 1 for the first principal components, and by how much to lengthen the own part.

    Where neighbours are no more alike than strangers, an average over them erases what a node says
    of itself. Such a component is left unsmoothed, and the own part gains on the encoder's.
    """
    agreement, error = edge_agreement(reduced), (reduced.num_edges or 1) ** -0.5
    overall = float(_ramp(agreement[:_LEADING_COMPONENTS].max(), max(0.03, 3 * error), 0.12))
    overall = max(overall, _by_weight_of_numbers(agreement, reduced))
    trust = overall * _ramp(agreement[:columns], max(0.01, 2 * error), 0.03)
    doubt = float(1 - trust.mean()) if len(trust) else 0
    return trust, max(_IF_NONE_AGREES**doubt, _IF_DISTRUSTED ** (1 - overall))


def _by_weight_of_numbers(agreement: np.ndarray, graph: Graph) -> float:
    """A likeness too faint to show along one edge adds up over hundreds of neighbours."""
    draws = len(agreement) * min(graph.num_edges or 1, SAMPLED_EDGES)
    degree = graph.topology.incoming.nnz / graph.num_nodes
    return float(_ramp((agreement.mean() - 4 * draws**-0.5) * degree, 0.25, 0.25))


def _ramp(agreement: np.ndarray, chance: float, length: float) -> np.ndarray:
    """0 up to the agreement that chance gives, and 1 from `length` above it."""
    return np.clip((agreement - chance) / length, 0, 1)
