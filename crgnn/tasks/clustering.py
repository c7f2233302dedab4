"""Groups of similar nodes."""

import logging
import math
import operator
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import (
    adjusted_mutual_info_score,
    normalized_mutual_info_score,
    pairwise_distances,
    silhouette_score,
)
from sklearn.metrics.cluster import contingency_matrix

from crgnn.graph import Graph, chosen_nodes
from crgnn.graph.matrices import as_dense
from crgnn.runtime.memory import require_memory
from crgnn.tasks.communities import find_communities
from crgnn.tasks.frames import ByNode, in_node_order
from crgnn.tasks.labels import numbered_labels, rows_of_type
from crgnn.wording import listed, option, quoted

_log = logging.getLogger(__name__)
METHODS = ("auto", "kmeans", "communities")
_CANDIDATES = (*range(2, 13), 14, 16, 20, 25, 32, 40, 50)
_SAMPLED_NODES = 3000
_RESTARTS = 10
_FINE_K, _FEWEST_IN_FINE = 200, 5
# The silhouette of that many clusters, as a share of the best candidate's, from which communities
# are chosen. They see features only through the weights, so a graph with features needs more.
_FINE_SHARE, _FINE_SHARE_WITH_FEATURES = 0.5, 1.1
_MOST_AMI_TERMS = 10**8
_SLOW_VALUES = 10**8  # Nodes × width × clusters.


class Clustering(NamedTuple):
    """What `cluster` found. Scores are in [0, 1], on the labelled nodes, or None without labels.

    Attributes:
        clusters: each node's cluster, numbered from 0 by falling size.
        k: the number of clusters.
        accuracy: the accuracy under the best one-to-one match of clusters and classes.
        nmi: the normalised mutual information of clusters and classes.
        macro_f1: the mean of the classes' F1, under the same match.
    """

    clusters: np.ndarray  # Each node's, numbered from 0 by falling size.
    k: int
    accuracy: float | None = None
    nmi: float | None = None
    macro_f1: float | None = None


class DetailedClustering(Clustering, ByNode):
    """A `Clustering`, which still unpacks into five, and how it was made.

    Attributes:
        method: "kmeans" or "communities".
        resolution: That of the communities, or None.
        at_limit: Whether k was chosen, and is the most that k-means tries.
        ami: The mutual information with the labels, adjusted for chance, since NMI grows with the
            number of clusters. None without labels, or if it would take minutes.
    """

    method: str = "kmeans"
    resolution: float | None = None
    at_limit: bool = False
    ami: float | None = None

    def to_frame(self) -> Any:
        """Each node's `cluster`, indexed by id."""
        return self._frame({"cluster": self.clusters})


def cluster(
    z: Any,
    labels: Any = None,
    *,
    k: int | None = None,
    method: str = "auto",
    resolution: float | None = None,
    type: str | None = None,
    random_state: int | None = 0,
) -> DetailedClustering:
    """Groups the nodes, by k-means on the vectors or as communities of the graph.

    Args:
        z: The nodes' vectors, one a row: an array, or a data frame indexed by id.
        labels: The graph, which communities need for its edges, or a label for each node as for
            `classify`. Labels only score the result, and choose nothing.
        k: Runs k-means with this many clusters. Otherwise k-means takes the k from 2 to 50 with
            the best silhouette on a sample, and warns if that is 50.
        method: "kmeans"; "communities", for Leiden's method on the edges weighted by the vectors;
            or "auto", which takes communities if the vectors form many small groups.
        resolution: Finds communities at this resolution. A higher one gives smaller communities.
            By default the map equation chooses it.
        type: With the graph, groups only the nodes `graph.nodes_of_type(type)`.
        random_state: The random seed.

    Returns:
        Each node's cluster, their number and, given labels, the scores. Accuracy and F1 are under
        the best one-to-one match of clusters and classes.
    """
    given, graph = (z, labels), labels if isinstance(labels, Graph) else None
    whole = as_dense(in_node_order(z, graph))
    z, labels = rows_of_type(whole if graph else z, labels, type)
    z = as_dense(z)
    found = numbered_labels(labels, len(z))
    method = check_method(method, k, resolution, len(z))
    if z.ndim != 2 or not z.shape[1] or not np.isfinite([whole.min(), whole.max()]).all():
        raise ValueError("z must be a matrix of finite numbers, with a row for each node")
    if method == "communities" and graph is None:
        raise TypeError("communities need the graph in place of the labels")
    require_memory("clustering", 2 * z.nbytes)
    at_limit = False
    if k is None and method != "communities":
        sample = _Sample(z, random_state)
        k, silhouette = sample.best_k()
        at_limit = k == _CANDIDATES[-1]
        if method == "auto" and graph and _suits_communities(graph, type, sample, silhouette):
            method = "communities"
    if graph and method == "communities":
        numbers, resolution = find_communities(whole, graph, resolution, random_state)
        present, clusters = np.unique(numbers[chosen_nodes(graph, type)], return_inverse=True)
        k, at_limit = len(present), False
    else:
        assert k is not None
        method, k = "kmeans", operator.index(k)
        if at_limit:
            warnings.warn(
                f"the choice of k stopped at its limit of {k}, and there may be more clusters: "
                f"pass a larger {option('k')}, or {option('method', 'communities')}",
                RuntimeWarning,
                stacklevel=2,
            )
        if z.size * k > _SLOW_VALUES:
            _log.info("k-means with %d clusters, from %d starts", k, _RESTARTS)
        clusters = KMeans(k, n_init=_RESTARTS, random_state=random_state).fit_predict(z)
    clusters = np.argsort(np.argsort(-np.bincount(clusters, minlength=k), kind="stable"))[clusters]
    result = DetailedClustering(clusters, k)
    if found and found.numbers.max() >= 0:  # Nodes with several labels are not scored.
        result = _scored(clusters, k, found.numbers)
    result.method, result.resolution, result.at_limit = method, resolution, at_limit
    return result.of_nodes(*given, type)


