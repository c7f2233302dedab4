"""Tries each method on labelled nodes that it has not seen, and weighs the methods by that."""

import warnings
from collections import defaultdict
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from crgnn.graph import Split
from crgnn.ingest.labels import Labels
from crgnn.tasks.boosted_trees import BoostedTrees
from crgnn.tasks.classification.class_scores import decided
from crgnn.tasks.classification.classifier import (
    METHODS,
    NEGLIGIBLE,
    PRIOR,
    PROPAGATION,
    TREES,
    VECTORS,
    dense_labels,
    tree_logits,
)
from crgnn.tasks.classification.logistic_regression import (
    LogisticRegression,
    as_logits,
    as_probabilities,
    loss_and_probabilities,
)
from crgnn.tasks.probe import labelled_split
from crgnn.wording import listed

_CS = (0.1, 1, 10, 100, 1000)
_FOLDS, _ENOUGH_HELD_OUT = 5, 1000
_WORTHWHILE = 0.99  # Weaker penalties are slow to fit, so one must lower the loss by this much.
_CAUTION = 2.0  # In nats: a few held-out nodes must not pull the weights far from the vectors'.
_BASELINES = {
    "the vectors alone": [VECTORS],
    "labels passed along the edges": PROPAGATION,
    "boosted trees on the raw columns": [TREES],
    "the commonest class": [PRIOR],
}


class Folds(NamedTuple):
    known: np.ndarray  # The nodes to learn from in the end.
    parts: list[tuple[np.ndarray, np.ndarray]]  # The nodes to train on, and those held out.
    # Rows of all the held-out nodes: those that choose C and the weights, and those scored.
    rounds: list[tuple[np.ndarray, np.ndarray]]

    @classmethod
    def of(cls, labels: Labels, split: Split | None, rng: np.random.Generator) -> Self:
        """The graph's split, or stratified folds, which never hold out a class's only node."""
        has, strata = np.diff(labels.matrix.indptr) > 0, labels.numbers
        if split:
            train, validation, test = labelled_split(split, np.where(has, 0, -1))
            tuning, scored = np.split(np.arange(len(validation) + len(test)), [len(validation)])
            return cls(train, [(train, np.concatenate([validation, test]))], [(tuning, scored)])
        if labels.sets is not None:
            strata = np.zeros(len(has), int)
        elif alone := labels.classes[labels.matrix.sum(axis=0) == 1].tolist():
            text = f"the classes {listed(alone)} have one label each, so the scores leave them out"
            warnings.warn(text, RuntimeWarning, stacklevel=3)
        known = np.flatnonzero(has)
        shuffled = rng.permutation(known[np.bincount(strata[known])[strata[known]] > 1])
        dealt = shuffled[np.argsort(strata[shuffled], kind="stable")]
        held = [dealt[fold::_FOLDS] for fold in range(min(_FOLDS, len(dealt)))]
        held = held[: np.cumsum(list(map(len, held))).searchsorted(_ENOUGH_HELD_OUT) + 1]
        rows = np.arange(sum(map(len, held)))
        parts = [(np.setdiff1d(known, own), own) for own in held]
        return cls(known, parts, [(rows[::2], rows[1::2]), (rows[1::2], rows[::2])])


