"""The GCN encoder."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from crgnn import ops
from crgnn.ops import SparseMatrix
from crgnn.ops.checks import check_at_least
from crgnn.ops.product import as_autocast, times
from crgnn.ops.sparse import identity_matrix

_GATHER_COST = 12  # Of a value that is fetched from memory, in a dense product's multiply-adds.


def glorot(rows: int, columns: int, generator: torch.Generator | None) -> torch.nn.Parameter:
    weight = torch.empty(rows, columns)
    torch.nn.init.xavier_uniform_(weight, generator=generator)
    return torch.nn.Parameter(weight)


class _Layer(torch.nn.Module):
    def __init__(self, in_features: int, dim: int, generator: torch.Generator | None) -> None:
        super().__init__()
        self.weight = glorot(in_features, dim, generator)
        self.bias = torch.nn.Parameter(torch.zeros(dim))
        self.slope = torch.nn.Parameter(torch.full((dim,), 0.25))

    def project(self, x: Tensor | SparseMatrix, columns: slice | None = None) -> Tensor:
        """`columns` of the output, here and in `aggregate`, need none of the others."""
        self.check_input(x)
        return times(x, self.weight[:, columns].contiguous() if columns else self.weight)

    def check_input(self, x: Tensor | SparseMatrix) -> None:
        if x.shape[1] != self.weight.shape[0]:
            raise ValueError(f"the encoder takes {self.weight.shape[0]} features, not {x.shape[1]}")

    def operands(
        self, x: Tensor | SparseMatrix, block: SparseMatrix, permutation: Tensor | None = None
    ) -> tuple[Tensor, SparseMatrix, Tensor | None]:
        """The arguments with which `aggregate` gives the layer's output on x[permutation]."""
        if not self.aggregates_first(x, block):
            return self.project(x), block, permutation
        assert isinstance(x, Tensor)
        h = self.project(ops.spmm(block, x, permutation=permutation))
        return h, identity_matrix(len(h), h.device), None

    def aggregates_first(self, x: Tensor | SparseMatrix, block: SparseMatrix) -> bool:
        """Whether (Â X) W costs less than Â (X W), for two views and with the gradients."""
        if not isinstance(x, Tensor) or x.layout != torch.strided:
            return False
        (rows, cols), (features, dim) = block.shape, self.weight.shape
        gathered = _GATHER_COST * block.nnz
        first = (2 * rows * dim + gathered) * features + _GATHER_COST * rows * dim
        return first < (cols * features + 2 * gathered) * dim

    def aggregate(
        self,
        h: Tensor,
        block: SparseMatrix,
        permutation: Tensor | None = None,
        columns: slice | None = None,
    ) -> Tensor:
        bias, slope = (v[columns] if columns else v for v in (self.bias, self.slope))
        return ops.spmm(block, h, bias, slope, permutation=permutation)


class GCN(torch.nn.Module):
    """A graph convolutional network: layers of PReLU(Â X W + b), with a slope for each channel.

    Args:
        in_features: the width of the input.
        dim: the width of every layer's output.
        layers: the number of layers.
        generator: draws the first weights, in place of torch's global one.
    """

    def __init__(
        self,
        in_features: int,
        dim: int = 512,
        layers: int = 1,
        *,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        for name, value in (("in_features", in_features), ("dim", dim), ("layers", layers)):
            check_at_least(name, value, 1)
        self.layers = torch.nn.ModuleList(
            _Layer(dim if depth else in_features, dim, generator) for depth in range(layers)
        )

    def forward(
        self, x: Tensor | SparseMatrix, adjacency: SparseMatrix | Sequence[SparseMatrix]
    ) -> Tensor:
        """Embeds the nodes.

        Args:
            x: the features, N × in_features, as a dense tensor or a `SparseMatrix`.
            adjacency: one normalised matrix, such as `Graph.adjacency`, or a list with one for each
                layer, which may be rectangular.

        Returns:
            The embeddings, with a row for each row of the last layer's matrix.
        """
        for layer, block in self._with_blocks(adjacency):
            x = z = layer.aggregate(*layer.operands(x, block))
        return z

    def forward_with_reg(
        self,
        x: Tensor | SparseMatrix,
        adjacency: SparseMatrix | Sequence[SparseMatrix],
        direction: Tensor,
        permutation: Tensor,
        *,
        aggregated: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Embeds the nodes, and computes the Contrast-Reg loss of the embeddings.

        It costs far less than two forward passes: (P X) W = P (X W), so the views share the first
        product, and the last layer's corrupted output is never stored.

        Args:
            x: the features, as in `forward`.
            adjacency: the matrix or matrices, as in `forward`.
            direction: the result of `ContrastReg.direction`.
            permutation: the shuffle P of the rows of x that gives the corrupted view.
            aggregated: Â X from an earlier step, which saves a product for one layer on narrow
                features.

        Returns:
            z: the embeddings.
            loss: their loss against the embeddings of `x[permutation]`.
        """
        *hidden, (last, last_block) = self._with_blocks(adjacency)
        # The corrupted view is other[shuffle].
        other, shuffle = x, cast(Tensor | None, permutation)
        for layer, block in hidden:
            clean = layer.operands(x, block)
            shared = shuffle is not None and not layer.aggregates_first(x, block)
            corrupted = (*clean[:2], shuffle) if shared else layer.operands(other, block, shuffle)
            x, other, shuffle = layer.aggregate(*clean), layer.aggregate(*corrupted), None
        rest = (last.bias, last.slope, direction)
        if last.aggregates_first(x, last_block):
            assert isinstance(x, Tensor)
            assert isinstance(other, Tensor)
            last.check_input(x)
            if aggregated is None or hidden:
                aggregated = ops.spmm(last_block, x)
            other = ops.spmm(last_block, other, permutation=shuffle)
            return ops.linear_contrast_reg(as_autocast(aggregated), other, last.weight, *rest)
        view = {"x_corrupted": last.project(other)} if shuffle is None else {"permutation": shuffle}
        return ops.spmm_contrast_reg(last_block, last.project(x), *rest, **view)

    def _with_blocks(
        self, adjacency: SparseMatrix | Sequence[SparseMatrix]
    ) -> list[tuple[_Layer, SparseMatrix]]:
        layers = [layer for layer in self.layers if isinstance(layer, _Layer)]
        blocks = adjacency if isinstance(adjacency, Sequence) else [adjacency] * len(layers)
        if len(blocks) != len(layers):
            raise ValueError(f"{len(layers)} layers cannot use {len(blocks)} adjacency matrices")
        return list(zip(layers, blocks, strict=True))
