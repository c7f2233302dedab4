"""Classification and clustering under the paper's protocol. Scores are in %, one for each split."""

import copy
from collections.abc import Callable

import numpy as np
from sklearn.decomposition import PCA

from crgnn.graph import Graph
from crgnn.tasks import cluster, linear_probe
from crgnn.tasks.probe import labelled_split, random_split

Scores = dict[str, list[float]]

SPLITS = 5
_K_MEANS_SEEDS = 5
_PCA_WIDTH = 32


def each_split(graph: Graph) -> list[Graph]:
    """The graph with its public split, or with each of five random ones."""
    assert graph.labels is not None
    graphs = []
    for seed in range(1 if graph.split else SPLITS):
        graphs.append(copy.copy(graph))
        graphs[-1].split = labelled_split(
            graph.split or random_split(graph.labels, seed), graph.labels
        )
    return graphs


def fixed_probe(z: np.ndarray, graph: Graph) -> Scores:
    return {"accuracy": [100 * linear_probe(z, g, Cs=[1]).test for g in each_split(graph)]}


def tuned_probe(z: np.ndarray, graph: Graph) -> Scores:
    return {"tuned": [100 * linear_probe(z, g).test for g in each_split(graph)]}


def supervised(predict: Callable[[Graph], np.ndarray], graph: Graph) -> Scores:
    accuracies = []
    for g in each_split(graph):
        assert g.split is not None
        right = predict(g).argmax(axis=1) == g.labels
        accuracies.append(100 * float(right[g.split.test].mean()))
    return {"accuracy": accuracies}


def k_means(z: np.ndarray, graph: Graph) -> Scores:
    """The mean over five k-means seeds, with one cluster for each class."""
    assert graph.labels is not None
    k, scores = int(graph.labels.max()) + 1, {}
    reduced = PCA(min(_PCA_WIDTH, z.shape[1]), random_state=0).fit_transform(z)
    for suffix, points in (("", z), ("_pca", reduced)):
        results = [cluster(points, graph, k=k, random_state=s) for s in range(_K_MEANS_SEEDS)]
        means = np.array([(r.accuracy, r.nmi, r.macro_f1) for r in results]).mean(axis=0)
        for metric, mean in zip(("match", "nmi", "f1"), means, strict=True):
            scores[metric + suffix] = [100 * float(mean)]
    return scores
