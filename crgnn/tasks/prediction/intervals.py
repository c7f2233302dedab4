"""Prediction intervals from the errors on held-out rows, as in conformal prediction."""

from dataclasses import dataclass
from typing import Self

import numpy as np

COVERAGE = 0.9
_MOST_GROUPS, _ROWS_A_GROUP = 10, 150


@dataclass(frozen=True)
class Intervals:
    """Errors often grow with the value, so rows with similar predictions form a group."""

    centres: list[float]  # Each group's mean prediction,
    below: list[float]  # and the quantiles of its errors.
    above: list[float]
    floor: float | None  # 0, if no label is negative.

    @classmethod
    def fit(cls, predicted: np.ndarray, values: np.ndarray) -> Self:
        count = np.clip(len(values) // _ROWS_A_GROUP, 1, _MOST_GROUPS)
        cuts = np.quantile(predicted, np.arange(1, count) / count)
        groups, tails = cuts.searchsorted(predicted), [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]
        found = [
            (
                predicted[own].mean(),
                *np.quantile((values - predicted)[own], tails, method="weibull"),
            )
            for own in (groups == group for group in np.unique(groups))
        ]
        centres, below, above = np.transpose(found).tolist()
        return cls(centres, below, above, 0.0 if values.min() >= 0 else None)

    def around(self, predicted: np.ndarray) -> dict[str, np.ndarray]:
        """The value, and the low and the high end, which always enclose it."""
        below, above = (np.interp(predicted, self.centres, own) for own in (self.below, self.above))
        ends = {"value": 0, "low": np.minimum(below, 0), "high": np.maximum(above, 0)}
        floor = -np.inf if self.floor is None else self.floor
        return {name: np.maximum(predicted + own, floor) for name, own in ends.items()}
