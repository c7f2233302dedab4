"""Tries each method on labelled nodes that it has not seen, and weighs the methods by that."""

from collections import defaultdict
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch
from scipy.optimize import minimize
from torch import Tensor

from crgnn.graph import Split
from crgnn.runtime.row_blocks import row_blocks
from crgnn.tasks.boosted_trees import BoostedTrees
from crgnn.tasks.device_blocks import DeviceBlocks
from crgnn.tasks.prediction.class_scores import decided
from crgnn.tasks.prediction.linear_model import LinearModel, LinearSolver
from crgnn.tasks.prediction.targets import Target, dense_labels
from crgnn.tasks.probe import labelled_split

# Each method's place among the weights. The prior is the labels' mean.
PRIOR, VECTORS, PROPAGATION, TREES, METHODS = 0, 1, [2, 3], 4, 5
NEGLIGIBLE = 0.01
_CS = (0.1, 1, 10, 100, 1000)
_FOLDS, _ENOUGH_HELD_OUT = 5, 1000
_WORTHWHILE = 0.99  # Weaker penalties are slow to fit, so one must lower the loss by this much.
CAUTION = 2.0  # In nats: a few held-out rows must not pull the weights far from their start.
_BASELINES = {
    "the vectors alone": [VECTORS],
    "labels passed along the edges": PROPAGATION,
    "boosted trees on the raw columns": [TREES],
}


class Folds(NamedTuple):
    known: np.ndarray  # The nodes to learn from in the end.
    parts: list[tuple[np.ndarray, np.ndarray]]  # The nodes to train on, and those held out.
    # Rows of all the held-out nodes: those that choose C and the weights, and those scored.
    rounds: list[tuple[np.ndarray, np.ndarray]]

    @classmethod
    def of(
        cls, has: np.ndarray, strata: np.ndarray, split: Split | None, rng: np.random.Generator
    ) -> Self:
        """The graph's split, or stratified folds, which never hold out a stratum's only node."""
        if split:
            train, validation, test = labelled_split(split, np.where(has, 0, -1))
            tuning, scored = np.split(np.arange(len(validation) + len(test)), [len(validation)])
            return cls(train, [(train, np.concatenate([validation, test]))], [(tuning, scored)])
        known = np.flatnonzero(has)
        shuffled = rng.permutation(known[np.bincount(strata[known])[strata[known]] > 1])
        dealt = shuffled[np.argsort(strata[shuffled], kind="stable")]
        held = [dealt[fold::_FOLDS] for fold in range(min(_FOLDS, len(dealt)))]
        held = held[: np.cumsum(list(map(len, held))).searchsorted(_ENOUGH_HELD_OUT) + 1]
        rows = np.arange(sum(map(len, held)))
        parts = [(np.setdiff1d(known, own), own) for own in held]
        return cls(known, parts, [(rows[::2], rows[1::2]), (rows[1::2], rows[::2])])


class HeldOut(NamedTuple):
    """Of the scored rows."""

    rows: np.ndarray  # Their places among all the nodes, or all the dated labels.
    logits: Tensor
    baselines: dict[str, Tensor]
    # For each stretch of them in turn: its length, and the rows and logits that it was tuned on.
    tuned_on: list[tuple[int, np.ndarray, Tensor]]


def mixing_weights(
    logits: Tensor,
    y: Tensor,
    target: Target,
    start: np.ndarray,
    usable: np.ndarray,
    device: torch.device,
    caution: float = CAUTION,
) -> Tensor:
    """Of methods × rows × outputs. The weight of one that is not usable stays at its start.

    The others include the first, which is the prior, so its weight may be negative.
    """
    unit = 1.0
    if target is Target.NUMBER:  # Errors are in nats once they are divided by their variance.
        unit = max((logits[usable] - y).square().mean(dim=(1, 2)).min().item(), 1e-6)
    parts = ((logits[:, rows].flatten(1), y[rows]) for rows in row_blocks(*y.shape))
    blocks = DeviceBlocks(parts, device)

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        sent, away, sums = y.new_tensor(weights).to(device), weights - start, []
        for each, truth in blocks:
            loss, errors = target.loss((sent @ each).view_as(truth), truth)
            sums.append(torch.cat([loss[None], each @ errors.ravel()]))
        total = torch.stack(sums).cpu().numpy().sum(axis=0, dtype=float) / unit
        return total[0] + caution * away @ away, total[1:] + 2 * caution * away

    bounds = [(0 if at else None, None) if usable[at] else (w, w) for at, w in enumerate(start)]
    found = minimize(loss_and_gradient, start, jac=True, bounds=bounds, options={"maxiter": 40})
    return y.new_tensor(found.x)


def prior_name(target: Target) -> str:
    return "the mean" if target is Target.NUMBER else "the commonest class"


