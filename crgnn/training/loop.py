"""Algorithm 1."""

import logging
import math
import time
from collections.abc import Callable, Generator
from contextlib import closing, nullcontext
from functools import partial

import torch
from torch import Tensor

from crgnn import ops
from crgnn.training.batch_objective import BatchObjective
from crgnn.training.checkpoint import Checkpoint
from crgnn.training.objective import Objective
from crgnn.training.position import Epoch, Position
from crgnn.training.replay import Replayed
from crgnn.training.step import Step, is_asynchronous

STEPS_BETWEEN_READS = 16  # Reading a loss makes the host wait for a GPU.
_SECONDS_BETWEEN_LINES = 30  # Within a long epoch.

_log = logging.getLogger(__name__)
# Runs a round. Whenever it can be stopped, it yields the readings of the epochs that have ended.
_Feed = Generator[list[list[float]], None, None]


def train(
    objective: Objective,
    epochs: int,
    lr: float,
    patience: int | None,
    checkpoint: Checkpoint | None = None,
) -> Generator[Epoch, None, None]:
    """Trains the objective's parameters, and yields each epoch once its loss is known.

    The epochs are cut into the model's rounds. Each round picks seeds and starts a new Adam, at
    half the rate after the first. With `patience`, a round ends after that many epochs without a
    lower loss, and leaves the weights that gave its lowest.
    """
    objective.train()
    position = checkpoint.position if checkpoint else Position()
    feed: Callable[..., _Feed] = _whole_graph
    if isinstance(objective, BatchObjective):
        feed = partial(_mini_batches, objective.sampler.workers.summing_gradients(objective))
    rounds = min(objective.model.rounds, epochs)
    for index in range(position.round, rounds):
        if index > position.round:
            position.start_round(index)
        if checkpoint:
            checkpoint.before_seeds(objective)
        seeds = objective.seeds(share=(index + 1) / rounds)
        step = Step(objective, seeds, lr / 2 if index else lr, keep_best=patience is not None)
        span = range(epochs * index // rounds, epochs * (index + 1) // rounds)
        with (
            checkpoint.watching(step) if checkpoint else nullcontext(),
            closing(feed(step, position, span, patience)) as groups,
        ):
            for readings in groups:
                for reading in readings:
                    position.add_epoch(_finite(Epoch(span[position.epochs] + 1, *reading)))
                    yield position.history[-1]
                if checkpoint:
                    checkpoint.between_steps(step)
        step.restore_best()


def _finite(epoch: Epoch) -> Epoch:
    if not math.isfinite(epoch.loss):
        raise FloatingPointError(
            f"the loss is {epoch.loss} at epoch {epoch.number}: lower the learning rate, or scale "
            "the features down"
        )
    return epoch


def _whole_graph(step: Step, position: Position, span: range, patience: int | None) -> _Feed:
    """No step is queued that patience might have spared."""
    asynchronous = is_asynchronous(step.device)
    run = Replayed(step) if asynchronous and step.objective.worth_replaying else step
    group = STEPS_BETWEEN_READS if asynchronous else 1
    while count := min(group, position.allowance(len(span), patience)):
        with ops.defer_checks():
            readings = torch.stack([run() for _ in range(count)])
        yield readings.tolist()


def _mini_batches(
    loss_of: Callable[..., Tensor],
    step: Step,
    position: Position,
    span: range,
    patience: int | None,
) -> _Feed:
    """The best weights are those at the end of the epoch with the lowest mean loss."""
    assert isinstance(step.objective, BatchObjective)
    sampler, last_line = step.objective.sampler, time.monotonic()
    steps = sampler.steps(step.seeds)
    with closing(sampler.batches(step.seeds, span[position.epochs :], position.steps)) as batches:
        while position.allowance(len(span), patience):
            batch = next(batches)
            with ops.defer_checks():
                reading = step.descend(loss_of(batch), batch.share)
            position.add_step(sampler.workers.sum(batch.share * reading).tolist(), batch.size)
            means = [total / position.seeds for total in position.sums]
            if position.steps == steps or not math.isfinite(means[0]):
                step.offer(torch.tensor(means[0], dtype=torch.float64, device=step.device))
                last_line = time.monotonic()
                yield [means]
                continue
            if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                last_line, epoch = time.monotonic(), span[position.epochs] + 1
                _log.info("epoch %d, step %d/%d: loss %.4f", epoch, position.steps, steps, means[0])
            yield []
