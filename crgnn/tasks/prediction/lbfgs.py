"""L-BFGS for a convex loss. torch's own imports its compiler, which takes longer than most fits."""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

_ITERATIONS, _HISTORY, _HALVINGS = 200, 8, 30
_SUFFICIENT = 1e-4  # Armijo's share of the decrease that the slope promises.
_LEAST_GAIN, _PATIENCE = 1e-5, 2


def minimized(loss_and_gradient: Callable[[Tensor], tuple[float, Tensor]], x: Tensor) -> Tensor:
    """From the vector x, until two steps in a row gain next to nothing."""
    (loss, gradient), stalled = loss_and_gradient(x), 0
    history = deque[tuple[Tensor, Tensor, float]](maxlen=_HISTORY)
    for _ in range(_ITERATIONS):
        if stalled == _PATIENCE or not gradient.any():
            break
        step = _direction(gradient, history)
        for _ in range(_HALVINGS):
            lower, steeper = loss_and_gradient(x + step)
            slope = (gradient @ step).item()
            if lower <= loss + _SUFFICIENT * slope:
                break
            if -slope < _LEAST_GAIN / 100:  # Rounding hides so small a gain.
                return x
            # The least of the parabola through both ends.
            step *= max(0.1, slope / (2 * (slope + loss - lower)))
        else:
            break
        if (curvature := (step @ (change := steeper - gradient)).item()) > 0:
            history.append((step, change, curvature))
        stalled = stalled + 1 if loss - lower < _LEAST_GAIN else 0
        x, loss, gradient = x + step, lower, steeper
    return x


def _direction(gradient: Tensor, history: deque[tuple[Tensor, Tensor, float]]) -> Tensor:
    """By the two-loop recursion (Nocedal 1980). The first has length 1."""
    if not history:
        return -torch.nn.functional.normalize(gradient, dim=0, eps=1e-30)
    direction, weights = -gradient, []
    for step, change, curvature in reversed(history):
        weights.append((step @ direction).item() / curvature)
        direction.sub_(change, alpha=weights[-1])
    _, change, curvature = history[-1]
    direction *= curvature / (change @ change)
    for (step, change, curvature), weight in zip(history, reversed(weights), strict=True):
        direction.add_(step, alpha=weight - (change @ direction).item() / curvature)
    return direction
