"""Scores of predicted classes, overall and class by class."""

import numpy as np


def decided(probabilities: np.ndarray, multilabel: bool) -> np.ndarray:
    """A node gets its likeliest class, and if multilabel also every other above one half."""
    chosen = (probabilities > 0.5) & multilabel
    chosen[np.arange(len(probabilities)), probabilities.argmax(axis=1)] = True
    return chosen


def is_binary(sizes: np.ndarray, multilabel: bool) -> bool:
    return len(sizes) == 2 and bool(sizes.all()) and not multilabel


def class_scores(
    probabilities: np.ndarray, y: np.ndarray, multilabel: bool
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """Overall, and by class. The means are over the classes that some of these nodes have."""
    chosen = decided(probabilities, multilabel)
    right, claimed, sizes = (x.sum(axis=0) for x in (chosen & y, chosen, y))
    present, by_rank = sizes > 0, _average_precision(probabilities, y)
    # The commoner of two classes is easy to rank, and would hide how the other fares.
    ranked = [sizes.argmin()] if is_binary(sizes, multilabel) else np.flatnonzero(present)
    with np.errstate(invalid="ignore"):  # A class that is never given or never true has NaN.
        per_class = {"precision": right / claimed, "recall": right / sizes}
    overall = {
        "accuracy": float((chosen == y).all(axis=1).mean()),
        "macro_f1": float((2 * right[present] / (claimed + sizes)[present]).mean()),
        "micro_f1": float(2 * right.sum() / (claimed + sizes).sum()),
        "average_precision": float(by_rank[ranked].mean()),
        "auc": float(np.mean([_auc(probabilities[:, at], y[:, at]) for at in ranked])),
    }
    return overall, per_class | {"average_precision": by_rank, "held_out": sizes}


def _auc(scores: np.ndarray, y: np.ndarray) -> float:
    """How often a row of the class scores above another. It is one half if there is no other."""
    others, true = np.sort(scores[~y]), scores[y]
    below = others.searchsorted(true) + others.searchsorted(true, "right")
    return float(below.mean() / (2 * len(others))) if len(others) else 0.5


def _average_precision(probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
    """scikit-learn's, which would take seconds to check its input for thousands of classes."""
    found = np.full(y.shape[1], np.nan)
    for at in np.flatnonzero(y.any(axis=0)):
        every, true = np.sort(-probabilities[:, at]), np.sort(-probabilities[y[:, at], at])
        found[at] = (true.searchsorted(true, "right") / every.searchsorted(true, "right")).mean()
    return found


def top_labels_f1(scores: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Micro-F1 and macro-F1, where a node with n labels is given its n best-scoring classes."""
    chosen = (-scores).argsort(axis=1, kind="stable").argsort(axis=1) < y.sum(axis=1)[:, None]
    right, true, claimed = (x.sum(axis=0) for x in (chosen * y, y, chosen))
    macro = np.mean(2 * right[true > 0] / (true + claimed)[true > 0])
    return float(right.sum() / true.sum()), float(macro)
