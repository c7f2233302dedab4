"""A dense last layer and Contrast-Reg in one op, which stores no matrix but its result.

It works through blocks of rows that stay in the cache. The aggregation's kernels do all but the
products, with the identity for a graph.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from crgnn.ops._arguments import Csr, shapes_only
from crgnn.ops._native import launch, register, register_gradient
from crgnn.ops.buffers import empty
from crgnn.ops.checks import check_matrix, per_channel
from crgnn.ops.product import dense_times, multiply
from crgnn.ops.sparse import identity_matrix
from crgnn.ops.spmm import launch_spmm, needs_gradient
from crgnn.ops.spmm_contrast_reg import empty_signs, spmm_contrast_reg

# Values. In float32 the CPU's is just too small for the kernels to write it past the cache.
_CPU_BLOCK, _GPU_BLOCK = 15 << 16, 1 << 25
_LEAST_INVERTIBLE_SLOPE = 1e-6


def linear_contrast_reg(
    x: Tensor, x_corrupted: Tensor, weight: Tensor, bias: Tensor, slope: Tensor, direction: Tensor
) -> tuple[Tensor, Tensor]:
    """Computes a dense layer, z = PReLU(x @ weight + bias, slope), and its Contrast-Reg loss.

    With Â X as `x` and Â P X as `x_corrupted`, where P shuffles the rows, it is a GCN layer that
    aggregates first. In float16 it stores whole matrices, as `spmm_contrast_reg` does. Gradients
    reach all six arguments.

    Args:
        x: the layer's input, N × F.
        x_corrupted: the input of the corrupted view, of the same shape.
        weight: the layer's weights, F × width.
        bias: one value for each column of the output.
        slope: PReLU's slope for each column of the output.
        direction: Contrast-Reg's direction, with one value for each column of the output.

    Returns:
        z: the output, in x's type. The backward pass reads it, so do not change it in place.
        loss: `contrast_reg_loss(z, z_corrupted, direction)`, where z_corrupted is the same layer on
            `x_corrupted`.
    """
    check_matrix("x", x)
    check_matrix("x_corrupted", x_corrupted, *x.shape)
    check_matrix("weight", weight, rows=x.shape[1])
    x_corrupted, weight = x_corrupted.to(x.dtype), weight.to(x.dtype)
    named = {"bias": bias, "slope": slope, "direction": direction}
    bias, slope, direction = (per_channel(name, vector, weight) for name, vector in named.items())
    if x.dtype == torch.float16:  # A gradient taken before the loss is scaled would underflow.
        identity = identity_matrix(x.shape[0], x.device)
        h, other = dense_times(x, weight), dense_times(x_corrupted, weight)
        return spmm_contrast_reg(identity, h, bias, slope, direction, x_corrupted=other)
    wanted = needs_gradient(x_corrupted), needs_gradient(weight)
    return _linear_contrast_reg(x, x_corrupted, weight, bias, slope, direction, *wanted)[:2]


def _block_rows(z: Tensor) -> int:
    return max(1, min(len(z), (_CPU_BLOCK if z.is_cpu else _GPU_BLOCK) // max(z.shape[1], 1)))


def _blocks(z: Tensor, like: Tensor) -> Iterator[tuple[slice, Csr, Tensor]]:
    """Each block's rows, an identity of that size, and room for the block."""
    step = _block_rows(z)
    indptr, room = torch.arange(step + 1, device=z.device), empty(z, (step, z.shape[1]))
    indices, ones = indptr.int(), like.new_ones(step)
    for top in range(0, len(z), step):
        rows = min(step, len(z) - top)
        identity = Csr(indptr[: rows + 1], indices[:rows], ones[:rows], rows)
        yield slice(top, top + rows), identity, room[:rows]


