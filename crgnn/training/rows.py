"""Some nodes' features, from a matrix that stays on the host or in its file."""

import warnings
from typing import Any

import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.graph import Graph
from crgnn.ops import SparseMatrix
from crgnn.ops.buffers import empty
from crgnn.training.settings import Settings

_SMALLEST_SAFE_NORM, _LARGEST_SAFE_NORM = 1e-15, 1e15  # Their squares fit in float32.


def encoder_view(graph: Graph, settings: Settings) -> Graph:
    """With the columns that the encoder reads, and no more."""
    if not settings.components:
        return graph
    assert graph.features is not None
    return graph._with_features(graph.features[:, : settings.components])


class FeatureRows:
    def __init__(self, graph: Graph, settings: Settings, device: torch.device) -> None:
        self._graph, self._device = encoder_view(graph, settings), device
        # All of a node's components have length 1 already.
        self._unit = settings.unit_features and settings.components != graph.num_features
        self.width = self._graph.num_features
        self._x: Any = self._graph.features
        if not sp.issparse(self._x):
            with warnings.catch_warnings(action="ignore"):  # A mapped file is read-only.
                self._x = torch.from_numpy(self._x)

    def take(self, nodes: Tensor) -> Tensor | SparseMatrix:
        """On the host. For a GPU, dense rows are pinned, so that their copy need not wait."""
        if isinstance(self._x, Tensor):
            shape = (len(nodes), self.width)
            on_cpu = self._device.type == "cpu"
            rows = empty(self._x, shape) if on_cpu else self._x.new_empty(shape, pin_memory=True)
            torch.index_select(self._x, 0, nodes, out=rows)
            return _to_unit(rows) if self._unit else rows
        part = self._graph._with_features(self._x[nodes.numpy()])
        return part.feature_tensor(unit_rows=self._unit)

    def rows(self, rows: slice) -> Tensor | SparseMatrix:
        """On the device."""
        if isinstance(self._x, Tensor) and not self._unit:
            return self._x[rows].to(self._device)
        return self.take(torch.arange(rows.start, rows.stop, device="cpu")).to(self._device)


def _to_unit(rows: Tensor) -> Tensor:
    norms = torch.linalg.vector_norm(rows, dim=1)
    odd = ((norms < _SMALLEST_SAFE_NORM) | (norms > _LARGEST_SAFE_NORM)).nonzero()[:, 0]
    rows[odd] = torch.nn.functional.normalize(rows[odd].double(), eps=1e-300).float()
    return rows.div_(norms.index_fill_(0, odd, 1)[:, None])