def check_method(method: str, k: int | None, resolution: float | None, num_nodes: int) -> str:
    """The method that these arguments mean. Raises what `cluster` would, without any vectors."""
    if (name := str(method).lower().replace("-", "")) not in METHODS:
        raise ValueError(f"the method must be one of {listed(METHODS)}, not {quoted(method)}")
    if k is not None and (name == "communities" or resolution is not None):
        raise ValueError(
            f"{option('k')} is for k-means, and {option('resolution')} for communities"
        )
    if resolution is not None and name == "kmeans":
        raise ValueError(
            f"{option('resolution')} is for communities, and {option('k')} for k-means"
        )
    if resolution is not None and not 0 < resolution < math.inf:
        raise ValueError(f"the resolution must be a number above 0, not {resolution}")
    if resolution is not None or name == "communities":
        return "communities"
    if k is None and num_nodes < 3:
        raise ValueError(f"choosing k needs at least 3 nodes, not {num_nodes}")
    if k is not None and not 1 <= k <= num_nodes:
        raise ValueError(f"k must be from 1 to the number of nodes, {num_nodes:,}, not {k}")
    return name if k is None else "kmeans"


class _Sample:
    """Some of the vectors, on which numbers of clusters are tried."""

    def __init__(self, z: np.ndarray, random_state: int | None) -> None:
        self.z = z[np.random.default_rng(random_state).permutation(len(z))[:_SAMPLED_NODES]]
        self.distinct = len(np.unique(self.z, axis=0))
        self._distances, self._random_state = pairwise_distances(self.z), random_state

    def silhouette(self, k: int, starts: int = 3) -> float:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            clusters = KMeans(k, n_init=starts, random_state=self._random_state).fit_predict(self.z)
        apart = len(set(clusters)) > 1
        return silhouette_score(self._distances, clusters, metric="precomputed") if apart else -1

    def best_k(self) -> tuple[int, float]:
        """And its silhouette."""
        possible = [k for k in _CANDIDATES if k <= min(self.distinct, max(2, len(self.z) // 2))]
        if self.z.size * sum(possible) > _SLOW_VALUES:
            _log.info("trying k from 2 to %d on %s nodes", possible[-1], f"{len(self.z):,}")
        tried = ((k, self.silhouette(k)) for k in possible)
        return max(tried, key=operator.itemgetter(1), default=(1, -1))


def _suits_communities(graph: Graph, type_name: str | None, sample: _Sample, best: float) -> bool:
    """Whether far more clusters than k-means tries would also fit the vectors."""
    k = min(_FINE_K, sample.distinct // _FEWEST_IN_FINE)
    degrees = np.diff(graph.topology.undirected.indptr)[chosen_nodes(graph, type_name)]
    if k <= _CANDIDATES[-1] or not np.median(degrees):
        return False
    share = _FINE_SHARE_WITH_FEATURES if graph.num_features else _FINE_SHARE
    return sample.silhouette(k, starts=1) >= share * best


def _scored(clusters: np.ndarray, k: int, labels: np.ndarray) -> DetailedClustering:
    truth, given = labels[labels >= 0], clusters[labels >= 0]
    require_memory("matching clusters and classes", 16 * k * len(np.unique(truth)))
    counts = contingency_matrix(truth, given)
    classes, matches = linear_sum_assignment(counts, maximize=True)
    right = counts[classes, matches]
    f1 = 2 * right / (counts.sum(axis=1)[classes] + counts.sum(axis=0)[matches])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")
        nmi = float(normalized_mutual_info_score(truth, given))
        result = DetailedClustering(
            clusters, k, float(right.sum() / len(truth)), nmi, float(f1.sum() / len(counts))
        )
        if len(truth) * min(counts.shape) <= _MOST_AMI_TERMS:
            result.ami = float(adjusted_mutual_info_score(truth, given))
    return result
