"""A polynomial in a sparse matrix, times a dense one."""

from collections.abc import Callable, Sequence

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
    total = x if weights[-1] == 1 and scales is None else weights[-1] * x
    for weight in reversed(weights[:-1]):
        term = x if weight == 1 else weight * x if weight else None
        source, total = total if scales is None else total.mul_(scales), empty(x, x.shape)
        launch_spmm(arrays, source, total, addend=term)
        del source  # Its memory serves the next product.
        after_product()
    return total
