"""A polynomial in a sparse matrix, times a dense one."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from crgnn.ops._arguments import Csr
from crgnn.ops.buffers import empty
from crgnn.ops.sparse import SparseMatrix
from crgnn.ops.spmm import launch_spmm


def power_series(
    matrix: SparseMatrix,
    x: Tensor,
    weights: Sequence[float],
    scales: Tensor | None = None,
    after_product: Callable[[], None] = lambda: None,
) -> Tensor:
    """Σ weights[k] matrix^k x scales^k, with one scale for each column, and with no gradient.

    By Horner's rule, where each product adds its term before it stores a row. The result may be x.
    """
    arrays = Csr(matrix.indptr, matrix.indices, matrix.values, len(x))
    total, unit = x, weights[-1]  # The sum so far is their product, so that x is added as it is.
    for weight in reversed(weights[:-1]):
        ratio, unit = (unit / weight, weight) if weight else (1, unit)
        if ratio != 1 or scales is not None:
            factor = ratio if scales is None else (ratio * scales).to(x.dtype)
            total = torch.mul(total, factor, out=empty(x, x.shape) if total is x else total)
        source, total = total, empty(x, x.shape)
        launch_spmm(arrays, source, total, addend=x if weight else None)
        del source  # Its memory serves the next product.
        after_product()
    return total if unit == 1 else unit * x if total is x else total.mul_(unit)