class CrossValidation:
    """`raw` and `propagation` are None where there are no such columns, or no edges."""

    def __init__(
        self, z: Any, raw: Any, propagation: Any, labels: Labels, folds: Folds, seed: int
    ) -> None:
        self._z, self._raw, self._folds, self._seed = z, raw, folds, seed
        self._labels, self._multilabel = labels.matrix, labels.sets is not None
        self._y = dense_labels(self._labels[np.concatenate([held for _, held in folds.parts])])
        self._usable = np.ones(METHODS, bool)
        self._usable[PROPAGATION], self._usable[TREES] = bool(propagation), raw is not None
        self._logits = torch.cat([self._try(*part, propagation) for part in folds.parts], dim=1)
        self._regressions: list[tuple[list[Any], Tensor]] = []  # For each C: fits, and logits.

    def held_out(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The scored nodes' labels, and their probabilities by "crgnn" and by each baseline."""
        found = defaultdict(list)
        for tuning, scored in self._folds.rounds:
            self._choose_c(tuning)
            weights = self._weights(tuning, self._usable)
            found["crgnn"].append(torch.tensordot(weights, self._logits[:, scored], dims=1))
            for name, methods in _BASELINES.items():
                if self._usable[methods].all():
                    best = np.argmax([self._micro_f1(method, tuning) for method in methods])
                    found[name].append(self._logits[methods[best], scored])
        y = self._y[np.concatenate([scored for _, scored in self._folds.rounds])].numpy() > 0
        return y, {n: as_probabilities(torch.cat(x), self._multilabel) for n, x in found.items()}

    def refit(self) -> tuple[LogisticRegression, Tensor, BoostedTrees | None]:
        """On all the known labels. The weights are with label propagation, and without it."""
        known, rows = self._folds.known, np.sort(np.hstack([t for t, _ in self._folds.rounds]))
        at, without = self._choose_c(rows), self._usable.copy()
        without[PROPAGATION] = False
        weights = torch.stack([self._weights(rows, usable) for usable in (self._usable, without)])
        weights[weights.abs() < NEGLIGIBLE] = 0
        regression = self._regression(known, at, self._regressions[at][0][0])
        return regression, weights, self._trees(known) if weights[:, TREES].any() else None

    def _try(self, train: np.ndarray, held: np.ndarray, propagation: Any) -> Tensor:
        """Methods × nodes × classes. The vectors' logits are filled in once C is chosen."""
        y = dense_labels(self._labels[train])
        logits = y.new_zeros(METHODS, len(held), y.shape[1])
        logits[PRIOR] = as_logits(y.mean(dim=0), self._multilabel)
        if propagation:
            logits[PROPAGATION] = torch.stack(propagation.logits(train, y, held, self._multilabel))
        if self._raw is not None:
            logits[TREES] = tree_logits(self._trees(train), self._raw[held], self._multilabel)
        return logits

    def _choose_c(self, rows: np.ndarray) -> int:
        """Returns the index of the best C by these rows. Each fit starts from the one before."""
        best, lowest = 0, np.inf
        for at in range(len(_CS)):
            if at == len(self._regressions):
                starts = self._regressions[-1][0] if at else [None] * len(self._folds.parts)
                fits, logits = [], []
                for (train, held), start in zip(self._folds.parts, starts, strict=True):
                    fits.append(self._regression(train, at, start))
                    logits.append(fits[-1].logits(self._z[held]))
                self._regressions.append((fits, torch.cat(logits)))
            tried = self._regressions[at][1][rows]
            loss = loss_and_probabilities(tried, self._y[rows], self._multilabel)[0].item()
            if loss > _WORTHWHILE * lowest:
                break
            best, lowest = at, loss
        self._logits[VECTORS] = self._regressions[best][1]
        return best

    def _weights(self, rows: np.ndarray, usable: np.ndarray) -> Tensor:
        """By log loss. The others include the prior, so its weight may be negative."""
        logits, y, start = self._logits[:, rows], self._y[rows], np.eye(METHODS)[VECTORS]

        def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
            mixed, away = torch.tensordot(y.new_tensor(weights), logits, dims=1), weights - start
            loss, probabilities = loss_and_probabilities(mixed, y, self._multilabel)
            gradient = (logits.flatten(1) @ probabilities.sub_(y).ravel()).numpy()
            return loss.item() + _CAUTION * away @ away, gradient + 2 * _CAUTION * away

        bounds = [(None, None), *((0, None if is_usable else 0) for is_usable in usable[1:])]
        found = minimize(loss_and_gradient, start, jac=True, bounds=bounds, options={"maxiter": 40})
        return y.new_tensor(found.x)

    def _micro_f1(self, method: int, rows: np.ndarray) -> float:
        probabilities = as_probabilities(self._logits[method, rows], self._multilabel)
        chosen, y = decided(probabilities, self._multilabel), self._y[rows].numpy() > 0
        return 2 * (chosen & y).sum() / (chosen.sum() + y.sum())

    def _regression(self, nodes: np.ndarray, at: int, start: Any) -> LogisticRegression:
        y = dense_labels(self._labels[nodes])
        return LogisticRegression.fit(self._z[nodes], y, self._multilabel, _CS[at], start)

    def _trees(self, nodes: np.ndarray) -> BoostedTrees:
        y = dense_labels(self._labels[nodes]).numpy()
        y = y[:, 1:] if y.shape[1] == 2 and not self._multilabel else y  # One output is enough.
        return BoostedTrees.fit(self._raw[nodes], y, "binary", self._seed)
