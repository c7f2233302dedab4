"""The default's objective: CO on edges that the encoder does not see, with a softmax."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from crgnn import ops
from crgnn.graph import Graph
from crgnn.nn import ContrastReg
from crgnn.objectives.encoder import Encoder
from crgnn.objectives.objective import Objective
from crgnn.ops import SeedSequence, SparseMatrix
from crgnn.ops.product import as_autocast
from crgnn.ops.sparse import unchecked_matrix
from crgnn.sampling.batch import Batch
from crgnn.sampling.hidden_edges import HiddenBatch

TEMPERATURE = 0.07  # Chosen on validation edges.
_MOST_ENTRIES = 1 << 20


class HiddenEdges(Objective):
    """It also holds the encoder's inputs of all nodes if their free vectors move, or else of none.

    Autograd does not see that table. Its optimiser asks for `free_gradient` after a backward pass.
    """

    def __init__(self, inputs: Tensor, free: slice) -> None:
        super().__init__()
        self.inputs, self._free = torch.nn.Parameter(inputs, requires_grad=False), free
        self._product: tuple[SparseMatrix, Tensor] | None = None

    @property
    def free_vectors(self) -> Tensor:
        return self.inputs.detach()[:, self._free]

    def free_gradient(self) -> tuple[SparseMatrix, Tensor]:
        """The matrix that the last step multiplied by the free vectors, and the sums' gradient."""
        assert self._product is not None
        (matrix, grad), self._product = self._product, None
        return matrix, grad[:, self._free]

    def examples(self, graph: Graph, embed: Callable[[], Tensor], share: float) -> Tensor:
        """Each edge once, or on a large graph more of them than training will use."""
        edges = graph.topology.undirected
        stride = -(-edges.nnz // _MOST_ENTRIES)
        rows = np.arange(graph.num_nodes).repeat(np.diff(-(-edges.indptr // stride)))
        columns = edges.indices[np.arange(0, edges.nnz, stride)]
        once = np.flatnonzero(rows < columns)
        return torch.from_numpy(np.stack([rows[once], columns[once]]))

    def loss(self, encoder: Encoder, batch: Batch, rng: SeedSequence) -> Tensor:
        return self._loss(encoder, batch)[0]

    def loss_with_reg(
        self, encoder: Encoder, batch: Batch, rng: SeedSequence, reg: ContrastReg
    ) -> tuple[Tensor, Tensor]:
        """Contrast-Reg sees the free part before it is scaled, since it acts on lengths."""
        assert batch.x_types is not None
        loss, sums = self._loss(encoder, batch, batch.x_types.random_permutation(next(rng)))
        return loss, reg(*sums[:, self._free].chunk(2), next(rng))

    def regularised_width(self, encoder: Encoder) -> int:
        return self._free.stop - self._free.start

    def _loss(
        self, encoder: Encoder, batch: Batch, shuffle: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """With the sums over the neighbours, and below them any over the shuffled nodes."""
        assert isinstance(batch, HiddenBatch)
        assert isinstance(batch.x, Tensor)
        module, block, moves = encoder.module, batch.first_matrix, bool(len(self.inputs))
        table, places = (self.inputs, batch.nodes) if moves else (batch.x, batch.places)
        count, weights = block.shape[0], module.weights(block, batch.degrees, batch.loops)
        indptr, indices, values = block.indptr, block.indices, block.values
        if shuffle is not None:
            indptr = torch.cat([indptr, indptr[1:] + block.nnz])
            indices = torch.cat([indices, shuffle[indices]])
            values, weights = values.repeat(2), torch.cat([weights, values])
        table, numbers = table[:, : self._free.stop], places.int().index_select(0, indices)
        read, columns = table, numbers
        if torch.is_autocast_enabled(table.device.type):  # Only the batch's rows are narrowed.
            read, columns = as_autocast(table.index_select(0, places)), indices.int()
        matrix = unchecked_matrix(indptr, columns, values, len(read))
        sums = ops.gather_sums(matrix, read, weights, self._free.start)
        if moves:
            factor = unchecked_matrix(indptr, numbers, weights.detach(), len(table))
            sums.register_hook(lambda grad: setattr(self, "_product", (factor, grad)))
        real = sums if shuffle is None else sums[:count]
        own = table[:, : module.widths[0]].index_select(0, places[:count])
        z = module.join(own, real, batch.degrees[:count], unit=True)
        encoder.watched(real[:, self._free])
        total = sum(len(anchors) for anchors, _, _ in batch.contrasts)
        losses = [
            len(lists[0]) / total * ops.softmax_loss(z, *lists, temperature=TEMPERATURE)
            for lists in batch.contrasts
        ]
        return sum(losses[1:], losses[0]), sums
