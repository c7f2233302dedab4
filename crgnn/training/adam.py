"""torch's fused Adam without its Optimizer class, whose first use imports the whole compiler."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam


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
