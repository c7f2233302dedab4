"""The Contrast-Reg loss."""

from collections.abc import Sequence

from torch import Tensor

from crgnn.ops._checks import check_matrix, per_channel
from crgnn.ops._native import launch, register, register_gradient
from crgnn.ops.buffers import empty


def contrast_reg_loss(z: Tensor, z_corrupted: Tensor, direction: Tensor) -> Tensor:
    """mean softplus(−z · direction) + mean softplus(z_corrupted · direction): the paper's Eq. 10.

    `direction` is the paper's W r. The two views may differ in their number of rows, and a view
    with no rows adds nothing. Gradients reach all three arguments.
    """
    check_matrix("z", z)
    check_matrix("z_corrupted", z_corrupted, width=z.shape[1])
    clean = _reg_term(z, per_channel("direction", direction, z), -1.0)[0]
    corrupted = _reg_term(z_corrupted, per_channel("direction", direction, z_corrupted), 1.0)[0]
    return clean + corrupted


@register
def _reg_term(z: Tensor, direction: Tensor, sign: float) -> tuple[Tensor, Tensor, Tensor]:
    loss, coeff = empty(direction, ()), empty(direction, z.shape[:1])
    grad_direction = empty(direction, direction.shape)
    launch("reg_forward", z, direction, sign, loss, coeff, grad_direction)
    return loss, coeff, grad_direction


@register
def _reg_term_backward(coeff: Tensor, direction: Tensor, like: Tensor) -> Tensor:
    grad_z = empty(like, (coeff.shape[0], direction.shape[0]))
    launch("reg_backward", coeff, direction, grad_z)
    return grad_z


def _save(inputs: tuple, outputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    z, direction, _ = inputs
    return z.new_empty(0), direction, *outputs[1:]  # Of z, only the type is needed.


def _backward(
    needed: Sequence[bool],
    grad: Tensor,
    like: Tensor,
    direction: Tensor,
    coeff: Tensor,
    grad_direction: Tensor,
) -> dict[int, Tensor | None]:
    grad_z = _reg_term_backward(coeff * grad, direction, like) if needed[0] else None
    return {0: grad_z, 1: grad_direction * grad}


register_gradient(_reg_term, _save, _backward)
