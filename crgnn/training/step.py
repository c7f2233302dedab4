"""One update of the weights."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from crgnn.objectives import Batch
from crgnn.objectives.hidden_edges import HiddenEdges
from crgnn.runtime.workers import Workers
from crgnn.training.adam import Adam, SparseAdam
from crgnn.training.learner import Learner


def is_asynchronous(device: torch.device) -> bool:
    """Whether the device works behind the host, so that reading a value means waiting."""
    return device.type != "cpu"


def _optimisers(learner: Learner, lr: float, workers: Workers | None) -> list[Adam | SparseAdam]:
    objective = learner.objective
    if not (isinstance(objective, HiddenEdges) and len(objective.inputs)):
        return [Adam(learner.parameters(), lr)]
    others = (own for own in learner.parameters() if own is not objective.inputs)
    return [Adam(others, lr), SparseAdam(objective, lr, workers)]


class Step:
    """Each call takes an Adam step on a batch, without waiting for a GPU.

    It returns this worker's share of three numbers from before the step: the loss, and the norms'
    mean and variance. `loss_of` calls the learner, and may sum the workers' gradients.
    """

    def __init__(
        self,
        learner: Learner,
        loss_of: Callable[[Batch], Tensor],
        lr: float,
        keep_best: bool,
        exact: bool,
        workers: Workers | None = None,
    ) -> None:
        self.learner, self.device, self._loss_of = learner, learner.device, loss_of
        self._optimisers, self._exact = _optimisers(learner, lr, workers), exact
        state = (*learner.parameters(), *learner.buffers()) if keep_best else ()
        self._live_and_best = [(tensor.detach(), tensor.detach().clone()) for tensor in state]
        self._lowest = torch.full((), math.inf, dtype=torch.float64, device=self.device)

    def __call__(self, batch: Batch) -> Tensor:
        self.learner.reseed(batch.seed)
        with self.learner.generators.in_use():
            loss = self._loss_of(batch)
            if self._exact:  # Before the update: these weights gave this loss.
                self._offer(loss.detach())
            return self.descend(loss, batch.share)

    def descend(self, loss: Tensor, share: float) -> Tensor:
        (loss if share == 1 else share * loss).backward()
        for optimiser in self._optimisers:
            optimiser.step()
        variance, mean = torch.var_mean(self.learner.encoder.norms, correction=0)
        reading = torch.stack([loss.detach(), mean, variance])
        return reading if share == 1 else share * reading

    def end_epoch(self, mean_loss: float) -> None:
        """A sample's loss is too noisy to go by, so the weights are judged by their epoch's."""
        if not self._exact:
            self._offer(torch.tensor(mean_loss, dtype=torch.float64, device=self.device))

    def restore_best(self) -> None:
        for live, best in self._live_and_best:
            live.copy_(best)

    def snapshot(self) -> dict[str, Tensor]:
        best = {f"best.{at}": best for at, (_, best) in enumerate(self._live_and_best)}
        adam = {f"adam.{name}": x for own in self._optimisers for name, x in own.state.items()}
        return best | adam | {"lowest": self._lowest}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for name, own in self.snapshot().items():
            own.copy_(tensors[name])

    def _offer(self, loss: Tensor) -> None:
        """Keeps the present weights, if they are to be kept and this loss is the lowest so far."""
        if not self._live_and_best:
            return
        lower = loss < self._lowest
        for live, best in [(loss, self._lowest), *self._live_and_best]:
            if is_asynchronous(self.device):
                torch.where(lower, live, best, out=best)
            elif lower:
                best.copy_(live)
