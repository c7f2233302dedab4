"""How far a run has come."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple


class Epoch(NamedTuple):
    number: int  # From 1. It jumps when patience ends a round early.
    loss: float
    norm_mean: float
    norm_variance: float


@dataclass
class Position:
    history: list[Epoch] = field(default_factory=list)
    round: int = 0
    # Within the round:
    epochs: int = 0
    lowest: float = math.inf
    stale: int = 0  # Epochs since the lowest loss.
    # Within an epoch:
    steps: int = 0
    examples: int = 0
    sums: list[float] = field(default_factory=lambda: [0, 0, 0])  # Of readings, times examples.

    def __post_init__(self) -> None:
        counts = self.round, self.epochs, self.stale, self.steps, self.examples
        if min(counts) < 0 or len(self.sums) != 3:
            raise ValueError("no run can reach it")

    def allowance(self, epochs: int, patience: int | None) -> int:
        """How many more of the round's epochs will run, whatever their losses."""
        return min(epochs - self.epochs, epochs if patience is None else patience - self.stale)

    def add_step(self, reading: list[float], size: int) -> None:
        self.steps, self.examples = self.steps + 1, self.examples + size
        self.sums = [total + size * value for total, value in zip(self.sums, reading, strict=True)]

    @property
    def means(self) -> list[float]:
        return [total / self.examples for total in self.sums]

    def add_epoch(self, epoch: Epoch) -> None:
        self.history.append(epoch)
        self.epochs += 1
        self.stale = 0 if epoch.loss < self.lowest else self.stale + 1
        self.lowest = min(self.lowest, epoch.loss)
        self.steps, self.examples, self.sums = 0, 0, [0, 0, 0]

    def start_round(self, index: int) -> None:
        self.round, self.epochs, self.lowest, self.stale = index, 0, math.inf, 0
