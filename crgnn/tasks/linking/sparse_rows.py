"""Building SciPy's CSR matrices and looking up their entries, on the host."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from crgnn.ops import SparseMatrix


def from_pairs(pairs: np.ndarray, count: int, values: np.ndarray | None = None) -> sp.csr_array:
    """count × count, with these values or with ones at distinct pairs."""
    values = np.ones(pairs.shape[1], np.float32) if values is None else values
    return sp.csr_array((values, tuple(pairs.astype(np.int32))), (count, count), np.float32)


def as_scipy(matrix: SparseMatrix) -> sp.csr_array:
    values, indices, indptr = (
        x.cpu().numpy() for x in (matrix.values, matrix.indices, matrix.indptr)
    )
    narrow = np.int32 if matrix.nnz < 1 << 31 else np.int64  # Or SciPy would widen the indices.
    return sp.csr_array((values, indices, indptr.astype(narrow)), matrix.shape)


def with_values(matrix: sp.csr_array, values: np.ndarray) -> sp.csr_array:
    return sp.csr_array((values, matrix.indices, matrix.indptr), matrix.shape, np.float32)


def spans(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For rows of these lengths, each entry's row and its place in that row."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - (lengths.cumsum() - lengths)[rows]


def places_in(matrix: sp.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The entries' places, or −1, in the shape of `columns`. SciPy would scan a hub's row."""
    matrix.sort_indices()
    rows = np.broadcast_to(rows, columns.shape)
    if not matrix.nnz:
        return np.full(columns.shape, -1)
    low, end = matrix.indptr[rows].astype(np.int64), matrix.indptr[rows + 1]
    last = matrix.nnz - 1
    for bit in reversed(range(int((end - low).max(initial=0)).bit_length())):
        tried = low + (1 << bit)
        low = np.where(
            (tried < end) & (matrix.indices[tried.clip(max=last)] <= columns), tried, low
        )
    return np.where((low < end) & (matrix.indices[low.clip(max=last)] == columns), low, -1)


def values_at(matrix: sp.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """In the shape of `columns`, where −1 gives 0."""
    at = places_in(matrix, rows, columns)
    return matrix.data[at] * (at >= 0) if matrix.nnz else np.zeros(at.shape, matrix.dtype)


def blocks(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, max(size, 1)))
