"""The loss of one mini-batch."""

import copy
from typing import Any

from torch import Tensor

from crgnn.devices import reseed
from crgnn.graph import Graph
from crgnn.nn import ContrastModel
from crgnn.ops import SeedSequence
from crgnn.training.batches import Sampler, derived_seeds
from crgnn.training.layerwise import LayerwiseEncoder
from crgnn.training.objective import BoundEncoder, Objective, fused_with_reg
from crgnn.training.settings import Settings


class BatchObjective(Objective):
    """Every random draw follows from the batch, so that no worker has a state of its own."""

    def __init__(
        self, encoder: LayerwiseEncoder, model: ContrastModel, settings: Settings, seed: int
    ) -> None:
        workers = encoder.workers
        rng = SeedSequence(seed, device=workers.device)
        super().__init__(
            encoder.graph,
            encoder,
            model,
            settings.encoder_dim,
            settings.reg_weight,
            rng,
            settings.bfloat16,
        )
        self.sampler = Sampler(encoder, settings, model.partners, seed)
        self.reg.requires_grad_(bool(self.reg_weight))  # DDP waits for every gradient.

    def seeds(self, share: float) -> Tensor:
        reseed(derived_seeds(1, self.sampler.seed)[0], self.sampler.workers.device)
        # What the rule caches on the copy, such as a list of every edge, goes with it.
        return self.model.seeds(copy.copy(self.graph), self.encoder.embed, share)

    def _loss_of(self, batch: Any) -> Tensor:
        self.rng.state.fill_(batch.random_seed)
        reseed(batch.random_seed, self.rng.state.device)
        gcn, inputs = self.encoder.encoder, (batch.x, batch.blocks)
        reg_loss: Tensor | float
        if self.reg_weight:
            z, reg_loss = fused_with_reg(gcn, *inputs, self.reg, self.rng)
        else:
            z, reg_loss = gcn(*inputs), 0
        return self._loss(batch.part, z, batch.seeds, reg_loss)


def new_objective(
    graph: Graph,
    encoder: BoundEncoder | LayerwiseEncoder,
    model: ContrastModel,
    settings: Settings,
    seed: int,
) -> Objective:
    if isinstance(encoder, LayerwiseEncoder):
        return BatchObjective(encoder, model, settings, seed)
    rng = SeedSequence(seed, device=graph.device)
    return Objective(
        graph, encoder, model, settings.encoder_dim, settings.reg_weight, rng, settings.bfloat16
    )
