"""The Contrast-Reg loss."""

from collections.abc import Sequence

from torch import Tensor

from crgnn.ops._native import launch, register, register_gradient
from crgnn.ops.buffers import empty
from crgnn.ops.checks import check_matrix, per_channel, sum_dtype


def contrast_reg_loss(z: Tensor, z_corrupted: Tensor, direction: Tensor) -> Tensor:
    """Computes the Contrast-Reg loss, the paper's Eq. 10.

    It is mean softplus(−z · direction) + mean softplus(z_corrupted · direction). The two views may
    differ in their number of rows, and a view with no rows adds nothing. Gradients reach all three
    arguments.

    Args:
        z: the embeddings, N × width.
        z_corrupted: the embeddings that shuffled features give, of the same width.
        direction: a vector of that width, the paper's W r.

    Returns:
        The loss, as a scalar tensor.
    """
    check_matrix("z", z)
    check_matrix("z_corrupted", z_corrupted, width=z.shape[1])
    if sum_dtype(z) != sum_dtype(z_corrupted):
        z, z_corrupted = z.double(), z_corrupted.double()
    return _contrast_reg(z, z_corrupted, per_channel("direction", direction, z))[0]


@register
def _contrast_reg(z: Tensor, corrupted: Tensor, direction: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    rows = z.shape[0]
    coeff = empty(direction, (rows + corrupted.shape[0],))
    losses, grads = direction.new_empty(2), direction.new_empty((2, direction.shape[0]))
    launch("reg_forward", z, direction, -1.0, losses[0], coeff[:rows], grads[0])
    launch("reg_forward", corrupted, direction, 1.0, losses[1], coeff[rows:], grads[1])
    return losses.sum(), coeff, grads.sum(0)


@register
def _contrast_reg_backward(coeff: Tensor, direction: Tensor, like: Tensor) -> Tensor:
    grad_z = empty(like, (coeff.shape[0], direction.shape[0]))
    launch("reg_backward", coeff, direction, grad_z)
    return grad_z


def _save(inputs: tuple, outputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    *views, direction = inputs
    # Of a view, only the type and the number of rows are needed.
    return direction, *outputs[1:], *(view.new_empty((view.shape[0], 0)) for view in views)


def _backward(
    needed: Sequence[bool],
    grad: Tensor,
    direction: Tensor,
    coeff: Tensor,
    grad_direction: Tensor,
    *views: Tensor,
) -> dict[int, Tensor | None]:
    grads: dict[int, Tensor | None] = {2: grad_direction * grad}
    direction, rows = direction * grad, views[0].shape[0]
    for at, own in enumerate((coeff[:rows], coeff[rows:])):
        if needed[at]:
            grads[at] = _contrast_reg_backward(own, direction, views[at])
    return grads


register_gradient(_contrast_reg, _save, _backward)
