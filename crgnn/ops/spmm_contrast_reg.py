"""A last GCN layer and Contrast-Reg in one op, which never stores the corrupted view."""

from collections.abc import Sequence

import torch
from torch import Tensor

from crgnn.ops._arguments import Csr
from crgnn.ops._native import launch, register, register_gradient
from crgnn.ops.buffers import empty
from crgnn.ops.checks import check_matrix, index_list, per_channel
from crgnn.ops.sparse import SparseMatrix
from crgnn.ops.spmm import _prelu_backward, launch_spmm, matrix_arguments, needs_gradient

_SIGN_BITS_PER_WORD = 32


def spmm_contrast_reg(
    matrix: SparseMatrix,
    x: Tensor,
    bias: Tensor,
    slope: Tensor,
    direction: Tensor,
    *,
    permutation: Tensor | None = None,
    x_corrupted: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Computes a GCN layer and its Contrast-Reg loss together.

    The corrupted view is the same layer on `x[permutation]` or on `x_corrupted`: give one of the
    two.

    Args:
        matrix: the sparse factor, such as `Graph.adjacency`. Its values get no gradient.
        x: the layer's input, already multiplied by its weights.
        bias: one value for each column of x.
        slope: PReLU's slope for each column of x.
        direction: Contrast-Reg's direction, with one value for each column of x.
        permutation: the shuffle of the rows of x, for an encoder of one layer.
        x_corrupted: the corrupted view's input, of x's shape, for a deeper encoder.

    Returns:
        z: `spmm(matrix, x, bias, slope)`.
        loss: `contrast_reg_loss(z, z_corrupted, direction)`.
    """
    if (permutation is None) == (x_corrupted is None):
        raise ValueError("give either permutation or x_corrupted")
    parts = matrix_arguments(matrix, x, x if x_corrupted is None else x_corrupted)
    if needs_gradient(matrix.values):
        raise ValueError("to learn the matrix's values, use spmm and contrast_reg_loss")
    if permutation is not None:
        permutation = index_list("permutation", permutation, x.shape[0])
    if x_corrupted is not None:
        check_matrix("x_corrupted", x_corrupted, *x.shape)
        x_corrupted = x_corrupted.to(x.dtype)
    bias, slope = per_channel("bias", bias, x), per_channel("slope", slope, x)
    direction = per_channel("direction", direction, x)
    return _spmm_contrast_reg(x, x_corrupted, bias, slope, direction, permutation, *parts)[:2]


def empty_signs(z: Tensor) -> Tensor:
    words = (z.shape[1] + _SIGN_BITS_PER_WORD - 1) // _SIGN_BITS_PER_WORD
    return empty(z, (z.shape[0], words), torch.int32)


@register
def _spmm_contrast_reg(
    x: Tensor,
    x_corrupted: Tensor | None,
    bias: Tensor,
    slope: Tensor,
    direction: Tensor,
    permutation: Tensor | None,
    indptr: Tensor,
    indices: Tensor,
    values: Tensor,
    t_indptr: Tensor | None,
    t_indices: Tensor | None,
    t_values: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    rows, width = indptr.shape[0] - 1, x.shape[1]
    matrix = Csr(indptr, indices, values, x.shape[0])
    z, pre = empty(x, (rows, width)), empty(x, (rows, width))
    positive = empty_signs(z)
    # The clean view's row first, then the corrupted view's.
    losses, coeffs, sums = empty(bias, (2,)), empty(bias, (2, rows)), empty(bias, (4, width))
    source = x if x_corrupted is None else x_corrupted
    layer = (matrix, source, permutation, bias, slope)
    outputs = (losses[1], coeffs[1], positive, sums[1:])
    launch("spmm_reg_forward", *layer, direction, *outputs, check=permutation is not None)
    launch_spmm(matrix, x, z, bias=bias, slope=slope, pre=pre)
    launch("reg_forward", z, direction, -1.0, losses[0], coeffs[0], sums[0])
    return z, losses.sum(), pre, coeffs, positive, sums


@register
def _spmm_contrast_reg_backward(
    grad_pre: Tensor,
    coeff: Tensor,
    positive: Tensor,
    slope: Tensor,
    direction: Tensor,
    permutation: Tensor | None,
    t_indptr: Tensor,
    t_indices: Tensor,
    t_values: Tensor,
) -> tuple[Tensor, Tensor]:
    rows, width = t_indptr.shape[0] - 1, grad_pre.shape[1]
    transposed = Csr(t_indptr, t_indices, t_values, grad_pre.shape[0])
    shared = permutation is not None  # Both views then read x, and their gradients add up.
    grad_x = empty(grad_pre, (rows, width))
    grad_corrupted = empty(grad_pre, (0 if shared else rows, width))
    launch_spmm(transposed, grad_pre, grad_x)
    view = (transposed, coeff, positive, permutation, slope, direction)
    launch("spmm_reg_backward", *view, shared, grad_x if shared else grad_corrupted)
    return grad_x, grad_corrupted


def _save(inputs: tuple, outputs: tuple[Tensor, ...]) -> tuple[Tensor | None, ...]:
    slope, direction, permutation = inputs[3:6]
    return *outputs[2:], slope, direction, permutation, *inputs[9:]


def _backward(
    needed: Sequence[bool],
    grad_z: Tensor | None,
    grad_loss: Tensor | None,
    pre: Tensor,
    coeffs: Tensor,
    positive: Tensor,
    sums: Tensor,
    slope: Tensor,
    direction: Tensor,
    permutation: Tensor | None,
    *transposed: Tensor,
) -> dict[int, Tensor | None]:
    scale = 0.0 if grad_loss is None else grad_loss
    coeffs, sums = coeffs * scale, sums * scale
    grad_z = torch.zeros_like(pre) if grad_z is None else grad_z
    grad_pre, clean_sums = _prelu_backward(grad_z, pre, slope, coeffs[0], direction)
    grads = {2: clean_sums[0] + sums[2], 3: clean_sums[1] + sums[3], 4: sums[0] + sums[1]}
    if needed[0] or needed[1]:
        grads[0], grads[1] = _spmm_contrast_reg_backward(
            grad_pre, coeffs[1], positive, slope, direction, permutation, *transposed
        )
    return grads


register_gradient(_spmm_contrast_reg, _save, _backward, results=2)
