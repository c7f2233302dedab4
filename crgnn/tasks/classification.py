"""A class for every node, from labels on a few."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from crgnn.graph import Graph
from crgnn.io.labels import Labels
from crgnn.runtime.memory import require_memory
from crgnn.tasks.labels import numbered_labels, rows_of_type
from crgnn.tasks.probe import labelled_split
from crgnn.wording import listed, option

_CS = (0.1, 1, 10, 100, 1000)
_FOLDS = 5
_ENOUGH_HELD_OUT = 1000
_ITERATIONS = 300

Fold = tuple[np.ndarray, np.ndarray]  # The nodes to train on, and those held out.


class Classification(NamedTuple):
    """Scores are in [0, 1], on labelled nodes that the scored classifier had not seen."""

    accuracy: float
    macro_f1: float
    held_out: int  # The number of those nodes.
    predicted: np.ndarray  # Each node's likeliest class,
    probability: np.ndarray  # and its probability.
    classes: np.ndarray
    probabilities: np.ndarray  # Nodes × classes.


def classify(
    z: Any, labels: Any, *, type: str | None = None, random_state: int | None = 0
) -> Classification:
    """Logistic regression on z, which may be sparse.

    `labels` is a Graph with labels, or has one for each node, with −1, None or NaN for none. A
    graph's split is followed. Otherwise the scores are from five-fold cross-validation, which stops
    early once 1,000 nodes were held out, and the predictions from a classifier that has seen every
    label. The strength of the penalty is chosen without the nodes that it is scored on.

    With a `type`, the result has a row for each of `graph.nodes_of_type(type)`.
    """
    z, labels = rows_of_type(z, labels, type)
    found = check_classes(labels, z.shape[0])
    y, rng = found.numbers, np.random.default_rng(random_state)
    require_memory("classifying", 24 * len(y) * len(found.classes), "merge classes")
    if isinstance(labels, Graph) and labels.split:
        train, validation, tested = labelled_split(labels.split, y)
        final = _fit(z, y, train, _best_c(z, y, [(train, validation)]))
        guesses = final.predict(z[tested])
    else:
        nodes = np.flatnonzero(y >= 0)
        if alone := found.classes[
            np.bincount(y[nodes], minlength=len(found.classes)) == 1
        ].tolist():
            message = (
                f"the classes {listed(alone)} have one label each, so the scores leave them out"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        folds = list(_folds(y, nodes, rng))
        tested = np.concatenate([held for _, held in folds])
        guesses = np.concatenate(
            [_tuned(z, y, train, rng).predict(z[held]) for train, held in folds]
        )
        final = _tuned(z, y, nodes, rng)
    probabilities = np.zeros((len(y), len(found.classes)), np.float32)
    probabilities[:, final.classes_] = final.predict_proba(z)
    return Classification(
        float(np.mean(guesses == y[tested])),
        float(f1_score(y[tested], guesses, labels=np.unique(y[tested]), average="macro")),
        len(tested),
        found.classes[probabilities.argmax(axis=1)],
        probabilities.max(axis=1),
        found.classes,
        probabilities,
    )


def check_classes(labels: Any, num_nodes: int) -> Labels:
    """Raises what `classify` would, without any embeddings."""
    found = numbered_labels(labels, num_nodes)
    if found is None:
        raise ValueError(
            f"there are no labels: pass {option('labels')}, or name a column of the node table "
            f"with {option('label_column')}"
        )
    sizes = np.bincount(found.numbers[found.numbers >= 0])
    if (sizes >= 2).sum() < 2:
        raise ValueError(
            "classifying needs two classes with two labelled nodes each, and there are "
            f"{sizes.sum():,} labels of {np.count_nonzero(sizes):,} classes"
        )
    if sizes.sum() > 100 and np.count_nonzero(sizes) > sizes.sum() / 2:
        raise ValueError(
            f"{sizes.sum():,} labels have {np.count_nonzero(sizes):,} values: they look like names "
            "or measurements, not classes"
        )
    return found


def _folds(y: np.ndarray, nodes: np.ndarray, rng: np.random.Generator) -> Iterator[Fold]:
    """Stratified. A class's only node is never held out, so every fold trains on every class."""
    shuffled = rng.permutation(nodes[np.bincount(y[nodes])[y[nodes]] > 1])
    dealt = shuffled[np.argsort(y[shuffled], kind="stable")]
    held_out = 0
    for fold in range(min(_FOLDS, len(dealt))):
        held = dealt[fold::_FOLDS]
        yield np.setdiff1d(nodes, held), held
        held_out += len(held)
        if held_out >= _ENOUGH_HELD_OUT:
            return


def _tuned(
    z: Any, y: np.ndarray, nodes: np.ndarray, rng: np.random.Generator
) -> LogisticRegression:
    return _fit(z, y, nodes, _best_c(z, y, list(_folds(y, nodes, rng))))


def _best_c(z: Any, y: np.ndarray, folds: list[Fold]) -> float:
    """By log loss, which is steadier than accuracy on few nodes, and keeps probabilities honest."""
    if not folds:
        return _CS[len(_CS) // 2]
    losses = []
    for c in _CS:
        losses.append(0.0)
        for train, held in folds:
            classifier = _fit(z, y, train, c)
            right = classifier.classes_ == y[held, None]
            losses[-1] -= np.log(
                (classifier.predict_proba(z[held]) * right).sum(axis=1) + 1e-9
            ).sum()
        if losses[-1] > min(losses):  # Past the best: weaker penalties are also the slowest to fit.
            break
    return _CS[int(np.argmin(losses))]


def _fit(z: Any, y: np.ndarray, nodes: np.ndarray, c: float) -> LogisticRegression:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        return LogisticRegression(C=c, max_iter=_ITERATIONS).fit(z[nodes], y[nodes])
