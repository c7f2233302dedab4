"""The form of a feature matrix: sparse or dense, on the host or as an operand of the kernels."""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.ops import SparseMatrix
from crgnn.ops.buffers import empty

Matrix: TypeAlias = np.ndarray | sp.csr_array

# The share of non-zeros below which a matrix is sparse. A form changes the last bits of a product,
# so a change to one of these changes the vectors that a seed gives.
SPARSE_TO_STORE = 1 / 3
SPARSE_TO_REDUCE = 0.5  # Principal components. Only such a matrix can be counts of words.
# X W and its gradient. The CPU's is measured; the GPU's is an estimate, from its far higher rate
# of arithmetic to memory.
_SPARSE_ON_CPU, _SPARSE_ON_GPU = 0.4, 0.05


def in_best_form(x: Any, sparse_below: float) -> Any:
    """By the values alone, so that dense and sparse input give the same bits. It may be x."""
    nonzeros = x.nnz if sp.issparse(x) else np.count_nonzero(x)
    if nonzeros < sparse_below * x.shape[0] * x.shape[1]:
        return sp.csr_array(x)
    return as_dense(x)


def form(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """A type and a shape, with no memory behind them."""
    return torch.empty(shape, dtype=dtype, device="meta")


def as_dense(x: Any) -> np.ndarray:
    return x.toarray("C") if sp.issparse(x) else np.asarray(x)


def as_column_block(values: np.ndarray, device: torch.device) -> Tensor:
    """A float32 copy to multiply by, in the ops' own memory."""
    like = torch.empty(0, dtype=torch.float32, device=device)
    return empty(like, values.shape).copy_(torch.from_numpy(values))


def as_operand(
    matrix: Matrix, device: torch.device, *, dense: bool = False, unit_rows: bool = False
) -> Tensor | SparseMatrix:
    """A copy in the faster form for the device. `unit_rows` scales non-zero rows to length 1."""
    sparse_below = _SPARSE_ON_CPU if device.type == "cpu" else _SPARSE_ON_GPU
    x = in_best_form(matrix, 0 if dense else sparse_below)
    # Squares are summed in float64, where no float32 overflows or vanishes.
    if sp.issparse(x):
        if unit_rows:
            x = x.copy()
            x.data /= np.repeat(np.sqrt(x.astype(float).power(2).sum(axis=1)), np.diff(x.indptr))
        return SparseMatrix.from_scipy(x).to(device)
    # torch's copy starts on a cache line, which spares a gather one line a row.
    tensor = torch.tensor(x, device="cpu")
    if unit_rows:
        x = tensor.numpy()
        norms = np.sqrt(np.einsum("ij,ij->i", x, x, dtype=np.float64))
        x /= np.where(norms > 0, norms, 1)[:, None]
    return tensor.to(device)
