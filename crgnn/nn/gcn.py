"""The GCN encoder."""

from collections.abc import Sequence

import torch
from torch import Tensor

from crgnn import ops
from crgnn.ops import SparseMatrix
from crgnn.ops._checks import check_at_least


class _Layer(torch.nn.Module):
    def __init__(self, in_features: int, dim: int) -> None:
        super().__init__()
        weight = torch.nn.init.xavier_uniform_(torch.empty(in_features, dim))
        self.weight = torch.nn.Parameter(weight)
        self.bias = torch.nn.Parameter(torch.zeros(dim))
        self.slope = torch.nn.Parameter(torch.full((dim,), 0.25))

    def project(self, x: Tensor | SparseMatrix) -> Tensor:
        if x.shape[1] != self.weight.shape[0]:
            raise ValueError(f"the encoder takes {self.weight.shape[0]} features, not {x.shape[1]}")
        return ops.spmm(x, self.weight) if isinstance(x, SparseMatrix) else x @ self.weight

    def aggregate(
        self, h: Tensor, block: SparseMatrix, permutation: Tensor | None = None
    ) -> Tensor:
        return ops.spmm(block, h, self.bias, self.slope, permutation=permutation)


class GCN(torch.nn.Module):
    """Layers of PReLU(Â X W + b), each `dim` wide, with one slope for each channel.

    The features are a dense tensor or a SparseMatrix. The adjacency is one normalised matrix, such
    as `Graph.adjacency`, or a list with one for each layer, which may be rectangular.
    """

    def __init__(self, in_features: int, dim: int = 512, layers: int = 1) -> None:
        super().__init__()
        for name, value in (("in_features", in_features), ("dim", dim), ("layers", layers)):
            check_at_least(name, value, 1)
        self.layers = torch.nn.ModuleList(
            _Layer(dim if depth else in_features, dim) for depth in range(layers)
        )

    def forward(
        self, x: Tensor | SparseMatrix, adjacency: SparseMatrix | Sequence[SparseMatrix]
    ) -> Tensor:
        for layer, block in self._with_blocks(adjacency):
            x = z = layer.aggregate(layer.project(x), block)
        return z

    def forward_with_reg(
        self,
        x: Tensor | SparseMatrix,
        adjacency: SparseMatrix | Sequence[SparseMatrix],
        direction: Tensor,
        permutation: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The embeddings, and their Contrast-Reg loss against those of x[permutation].

        It costs far less than two forward passes: (P X) W = P (X W), so the views share the first
        product, and the last layer's corrupted output is never stored.
        """
        (layer, block), *deeper = self._with_blocks(adjacency)
        h = layer.project(x)
        if not deeper:
            return ops.spmm_contrast_reg(
                block, h, layer.bias, layer.slope, direction, permutation=permutation
            )
        corrupted = h
        for depth, (following, next_block) in enumerate(deeper):
            shuffle = None if depth else permutation
            corrupted = following.project(layer.aggregate(corrupted, block, shuffle))
            h = following.project(layer.aggregate(h, block))
            layer, block = following, next_block
        return ops.spmm_contrast_reg(
            block, h, layer.bias, layer.slope, direction, x_corrupted=corrupted
        )

    def _with_blocks(
        self, adjacency: SparseMatrix | Sequence[SparseMatrix]
    ) -> list[tuple[_Layer, SparseMatrix]]:
        layers = [layer for layer in self.layers if isinstance(layer, _Layer)]
        blocks = adjacency if isinstance(adjacency, Sequence) else [adjacency] * len(layers)
        if len(blocks) != len(layers):
            raise ValueError(f"{len(layers)} layers cannot use {len(blocks)} adjacency matrices")
        return list(zip(layers, blocks, strict=True))
