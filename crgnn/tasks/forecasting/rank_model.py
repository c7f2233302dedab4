"""A linear model on the features' ranks. It ages better than trees, and needs fewer rows."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from crgnn.tasks.prediction.linear_model import LinearModel, LinearSolver
from crgnn.tasks.prediction.targets import Target

_KNOTS, _SAMPLED_ROWS, _C = 17, 4096, 0.05
_LEVELS = np.linspace(-0.5, 0.5, _KNOTS)


class RankModel(NamedTuple):
    columns: Tensor
    knots: Tensor  # Each column's quantiles.
    linear: LinearModel

    @classmethod
    def fit(
        cls, x: np.ndarray, y: np.ndarray, columns: np.ndarray, target: Target, device: torch.device
    ) -> Self:
        knots = np.zeros((len(columns), _KNOTS))
        for own, column in zip(knots, x[:: 1 + len(x) // _SAMPLED_ROWS].T[columns], strict=True):
            if len(present := column[~np.isnan(column)]):
                own[:] = np.quantile(present, _LEVELS + 0.5)
        solver = LinearSolver(_ranks(x, columns, knots), torch.from_numpy(y), target, device)
        return cls(torch.from_numpy(columns), torch.from_numpy(knots), solver.fit(_C))

    def logits(self, x: np.ndarray, device: torch.device) -> Tensor:
        return self.linear.logits(_ranks(x, self.columns.numpy(), self.knots.numpy()), device)

    def effects(self, x: np.ndarray, outputs: np.ndarray, target: Target) -> np.ndarray:
        """Rows × features: what each adds to the logit of the row's own output."""
        found, columns = np.zeros(x.shape), self.columns.numpy()
        slopes = target.contrasts(self.linear.weights).T[outputs]
        found[:, columns] = _ranks(x, columns, self.knots.numpy()) * slopes
        return found


def _ranks(x: np.ndarray, columns: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Between −½ and ½, with 0 for a missing value. Equal values share their middle rank."""
    ranks = np.empty((len(columns), len(x)), np.float32)
    for out, column, own in zip(ranks, columns, knots, strict=True):
        values, places, counts = np.unique(own, return_inverse=True, return_counts=True)
        out[:] = np.interp(x[:, column], values, np.bincount(places, _LEVELS) / counts)
    return np.nan_to_num(ranks.T, copy=False)
