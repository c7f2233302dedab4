"""How much to trust each way of guessing, from its guesses on held-out nodes."""

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from crgnn.tasks.classifying.linear import loss_and_chances

_CAUTION = (
    2.0  # In nats: a few held-out nodes must not pull the weights far from the vectors alone.
)


def mixed(weights: Tensor, logits: Tensor) -> Tensor:
    return torch.tensordot(weights, logits, dims=1)


def fit_weights(logits: Tensor, truth: Tensor, several: bool, usable: np.ndarray) -> Tensor:
    """Of the members' logits, members × nodes × classes, for the lowest log loss.

    The first member is the classes' frequencies. Each other has them already, so its weight may be
    negative. The second is the vectors'.
    """
    start = np.eye(len(logits))[1]

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss, chances = loss_and_chances(mixed(logits.new_tensor(weights), logits), truth, several)
        gradient = (logits.flatten(1) @ chances.sub_(truth).ravel()).numpy()
        away = weights - start
        return loss.item() + _CAUTION * away @ away, gradient + 2 * _CAUTION * away

    bounds = [(None, None), *((0, None if is_usable else 0) for is_usable in usable[1:])]
    found = minimize(loss_and_gradient, start, jac=True, bounds=bounds, options={"maxiter": 40})
    return logits.new_tensor(found.x)
