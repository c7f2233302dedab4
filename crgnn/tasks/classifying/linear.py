"""Logistic regression, for one label a node or several."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from crgnn import ops
from crgnn.ops.product import times

_ITERATIONS = 200
_TINY = 1e-6


def loss_and_chances(logits: Tensor, truth: Tensor, several: bool) -> tuple[Tensor, Tensor]:
    """The summed log loss, and the probabilities."""
    if several:
        return binary_cross_entropy_with_logits(logits, truth, reduction="sum"), logits.sigmoid()
    logs = logits.log_softmax(dim=1)
    return -torch.dot(logs.ravel(), truth.ravel()), logs.exp_()


def as_logits(chances: Tensor, several: bool) -> Tensor:
    return chances.logit(_TINY) if several else chances.clamp(min=_TINY).log()


class Linear(NamedTuple):
    weights: Tensor
    bias: Tensor

    @classmethod
    @torch.inference_mode(False)
    def fit(
        cls,
        z: Any,
        truth: Tensor,
        several: bool,
        c: float,
        start: Self | None,
        tick: Callable[[], None],
    ) -> Self:
        """As scikit-learn's with this C, but all the labels of a node at once, and in float32."""
        # Centred rows converge far sooner. A sparse z has its mean taken off in the products.
        mean = torch.tensor(z.mean(axis=0), dtype=torch.float32)
        x = _operand(z) if sp.issparse(z) else torch.from_numpy(z) - mean
        left = mean * sp.issparse(z)
        transposed = x.T if isinstance(x, Tensor) else x.transpose()
        weights = start.weights.clone() if start else truth.new_zeros(z.shape[1], truth.shape[1])
        bias = start.bias + mean @ weights if start else as_logits(truth.mean(dim=0), several)
        solver = torch.optim.LBFGS(
            [weights, bias],
            max_iter=_ITERATIONS,
            history_size=8,
            tolerance_grad=1e-4 / truth.shape[1],
            tolerance_change=1e-5,
            line_search_fn="strong_wolfe",
        )

        def step() -> Tensor:
            tick()
            loss, errors = loss_and_chances(
                times(x, weights).add_(bias - left @ weights), truth, several
            )
            errors -= truth
            weights.grad = times(transposed, errors).add_(weights, alpha=1 / c).div_(len(truth))
            bias.grad = errors.mean(dim=0)
            weights.grad.addr_(left, bias.grad, alpha=-1)
            return (loss + weights.square().sum() / (2 * c)) / len(truth)

        solver.step(step)
        weights.grad = bias.grad = None
        return cls(weights, bias - mean @ weights)

    def logits(self, z: Any) -> Tensor:
        return times(_operand(z), self.weights).add_(self.bias)


def _operand(z: Any) -> Any:
    return ops.SparseMatrix.from_scipy(z) if sp.issparse(z) else torch.from_numpy(np.array(z))
