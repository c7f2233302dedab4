"""Known labels, passed along the edges."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn import ops
from crgnn.graph import Graph
from crgnn.tasks.classifying.linear import as_logits

REACHES = (0.2, 0.85)  # What is left of a label after each step: for the near view, and the far.
_STEPS = 10
_DOUBT = 0.03  # The share of a guess that is the classes' overall frequency.
_COLUMNS_A_BLOCK = 128


class Spreading:
    def __init__(self, graph: Graph, nodes: np.ndarray) -> None:
        """Labels cross the whole graph. Everything else is numbered as the `nodes` are."""
        edges = graph.topology.undirected
        scales = sp.diags_array(np.maximum(edges.sum(axis=1, dtype=float), 1e-300) ** -0.5)
        self._step = ops.SparseMatrix.from_scipy((scales @ edges @ scales).astype(np.float32))
        self._nodes = torch.from_numpy(nodes)

    def logits(
        self, known: np.ndarray, truth: Tensor, wanted: np.ndarray, several: bool
    ) -> list[Tensor]:
        """For each reach, from the weighted vote of the known nodes."""
        sources, targets = self._nodes[known], self._nodes[wanted]
        given = torch.cat([truth.new_ones(len(truth), 1), truth], dim=1)
        blocks = [self._spread(sources, part, targets) for part in given.split(_COLUMNS_A_BLOCK, 1)]
        usual, found = truth.mean(dim=0), []
        for parts in zip(*blocks, strict=True):
            mass, votes = torch.cat(parts, dim=1).split([1, truth.shape[1]], dim=1)
            chances = torch.where(mass > 0, votes / mass, usual).lerp_(usual, _DOUBT)
            found.append(as_logits(chances, several))
        return found

    def _spread(self, sources: Tensor, values: Tensor, targets: Tensor) -> list[Tensor]:
        current = values.new_zeros(self._step.shape[0], values.shape[1]).index_copy_(
            0, sources, values
        )
        totals = [values.new_zeros(len(targets), values.shape[1]) for _ in REACHES]
        for taken in range(_STEPS):
            current = ops.spmm(self._step, current)
            for total, reach in zip(totals, REACHES, strict=True):
                total.add_(current[targets], alpha=reach**taken)
        return totals
