"""A GCN on a graph that is too large for one pass: a layer at a time, a panel at a time."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from crgnn import ops, scratch
from crgnn.graph import Graph
from crgnn.ops import SparseMatrix
from crgnn.ops.buffers import empty
from crgnn.ops.product import times
from crgnn.training.panels import Panels, build, row_blocks
from crgnn.training.rows import FeatureRows
from crgnn.training.settings import Settings
from crgnn.training.workers import Workers


class LayerwiseEncoder(torch.nn.Module):
    """The counterpart of `BoundEncoder`. Its graph and features stay on the host."""

    def __init__(
        self, encoder: torch.nn.Module, graph: Graph, settings: Settings, workers: Workers
    ) -> None:
        super().__init__()
        self.encoder: Any = encoder.to(workers.device, torch.float32)
        self.graph, self.workers, self.mean = graph.to("cpu"), workers, settings.mean
        self.features = FeatureRows(self.graph, settings, workers.device)

    @property
    def adjacency(self) -> SparseMatrix:
        return self.graph.mean_adjacency if self.mean else self.graph.adjacency

    @torch.no_grad()
    def panels(self) -> Panels:
        """Every node's embedding, from all its neighbours."""
        x: Any = self.features
        adjacency = self.adjacency.to(self.workers.device)
        for layer in self.encoder.layers:
            compute = partial(_columns_of_layer, layer, x, adjacency)
            x = build(self.graph.num_nodes, len(layer.bias), compute, self.workers)
        return x

    def embed(self) -> Tensor:
        panels = self.panels()
        z = torch.from_numpy(scratch.spacious(panels.nodes, panels.width))
        for rows in row_blocks(*z.shape):
            torch.cat([part[rows] for part in panels.parts], dim=1, out=z[rows])
        return z


def _columns_of_layer(
    layer: Any, x: FeatureRows | Panels, adjacency: SparseMatrix, columns: slice
) -> Tensor:
    weight = layer.weight[:, columns].contiguous()
    h = empty(weight, (adjacency.shape[1], weight.shape[1]))
    for rows in row_blocks(len(h), x.width):
        h[rows] = times(x.rows(rows), weight)
    return ops.spmm(adjacency, h, layer.bias[columns], layer.slope[columns])
