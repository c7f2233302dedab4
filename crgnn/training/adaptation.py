"""How far to trust the edges, from a graph's edges and features alone."""

from dataclasses import replace

import numpy as np

from crgnn.graph import Graph
from crgnn.training.settings import Settings

_LEADING_COMPONENTS = 8
_SAMPLED_EDGES = 1 << 18
# The edges get no trust up to the first agreement, and all of it from the second.
_CHANCE, _CLEAR = 0.03, 0.15
_DISTRUSTED_OWN_WEIGHT = 3.0


def edge_agreement(graph: Graph) -> float:
    """The highest correlation between an edge's ends, over the first columns of the features."""
    edges = graph._incoming
    places = np.arange(0, edges.nnz, -(-edges.nnz // _SAMPLED_EDGES) or 1)
    if not len(places):
        return 0
    x = np.asarray(graph.features)[:, :_LEADING_COMPONENTS]
    ends = x[np.searchsorted(edges.indptr, places, "right") - 1], x[edges.indices[places]]
    left, right = (end - end.mean(axis=0, dtype=np.float64) for end in ends)
    spreads = np.sqrt((left**2).sum(axis=0) * (right**2).sum(axis=0))
    return float(((left * right).sum(axis=0) / np.maximum(spreads, 1e-12)).max())


def adapted(settings: Settings, reduced: Graph) -> Settings:
    """For a graph whose features are principal components.

    Where neighbours are no more alike than strangers, an average over them erases what a node says
    of itself. Its own part is then left unsmoothed, and outweighs the encoder's.
    """
    trust = float(np.clip((edge_agreement(reduced) - _CHANCE) / (_CLEAR - _CHANCE), 0, 1))
    return replace(
        settings,
        components=min(settings.components, reduced.num_features),
        own_features=min(settings.own_features, reduced.num_features),
        own_smoothing=tuple(w * trust**hop for hop, w in enumerate(settings.own_smoothing)),
        own_weight=settings.own_weight**trust * _DISTRUSTED_OWN_WEIGHT ** (1 - trust),
    )
