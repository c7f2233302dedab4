"""Algorithm 1."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, nullcontext
from itertools import islice

import torch
from torch import Tensor

from crgnn import ops
from crgnn.recipe import Recipe
from crgnn.runtime.progress import Progress
from crgnn.sampling.batch import Batch, Sampler
from crgnn.training.checkpoint import Checkpoint
from crgnn.training.learner import Learner
from crgnn.training.position import Epoch, Position
from crgnn.training.replay import LARGEST_REPLAYED, Replayed
from crgnn.training.step import Step, is_asynchronous

STEPS_BETWEEN_READS = 16  # Reading a loss makes the host wait for a GPU.


def train(
    learner: Learner,
    sampler: Sampler,
    embed: Callable[[], Tensor],
    recipe: Recipe,
    checkpoint: Checkpoint | None = None,
    may_replay: bool = False,
) -> Generator[Epoch, None, None]:
    """Trains the learner's parameters, and yields each epoch once its loss is known.

    The epochs are cut into the objective's rounds. Each round picks examples and starts a new Adam,
    at half the rate after the first. With `patience`, a round ends after that many epochs without a
    lower loss, and leaves the weights that gave its lowest. `may_replay` promises that a step reads
    no value on the host, which a CUDA graph would not repeat.
    """
    epochs, lr, patience = recipe.epochs, recipe.lr, recipe.patience
    position = checkpoint.position if checkpoint else Position()
    loss_of = sampler.workers.summing_gradients(learner.train())
    queued = sampler.exact and is_asynchronous(learner.device)
    small = sampler.graph.num_nodes * learner.encoder.dim <= LARGEST_REPLAYED
    rounds = min(learner.objective.rounds, epochs)
    for index in range(position.round, rounds):
        if index > position.round:
            position.start_round(index)
        if checkpoint:
            checkpoint.before_examples(learner)
        examples = learner.examples(sampler, embed, share=(index + 1) / rounds)
        rate, keep_best = lr / 2 if index else lr, patience is not None
        step = Step(learner, loss_of, rate, keep_best, sampler.exact, sampler.workers)
        run = Replayed(step) if may_replay and queued and small else step
        span = range(epochs * index // rounds, epochs * (index + 1) // rounds)
        steps, progress = sampler.steps(examples), None
        with (
            checkpoint.watching(step) if checkpoint else nullcontext(),
            closing(sampler.batches(examples, span[position.epochs :], position.steps)) as batches,
        ):
            while allowed := position.allowance(len(span), patience):
                # No step is queued that patience might have spared.
                count = min(allowed, STEPS_BETWEEN_READS) if queued else 1
                for reading, size in _take_steps(run, list(islice(batches, count)), sampler):
                    position.add_step(reading, size)
                    epoch = Epoch(span[position.epochs] + 1, *position.means)
                    _check_finite(epoch, updated=bool(position.history) or position.steps > 1)
                    if position.steps == steps:
                        step.end_epoch(epoch.loss)
                        position.add_epoch(epoch)
                        yield epoch
                        progress = None
                    else:  # An epoch may be long.
                        name = f"epoch {epoch.number}"
                        progress = progress or Progress(name, steps, done=position.steps - 1)
                        progress.advance(note=f"loss {epoch.loss:.4f}")
                if checkpoint:
                    checkpoint.between_steps(step)
        step.restore_best()


def _take_steps(
    run: Callable[[Batch], Tensor], batches: list[Batch], sampler: Sampler
) -> Iterator[tuple[list[float], int]]:
    """Each step's reading on all workers, and its batch's size. It waits for the device once."""
    with ops.defer_checks():
        readings = torch.stack([run(batch) for batch in batches])
    return zip(sampler.workers.sum(readings).tolist(), [b.size for b in batches], strict=True)


def _check_finite(epoch: Epoch, updated: bool) -> None:
    if not math.isfinite(epoch.loss):
        rate = "lower the learning rate, or " * updated  # The first loss owes nothing to it.
        raise FloatingPointError(
            f"the loss is {epoch.loss} at epoch {epoch.number}: {rate}scale the features down"
        )
