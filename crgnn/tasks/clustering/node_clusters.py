"""Groups of similar nodes."""

import math
import operator
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from crgnn.graph.matrices import as_dense
from crgnn.runtime.devices import without_autocast
from crgnn.runtime.memory import require_memory
from crgnn.runtime.progress import lasting
from crgnn.tasks.clustering.communities import find_communities
from crgnn.tasks.clustering.descriptions import ClusterDescription, describe
from crgnn.tasks.clustering.geometry import Silhouettes, principal_components
from crgnn.tasks.clustering.k_means import k_means
from crgnn.tasks.task_nodes import TaskNodes, placed, task_inputs
from crgnn.wording import listed, option, quoted

METHODS = ("auto", "kmeans", "communities", "broad")
_CANDIDATES = (*range(2, 13), 14, 16, 20, 25, 32, 40, 50)
_SAMPLED_NODES = 3000
_STARTS, _COMPONENTS = 10, 64  # Or twice k components, if that is more.
_AS_GOOD = 0.005  # Silhouettes this close differ by chance, and the larger k then tells more.
_FINE_K, _FEWEST_IN_FINE = 200, 5
# The silhouette of that many clusters, as a share of the best candidate's, from which communities
# are chosen. They see features only through the weights, so a graph with features needs more.
_FINE_SHARE, _FINE_SHARE_WITH_FEATURES = 0.5, 1.15
_MOST_AMI_TERMS = 10**8


@dataclass(eq=False)
class Clustering:
    """What `cluster` found. Scores are in [0, 1], on the labelled nodes, or None without labels.

    Attributes:
        clusters: each node's cluster, numbered from 0 by falling size.
        k: the number of clusters.
        accuracy: the accuracy under the best one-to-one match of clusters and classes.
        nmi: the normalised mutual information of clusters and classes.
        macro_f1: the mean of the classes' F1, under the same match.
    """

    clusters: np.ndarray
    k: int
    accuracy: float | None = None
    nmi: float | None = None
    macro_f1: float | None = None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.clusters, self.k, self.accuracy, self.nmi, self.macro_f1))


@dataclass(eq=False)
class DetailedClustering(Clustering):
    """A `Clustering` and how it was made. It unpacks as the five attributes of a `Clustering`.

    Attributes:
        method: "kmeans", "communities" or "broad".
        resolution: That of the communities, or None.
        at_limit: Whether k was chosen, and is the most that k-means tries.
        ami: The mutual information with the labels, adjusted for chance, since NMI grows with the
            number of clusters. None without labels, or if it would take minutes.
        caveats: Why the scores may be false, such as vectors that could not be checked for leaks.
    """

    method: str = "kmeans"
    resolution: float | None = None
    at_limit: bool = False
    ami: float | None = None
    caveats: list[str] = field(default_factory=list)
    _nodes: TaskNodes = field(repr=False, kw_only=True)
    _z: np.ndarray = field(repr=False, kw_only=True)

    def describe(self) -> list[ClusterDescription]:
        """Says what each cluster is.

        Returns:
            Each cluster's size, its most central members, and the columns, words, summaries of
            rows or known labels that set it apart. `pandas.DataFrame` takes the list.
        """
        return describe(self._z, self._nodes, self.clusters)

    def to_frame(self) -> Any:
        """Each node's `cluster`, indexed by id."""
        return self._nodes.frame({"cluster": self.clusters})


def cluster(
    z: Any,
    labels: Any = None,
    *,
    k: int | None = None,
    method: str = "auto",
    resolution: float | None = None,
    type: str | None = None,
    random_state: int | None = 0,
    device: str | torch.device = "auto",
) -> DetailedClustering:
    """Groups the nodes, by k-means on the vectors or as communities of the graph.

    Args:
        z: The nodes' vectors, one a row: an array, or a data frame indexed by id.
        labels: The graph, which communities need for its edges, or a label for each node as for
            `classify`. Labels only score the result, and choose nothing.
        k: Runs k-means with this many clusters. Otherwise k-means takes the k from 2 to 50 with
            the best silhouette on a sample, and warns if that is 50.
        method: "kmeans"; "communities", for groups with many edges inside, weighted by the vectors;
            "broad", for a few large communities; or "auto", which takes communities if the vectors
            form many small groups, and broad ones if those communities form groups in turn.
        resolution: Finds communities at this resolution. A higher one gives smaller communities.
            By default the map equation chooses it, and it is 0.5 for broad ones.
        type: With the graph, groups only the nodes `graph.nodes_of_type(type)`.
        random_state: The random seed.
        device: Where to compute, as in `Embedder`.

    Returns:
        Each node's cluster, their number and, given labels, the scores. Accuracy and F1 are under
        the best one-to-one match of clusters and classes.
    """
    (labels, device), rng = placed(labels, device), np.random.default_rng(random_state)
    whole, nodes = task_inputs(z, labels, type)
    z, found = nodes.rows(whole := as_dense(whole)), nodes.labels
    method, at_limit = check_method(method, k, resolution, len(z)), False
    require_memory("clustering", 2 * z.nbytes)
    with lasting("clustering"), without_autocast(device):
        has_features, are_many = bool(nodes.graph and nodes.graph.num_features), method != "kmeans"
        if k is None and method in ("auto", "kmeans"):
            k, are_many = _choose_k(z, nodes, method == "auto", rng, device)
            at_limit = k == _CANDIDATES[-1]
        if are_many:
            if not nodes.graph:
                raise TypeError("communities need the graph in place of the labels")
            how = method, resolution, rng
            numbers, taken, resolution = find_communities(whole, nodes.graph, *how)
            # k-means finds broad groups better, where it has features to go by.
            method = "kmeans" if (method, taken) == ("auto", "broad") and has_features else taken
        if are_many and method != "kmeans":
            present, clusters = np.unique(nodes.rows(numbers), return_inverse=True)
            k, at_limit = len(present), False
        else:
            method, k, resolution = "kmeans", operator.index(k or 1), None
            x = principal_components(z, max(_COMPONENTS, 2 * k), device)
            clusters = k_means(x, k, _STARTS, rng, device)
    if at_limit:
        advice = f"pass a larger {option('k')}, or {option('method', 'communities')}"
        message = f"the choice of k stopped at its limit of {k}, and there may be more clusters"
        warnings.warn(f"{message}: {advice}", RuntimeWarning, stacklevel=2)
    clusters = np.argsort(np.argsort(-np.bincount(clusters, minlength=k), kind="stable"))[clusters]
    # Nodes with several labels are not scored.
    scores = cluster_scores(clusters, found.numbers) if found and found.numbers.max() >= 0 else {}
    scores |= {"caveats": nodes.caveats} if scores else {}
    scores |= {"method": method, "resolution": resolution, "at_limit": at_limit}
    return DetailedClustering(clusters, k, **scores, _nodes=nodes, _z=z)


