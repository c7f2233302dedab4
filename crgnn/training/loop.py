"""Algorithm 1."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from crgnn import ops
from crgnn.training.objective import Objective
from crgnn.training.replay import Replayed
from crgnn.training.step import Step, is_asynchronous

STEPS_BETWEEN_READS = 16  # Reading a loss makes the host wait for a GPU.


class Epoch(NamedTuple):
    number: int  # From 1. It jumps when patience ends a round early.
    loss: float
    norm_mean: float
    norm_variance: float


def train(objective: Objective, epochs: int, lr: float, patience: int | None) -> Iterator[Epoch]:
    """Trains the objective's parameters, and yields each epoch once its loss is known.

    The epochs are cut into the model's rounds. Each round picks seeds and starts a new Adam, at
    half the rate after the first. With `patience`, a round ends after that many epochs without a
    lower loss, and leaves the weights that gave its lowest.
    """
    objective.train()
    rounds = min(objective.model.rounds, epochs)
    for index in range(rounds):
        seeds = objective.seeds(share=(index + 1) / rounds)
        step = Step(objective, seeds, lr / 2 if index else lr, keep_best=patience is not None)
        first, last = epochs * index // rounds, epochs * (index + 1) // rounds
        readings = _readings(step, last - first, patience)
        for number, (loss, *norms) in enumerate(readings, start=first + 1):
            if not math.isfinite(loss):
                raise FloatingPointError(
                    f"the loss is {loss} at epoch {number}: lower the learning rate, or scale the "
                    "features down"
                )
            yield Epoch(number, loss, *norms)
        step.restore_best()


def _readings(step: Step, epochs: int, patience: int | None) -> Iterator[list[float]]:
    """Runs one round. No step is queued that patience might have spared."""
    asynchronous = is_asynchronous(step.device)
    run = Replayed(step) if asynchronous and step.objective.worth_replaying else step
    lowest, allowance = math.inf, patience or epochs
    while count := min(STEPS_BETWEEN_READS if asynchronous else 1, epochs, allowance):
        with ops.defer_checks():
            readings = torch.stack([run() for _ in range(count)])
        epochs -= count
        for reading in readings.tolist():
            loss = reading[0]
            allowance -= 1
            if patience and loss < lowest:
                lowest, allowance = loss, patience
            yield reading
