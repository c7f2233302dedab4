"""What training lowers."""

from collections.abc import Callable

import torch
from torch import Tensor

from crgnn import ops
from crgnn.graph import Graph
from crgnn.nn import ContrastModel, ContrastReg, Pairs
from crgnn.objectives.encoder import Encoder
from crgnn.ops import SeedSequence
from crgnn.runtime.generators import Generators
from crgnn.sampling.batch import Batch


class Objective(torch.nn.Module):
    """A loss that sees the encoder. Override `loss`, and pass an object as `Embedder`'s `model`.

    Its own parameters are trained with the encoder's, and Contrast-Reg is added to its loss unless
    `reg_weight` is 0. One `loss` serves the whole graph, mini-batches and several workers.

    Attributes:
        rounds: training is cut into this many equal parts, each with new examples.
        partners: how many neighbours of each example node a mini-batch embeds; −1 is all.
    """

    rounds: int = 1
    partners: int = 0
    generators: Generators | None = None  # The fit's, for the built-in objectives.

    def build(self, encoder: Encoder) -> None:
        """Makes any modules that depend on the encoder, once before training.

        Args:
            encoder: the encoder that will be trained.
        """

    def regularised_width(self, encoder: Encoder) -> int:
        """Says how wide the embeddings are that `loss_with_reg` gives to Contrast-Reg.

        Args:
            encoder: the encoder that will be trained.

        Returns:
            By default the encoder's width.
        """
        return encoder.dim

    def examples(self, graph: Graph, embed: Callable[[], Tensor], share: float) -> Tensor:
        """Chooses what a round trains on. By default that is every node.

        Args:
            graph: the whole graph. For mini-batches it is on the host, and so are the embeddings.
            embed: a function that returns the current embeddings.
            share: t / T in round t of T.

        Returns:
            Node numbers, with one example for each place along the last axis. That is a list of
            nodes, or 2 × E numbers for edges.
        """
        return torch.arange(graph.num_nodes, device=graph.device)

    def loss(self, encoder: Encoder, batch: Batch, rng: SeedSequence) -> Tensor:
        """Computes the loss of one step.

        Args:
            encoder: call it as `encoder(batch)` to embed the batch's nodes.
            batch: the whole graph or a mini-batch, with the step's examples.
            rng: a supply of random seeds. Pass `next(rng)` to each sampling op.

        Returns:
            The mean loss over `batch.examples`, as a scalar tensor.
        """
        raise NotImplementedError(f"{type(self).__name__} must define loss()")

    def loss_with_reg(
        self, encoder: Encoder, batch: Batch, rng: SeedSequence, reg: ContrastReg
    ) -> tuple[Tensor, Tensor]:
        """Computes `loss` and Contrast-Reg. Override it if one pass of the encoder serves both.

        Args:
            encoder: as in `loss`.
            batch: as in `loss`.
            rng: as in `loss`.
            reg: the regulariser, to pass to `encoder.with_reg`.

        Returns:
            loss: the objective's own loss.
            reg_loss: Contrast-Reg's, before `reg_weight` is applied.
        """
        return self.loss(encoder, batch, rng), encoder.with_reg(batch, reg, rng)[1]


class PairObjective(Objective):
    """The paper's: NCE on the pairs that a rule makes. LC, ML and CO are such rules."""

    def __init__(self, rule: ContrastModel) -> None:
        super().__init__()
        self.rule, self.partners = rule, rule.partners

    def build(self, encoder: Encoder) -> None:
        self.rule.generators = self.generators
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
