"""What the vectors add: a quick probe of them, of the untrained encoder and of the features."""

import copy
import warnings
from collections.abc import Iterator
from dataclasses import replace
from html import escape
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import RidgeCV

from crgnn.embedder import Embedder
from crgnn.graph import Graph, Split
from crgnn.ingest.labels import Labels
from crgnn.tasks.prediction.class_scores import top_labels_f1
from crgnn.tasks.prediction.node_classes import check_classes
from crgnn.tasks.report.html_tables import caveat_lines, score_table
from crgnn.tasks.task_nodes import TaskNodes, labelled_type

_TRAINED, _TRAINED_A_CLASS, _MOST_TRAINED, _MOST_TESTED = 500, 3, 1500, 2000
_PENALTIES = (0.01, 0.1, 1, 10)  # Times the rows' mean squared distance from their centre.


def comparison_section(
    graph: Graph, type_name: str | None, embedder: Embedder | None, z: Any, made_from: Any, rng: Any
) -> str:
    if graph.labels is None:
        return ""
    heading = "<h2>What the vectors add</h2>"
    nodes = TaskNodes.of(graph, type_name or labelled_type(graph))
    try:
        labels = check_classes(nodes.labels)
        nodes.check(made_from, reads_columns=embedder is None)
    except ValueError as error:
        return f"{heading}<p>No scores: {escape(str(error))}.</p>"
    train, test = _sample(labels, nodes.split, rng)
    both = np.concatenate([train, test])
    known, truth = (labels.matrix[own].toarray().astype(float) for own in (train, test))
    measures = "Accuracy" if labels.sets is None else "Micro-F1", "Macro-F1"
    rows = {}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Said at the fit.
        for name, x in _compared(graph, nodes.type, embedder, z):
            x = x[nodes.numbers[both]].astype(float)  # This also frees the other rows.
            ridge = _ridge(x[: len(train)]).fit(x[: len(train)], known)
            scores = top_labels_f1(ridge.predict(x[len(train) :]).reshape(truth.shape), truth)
            rows[name] = dict(zip(measures, scores, strict=True))
    return (
        f"{heading}<p>A quick probe, which is weaker than <code>classify</code>: ridge regression "
        f"on {len(train):,} labelled nodes, scored on the same {len(test):,} others in each row."
        f"</p>{score_table(rows)}{caveat_lines(nodes.caveats)}"
    )


def _compared(
    graph: Graph, type_name: str | None, embedder: Embedder | None, z: np.ndarray
) -> Iterator[tuple[str, Any]]:
    yield "crgnn's vectors", z
    if embedder is not None:
        untrained, model = copy.copy(embedder), embedder.fitted_model_
        untrained.fitted_model_ = replace(model, module=model.new_module(embedder.encoder))
        yield "Untrained encoder", untrained.transform(graph)
    own = graph.node_data if type_name is None else graph.node_data.of(type_name)
    if own.matrices and (embedder is None or graph.node_types.several):
        yield "Raw features", graph.features
    elif embedder is not None and (x := embedder.fitted_model_.encode(graph).features) is not None:
        name = "The neighbours' features" if graph.node_types.several else "Raw features"
        name = "Structural features alone" if embedder.structural_ else name
        yield name, x


def _sample(labels: Labels, split: Split | None, rng: Any) -> tuple[np.ndarray, np.ndarray]:
    """The nodes to train on and to score: from the graph's split, or from halves of each class."""
    has = np.diff(labels.matrix.indptr) > 0
    if split and has[split.train].any() and has[split.test].any():
        train, test = split.train[has[split.train]], split.test[has[split.test]]
    else:
        shuffled = rng.permutation(np.flatnonzero(has))
        dealt = shuffled[np.argsort(labels.numbers[shuffled], kind="stable")]
        train, test = dealt[::2], dealt[1::2]
    most = np.clip(_TRAINED_A_CLASS * len(labels.classes), _TRAINED, _MOST_TRAINED)
    return rng.permutation(train)[:most], rng.permutation(test)[:_MOST_TESTED]


def _ridge(x: Any) -> RidgeCV:
    """It has a closed form, and chooses its own penalty by leave-one-out."""
    squares = x.multiply(x) if sp.issparse(x) else x * x
    spread = np.sum(squares.mean(axis=0) - np.square(x.mean(axis=0)))
    return RidgeCV(np.multiply(_PENALTIES, max(spread, 1e-12)), gcv_mode="eigen")
