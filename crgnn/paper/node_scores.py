"""Classification and clustering under the paper's protocol. Scores are in %, one for each split."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier

from crgnn.graph import Graph, changed
from crgnn.tasks import cluster, linear_probe
from crgnn.tasks.probe import labelled_split, random_split

Scores = dict[str, list[float]]

SPLITS = 5
_K_MEANS_SEEDS = 5
_PCA_WIDTH = 32
_CS = (0.1, 1, 10, 100)


def each_split(graph: Graph) -> list[Graph]:
    """The graph with each split of its own protocol, its public split, or five random ones."""
    assert graph.labels is not None
    if splits := getattr(graph, "splits", None):
        return [changed(graph, split=split) for split in splits]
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


def ranking_probe(z: np.ndarray, graph: Graph) -> Scores:
    """How well the last class is ranked above the others."""
    assert graph.labels is not None
    measures = {"auc": roc_auc_score, "ap": average_precision_score}
    return _tuned(z, graph, graph.labels == graph.labels.max(), LogisticRegression, measures)


def several_labels_probe(z: np.ndarray, graph: Graph) -> Scores:
    """Micro-F1, where a node gets as many labels as it has."""

    def micro_f1(truth: np.ndarray, scores: np.ndarray) -> float:
        places = (-scores).argsort(axis=1).argsort(axis=1)
        return float(truth[places < truth.sum(axis=1, keepdims=True)].mean())

    def classifier(**options: Any) -> Any:
        return OneVsRestClassifier(LogisticRegression(**options))

    assert graph.labels is not None
    return _tuned(z, graph, graph.labels, classifier, {"micro-f1": micro_f1})


def _tuned(z: Any, graph: Graph, truth: np.ndarray, new: Any, measures: dict[str, Any]) -> Scores:
    """Each measure on the test nodes, with the C that is best by it on the validation nodes."""
    scores: Scores = {name: [] for name in measures}
    for g in each_split(graph):
        assert g.split is not None
        train, validation, test = g.split
        with warnings.catch_warnings(action="ignore"):  # Of the iterations, and of absent labels.
            probes = [new(C=C, max_iter=150).fit(z[train], truth[train]) for C in _CS]
        guesses = [probe.predict_proba(z) for probe in probes]
        guesses = [guess[:, 1] if truth.ndim == 1 else guess for guess in guesses]
        for name, measure in measures.items():
            best = np.argmax([measure(truth[validation], guess[validation]) for guess in guesses])
            scores[name].append(100 * float(measure(truth[test], guesses[best][test])))
    return scores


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
