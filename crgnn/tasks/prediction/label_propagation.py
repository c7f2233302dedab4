"""Label propagation: the known labels vote along the edges."""

import numpy as np
import torch
from torch import Tensor

from crgnn.graph import Graph
from crgnn.ops.series import product
from crgnn.tasks.prediction.targets import Target

DECAYS = (0.2, 0.85)  # What is left of a label after each step: for a near and a far vote.
_STEPS = 10
_PRIOR_SHARE = 0.03  # The share of a probability that is the classes' overall frequency.
_MOST_COLUMNS, _MOST_VALUES = 128, 1 << 27  # Of a block. The device holds five such matrices.


class LabelPropagation:
    def __init__(self, graph: Graph, nodes: np.ndarray) -> None:
        """Labels cross the whole graph. Everything else is numbered as the `nodes` are."""
        topology = graph.topology.without_directions()
        self._step = topology.scaled(topology.degrees().clip(min=1e-60) ** -0.5)
        self._nodes, self._count, self._run = nodes, graph.num_nodes, graph.run

    def logits(
        self, known: np.ndarray, y: Tensor, wanted: np.ndarray, target: Target
    ) -> list[Tensor]:
        """For each decay, from the weighted vote of the known nodes."""
        device, width = self._run.device, min(_MOST_COLUMNS, 1 + _MOST_VALUES // self._count)
        sources, targets = (torch.from_numpy(self._nodes[n]).to(device) for n in (known, wanted))
        given = torch.cat([y.new_ones(len(y), 1), y], dim=1)
        with self._run.computing():
            blocks = [
                self._propagate(sources, p.to(device), targets) for p in given.split(width, 1)
            ]
        prior, found = y.mean(dim=0), []
        for parts in zip(*blocks, strict=True):
            mass, votes = torch.cat(parts, dim=1).split([1, y.shape[1]], dim=1)
            means = torch.where(mass > 0, votes / mass, prior).lerp_(prior, _PRIOR_SHARE)
            found.append(target.logits(means))
        return found

    def _propagate(self, sources: Tensor, values: Tensor, targets: Tensor) -> list[Tensor]:
        current = values.new_zeros(self._count, values.shape[1])
        current[sources] = values
        totals = [values.new_zeros(len(targets), values.shape[1]) for _ in DECAYS]
        for taken in range(_STEPS):
            current = product(self._step, current)
            reached = current.index_select(0, targets)
            for total, decay in zip(totals, DECAYS, strict=True):
                total.add_(reached, alpha=decay**taken)
        return [total.cpu() for total in totals]
