"""DGI as in PyG's example: width 512, rate 0.001, and the features as they are.

It stops after 20 epochs without a lower loss.
"""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn import DeepGraphInfomax

import crgnn
from benchmarks.pyg_model import PygModel
from crgnn.paper.baselines.descent import descend
from crgnn.paper.baselines.dgi import DIM, RATE, summary

_MOST_EPOCHS, _PATIENCE = 10_000, 20


class PygDGI(torch.nn.Module):
    """PyG's loss on the encoder of the epoch benchmark, in one of its configurations."""

    def __init__(self, graph: crgnn.Graph, sparse: bool, shared: bool, compiled: bool) -> None:
        super().__init__()
        self.gcn = PygModel(graph, DIM, sparse_features=sparse, order="one X W" * shared)
        self.dgi = DeepGraphInfomax(DIM, torch.nn.Identity(), summary, corruption=None)
        self.loss_of = torch.compile(self._loss_of) if compiled else self._loss_of
        self.to(graph.device)

    def _loss_of(self, *views: Tensor) -> Tensor:
        z, corrupted = map(self.gcn.prelu, views)
        return self.dgi.loss(z, corrupted, summary(z))

    def _views(self) -> list[Tensor]:
        return self.gcn.convolve(torch.randperm(self.gcn.x.shape[0], device=self.gcn.x.device))

    def loss(self) -> Tensor:
        return self.loss_of(*self._views())

    def step(self) -> None:
        self.loss().backward()

    def converge(self) -> int:
        """Returns the number of epochs."""
        return descend(self, self.loss, RATE, _MOST_EPOCHS, _PATIENCE)

    @torch.no_grad()
    def embed(self) -> np.ndarray:
        return self.gcn.prelu(self._views()[0]).cpu().numpy()