def check_method(method: str, k: int | None, resolution: float | None, num_nodes: int) -> str:
    """The method that these arguments mean. Raises what `cluster` would, without any vectors."""
    if (name := str(method).lower().replace("-", "")) not in METHODS:
        raise ValueError(f"the method must be one of {listed(METHODS)}, not {quoted(method)}")
    communities = name in ("communities", "broad") or resolution is not None
    if communities and (name == "kmeans" or k is not None):
        uses = f"{option('k')} is for k-means, and {option('resolution')} is for communities"
        raise ValueError(uses)
    if resolution is not None and not 0 < resolution < math.inf:
        raise ValueError(f"the resolution must be a number above 0, not {resolution}")
    if communities:
        return "broad" if name == "broad" else "communities"
    if k is None and num_nodes < 3:
        raise ValueError(f"choosing k needs at least 3 nodes, not {num_nodes}")
    if k is not None and not 1 <= k <= num_nodes:
        raise ValueError(f"k must be from 1 to the number of nodes, {num_nodes:,}, not {k}")
    return name if k is None else "kmeans"


def _choose_k(
    z: np.ndarray, nodes: TaskNodes, auto: bool, rng: np.random.Generator, device: torch.device
) -> tuple[int, bool]:
    """By the silhouette of a sample. With `auto`, also whether there are many small groups."""
    z = z[rng.permutation(len(z))[:_SAMPLED_NODES]] + 0  # Now −0 has the bytes of 0.
    distinct, silhouettes = len({row.tobytes() for row in z}), Silhouettes(z, device)
    x = principal_components(z, _COMPONENTS, device)

    def silhouette(k: int, starts: int = 3) -> float:
        return silhouettes.of(k_means(x, k, starts, rng, device))

    tried = [(k, silhouette(k)) for k in _CANDIDATES if k <= min(distinct, max(2, len(z) // 2))]
    k, best = max(tried, key=operator.itemgetter(1), default=(1, -1))
    k = max([k, *(own for own, score in tried[:-1] if score > best - _AS_GOOD)])
    many, graph = min(_FINE_K, distinct // _FEWEST_IN_FINE), nodes.graph
    if not auto or not graph or many <= _CANDIDATES[-1]:
        return k, False
    has_edges = np.median(nodes.rows(np.diff(graph.topology.undirected.indptr))) > 0
    share = _FINE_SHARE_WITH_FEATURES if graph.num_features else _FINE_SHARE
    return k, bool(has_edges and silhouette(many, starts=1) >= share * best)


def cluster_scores(clusters: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    # Their import takes a second, which a graph without labels is spared.
    from scipy.optimize import linear_sum_assignment
    from sklearn import metrics

    y, given = labels[labels >= 0], clusters[labels >= 0]
    require_memory("matching clusters and classes", 16 * int(given.max() + 1) * len(np.unique(y)))
    counts = metrics.cluster.contingency_matrix(y, given)
    classes, matches = linear_sum_assignment(counts, maximize=True)
    right = counts[classes, matches]
    f1 = 2 * right / (counts.sum(axis=1)[classes] + counts.sum(axis=0)[matches])
    scores = {"accuracy": right.sum() / len(y), "macro_f1": f1.sum() / len(counts)}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")
        scores["nmi"] = metrics.normalized_mutual_info_score(y, given)
        if len(y) * min(counts.shape) <= _MOST_AMI_TERMS:
            scores["ami"] = metrics.adjusted_mutual_info_score(y, given)
    return {name: float(score) for name, score in scores.items()}
