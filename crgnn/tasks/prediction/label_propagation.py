"""Label propagation: the known labels vote along the edges."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn import ops
from crgnn.graph import Graph
from crgnn.tasks.prediction.targets import Target

DECAYS = (0.2, 0.85)  # What is left of a label after each step: for a near and a far vote.
_STEPS = 10
_PRIOR_SHARE = 0.03  # The share of a probability that is the classes' overall frequency.
_COLUMNS_A_BLOCK = 128


class LabelPropagation:
    def __init__(self, graph: Graph, nodes: np.ndarray) -> None:
        """Labels cross the whole graph. Everything else is numbered as the `nodes` are."""
        edges = graph.topology.undirected
        scales = sp.diags_array(np.maximum(edges.sum(axis=1, dtype=float), 1e-300) ** -0.5)
        self._step = ops.SparseMatrix.from_scipy((scales @ edges @ scales).astype(np.float32))
        self._nodes = torch.from_numpy(nodes)

    def logits(
        self, known: np.ndarray, y: Tensor, wanted: np.ndarray, target: Target
    ) -> list[Tensor]:
        """For each decay, from the weighted vote of the known nodes."""
        sources, targets = self._nodes[known], self._nodes[wanted]
        given = torch.cat([y.new_ones(len(y), 1), y], dim=1)
        blocks = [
            self._propagate(sources, part, targets) for part in given.split(_COLUMNS_A_BLOCK, 1)
        ]
        prior, found = y.mean(dim=0), []
        for parts in zip(*blocks, strict=True):
            mass, votes = torch.cat(parts, dim=1).split([1, y.shape[1]], dim=1)
            means = torch.where(mass > 0, votes / mass, prior).lerp_(prior, _PRIOR_SHARE)
            found.append(target.logits(means))
        return found

    def _propagate(self, sources: Tensor, values: Tensor, targets: Tensor) -> list[Tensor]:
        current = values.new_zeros(self._step.shape[0], values.shape[1])
        current[sources] = values
        totals = [values.new_zeros(len(targets), values.shape[1]) for _ in DECAYS]
        for taken in range(_STEPS):
            current = ops.spmm(self._step, current)
            for total, decay in zip(totals, DECAYS, strict=True):
                total.add_(current[targets], alpha=decay**taken)
        return totals
