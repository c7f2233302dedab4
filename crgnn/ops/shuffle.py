"""Feature shuffling, which makes the corrupted view."""

from torch import Tensor

from crgnn.ops._native import launch, register, register_gradient
from crgnn.ops.buffers import empty
from crgnn.ops.checks import check_matrix
from crgnn.ops.random import Seed, random_permutation


def shuffle_rows(x: Tensor, seed: Seed = None) -> Tensor:
    """Shuffles the rows of a matrix. The gradient reaches x.

    Before a GCN layer, pass the permutation to `spmm` instead, which copies nothing.

    Args:
        x: a dense matrix.
        seed: an integer, an int64 tensor, or None to draw one from torch's generator.

    Returns:
        `x[random_permutation(len(x), seed)]`.
    """
    check_matrix("x", x)
    return _gather_rows(x, random_permutation(x.shape[0], seed, device=x.device))


def _permute(x: Tensor, permutation: Tensor, inverse: bool) -> Tensor:
    out = empty(x, x.shape)
    launch("permute_rows", x, permutation, inverse, out)
    return out


@register
def _gather_rows(x: Tensor, permutation: Tensor) -> Tensor:
    return _permute(x, permutation, inverse=False)


@register
def _scatter_rows(x: Tensor, permutation: Tensor) -> Tensor:
    return _permute(x, permutation, inverse=True)


register_gradient(
    _gather_rows,
    save=lambda inputs, _: inputs[1:],
    backward=lambda _, grad, permutation: {0: _scatter_rows(grad, permutation)},
)
