"""A polynomial in a sparse matrix, times a dense one."""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor

from crgnn.ops._arguments import Csr
from crgnn.ops.buffers import empty
from crgnn.ops.sparse import SparseMatrix
from crgnn.ops.spmm import launch_spmm


class Multiplies(Protocol):
    """A matrix that is not in memory."""

    def times(self, x: Tensor, addend: Tensor | None = None) -> Tensor: ...


def product(
    matrix: SparseMatrix | Multiplies,
    x: Tensor,
    addend: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """matrix x + addend, with no gradient. A `SparseMatrix` takes an `out`, which may be addend."""
    if not isinstance(matrix, SparseMatrix):
        return matrix.times(x, addend)
    out = empty(x, (matrix.shape[0], x.shape[1])) if out is None else out
    launch_spmm(Csr(matrix.indptr, matrix.indices, matrix.values, len(x)), x, out, addend=addend)
    return out


def power_series(
    matrix: SparseMatrix | Multiplies,
    x: Tensor,
    weights: Sequence[float],
    scales: Tensor | None = None,
    after_product: Callable[[], None] = lambda: None,
) -> Tensor:
    """Σ weights[k] matrix^k x scales^k, with one scale for each column, and with no gradient.

    By Horner's rule, where each product adds its term before it stores a row. The result may be x.
    """
    total, unit = x, weights[-1]  # The sum so far is their product, so that x is added as it is.
    for weight in reversed(weights[:-1]):
        ratio, unit = (unit / weight, weight) if weight else (1, unit)
        if ratio != 1 or scales is not None:
            factor = ratio if scales is None else (ratio * scales).to(x.dtype)
            total = torch.mul(total, factor, out=_unless_it_is(x, total))
        total = product(matrix, total, x if weight else None)
        after_product()
    return total if unit == 1 else torch.mul(total, unit, out=_unless_it_is(x, total))


def _unless_it_is(x: Tensor, total: Tensor) -> Tensor:
    """Room for a result: the total's own, unless that is the caller's x."""
    return empty(x, x.shape) if total is x else total
