"""The encoder's input, from prepared features that stay where they lie."""

import warnings
from functools import cached_property
from typing import Any

import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.graph import Graph
from crgnn.graph.matrices import as_operand
from crgnn.ops import SparseMatrix
from crgnn.ops.buffers import empty
from crgnn.recipe import Recipe

_SMALLEST_SAFE_NORM, _LARGEST_SAFE_NORM = 1e-15, 1e15  # Their squares fit in float32.


class FeatureRows:
    """The columns that the recipe's encoder reads, scaled as it says."""

    def __init__(self, prepared: Graph, recipe: Recipe, device: torch.device) -> None:
        x: Any = prepared.features
        self._matrix = x[:, : recipe.components] if recipe.components else x
        self._partition = prepared.topology.partition if prepared.topology.is_stored else None
        self._device, self._unit = device, recipe.unit_features
        self.are_on_card = isinstance(x, Tensor)
        self.width: int = self._matrix.shape[1]
        # All of a node's components have length 1 already, unless they were weighed.
        self._rescale = self._unit and (recipe.blended or recipe.components < x.shape[1])

    def all(self, dense: bool) -> Tensor | SparseMatrix:
        """On the device."""
        return as_operand(self._matrix, self._device, dense=dense, unit_rows=self._unit)

    def rows(self, rows: slice) -> Tensor | SparseMatrix:
        """Of those that this worker holds. On the device."""
        if sp.issparse(self._matrix) or self._rescale:
            return self._take_own(torch.arange(rows.start, rows.stop, device="cpu")).to(
                self._device
            )
        return self._dense[rows].to(self._device)

    def take(self, nodes: Tensor) -> Tensor | SparseMatrix:
        """Where they lie. For a GPU, dense rows are pinned, so that their copy need not wait."""
        if self.are_on_card:
            return self._matrix.index_select(0, nodes)
        if self._partition is None:
            return self._take_own(nodes)
        rows = torch.from_numpy(self._partition.take(self._matrix, nodes.numpy()))
        return _to_unit(rows) if self._rescale else rows

    def _take_own(self, nodes: Tensor) -> Tensor | SparseMatrix:
        if sp.issparse(self._matrix):
            return as_operand(self._matrix[nodes.numpy()], nodes.device, unit_rows=self._rescale)
        x, shape = self._dense, (len(nodes), self.width)
        on_cpu = self._device.type == "cpu"
        rows = empty(x, shape) if on_cpu else x.new_empty(shape, pin_memory=True)
        torch.index_select(x, 0, nodes, out=rows)
        return _to_unit(rows) if self._rescale else rows

    @cached_property
    def _dense(self) -> Tensor:
        with warnings.catch_warnings(action="ignore"):  # A mapped file is read-only.
            return torch.from_numpy(self._matrix)


def _to_unit(rows: Tensor) -> Tensor:
    norms = torch.linalg.vector_norm(rows, dim=1)
    odd = ((norms < _SMALLEST_SAFE_NORM) | (norms > _LARGEST_SAFE_NORM)).nonzero()[:, 0]
    rows[odd] = torch.nn.functional.normalize(rows[odd].double(), eps=1e-300).float()
    return rows.div_(norms.index_fill_(0, odd, 1)[:, None])
