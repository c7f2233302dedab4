"""A graph's edges as CSR matrices. Temporaries are a block long, since edges may fill memory."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.ops.sparse import SparseMatrix, unchecked_matrix
from crgnn.runtime.progress import counting

_BLOCK = 1 << 20
_CPU = torch.device("cpu")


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


def on_device(incoming: sp.csr_array, weighted: bool, device: torch.device) -> SparseMatrix:
    """As `for_kernels`, but a card makes its own ones."""
    host = for_kernels(incoming, _CPU)
    if weighted or device.type == "cpu":
        return host.to(device)
    ones = torch.ones(host.nnz, dtype=torch.float32, device=device)
    return unchecked_matrix(host.indptr.to(device), host.indices.to(device), ones, host.shape[1])


def normalised(
    incoming: sp.csr_array, mean: bool, directed: bool, plain: SparseMatrix | None = None
) -> SparseMatrix:
    """D^-1/2 (A + I) D^-1/2, or D^-1 (A + I) with `mean`; computed in float64.

    `plain` is A on the device that is to do so, if that is not the host.
    """
    plain, degrees = plain or for_kernels(incoming, _CPU), 1 + row_sums(incoming)
    nodes, device = len(degrees), plain.device
    scale = torch.from_numpy(1 / degrees if mean else degrees**-0.5).to(device)
    indptr = plain.indptr + torch.arange(nodes + 1, device=device)
    indices, values = (_room(t, plain.nnz + nodes) for t in (plain.indices, plain.values))
    for own, at, rows in _entry_blocks("normalising the edges", incoming, plain):
        columns, first = plain.indices[at], at.start + own.start
        loops = torch.arange(own.stop - own.start, dtype=torch.int32, device=device)
        # An entry moves up by the loops of the earlier rows, and by its own if that comes first.
        moves = (columns > rows + own.start).int().add_(rows)
        places = moves.long().add_(torch.arange(first, first + len(rows), device=device))
        scales = scale[own].index_select(0, rows)
        scales = scales if mean else scales.mul_(scale.index_select(0, columns))
        indices.scatter_(0, places, columns)
        values.scatter_(0, places, scales.mul_(plain.values[at]).float())
        places = torch.searchsorted(moves, loops, right=True) + loops + first
        indices.scatter_(0, places, loops + own.start)
        values.scatter_(0, places, (scale[own] if mean else scale[own] * scale[own]).float())
    return unchecked_matrix(indptr, indices, values, nodes, symmetric=not (mean or directed))


def scaled_both_ways(
    incoming: sp.csr_array, scales: np.ndarray, plain: SparseMatrix
) -> SparseMatrix:
    """On the device of `plain`, which is the same matrix as `incoming`."""
    values = _room(plain.values, plain.nnz)
    scale = torch.from_numpy(scales.astype(np.float32)).to(plain.device)
    for own, at, rows in _entry_blocks("scaling the edges", incoming, plain):
        by_rows = scale[own].index_select(0, rows).mul_(plain.values[at])
        torch.mul(by_rows, scale.index_select(0, plain.indices[at]), out=values[at])
    return unchecked_matrix(plain.indptr, plain.indices, values, plain.shape[1])


def _room(like: Tensor, count: int) -> Tensor:
    """On the host it is NumPy's, whose huge pages are quicker to touch."""
    if like.is_cpu:
        return torch.from_numpy(np.empty(count, like.numpy().dtype))
    return like.new_empty(count)


def _entry_blocks(
    phase: str, incoming: sp.csr_array, plain: SparseMatrix
) -> Iterator[tuple[slice, slice, Tensor]]:
    """Some rows, their entries, and the row of each entry, counted from the first."""
    for start, stop in counting(phase, list(_row_blocks(incoming))):
        first, last = incoming.indptr[[start, stop]].tolist()
        counts = plain.indptr[start : stop + 1].diff().int()
        rows = torch.repeat_interleave(counts, output_size=last - first)
        yield slice(start, stop), slice(first, last), rows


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
