"""How good some guesses are, in all and class by class."""

from typing import NamedTuple, Self

import numpy as np


def decided(chances: np.ndarray, several: bool) -> np.ndarray:
    """A node gets its likeliest class, and with several labels every other above one half."""
    chosen = (chances > 0.5) & several
    chosen[np.arange(len(chances)), chances.argmax(axis=1)] = True
    return chosen


class Scores(NamedTuple):
    overall: dict[str, float]  # The means are over the classes that some held-out node has.
    per_class: dict[str, np.ndarray]

    @classmethod
    def of(cls, chances: np.ndarray, truth: np.ndarray, several: bool) -> Self:
        chosen = decided(chances, several)
        right, claimed, sizes = (
            (chosen & truth).sum(axis=0),
            chosen.sum(axis=0),
            truth.sum(axis=0),
        )
        present, by_rank = sizes > 0, _average_precision(chances, truth)
        with np.errstate(invalid="ignore"):  # A class that is never given or never true has NaN.
            per_class = {"precision": right / claimed, "recall": right / sizes}
        overall = {
            "accuracy": (chosen == truth).all(axis=1).mean(),
            "macro_f1": (2 * right[present] / (claimed + sizes)[present]).mean(),
            "micro_f1": 2 * right.sum() / (claimed + sizes).sum(),
            "average_precision": by_rank[present].mean(),
        }
        per_class |= {"average_precision": by_rank, "held_out": sizes}
        return cls({name: float(score) for name, score in overall.items()}, per_class)


def _average_precision(chances: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """scikit-learn's, which would take seconds to check its input for thousands of classes."""
    found = np.full(truth.shape[1], np.nan)
    for at in np.flatnonzero(truth.any(axis=0)):
        every, true = np.sort(-chances[:, at]), np.sort(-chances[truth[:, at], at])
        found[at] = (true.searchsorted(true, "right") / every.searchsorted(true, "right")).mean()
    return found
