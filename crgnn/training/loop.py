"""Algorithm 1."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from crgnn.training.objective import Objective


class Epoch(NamedTuple):
    number: int  # From 1. It jumps when patience ends a round early.
    loss: float


def train(objective: Objective, epochs: int, lr: float, patience: int | None) -> Iterator[Epoch]:
    """Trains the objective's parameters, and yields after each epoch.

    The epochs are cut into the model's rounds. Each round picks seeds and starts a new Adam, at
    half the rate after the first. With `patience`, a round ends after that many epochs without a
    lower loss, and leaves the weights that gave its lowest.
    """
    objective.train()
    rounds = min(objective.model.rounds, epochs)
    for index in range(rounds):
        seeds = objective.seeds(share=(index + 1) / rounds)
        optimizer = torch.optim.Adam(objective.parameters(), lr / 2 if index else lr, fused=True)
        best = _BestWeights(objective) if patience is not None else None
        for epoch in range(epochs * index // rounds, epochs * (index + 1) // rounds):
            loss = objective(seeds)
            value = loss.item()
            if not math.isfinite(value):
                raise FloatingPointError(
                    f"the loss is {value} at epoch {epoch + 1}: lower the learning rate, or scale "
                    "the features down"
                )
            if best:
                best.offer(value)  # Before the update: these are the weights that gave this loss.
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            yield Epoch(epoch + 1, value)
            if best and best.epochs_since == patience:
                break
        if best:
            best.restore()


class _BestWeights:
    def __init__(self, module: torch.nn.Module) -> None:
        self.live = [tensor.detach() for tensor in (*module.parameters(), *module.buffers())]
        self.kept = [tensor.clone() for tensor in self.live]
        self.loss = math.inf
        self.epochs_since = 0

    def offer(self, loss: float) -> None:
        self.epochs_since += 1
        if loss < self.loss:
            self.loss, self.epochs_since = loss, 0
            for kept, live in zip(self.kept, self.live, strict=True):
                kept.copy_(live)

    def restore(self) -> None:
        for kept, live in zip(self.kept, self.live, strict=True):
            live.copy_(kept)