class CrossValidation:
    """`raw` and `propagation` are None where there are no such columns, or no edges."""

    def __init__(
        self,
        z: Any,
        raw: Any,
        propagation: Any,
        y: sp.csr_array,
        target: Target,
        folds: Folds,
        seed: int,
        device: torch.device,
    ) -> None:
        self._z, self._raw, self._folds, self._seed = z, raw, folds, seed
        self._labels, self._target, self._device = y, target, device
        self._held = np.concatenate([held for _, held in folds.parts])
        self._y = dense_labels(y[self._held])
        self._usable = np.ones(METHODS, bool)
        self._usable[PROPAGATION], self._usable[TREES] = bool(propagation), raw is not None
        self._logits = torch.cat([self._try(*part, propagation) for part in folds.parts], dim=1)
        self._regressions: list[tuple[list[Any], Tensor]] = []  # For each C: fits, and logits.
        self._solvers = [self._solver(train) for train, _ in folds.parts]

    def held_out(self) -> HeldOut:
        ours, baselines, tuned_on = [], defaultdict(list), []
        for tuning, scored in self._folds.rounds:
            self._choose_c(tuning)
            mixed = torch.tensordot(self._weights(tuning, self._usable), self._logits, dims=1)
            ours.append(mixed[scored])
            tuned_on.append((len(scored), self._held[tuning], mixed[tuning]))
            for name, methods in (_BASELINES | {prior_name(self._target): [PRIOR]}).items():
                if self._usable[methods].all():
                    best = np.argmax([self._merit(method, tuning) for method in methods])
                    baselines[name].append(self._logits[methods[best], scored])
        rows = self._held[np.concatenate([scored for _, scored in self._folds.rounds])]
        theirs = {name: torch.cat(logits) for name, logits in baselines.items()}
        return HeldOut(rows, torch.cat(ours), theirs, tuned_on)

    def refit(self) -> tuple[LinearModel, Tensor, BoostedTrees | None]:
        """On all the known labels. The weights are with label propagation, and without it."""
        known, rows = self._folds.known, np.sort(np.hstack([t for t, _ in self._folds.rounds]))
        at, without = self._choose_c(rows), self._usable.copy()
        without[PROPAGATION] = False
        weights = torch.stack([self._weights(rows, usable) for usable in (self._usable, without)])
        weights[weights.abs() < NEGLIGIBLE] = 0
        regression = self._regressions[at][0][0]
        self._solvers.clear()  # Their rows make way on the device.
        if len(self._folds.parts[0][0]) < len(known):
            regression = self._solver(known).fit(_CS[at], regression)
        return regression, weights, self._trees(known) if weights[:, TREES].any() else None

    def _try(self, train: np.ndarray, held: np.ndarray, propagation: Any) -> Tensor:
        """Methods × nodes × classes. The vectors' logits are filled in once C is chosen."""
        y = dense_labels(self._labels[train])
        logits = y.new_zeros(METHODS, len(held), y.shape[1])
        logits[PRIOR] = self._target.logits(y.mean(dim=0))
        if propagation:
            logits[PROPAGATION] = torch.stack(propagation.logits(train, y, held, self._target))
        if self._raw is not None:
            trees = self._trees(train)
            logits[TREES] = self._target.tree_logits(trees, self._raw[held], self._device)
        return logits

    def _choose_c(self, rows: np.ndarray) -> int:
        """Returns the index of the best C by these rows. Each fit starts from the one before."""
        best, lowest = 0, np.inf
        for at in range(len(_CS)):
            if at == len(self._regressions):
                starts = self._regressions[-1][0] if at else [None] * len(self._folds.parts)
                fits, logits = [], []
                for (_, held), solver, start in zip(
                    self._folds.parts, self._solvers, starts, strict=True
                ):
                    fits.append(solver.fit(_CS[at], start))
                    logits.append(fits[-1].logits(self._z[held], self._device))
                self._regressions.append((fits, torch.cat(logits)))
            tried = self._regressions[at][1][rows]
            loss = self._target.loss(tried, self._y[rows])[0].item()
            if loss > _WORTHWHILE * lowest:
                break
            best, lowest = at, loss
        self._logits[VECTORS] = self._regressions[best][1]
        return best

    def _weights(self, rows: np.ndarray, usable: np.ndarray) -> Tensor:
        logits, start = self._logits[:, rows], np.eye(METHODS)[VECTORS]
        return mixing_weights(logits, self._y[rows], self._target, start, usable, self._device)

    def _merit(self, method: int, rows: np.ndarray) -> float:
        """Micro-F1, or for a number the opposite of the loss."""
        target, logits = self._target, self._logits[method, rows]
        if target is Target.NUMBER:
            return -target.loss(logits, self._y[rows])[0].item()
        chosen = decided(target.means(logits), target is Target.MULTILABEL)
        y = self._y[rows].numpy() > 0
        return 2 * (chosen & y).sum() / (chosen.sum() + y.sum())

    def _solver(self, nodes: np.ndarray) -> LinearSolver:
        y = dense_labels(self._labels[nodes])
        return LinearSolver(self._z[nodes], y, self._target, self._device)

    def _trees(self, nodes: np.ndarray) -> BoostedTrees:
        y = dense_labels(self._labels[nodes]).numpy()
        return self._target.trees(self._raw[nodes], y, self._seed)
