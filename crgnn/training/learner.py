"""Everything that a step changes, as one module."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor

from crgnn.graph import Graph
from crgnn.graph.array_checks import checked_ids
from crgnn.nn import ContrastReg
from crgnn.objectives import Batch, Encoder, Objective
from crgnn.ops import SeedSequence
from crgnn.ops.checks import check_at_least
from crgnn.runtime.generators import Generators
from crgnn.sampling.batch import Sampler


class Learner(torch.nn.Module):
    """Called on a batch, it gives the objective's loss plus `reg_weight` times Contrast-Reg's.

    With `checked`, it refuses those mistakes of a user's objective that would train quietly.
    """

    def __init__(
        self,
        encoder: Encoder,
        objective: Objective,
        generators: Generators,
        reg_weight: float | None = None,
        bfloat16: bool = False,
        checked: bool = False,
    ) -> None:
        super().__init__()
        self.encoder, self.objective, self.generators = encoder, objective, generators
        self.reg_weight, self._bfloat16, self.device = reg_weight, bfloat16, generators.device
        self._checked = checked
        with generators.in_use():
            if reg_weight is not None:
                self.reg = ContrastReg(
                    objective.regularised_width(encoder), generator=generators.on()
                )
                self.reg.requires_grad_(bool(reg_weight))  # DDP waits for every gradient.
            objective.generators = generators
            objective.build(encoder)
        check_at_least("rounds", objective.rounds, 1)
        self.to(self.device, torch.float32)
        encoder.norms = torch.full((1,), torch.nan, device=self.device)  # Until it is called.
        self.rng = SeedSequence(generators.seed, device=self.device)

    def reseed(self, seed: int | None) -> None:
        if seed is not None:
            self.generators.reseed(seed)
            self.rng.state.fill_(seed)

    def examples(self, sampler: Sampler, embed: Callable[[], Tensor], share: float) -> Tensor:
        self.reseed(sampler.round_seed)
        with self.generators.in_use():
            examples = self.objective.examples(graph := sampler.graph, embed, share)
        return _checked_examples(examples, graph) if self._checked else examples

    def forward(self, batch: Batch) -> Tensor:
        parts = self.encoder, batch, self.rng
        watch = _watching(batch.x) if self._checked else None
        # A cached cast of the weights would outlive their update in a CUDA graph.
        with (
            torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)
            if self._bfloat16
            else nullcontext()
        ):
            if self.reg_weight:
                loss, reg_loss = self.objective.loss_with_reg(*parts, self.reg)
            else:
                loss = self.objective.loss(*parts)
        if self._checked:
            _check_step(loss, watch)
        return loss + self.reg_weight * reg_loss if self.reg_weight else loss


def _watching(x: object) -> Tensor | None:
    """A product that autograd refuses to differentiate once x was changed in place."""
    if not isinstance(x, Tensor):
        return None
    return (x.new_ones((), requires_grad=True) * x[:0].detach()).sum()


def _check_step(loss: object, watch: Tensor | None) -> None:
    if not isinstance(loss, Tensor) or loss.ndim or not loss.requires_grad:
        raise ValueError("loss() must return a tensor of shape () that has a gradient")
    try:
        if watch is not None:
            watch.backward()
    except RuntimeError:
        message = "loss() changed batch.x in place, and later steps read it: clone it"
        raise ValueError(message) from None


def _checked_examples(examples: object, graph: Graph) -> Tensor:
    numbers = checked_ids("examples()", examples, graph.num_nodes)
    if not numbers.size or numbers.shape[:-1] not in ((), (2,)) or not numbers.ndim:
        raise ValueError(f"examples() must give some nodes or 2 × E, not the shape {numbers.shape}")
    return torch.from_numpy(numbers).to(graph.device)
