"""The fused GCN aggregation."""

from collections.abc import Sequence

import torch
from torch import Tensor

from crgnn.ops._arguments import Csr, Window
from crgnn.ops._native import launch, register, register_gradient
from crgnn.ops.buffers import empty
from crgnn.ops.checks import as_type, check_matrix, index_list, per_channel, sum_dtype
from crgnn.ops.sparse import SparseMatrix, check_sparse


def spmm(
    matrix: SparseMatrix,
    x: Tensor,
    bias: Tensor | None = None,
    slope: Tensor | None = None,
    *,
    permutation: Tensor | None = None,
) -> Tensor:
    """Multiplies a sparse matrix by a dense one, with a GCN layer's bias and activation.

    It computes `PReLU(matrix @ x[permutation] + bias, slope)` in one pass, and each optional part
    may be left out. An empty row gives the bias. Gradients reach x, the bias, the slopes and the
    matrix's values.

    Args:
        matrix: the sparse factor, such as `Graph.adjacency`.
        x: the dense factor, with a row for each column of `matrix`.
        bias: one value for each column of x.
        slope: PReLU's slope for each column of x.
        permutation: the order in which to read the rows of x, which is never copied.

    Returns:
        A matrix with the rows of `matrix` and the columns and type of x. Sums are kept in float32
        or wider.
    """
    parts = matrix_arguments(matrix, x)
    bias = None if bias is None else per_channel("bias", bias, x)
    slope = None if slope is None else per_channel("slope", slope, x)
    if permutation is not None:
        permutation = index_list("permutation", permutation, x.shape[0])
    if bias is slope is permutation is None and not needs_gradient(x, matrix.values):
        return _spmm_scatter(x, None, *parts[:3])  # It has no autograd wrapper to go through.
    keep_pre = slope is not None and needs_gradient(x, bias, slope, matrix.values)
    return _spmm(x, bias, slope, permutation, *parts, keep_pre)[0]


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def matrix_arguments(matrix: SparseMatrix, *operands: Tensor) -> tuple[Tensor | None, ...]:
    """The three CSR arrays of the matrix, then of its transpose if a backward pass will want it."""
    check_sparse("matrix", matrix)
    check_matrix("x", operands[0], rows=matrix.shape[1])
    dtype = sum_dtype(operands[0])
    forward = (matrix.indptr, matrix.indices, as_type(matrix.values, dtype))
    if not needs_gradient(*operands):
        return *forward, None, None, None
    transposed = matrix.transpose()
    return (
        *forward,
        transposed.indptr,
        transposed.indices,
        as_type(transposed.values.detach(), dtype),
    )


def launch_spmm(
    matrix: Csr,
    x: Tensor | Window,
    out: Tensor | Window,
    *,
    gather: Tensor | None = None,
    scatter: Tensor | None = None,
    addend: Tensor | None = None,
    bias: Tensor | None = None,
    slope: Tensor | None = None,
    pre: Tensor | None = None,
) -> None:
    arguments = (matrix, x, gather, scatter, addend, bias, slope, out, pre)
    launch("spmm", *arguments, check=gather is not None)


@register
def _spmm(
    x: Tensor,
    bias: Tensor | None,
    slope: Tensor | None,
    permutation: Tensor | None,
    indptr: Tensor,
    indices: Tensor,
    values: Tensor,
    t_indptr: Tensor | None,
    t_indices: Tensor | None,
    t_values: Tensor | None,
    keep_pre: bool,
) -> tuple[Tensor, Tensor]:
    rows, width = indptr.shape[0] - 1, x.shape[1]
    out = empty(x, (rows, width))
    # The output cannot stand in for the pre-activation: a slope may be zero or negative.
    pre = empty(x, (rows, width)) if keep_pre else x.new_empty(0)
    matrix = Csr(indptr, indices, values, x.shape[0])
    kept = pre if keep_pre else None
    launch_spmm(matrix, x, out, gather=permutation, bias=bias, slope=slope, pre=kept)
    return out, pre


@register
def _spmm_scatter(
    x: Tensor, permutation: Tensor | None, indptr: Tensor, indices: Tensor, values: Tensor
) -> Tensor:
    out = empty(x, (indptr.shape[0] - 1, x.shape[1]))
    matrix = Csr(indptr, indices, values, x.shape[0])
    launch_spmm(matrix, x, out, scatter=permutation)
    return out


@register
def _prelu_backward(
    grad: Tensor, pre: Tensor, slope: Tensor, coeff: Tensor | None, direction: Tensor | None
) -> tuple[Tensor, Tensor]:
    grad_pre, sums = empty(pre, pre.shape), empty(slope, (2, pre.shape[1]))
    launch("prelu_backward", grad, pre, slope, coeff, direction, grad_pre, sums)
    return grad_pre, sums


@register
def _edge_dots(
    left: Tensor,
    right: Tensor,
    permutation: Tensor | None,
    indptr: Tensor,
    indices: Tensor,
    values: Tensor,
) -> Tensor:
    dots = empty(values, values.shape)
    matrix = Csr(indptr, indices, values, right.shape[0])
    launch("edge_dots", matrix, left, right, permutation, dots)
    return dots


def _save(inputs: tuple, outputs: tuple[Tensor, Tensor]) -> tuple[Tensor | None, ...]:
    x, _, slope, permutation, *parts, _ = inputs
    # x is as large as the output, and only the gradient of the values reads it.
    return x if parts[2].requires_grad else None, outputs[1], slope, permutation, *parts


def _backward(
    needed: Sequence[bool],
    grad: Tensor,
    x: Tensor | None,
    pre: Tensor,
    slope: Tensor | None,
    permutation: Tensor | None,
    *parts: Tensor,
) -> dict[int, Tensor | None]:
    grads: dict[int, Tensor | None] = {}
    if slope is not None:
        grad, (grads[1], grads[2]) = _prelu_backward(grad, pre, slope, None, None)
    elif needed[1]:
        grads[1] = grad.sum(0, dtype=sum_dtype(grad))
    if needed[0]:
        grads[0] = _spmm_scatter(grad, permutation, *parts[3:])
    if needed[6]:
        grads[6] = _edge_dots(grad, x, permutation, *parts[:3])
    return grads


register_gradient(_spmm, _save, _backward)
