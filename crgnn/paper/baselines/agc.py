"""Adaptive Graph Convolution (Zhang et al. 2019), from its definition."""

import math

import numpy as np
from sklearn.cluster import KMeans
from sklearn.utils.extmath import randomized_svd

from crgnn import ops
from crgnn.graph import Graph

MOST_STEPS = 60


def embed(graph: Graph) -> np.ndarray:
    """The leading eigenvectors of X Xᵀ, one for each class, where X is filtered by (I + Â) / 2.

    The filter is applied again for as long as the clusters of those vectors get tighter.
    """
    assert graph.labels is not None
    k = int(graph.labels.max()) + 1
    x, tightest = graph.feature_tensor(dense=True), math.inf
    for _ in range(MOST_STEPS):
        x = ops.spmm(graph.adjacency, x).add_(x).div_(2)  # type: ignore[arg-type]
        vectors = randomized_svd(x.numpy(), k, n_iter=4, random_state=0)[0]
        clusters = KMeans(k, n_init=10, random_state=0).fit_predict(vectors)
        members = (x.numpy()[clusters == cluster] for cluster in range(k))
        spread = sum(m.var(axis=0, ddof=1).sum() for m in members if len(m) > 1)
        if spread > tightest:
            break
        tightest, best = spread, vectors
    return best
