"""Groups of similar nodes."""

import operator
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import normalized_mutual_info_score, pairwise_distances, silhouette_score
from sklearn.metrics.cluster import contingency_matrix

from crgnn.runtime.memory import require_memory
from crgnn.tasks.labels import numbered_labels, rows_of_type

_CANDIDATES = (*range(2, 13), 14, 16, 20, 25, 32, 40, 50)
_SAMPLED_NODES = 3000
_RESTARTS = 10


class Clustering(NamedTuple):
    """The scores are in [0, 1], on the labelled nodes; None without labels."""

    clusters: np.ndarray  # Each node's, numbered from 0 by falling size.
    k: int
    accuracy: float | None = None
    nmi: float | None = None
    macro_f1: float | None = None


def cluster(
    z: Any,
    labels: Any = None,
    *,
    k: int | None = None,
    type: str | None = None,
    random_state: int | None = 0,
) -> Clustering:
    """k-means on z. Without k, it tries 18 from 2 to 50 for the best silhouette on a sample.

    `labels`, as for `classify`, only score the result. Accuracy and F1 are under the best
    one-to-one match of clusters and classes. With the graph and a `type`, it groups the nodes
    `graph.nodes_of_type(type)`.
    """
    z, labels = rows_of_type(np.asarray(z), labels, type)
    found = numbered_labels(labels, len(z))
    check_k(k, len(z))
    require_memory("clustering", 2 * z.nbytes)
    k = _choose_k(z, random_state) if k is None else operator.index(k)
    clusters = KMeans(k, n_init=_RESTARTS, random_state=random_state).fit_predict(z)
    clusters = np.argsort(np.argsort(-np.bincount(clusters, minlength=k), kind="stable"))[clusters]
    if found is None:
        return Clustering(clusters, k)
    truth, given = found.numbers[found.numbers >= 0], clusters[found.numbers >= 0]
    require_memory("matching clusters and classes", 16 * k * len(found.classes))
    counts = contingency_matrix(truth, given)
    classes, matches = linear_sum_assignment(counts, maximize=True)
    right = counts[classes, matches]
    f1 = 2 * right / (counts.sum(axis=1)[classes] + counts.sum(axis=0)[matches])
    nmi = float(normalized_mutual_info_score(truth, given))
    return Clustering(
        clusters, k, float(right.sum() / len(truth)), nmi, float(f1.sum() / len(counts))
    )


def check_k(k: int | None, num_nodes: int) -> None:
    if k is None and num_nodes < 3:
        raise ValueError(f"choosing k needs at least 3 nodes, not {num_nodes}")
    if k is not None and not 1 <= k <= num_nodes:
        raise ValueError(f"k must be from 1 to the number of nodes, {num_nodes:,}, not {k}")


def _choose_k(z: np.ndarray, random_state: int | None) -> int:
    sample = z[np.random.default_rng(random_state).permutation(len(z))[:_SAMPLED_NODES]]
    distances, distinct = pairwise_distances(sample), len(np.unique(sample, axis=0))

    def silhouette(k: int) -> float:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            clusters = KMeans(k, n_init=3, random_state=random_state).fit_predict(sample)
        apart = len(set(clusters)) > 1
        return silhouette_score(distances, clusters, metric="precomputed") if apart else -1

    possible = [k for k in _CANDIDATES if k <= min(distinct, max(2, len(sample) // 2))]
    return max(possible, key=silhouette, default=1)
