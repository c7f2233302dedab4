"""Each way of guessing, tried on labelled nodes that it has not seen."""

import logging
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.tasks.classifying.classifier import SPREAD, dense_truth
from crgnn.tasks.classifying.linear import Linear, as_logits, loss_and_chances
from crgnn.tasks.classifying.mixture import fit_weights
from crgnn.tasks.classifying.spreading import Spreading
from crgnn.tasks.classifying.trees import Trees

Fold = tuple[np.ndarray, np.ndarray]  # The nodes to train on, and those held out.

_CS = (0.1, 1, 10, 100, 1000)
_FOLDS, _ENOUGH_HELD_OUT = 5, 1000
_WORTHWHILE = 0.99  # Weaker penalties are slow to fit, so one must lower the loss by this much.
_SECONDS_BETWEEN_LINES = 5

_log = logging.getLogger(__name__)


def folds_of(strata: np.ndarray, nodes: np.ndarray, rng: np.random.Generator) -> Iterator[Fold]:
    """Stratified. A class's only node is never held out, so every fold trains on every class."""
    shuffled = rng.permutation(nodes[np.bincount(strata[nodes])[strata[nodes]] > 1])
    dealt = shuffled[np.argsort(strata[shuffled], kind="stable")]
    held_out = 0
    for fold in range(min(_FOLDS, len(dealt))):
        held = dealt[fold::_FOLDS]
        yield np.setdiff1d(nodes, held), held
        held_out += len(held)
        if held_out >= _ENOUGH_HELD_OUT:
            return


class Trials:
    """`raw` and `spreading` are None where there are no such columns, or no edges."""

    def __init__(
        self,
        z: Any,
        labels: sp.csr_array,
        several: bool,
        raw: Any,
        spreading: Spreading | None,
        folds: list[Fold],
        seed: int,
    ) -> None:
        self._z, self._labels, self._several, self._raw = z, labels, several, raw
        self._folds, self._seed, self._last_line = folds, seed, time.monotonic()
        self.held = np.concatenate([held for _, held in folds])
        self.truth = dense_truth(labels[self.held])
        self.usable = np.array(
            [True, True, *[bool(spreading)] * (SPREAD.stop - 2), raw is not None]
        )
        self._others = torch.cat([self._guesses(*fold, spreading) for fold in folds], dim=1)
        self._by_vectors: list[Tensor] = []
        self._fits: list[list[Linear]] = []  # For each C, of each fold.

    def tuned(self, rows: Any) -> tuple[int, Tensor]:
        """The place of the best C by these rows of `held`, and every member's logits with it."""
        best, lowest = 0, np.inf
        for at in range(len(_CS)):
            if at == len(self._fits):
                self._try_next_c()
            loss = loss_and_chances(self._by_vectors[at][rows], self.truth[rows], self._several)[0]
            if loss > _WORTHWHILE * lowest:
                break
            best, lowest = at, loss.item()
        logits = self._others.clone()
        logits[1] = self._by_vectors[best]
        return best, logits

    def weights(self, logits: Tensor, rows: Any, spread: bool = True) -> Tensor:
        usable = self.usable.copy()
        usable[SPREAD] &= spread
        return fit_weights(logits[:, rows], self.truth[rows], self._several, usable)

    def linear_on(self, nodes: np.ndarray, at: int) -> Linear:
        return self._linear(nodes, at, self._fits[at][0])

    def trees_on(self, nodes: np.ndarray) -> Trees:
        self._tick("boosting trees")
        return Trees.fit(
            self._raw[nodes], dense_truth(self._labels[nodes]), self._several, self._seed
        )

    def _guesses(self, train: np.ndarray, held: np.ndarray, spreading: Spreading | None) -> Tensor:
        truth = dense_truth(self._labels[train])
        logits = truth.new_zeros(len(self.usable), len(held), truth.shape[1])
        logits[0] = as_logits(truth.mean(dim=0), self._several)
        if spreading:
            self._tick("passing labels along the edges")
            logits[SPREAD] = torch.stack(spreading.logits(train, truth, held, self._several))
        if self._raw is not None:
            logits[-1] = self.trees_on(train).logits(self._raw[held], self._several)
        return logits

    def _try_next_c(self) -> None:
        at = len(self._fits)
        starts: Any = self._fits[-1] if at else [None] * len(self._folds)
        fits = [
            self._linear(train, at, s) for (train, _), s in zip(self._folds, starts, strict=True)
        ]
        self._fits.append(fits)
        logits = [
            fit.logits(self._z[held]) for fit, (_, held) in zip(fits, self._folds, strict=True)
        ]
        self._by_vectors.append(torch.cat(logits))

    def _linear(self, nodes: np.ndarray, at: int, start: Linear | None) -> Linear:
        step = f"regression on {len(nodes):,} labels with C = {_CS[at]}"
        truth = dense_truth(self._labels[nodes])
        return Linear.fit(
            self._z[nodes], truth, self._several, _CS[at], start, lambda: self._tick(step)
        )

    def _tick(self, step: str) -> None:
        if time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            _log.info("classifying: %s", step)
