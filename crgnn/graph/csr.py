"""A graph's edges as CSR matrices. Temporaries are a block long, since edges may fill memory."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
import torch

from crgnn.ops.sparse import SparseMatrix, unchecked_matrix
from crgnn.runtime.progress import Progress

_BLOCK = 1 << 20
_MOST_THREADS = 8  # Each holds some 40 MB of temporaries.


def among(matrix: sp.csr_array, nodes: np.ndarray) -> sp.csr_array:
    induced = matrix[nodes][:, nodes]
    induced.sort_indices()
    return induced


def row_sums(matrix: sp.csr_array) -> np.ndarray:
    """In float64."""
    sums = np.zeros(matrix.shape[0])
    for start, stop in _row_blocks(matrix):
        bounds = matrix.indptr[start : stop + 1]
        filled, values = np.flatnonzero(np.diff(bounds)), matrix.data[bounds[0] : bounds[-1]]
        sums[start + filled] = np.add.reduceat(values.astype(float), bounds[filled] - bounds[0])
    return sums


def for_kernels(matrix: sp.csr_array, device: torch.device) -> SparseMatrix:
    """A canonical float32 matrix. On the host it shares the memory, so neither may change."""
    indptr, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
    parts = torch.from_numpy(indptr), torch.from_numpy(indices), torch.from_numpy(matrix.data)
    return unchecked_matrix(*parts, matrix.shape[1]).to(device)


def normalised(incoming: sp.csr_array, mean: bool, directed: bool) -> SparseMatrix:
    """D^-1/2 (A + I) D^-1/2, or D^-1 (A + I) with `mean`; computed in float64."""
    nodes, degrees = incoming.shape[0], 1 + row_sums(incoming)
    scale = 1 / degrees if mean else degrees**-0.5
    indptr = incoming.indptr + np.arange(nodes + 1, dtype=np.int64)
    indices, values = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.float32)

    def fill(block: tuple[int, int]) -> None:
        start, stop = block
        loops = sp.eye_array(stop - start, nodes, k=start, dtype=np.float32, format="csr")
        looped, at = incoming[start:stop] + loops, slice(indptr[start], indptr[stop])
        scales = np.repeat(scale[start:stop], np.diff(looped.indptr))
        scales = scales if mean else scales * scale[looped.indices]
        indices[at], values[at] = looped.indices, scales * looped.data

    blocks = list(_row_blocks(incoming))
    progress = Progress("normalising the edges", len(blocks))
    with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_THREADS)) as pool:
        for _ in pool.map(fill, blocks):
            progress.advance()
    parts = (torch.from_numpy(indptr), torch.from_numpy(indices), torch.from_numpy(values))
    return unchecked_matrix(*parts, nodes, symmetric=not (mean or directed))


def scaled_both_ways(matrix: sp.csr_array, scales: np.ndarray) -> sp.csr_array:
    values, scales = np.empty(matrix.nnz, np.float32), scales.astype(np.float32)
    for start, stop in _row_blocks(matrix):
        bounds = matrix.indptr[start : stop + 1]
        at, of_rows = slice(bounds[0], bounds[-1]), np.repeat(scales[start:stop], np.diff(bounds))
        values[at] = of_rows * matrix.data[at] * scales[matrix.indices[at]]
    return sp.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def edge_list(incoming: sp.csr_array) -> np.ndarray:
    edges = np.empty((2, incoming.nnz), np.int64)
    edges[0] = incoming.indices
    for start, stop in _row_blocks(incoming):
        bounds = incoming.indptr[start : stop + 1]
        edges[1, bounds[0] : bounds[-1]] = np.repeat(np.arange(start, stop), np.diff(bounds))
    return edges


def _row_blocks(matrix: sp.csr_array) -> Iterator[tuple[int, int]]:
    cuts = np.searchsorted(matrix.indptr, np.arange(0, matrix.nnz, _BLOCK))
    return pairwise(sorted({0, *cuts.tolist(), matrix.shape[0]}))
