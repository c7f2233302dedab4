"""Logistic regression for one label a node or several, and ridge regression for a number."""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn import ops
from crgnn.ops.product import times
from crgnn.tasks.prediction.targets import Target

_ITERATIONS = 200


class LinearModel(NamedTuple):
    weights: Tensor
    bias: Tensor

    @classmethod
    @torch.inference_mode(False)
    def fit(cls, z: Any, y: Tensor, target: Target, c: float, start: Self | None) -> Self:
        """As scikit-learn's with this C, but all the labels of a node at once, and in float32."""
        # Centred rows converge far sooner. A sparse z has its mean taken off in the products.
        mean = torch.tensor(z.mean(axis=0), dtype=torch.float32)
        x = _operand(z) if sp.issparse(z) else torch.from_numpy(z) - mean
        left = mean * sp.issparse(z)
        transposed = x.T if isinstance(x, Tensor) else x.transpose()
        weights = start.weights.clone() if start else y.new_zeros(z.shape[1], y.shape[1])
        bias = start.bias + mean @ weights if start else target.logits(y.mean(dim=0))
        solver = torch.optim.LBFGS(
            [weights, bias],
            max_iter=_ITERATIONS,
            history_size=8,
            tolerance_grad=1e-4 / y.shape[1],
            tolerance_change=1e-5,
            line_search_fn="strong_wolfe",
        )

        def step() -> Tensor:
            logits = times(x, weights).add_(bias - left @ weights)
            loss, errors = target.loss(logits, y)
            weights.grad = times(transposed, errors).add_(weights, alpha=1 / c).div_(len(y))
            bias.grad = errors.mean(dim=0)
            weights.grad.addr_(left, bias.grad, alpha=-1)
            return (loss + weights.square().sum() / (2 * c)) / len(y)

        solver.step(step)
        weights.grad = bias.grad = None
        return cls(weights, bias - mean @ weights)

    def logits(self, z: Any) -> Tensor:
        return times(_operand(z), self.weights).add_(self.bias)


def _operand(z: Any) -> Any:
    return ops.SparseMatrix.from_scipy(z) if sp.issparse(z) else torch.from_numpy(np.array(z))
