"""The paper's objective: NCE on the pairs that a rule makes. LC, ML and CO are such rules."""

from collections.abc import Callable

from torch import Tensor

from crgnn import ops
from crgnn.graph import Graph
from crgnn.nn import ContrastModel, ContrastReg, Pairs
from crgnn.objectives import Batch, Encoder, Objective
from crgnn.ops import SeedSequence


class PairObjective(Objective):
    def __init__(self, rule: ContrastModel) -> None:
        super().__init__()
        self.rule, self.partners = rule, rule.partners

    def build(self, encoder: Encoder) -> None:
        self.rule.build(encoder.dim)
        self.rounds, self.partners = self.rule.rounds, self.rule.partners

    def examples(self, graph: Graph, embed: Callable[[], Tensor], share: float) -> Tensor:
        return self.rule.seeds(graph, embed, share)

    def loss(self, encoder: Encoder, batch: Batch, rng: SeedSequence) -> Tensor:
        return self._nce(encoder(batch), batch, rng)

    def loss_with_reg(
        self, encoder: Encoder, batch: Batch, rng: SeedSequence, reg: ContrastReg
    ) -> tuple[Tensor, Tensor]:
        z, reg_loss = encoder.with_reg(batch, reg, rng)
        return self._nce(z, batch, rng), reg_loss

    def _nce(self, z: Tensor, batch: Batch, rng: SeedSequence) -> Tensor:
        pairs = Pairs(*self.rule.pairs(batch.graph, z, batch.examples, rng))
        return self.rule.nce_weight * ops.nce_loss(z, **pairs._asdict())
