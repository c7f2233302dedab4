"""Edge weights in units of their median, and square-root scaled so that large ones drown none."""

import numpy as np

_OTHER_UNIT = 1.9  # Halved or doubled medians are taken for another unit.


def unit_of(weights: np.ndarray, fitted: float | None = None) -> float:
    """A model's `fitted` unit keeps old vectors in place, unless these are plainly in another."""
    own = float(np.median(weights)) if len(weights) else 1.0
    return fitted if fitted and 1 / _OTHER_UNIT < own / fitted < _OTHER_UNIT else own


def root_scaled(weights: np.ndarray, unit: float) -> np.ndarray:
    return np.sqrt(weights.astype(np.float64) / unit).clip(1e-15, 1e15)