@register
def _linear_contrast_reg(
    x: Tensor,
    x_corrupted: Tensor,
    weight: Tensor,
    bias: Tensor,
    slope: Tensor,
    direction: Tensor,
    of_corrupted: bool,
    of_weight: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The corrupted view's gradients are taken here, while its rows exist."""
    rows, width = x.shape[0], weight.shape[1]
    z, coeff = empty(x, (rows, width)), empty(bias, (rows,))
    grad_corrupted = empty(x, x.shape if of_corrupted else (0,))
    grad_weight = bias.new_zeros(weight.shape if of_weight else (0,))
    # The clean view's row first, then the corrupted view's.
    losses, sums = bias.new_zeros(2), bias.new_zeros((4, width))
    own_losses, own_sums = torch.empty_like(losses), torch.empty_like(sums)
    for at, identity, h in () if shapes_only(z) else _blocks(z, bias):
        share = len(h) / rows  # The kernels take means over the block.
        multiply(x[at], weight, h)
        launch_spmm(identity, h, z[at], bias=bias, slope=slope)
        launch("reg_forward", z[at], direction, -1.0, own_losses[0], coeff[at], own_sums[0])
        coeff[at].mul_(share)

        multiply(x_corrupted[at], weight, h)
        scales, positive = empty(bias, (len(h),)), empty_signs(h)
        outputs = (own_losses[1], scales, positive, own_sums[1:])
        launch("spmm_reg_forward", identity, h, None, bias, slope, direction, *outputs)
        losses.add_(own_losses, alpha=share)
        sums.add_(own_sums, alpha=share)
        if of_weight or of_corrupted:
            view = (identity, scales.mul_(share), positive, None, slope, direction)
            launch("spmm_reg_backward", *view, False, h)
        if of_weight:
            multiply(x_corrupted[at].T, h, grad_weight, accumulate=True)
        if of_corrupted:
            multiply(h, weight.T, grad_corrupted[at])
    return z, losses.sum(), coeff, sums, grad_corrupted, grad_weight


@register
def _linear_backward(
    grad_z: Tensor,
    coeff: Tensor,
    z: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    slope: Tensor,
    direction: Tensor,
    of_x: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The clean view's gradients: of x, of the weight, and of the bias and the slopes."""
    grad_x, grad_weight = empty(x, x.shape if of_x else (0,)), bias.new_zeros(weight.shape)
    sums = bias.new_zeros((2, z.shape[1]))
    if shapes_only(z):
        return grad_x, grad_weight, sums
    # With slopes above zero, z can stand in for the pre-activation. Else that is computed again, as
    # on a GPU, where reading the slopes would mean waiting.
    invertible = z.is_cpu and (slope > _LEAST_INVERTIBLE_SLOPE).all()
    own_sums = torch.empty_like(sums)
    for at, identity, h in _blocks(z, bias):
        pre = z[at]
        if not invertible:
            pre = empty(z, h.shape)
            launch_spmm(identity, multiply(x[at], weight, h), pre, bias=bias)
        launch("prelu_backward", grad_z[at], pre, slope, coeff[at], direction, h, own_sums)
        sums += own_sums
        multiply(x[at].T, h, grad_weight, accumulate=True)
        if of_x:
            multiply(h, weight.T, grad_x[at])
    if invertible:
        sums[1] /= slope
    return grad_x, grad_weight, sums


def _save(inputs: tuple, outputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return *outputs[2:], outputs[0], inputs[0], *inputs[2:6]


def _backward(
    needed: Sequence[bool],
    grad_z: Tensor | None,
    grad_loss: Tensor | None,
    coeff: Tensor,
    sums: Tensor,
    grad_corrupted: Tensor,
    corrupted_grad_weight: Tensor,
    z: Tensor,
    *layer: Tensor,
) -> dict[int, Tensor | None]:
    scale = 0.0 if grad_loss is None else grad_loss
    grad_z = torch.zeros_like(z) if grad_z is None else grad_z
    grad_x, grad_weight, clean = _linear_backward(grad_z, coeff * scale, z, *layer, needed[0])
    sums = sums * scale
    grads = {0: grad_x, 3: clean[0] + sums[2], 4: clean[1] + sums[3], 5: sums[0] + sums[1]}
    if needed[1]:
        grads[1] = grad_corrupted * scale
    if needed[2]:
        grads[2] = (grad_weight + corrupted_grad_weight * scale).to(z.dtype)
    return dict(grads)


register_gradient(_linear_contrast_reg, _save, _backward, results=2)
