"""Logistic regression for one label a node or several, and ridge regression for a number."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn import ops
from crgnn.ops.product import times
from crgnn.runtime.devices import without_autocast
from crgnn.runtime.row_blocks import row_blocks, sampled_rows
from crgnn.tasks.device_blocks import DeviceBlocks
from crgnn.tasks.prediction.lbfgs import minimized
from crgnn.tasks.prediction.targets import Target

_SAMPLED_ROWS = 4096
_ALIKE = 100  # Spreads within this factor of the median.


class LinearModel(NamedTuple):
    """It rests on the host, as its logits do."""

    weights: Tensor
    bias: Tensor

    def logits(self, z: Any, device: torch.device) -> Tensor:
        weights, bias = self.weights.to(device), self.bias.to(device)
        found = self.bias.new_empty(z.shape[0], len(bias))
        with without_autocast(device):
            for rows in _blocks(z, len(bias)):
                found[rows] = _logits(_operand(z[rows]).to(device), weights, bias).cpu()
        return found


class LinearSolver:
    """Fits some rows for any C. They go to the device once, and a step sends only the weights."""

    def __init__(self, z: Any, y: Tensor, target: Target, device: torch.device) -> None:
        self._target, self._count, self._prior = target, len(y), target.logits(y.mean(dim=0))
        # Centred rows converge far sooner. A sparse z has its mean taken off in the products.
        self._mean = torch.tensor(z.mean(axis=0), dtype=torch.float32)
        self._left = self._mean * sp.issparse(z)
        sample = z[sampled_rows(len(y), _SAMPLED_ROWS)].astype(float)  # Its squares may be huge.
        sample = sample if sp.issparse(z) else sample - self._mean.numpy()
        self._spreads = _spreads(sample)[:, None]

        def block(rows: slice) -> tuple[Any, ...]:
            if isinstance(x := _operand(z[rows]), Tensor):
                return y[rows], x.sub_(self._mean)
            return y[rows], x, x.transpose()

        self._blocks = DeviceBlocks(map(block, _blocks(z, y.shape[1])), device)

    def fit(self, c: float, start: LinearModel | None = None) -> LinearModel:
        """As scikit-learn's with this C, but all the labels of a node at once, and in float32."""
        mean, outputs, penalty = self._mean, len(self._prior), 1 / (c * self._count)
        # In these units the loss curves about as much along the bias as along any weight.
        unit = (self._spreads + penalty * outputs).rsqrt().float()

        def parts(x: Tensor) -> tuple[Tensor, Tensor]:
            return x[:-outputs].view(-1, outputs) * unit, x[-outputs:]

        def loss_and_gradient(x: Tensor) -> tuple[float, Tensor]:
            weights, bias = parts(x)
            loss, of_weights, of_bias = self._loss(weights, bias - self._left @ weights)
            of_weights.add_(weights, alpha=penalty).addr_(self._left, of_bias, alpha=-1)
            loss += penalty * weights.square().sum().item() / 2
            return loss, torch.cat([(of_weights * unit).ravel(), of_bias])

        weights, bias = start or (mean.new_zeros(len(mean), outputs), self._prior)
        with without_autocast(self._blocks.device):
            first = torch.cat([(weights / unit).ravel(), bias + mean @ weights])
            weights, bias = parts(minimized(loss_and_gradient, first))
            return LinearModel(weights, bias - mean @ weights)

    def _loss(self, weights: Tensor, bias: Tensor) -> tuple[float, Tensor, Tensor]:
        """The rows' mean, with its gradients."""
        weights, bias = weights.to(self._blocks.device), bias.to(self._blocks.device)
        losses, of_weights, of_bias = [], torch.zeros_like(weights), torch.zeros_like(bias)
        for y, x, *transposed in self._blocks:
            loss, errors = self._target.loss(_logits(x, weights, bias), y)
            losses.append(loss)
            of_weights += times(transposed[0], errors) if transposed else times(errors.T, x).T
            of_bias += errors.sum(dim=0)
        mean = sum(torch.stack(losses).tolist()) / self._count
        return mean, of_weights.cpu() / self._count, of_bias.cpu() / self._count


def _spreads(sample: Any) -> Tensor:
    """The columns' mean squares. Those that are alike share their largest, which saves steps."""
    own = torch.tensor((sample**2).mean(axis=0))
    alike = (own <= own.median() * _ALIKE) & (own >= own.median() / _ALIKE)
    return own.where(~alike, own[alike].max())


def _logits(x: Any, weights: Tensor, bias: Tensor) -> Tensor:
    """With few outputs, BLAS is several times as fast if each one's weights lie side by side."""
    return times(x, weights.T.contiguous().T if isinstance(x, Tensor) else weights).add_(bias)


def _blocks(z: Any, outputs: int) -> Iterator[slice]:
    return row_blocks(z.shape[0], outputs + z.size // max(z.shape[0], 1))  # Stored values a row.


def _operand(z: Any) -> Any:
    """A copy."""
    return ops.SparseMatrix.from_scipy(z) if sp.issparse(z) else torch.from_numpy(np.array(z))
