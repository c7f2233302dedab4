"""Sums of a few rows of a large table, and Adam on those rows. Neither copies them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from crgnn.ops._arguments import Csr, Window
from crgnn.ops._native import launch, register, register_gradient
from crgnn.ops.buffers import empty
from crgnn.ops.checks import as_type, check_matrix, check_no_tangent, sum_dtype
from crgnn.ops.nce import TARGETS, pair_terms
from crgnn.ops.sparse import SparseMatrix, check_sparse
from crgnn.ops.spmm import needs_gradient


def gather_sums(matrix: SparseMatrix, table: Tensor, weights: Tensor, split: int = 0) -> Tensor:
    """Multiplies a sparse matrix by a table, with learned weights for the table's last columns.

    The gradient reaches the weights. `sparse_adam_` trains the table.

    Args:
        matrix: says which rows of the table each row of the result adds up.
        table: a row for each column of `matrix`. A slice of columns is read where it lies.
        weights: one for each entry of `matrix`.
        split: the first column of the table for which `weights` replace the matrix's values.

    Returns:
        The sums, in float32 or wider.
    """
    check_sparse("matrix", matrix)
    check_matrix("table", table, rows=matrix.shape[1])
    if not isinstance(weights, Tensor):
        raise TypeError(f"weights must be a tensor, not {type(weights).__name__}")
    check_no_tangent(weights)
    if weights.shape != matrix.values.shape:
        raise ValueError(f"weights must have shape ({matrix.nnz},), not {tuple(weights.shape)}")
    if not 0 <= split <= table.shape[1]:
        raise ValueError(f"split must be from 0 to {table.shape[1]}, not {split}")
    if needs_gradient(table, matrix.values):
        raise ValueError("gather_sums has a gradient for the weights alone; use spmm")
    values, weights = (as_type(own, sum_dtype(table)) for own in (matrix.values, weights))
    return _gather_sums(weights, table, matrix.indptr, matrix.indices, values, split)


def sparse_adam_(
    table: Tensor, means: Tensor, squares: Tensor, matrix: SparseMatrix, grad: Tensor, rate: Tensor
) -> None:
    """Takes a step of Adam in place, on the values of a table whose gradient is not zero.

    That gradient is `matrix.T @ grad`, and it is never stored. The decay rates are 0.9 and 0.999,
    and ε is 10⁻⁹.

    Args:
        table: a float32 or float64 matrix, or a slice of its columns.
        means: Adam's running means, which are contiguous and have the table's shape and type.
        squares: its running means of squares, likewise.
        matrix: the sparse factor of the product `matrix @ table`.
        grad: that product's gradient.
        rate: a scalar tensor. At step t it is the learning rate × √(1 − 0.999ᵗ) / (1 − 0.9ᵗ).
    """
    check_sparse("matrix", matrix)
    check_matrix("table", table, rows=matrix.shape[1])
    check_matrix("grad", grad, matrix.shape[0], table.shape[1])
    for name, own in {"means": means, "squares": squares}.items():
        check_matrix(name, own, *table.shape)
    if not (_is_window(table) and means.is_contiguous() and squares.is_contiguous()):
        raise ValueError("means, squares and each row of the table must be contiguous")
    if not table.dtype == means.dtype == squares.dtype == sum_dtype(table):
        raise TypeError("table, means and squares must be all float32 or all float64")
    if not isinstance(rate, Tensor) or rate.numel() != 1:
        raise TypeError(f"rate must be a tensor with one value, not {rate!r}")
    floats = (as_type(own.detach(), table.dtype) for own in (matrix.values, grad, rate))
    _sparse_adam(table.detach(), means, squares, matrix.entry_rows(), matrix.indices, *floats)
    if not torch.compiler.is_compiling():  # So that a backward pass that needs the old table fails.
        torch.autograd.graph.increment_version((table, means, squares))


def _is_window(x: Tensor) -> bool:
    return x.is_contiguous() or (x.stride(1) == 1 and x.stride(0) >= x.shape[1])


def _in_place(x: Tensor) -> Window | Tensor:
    return Window(x) if _is_window(x) else x


@register
def _gather_sums(
    weights: Tensor, table: Tensor, indptr: Tensor, indices: Tensor, values: Tensor, split: int
) -> Tensor:
    out = empty(values, (indptr.shape[0] - 1, table.shape[1]))
    matrix = Csr(indptr, indices, values, table.shape[0])
    launch("gather_sums", matrix, weights, _in_place(table), split, out)
    return out


@register
def _gather_dots(
    grad: Tensor, table: Tensor, indptr: Tensor, indices: Tensor, split: int
) -> Tensor:
    dots, matrix = empty(grad, indices.shape), Csr(indptr, indices, None, table.shape[0])
    launch("gather_dots", matrix, _in_place(grad[:, split:]), _in_place(table[:, split:]), dots)
    return dots


def _sparse_adam(
    table: Tensor,
    means: Tensor,
    squares: Tensor,
    rows: Tensor,
    columns: Tensor,
    values: Tensor,
    grad: Tensor,
    rate: Tensor,
) -> None:
    lists = rows, columns.long(), rows.new_empty((rows.shape[0], 0)), None
    transposed = pair_terms(lists, values, TARGETS, table.shape[0], grad.shape[0])
    launch("sparse_adam", transposed, _in_place(grad), rate, Window(table), means, squares)


def _backward(needed: Sequence[bool], grad: Tensor, *saved: object) -> dict[int, Tensor | None]:
    return {0: _gather_dots(grad, *saved)}


_sparse_adam = register(_sparse_adam, mutates=("table", "means", "squares"))
register_gradient(_gather_sums, lambda inputs, _: inputs[1:4], _backward, constants=slice(5, 6))
