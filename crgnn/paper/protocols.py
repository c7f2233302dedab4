"""How the paper scores a method on each task. Scores are in %, one for each split."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.multiclass import OneVsRestClassifier
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

from crgnn.embedder import Embedder
from crgnn.graph import Graph, Split, changed
from crgnn.runtime.generators import seeded
from crgnn.tasks import EdgeSplit, fine_tune
from crgnn.tasks.clustering.node_clusters import cluster_scores
from crgnn.tasks.linking.link_evaluation import score_links
from crgnn.tasks.prediction.class_scores import top_labels_f1
from crgnn.tasks.probe import CS, labelled_split, random_split

Scores = dict[str, list[float]]

SPLITS = 5
_ITERATIONS = 150  # Of the probe. The limit is part of the paper's protocol.
_K_MEANS_SEEDS, _K_MEANS_STARTS, _PCA_WIDTH = 5, 10, 32
_HIDDEN, _BATCH, _RATE, _CHECKS, _STEPS_A_CHECK = 64, 512, 1e-3, 10, 30  # Of the link predictor.
_PRETRAINED_SHARE = 0.7
_FINE_TUNING_STEPS = 100  # Unless ten epochs are more.


def splits_of(graph: Graph) -> list[Split]:
    """Those of the graph's own protocol, or its public split, or five random ones."""
    assert graph.labels is not None
    if splits := getattr(graph, "splits", None):
        return splits
    drawn = (random_split(graph.labels, seed) for seed in range(SPLITS))
    splits = [graph.split] if graph.split else drawn
    return [labelled_split(split, graph.labels) for split in splits]


def probed(z: np.ndarray, graph: Graph, scorers: dict[str, Any], Cs: Any = CS) -> Scores:
    """Each scorer's test scores, with the C that it favours on the validation nodes."""
    y = graph.labels
    assert y is not None
    models = [LogisticRegression(C=C, max_iter=_ITERATIONS) for C in Cs]
    models = models if y.ndim == 1 else [OneVsRestClassifier(model) for model in models]
    scores: Scores = {name: [] for name in scorers}
    for split in splits_of(graph):
        train, validation, test = ((z[part], y[part]) for part in split)
        with warnings.catch_warnings(action="ignore"):  # Of the iterations, and of absent labels.
            fitted = [model.fit(*train) for model in models]
        for name, score in zip(scorers, map(get_scorer, scorers.values()), strict=True):
            best = np.argmax([score(model, *validation) for model in fitted])
            scores[name].append(100 * float(score(fitted[best], *test)))
    return scores


def _micro_f1(model: Any, z: np.ndarray, y: np.ndarray) -> float:
    return top_labels_f1(model.predict_proba(z), y)[0]


def k_means(z: np.ndarray, graph: Graph) -> Scores:
    """The mean over five seeds of scikit-learn's k-means, with one cluster for each class."""
    assert graph.labels is not None
    k, scores = int(graph.labels.max()) + 1, {}
    z = np.asarray(z, np.float32)
    reduced = PCA(min(_PCA_WIDTH, z.shape[1]), random_state=0).fit_transform(z)
    for suffix, points in (("", z), ("_pca", reduced)):
        models = (KMeans(k, n_init=_K_MEANS_STARTS, random_state=s) for s in range(_K_MEANS_SEEDS))
        results = [cluster_scores(model.fit_predict(points), graph.labels) for model in models]
        means = np.array([(r["accuracy"], r["nmi"], r["macro_f1"]) for r in results]).mean(axis=0)
        for metric, mean in zip(("match", "nmi", "f1"), means, strict=True):
            scores[metric + suffix] = [100 * float(mean)]
    return scores


# The tasks that read the vectors of the whole graph, so that one training serves them all.
NODE_TASKS: dict[str, Callable[..., Scores]] = {
    "fixed-probe": partial(probed, scorers={"accuracy": "accuracy"}, Cs=[1]),
    "tuned-probe": partial(probed, scorers={"tuned": "accuracy"}),
    "ranking-probe": partial(probed, scorers={"auc": "roc_auc", "ap": "average_precision"}),
    "multilabel-probe": partial(probed, scorers={"micro-f1": _micro_f1}),
    "k-means": k_means,
}


def supervised(predict: Callable[[Graph], np.ndarray], graph: Graph) -> Scores:
    def accuracy(split: Split) -> float:
        right = predict(changed(graph, split=split)).argmax(axis=1) == graph.labels
        return 100 * float(right[split.test].mean())

    return {"accuracy": list(map(accuracy, splits_of(graph)))}


def link_auc(z: np.ndarray, split: EdgeSplit) -> Scores:
    """The test AUC of the predictor that is best on the validation edges, and of the cosine.

    The paper trains a link predictor, and does not say which.
    """
    parts = (split.validation, split.validation_negatives), (split.test, split.test_negatives)
    results = []
    with seeded(0):
        for predict in _predictors(torch.tensor(z, dtype=torch.float32), split.train.edge_index):
            scores = [[predict(torch.from_numpy(p)).detach().numpy() for p in own] for own in parts]
            results.append([100 * score_links(edges, others, 1).auc for edges, others in scores])
    return {"auc": [max(results, key=lambda both: both[0])[1]], "cosine": [results[0][1]]}


def _predictors(z: Tensor, edges: Tensor) -> Iterator[Callable[[Tensor], Tensor]]:
    """The cosine, the dot product, then an MLP on the endpoints' product while it is trained."""
    unit = normalize(z)
    yield lambda pairs: unit[pairs].prod(dim=0).sum(dim=1)
    yield lambda pairs: z[pairs].prod(dim=0).sum(dim=1)
    inputs = z / z[edges[:, :_BATCH]].prod(dim=0).std().sqrt()
    mlp = torch.nn.Sequential(
        torch.nn.Linear(z.shape[1], _HIDDEN), torch.nn.ReLU(), torch.nn.Linear(_HIDDEN, 1)
    )

    def predict(pairs: Tensor) -> Tensor:
        return mlp(inputs[pairs[0]] * inputs[pairs[1]])[:, 0]

    optimizer = torch.optim.Adam(mlp.parameters(), _RATE)
    truth = (torch.arange(2 * _BATCH) < _BATCH).float()
    for _ in range(_CHECKS):
        for _ in range(_STEPS_A_CHECK):
            linked = edges[:, torch.randint(edges.shape[1], (_BATCH,))]
            pairs = torch.cat([linked, torch.randint(len(z), (2, _BATCH))], dim=1)
            optimizer.zero_grad()
            binary_cross_entropy_with_logits(predict(pairs), truth).backward()
            optimizer.step()
        yield predict


def fine_tuned(embedder: Embedder, name: str, graph: Graph, seed: int) -> Scores:
    """Table 6: pretrains on the early nodes, and fine-tunes on some of the later ones."""
    early = np.arange(graph.num_nodes) < _PRETRAINED_SHARE * graph.num_nodes
    if name == "reddit":  # Its training nodes are the posts of the first 20 days.
        assert graph.split is not None
        early = np.isin(np.arange(graph.num_nodes), graph.split.train)
    # The paper gives no sizes for the three parts.
    train, validation, test = np.array_split(np.flatnonzero(~early), 3)
    embedder.fit(graph.subgraph(early))
    epochs = max(10, _FINE_TUNING_STEPS // -(-len(train) // embedder.settings_.batch_size))
    result = fine_tune(embedder, graph, (train, validation, test), epochs=epochs, random_state=seed)
    return {"fine-tuned": [100 * result.test], "validation": [100 * result.validation]}
