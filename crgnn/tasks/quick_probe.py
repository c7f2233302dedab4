"""The report's comparison of vectors: ridge regression on a sample, which has a closed form."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import RidgeCV

from crgnn.graph import Split
from crgnn.io.labels import Labels

_TRAINED, _TRAINED_A_CLASS, _MOST_TRAINED = 500, 3, 1500
_MOST_TESTED = 2000
_PENALTIES = (0.01, 0.1, 1, 10)  # Times the rows' mean squared distance from their centre.


def sampled_split(
    labels: Labels, split: Split | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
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


def probe(
    trained: Any, tested: Any, labels: Labels, train: np.ndarray, test: np.ndarray
) -> dict[str, float]:
    """Scores those nodes' rows, which may be sparse. A node with n labels gets n classes."""
    truth = labels.matrix[test].toarray()
    scores = _ridge(trained, labels.matrix[train].toarray()).predict(tested).reshape(truth.shape)
    ranks = np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1)
    guessed = ranks < truth.sum(axis=1, keepdims=True)
    right, wanted = (guessed & truth).sum(axis=0), truth.sum(axis=0)
    f1 = 2 * right[wanted > 0] / (wanted + guessed.sum(axis=0))[wanted > 0]
    share = "Accuracy" if labels.sets is None else "Micro-F1"
    return {share: float(right.sum() / wanted.sum()), "Macro-F1": float(f1.mean())}


def _ridge(x: Any, y: np.ndarray) -> RidgeCV:
    """With the penalty that leave-one-out favours."""
    x = x.astype(float)
    squares = x.multiply(x) if sp.issparse(x) else x * x
    spread = np.sum(squares.mean(axis=0) - np.square(x.mean(axis=0)))
    penalties = np.multiply(_PENALTIES, max(spread, 1e-12))
    return RidgeCV(penalties, gcv_mode="eigen").fit(x, y.astype(float))
