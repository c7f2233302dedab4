"""The weighted concatenation of a vector's parts."""

from collections.abc import Sequence

from torch import Tensor

from crgnn.ops._native import launch, register, register_gradient
from crgnn.ops.buffers import empty
from crgnn.ops.checks import as_type, check_matrix, sum_dtype


def join_parts(x: Tensor, cuts: tuple[int, int], lengths: Tensor, *, unit: bool = False) -> Tensor:
    """Scales three parts of each row to given lengths, and appends one value.

    A norm below 10⁻⁵ counts as 10⁻⁵, so zeros stay zeros. Gradients reach x and the lengths.

    Args:
        x: the parts side by side, N × width.
        cuts: the first columns of the second part and of the third. A part may be empty.
        lengths: N × 4. Each row has the lengths of its parts, and then the value to append.
        unit: whether to scale each finished row to length 1.

    Returns:
        A matrix of N × (width + 1), in float32 or wider.
    """
    check_matrix("x", x)
    check_matrix("lengths", lengths, x.shape[0], 4)
    if len(cuts) != 2:
        raise ValueError(f"cuts must be two columns, not {cuts}")
    if not 0 <= cuts[0] <= cuts[1] <= x.shape[1]:
        raise ValueError(f"cuts must ascend from 0 to {x.shape[1]}, not {cuts}")
    return _join(as_type(x, sum_dtype(x)), as_type(lengths, sum_dtype(x)), *cuts, unit)


@register
def _join(x: Tensor, lengths: Tensor, second: int, third: int, unit: bool) -> Tensor:
    out = empty(x, (x.shape[0], x.shape[1] + 1))
    launch("join_forward", x, second, third, lengths, unit, out)
    return out


@register
def _join_backward(
    grad: Tensor, x: Tensor, lengths: Tensor, second: int, third: int, unit: bool
) -> tuple[Tensor, Tensor]:
    grads = empty(x, x.shape), empty(x, lengths.shape)
    launch("join_backward", x, second, third, lengths, unit, grad, *grads)
    return grads


def _backward(needed: Sequence[bool], *given: object) -> dict[int, Tensor | None]:
    return dict(enumerate(_join_backward(*given)))


register_gradient(_join, lambda inputs, _: inputs[:2], _backward, constants=slice(2, 5))
