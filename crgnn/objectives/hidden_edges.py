"""The default's objective: CO on edges that the encoder does not see, with a softmax."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from crgnn import ops
from crgnn.graph import Graph
from crgnn.nn import ContrastReg
from crgnn.objectives.encoder import Encoder
from crgnn.objectives.objective import Objective
from crgnn.ops import SeedSequence
from crgnn.sampling.batch import Batch
from crgnn.sampling.hidden_edges import HiddenBatch

_TEMPERATURE = 0.07  # Chosen on validation edges.
_MOST_ENTRIES = 1 << 20


class HiddenEdges(Objective):
    """It also holds what training adds to the free vectors of the first `nodes`: all or none."""

    def __init__(self, nodes: int, width: int, device: torch.device) -> None:
        super().__init__()
        zeros = torch.zeros(nodes, width, device=device)
        self.change = torch.nn.Parameter(zeros, requires_grad=nodes > 0)

    def examples(self, graph: Graph, embed: Callable[[], Tensor], share: float) -> Tensor:
        """Each edge once, or on a large graph more of them than training will use."""
        edges = graph.topology.undirected
        places = np.arange(0, edges.nnz, -(-edges.nnz // _MOST_ENTRIES))
        pairs = np.stack(
            [np.searchsorted(edges.indptr, places, "right") - 1, edges.indices[places]]
        )
        return torch.from_numpy(pairs[:, pairs[0] < pairs[1]])

    def loss(self, encoder: Encoder, batch: Batch, rng: SeedSequence) -> Tensor:
        return self._loss(encoder, batch)[0]

    def loss_with_reg(
        self, encoder: Encoder, batch: Batch, rng: SeedSequence, reg: ContrastReg
    ) -> tuple[Tensor, Tensor]:
        """Contrast-Reg sees the free part before it is scaled, since it acts on lengths."""
        loss, unscaled, change = self._loss(encoder, batch)
        assert isinstance(batch.x, Tensor)
        free = batch.x[:, -1 - unscaled.shape[1] : -1]
        free = free if change is None else free + change
        shuffle = batch.random_permutation(next(rng))
        corrupted = ops.spmm(batch.first_matrix, free, permutation=shuffle)
        return loss, reg(unscaled, corrupted, next(rng))

    def regularised_width(self, encoder: Encoder) -> int:
        return self.change.shape[1]

    def _loss(self, encoder: Encoder, batch: Batch) -> tuple[Tensor, Tensor, Tensor | None]:
        assert isinstance(batch, HiddenBatch)
        change = self.change.index_select(0, batch.nodes) if len(self.change) else None
        z, unscaled = encoder.module.embed(batch.x, batch.first_matrix, change)
        z, total = normalize(z), sum(len(anchors) for anchors, _, _ in batch.contrasts)
        losses = [
            len(own[0]) / total * ops.softmax_loss(z, *own, temperature=_TEMPERATURE)
            for own in batch.contrasts
        ]
        return torch.stack(losses).sum(), encoder.watched(unscaled), change
