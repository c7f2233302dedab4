"""Columns of amounts, ages and the like, made fit for a linear map.

Each gets the scale on which its tails are lightest. One that is still far from a bell curve
also gets soft bins, so that "between 20 and 30" is a direction too.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.features.shapes import check_shape
from crgnn.graph.matrices import as_dense

_FILLED = 0.05  # A column with fewer non-zeros, such as a word's, is left as it is.
_MOST_BINNED = 64
_ONE_UNIT = 4  # The widest ratio between the deviations of columns that share a unit.
_STRAIGHT = 1e4  # With a scale of this many deviations, asinh is a straight line.
_GAUSSIAN_KURTOSIS, _COST_OF_A_BEND = 3, 1.1
# Bins have their full height where the distribution is this far from the normal one.
_BIN, _FAR_FROM_NORMAL, _NEAR_NORMAL = 2.0, 0.25, 0.1
_VARIANCE_OF_BINS = 0.45


def soft_bins(scaled: Tensor, bins: int) -> Tensor:
    """For each column of values from 0 to 1, its weights on `bins` evenly spaced points."""
    distances = scaled.clamp(0, 1)[..., None] * (bins - 1) - torch.arange(
        bins, device=scaled.device
    )
    return (1 - distances.abs_()).relu_().flatten(1)


@dataclass(frozen=True, eq=False)
class Measurements:
    """A value is (asinh((x − centre) / scale) − low) / span, from 0 to 1 on the fitted graph."""

    columns: Tensor
    # A row each: the centres, scales, lows, spans and means, and the heights of values and of bins.
    rules: Tensor
    bins: int

    def __post_init__(self) -> None:
        check_shape("columns", self.columns, None, dtype=torch.int64)
        check_shape("rules", self.rules, 7, len(self.columns), dtype=torch.float64)

    @classmethod
    def fit(cls, sample: Any, bins: int) -> Self | None:
        """None if no column would change."""
        filled = np.flatnonzero((sample != 0).sum(axis=0) >= _FILLED * sample.shape[0])
        values = as_dense(sample[:, filled]).T.astype(np.float64, order="C")
        inside = (values > values.min(axis=1)[:, None]) & (values < values.max(axis=1)[:, None])
        graded = np.flatnonzero(inside.any(axis=1))
        few = len(graded) <= _MOST_BINNED
        rules, spreads = {}, values.std(axis=1)
        # Sizes mean something among many columns, such as an embedding's, or in one unit.
        if sample.shape[1] > _MOST_BINNED:
            spreads = np.minimum(spreads, 1)
        elif len(graded) and spreads[graded].max() < _ONE_UNIT * spreads[graded].min():
            spreads /= np.median(spreads[graded])
        else:
            spreads[:] = 1
        for at in graded:
            centre, scale, is_bent = _lightest_scale(values[at])
            if few or is_bent:
                bent = np.arcsinh((values[at] - centre) / scale)
                low, span = bent.min(), np.ptp(bent)
                spread = spreads[at]
                mean = (bent.mean() - low) / span
                binned = _bin_height(bent) if few and bins else 0
                spread /= (1 + _VARIANCE_OF_BINS * binned**2) ** 0.5  # The bins take their share.
                heights = spread * span / bent.std(), spread * binned
                rules[filled[at]] = centre, scale, low, span, mean, *heights
        if not rules:
            return None
        table = torch.tensor(np.array(list(rules.values())).T)
        return cls(torch.tensor(np.array(list(rules), np.int64)), table, bins)

    @property
    def added(self) -> int:
        return int(self.rules[-1].count_nonzero()) * self.bins

    def apply(self, x: Tensor | sp.csr_array) -> Tensor | sp.csr_array:
        """The other columns, then the values, then their bins."""
        columns = self.columns.numpy()
        others = x[:, np.setdiff1d(np.arange(x.shape[1]), columns)]
        if isinstance(x, Tensor):
            return torch.cat([others, self._made(x[:, columns])], dim=1)
        made = sp.csr_array(self._made(torch.from_numpy(as_dense(x[:, columns]))).numpy())
        return sp.hstack([others, made], format="csr", dtype=np.float32)

    def _made(self, values: Tensor) -> Tensor:
        centres, scales, lows, spans, means, heights, bin_heights = self.rules.to(values.device)
        scaled = (values - centres).div_(scales).asinh_().sub_(lows).div_(spans)
        scaled = scaled.clamp_(-1, 2).float()  # Another graph may have wilder values.
        binned = self.rules[-1].nonzero()[:, 0].to(values.device)
        bins = soft_bins(scaled[:, binned], self.bins)
        bins *= bin_heights[binned].repeat_interleave(self.bins).float()
        return torch.cat([((scaled - means) * heights).float(), bins], dim=1)


def _lightest_scale(values: np.ndarray) -> tuple[float, float, bool]:
    """A centre and a scale for asinh, and whether they bend the values.

    The choices are a straight line, logarithms on both sides of the median, and logarithms above
    the lowest value.
    """
    straight = float(values.mean()), float(_STRAIGHT * values.std())
    if _tails(values) <= _GAUSSIAN_KURTOSIS * _COST_OF_A_BEND:
        return *straight, False
    median, lowest = np.median(values), values.min()
    bends = [
        (median, np.median(np.abs(values[values != median] - median))),
        (lowest, np.quantile(values[values != lowest] - lowest, 0.02)),
    ]
    costs = [
        _tails(np.arcsinh((values - centre) / scale)) * _COST_OF_A_BEND**at
        for at, (centre, scale) in enumerate([straight, *bends])
    ]
    best = int(np.argmin(costs))
    return *[straight, *bends][best], best > 0


def _bin_height(values: np.ndarray) -> float:
    """By Kolmogorov's distance from the normal distribution, less what chance gives."""
    standard = np.sort((values - values.mean()) / values.std())
    expected = torch.special.ndtr(torch.from_numpy(standard)).numpy()
    distance = np.abs(expected - np.linspace(0, 1, len(values))).max() - len(values) ** -0.5
    return _BIN * min(distance / _FAR_FROM_NORMAL, 1) if distance > _NEAR_NORMAL else 0


def _tails(values: np.ndarray) -> float:
    """The kurtosis, but no less than a bell curve's, and more if one tail is the longer."""
    standard = (values - values.mean()) / values.std()
    squares = np.square(standard)
    kurtosis, skew = squares @ squares / len(values), squares @ standard / len(values)
    return float(max(kurtosis, _GAUSSIAN_KURTOSIS) + 4 * skew**2)
