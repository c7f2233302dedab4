"""Adam without torch's Optimizer class, whose first use imports the whole compiler."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam

from crgnn import ops
from crgnn.objectives.hidden_edges import HiddenEdges
from crgnn.ops.buffers import empty
from crgnn.ops.sparse import identity_matrix
from crgnn.runtime.workers import Workers


class Adam:
    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        self._parameters, self._lr = list(parameters), lr
        self.state: dict[str, Tensor] = {}
        for at, parameter in enumerate(self._parameters):
            self.state[f"{at}.step"] = parameter.new_zeros((), dtype=torch.float32)
            for name in ("exp_avg", "exp_avg_sq"):
                self.state[f"{at}.{name}"] = torch.zeros_like(parameter)

    @torch.no_grad()
    def step(self) -> None:
        """Uses up the gradients. A parameter that has none is left alone."""
        grads = {at: p.grad for at, p in enumerate(self._parameters) if p.grad is not None}
        means, squares, steps = (
            [self.state[f"{at}.{name}"] for at in grads]
            for name in ("exp_avg", "exp_avg_sq", "step")
        )
        parameters = [self._parameters[at] for at in grads]
        adam(
            parameters,
            list(grads.values()),
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self._lr,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )
        for parameter in parameters:
            parameter.grad = None


class SparseAdam:
    """For the free vectors. Those that a step does not touch keep their values and their state."""

    def __init__(self, objective: HiddenEdges, lr: float, workers: Workers | None) -> None:
        self._objective, self._lr, self._workers = objective, lr, workers
        free = objective.free_vectors
        self._moments = empty(free, free.shape).zero_(), empty(free, free.shape).zero_()
        self._step = free.new_zeros(())
        names = "free.exp_avg", "free.exp_avg_sq", "free.step"
        self.state = dict(zip(names, [*self._moments, self._step], strict=True))

    @torch.no_grad()
    def step(self) -> None:
        matrix, grad = self._objective.free_gradient()
        if self._workers and self._workers.count > 1:  # Each has touched rows of its own.
            grad = self._workers.sum(ops.spmm(matrix.transpose(), grad))
            matrix = identity_matrix(len(grad), grad.device)
        step = self._step.add_(1)
        rate = self._lr * (1 - 0.999**step).sqrt() / (1 - 0.9**step)
        ops.sparse_adam_(self._objective.free_vectors, *self._moments, matrix, grad, rate)
