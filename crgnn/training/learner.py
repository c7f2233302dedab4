"""Everything that a step changes, as one module."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor

from crgnn.nn import ContrastReg
from crgnn.objectives import Batch, Encoder, Objective
from crgnn.ops import SeedSequence
from crgnn.ops.checks import check_at_least
from crgnn.runtime.generators import Generators
from crgnn.sampling.batch import Sampler


class Learner(torch.nn.Module):
    """Called on a batch, it gives the objective's loss plus `reg_weight` times Contrast-Reg's."""

    def __init__(
        self,
        encoder: Encoder,
        objective: Objective,
        generators: Generators,
        reg_weight: float | None = None,
        bfloat16: bool = False,
    ) -> None:
        super().__init__()
        self.encoder, self.objective, self.generators = encoder, objective, generators
        self.reg_weight, self._bfloat16, self.device = reg_weight, bfloat16, generators.device
        with generators.in_use():
            if reg_weight is not None:
                # DDP waits for every gradient.
                self.reg = ContrastReg(encoder.dim).requires_grad_(bool(reg_weight))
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
            return self.objective.examples(sampler.graph, embed, share)

    def forward(self, batch: Batch) -> Tensor:
        # A cached cast of the weights would outlive their update in a CUDA graph.
        with (
            torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)
            if self._bfloat16
            else nullcontext()
        ):
            if not self.reg_weight:
                return self.objective.loss(self.encoder, batch, self.rng)
            loss, reg_loss = self.objective.loss_with_reg(self.encoder, batch, self.rng, self.reg)
            return loss + self.reg_weight * reg_loss
