"""One update of the weights."""

import math

import torch
from torch import Tensor

from crgnn.training.adam import Adam
from crgnn.training.objective import Objective


def is_asynchronous(device: torch.device) -> bool:
    """Whether the device works behind the host, so that reading a value means waiting."""
    return device.type != "cpu"


class Step:
    """Each call takes an Adam step, without waiting for a GPU.

    It returns three numbers from before the step: the loss, and the norms' mean and variance.
    """

    def __init__(self, objective: Objective, seeds: Tensor, lr: float, keep_best: bool) -> None:
        self.objective, self.seeds = objective, seeds
        self.device = next(objective.parameters()).device
        self._adam = Adam(objective.parameters(), lr)
        state = (*objective.parameters(), *objective.buffers()) if keep_best else ()
        self._live_and_best = [(tensor.detach(), tensor.detach().clone()) for tensor in state]
        self._lowest = torch.full((), math.inf, dtype=torch.float64, device=self.device)

    def __call__(self) -> Tensor:
        loss = self.objective(self.seeds)
        self.offer(loss.detach())  # Before the update: these weights gave this loss.
        return self.descend(loss)

    def descend(self, loss: Tensor, share: float = 1) -> Tensor:
        """`share` is this worker's part of the step's seeds."""
        (loss if share == 1 else share * loss).backward()
        self._adam.step()
        variance, mean = torch.var_mean(self.objective.norms, correction=0)
        return torch.stack([loss.detach(), mean, variance])

    def restore_best(self) -> None:
        for live, best in self._live_and_best:
            live.copy_(best)

    def snapshot(self) -> dict[str, Tensor]:
        best = {f"best.{at}": best for at, (_, best) in enumerate(self._live_and_best)}
        adam = {f"adam.{name}": value for name, value in self._adam.state.items()}
        return best | adam | {"lowest": self._lowest}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for name, own in self.snapshot().items():
            own.copy_(tensors[name])

    def offer(self, loss: Tensor) -> None:
        """Keeps the present weights, if they are to be kept and this loss is the lowest so far."""
        if not self._live_and_best:
            return
        lower = loss < self._lowest
        for live, best in [(loss, self._lowest), *self._live_and_best]:
            if is_asynchronous(self.device):
                torch.where(lower, live, best, out=best)
            elif lower:
                best.copy_(live)
