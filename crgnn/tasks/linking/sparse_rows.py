"""Small steps on SciPy's CSR matrices, between the kernels' calls."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn import ops
from crgnn.ops.sparse import SparseMatrix, unchecked_matrix

_WIDEST_HUB = 2048


def from_pairs(pairs: np.ndarray, count: int, values: np.ndarray | None = None) -> sp.csr_array:
    """count × count, with these values or with ones at distinct pairs."""
    values = np.ones(pairs.shape[1], np.float32) if values is None else values
    return sp.csr_array((values, tuple(pairs.astype(np.int32))), (count, count), np.float32)


def from_lists(columns: Tensor, values: Tensor, width: int) -> sp.csr_array:
    """The result of a top-k op as a matrix."""
    order = columns.numpy().astype(np.int32).argsort(axis=1)
    places, scores = (np.take_along_axis(x.numpy(), order, axis=1) for x in (columns, values))
    filled = places >= 0
    indptr = np.concatenate([[0], filled.sum(axis=1).cumsum()]).astype(np.int32)
    parts = scores[filled], places[filled].astype(np.int32), indptr
    return sp.csr_array(parts, (len(columns), width))


def operand(matrix: sp.csr_array) -> SparseMatrix:
    """For the ops. It shares the matrix's memory."""
    matrix.sort_indices()
    parts = zip((matrix.indptr, matrix.indices, matrix.data), ("i8", "i4", "f4"), strict=True)
    indptr, indices, values = (torch.from_numpy(x.astype(kind, copy=False)) for x, kind in parts)
    return unchecked_matrix(indptr, indices, values, matrix.shape[1])


def rows_of(matrix: SparseMatrix, nodes: np.ndarray) -> SparseMatrix:
    """Its cost is that of these rows alone."""
    starts = matrix.indptr.numpy()[nodes]
    lengths = matrix.indptr.numpy()[nodes + 1] - starts
    indptr = np.concatenate([[0], lengths.cumsum()])
    entries = np.arange(indptr[-1]) + np.repeat(starts - indptr[:-1], lengths)
    parts = indptr, matrix.indices.numpy()[entries], matrix.values.numpy()[entries]
    ends, indices, values = map(torch.from_numpy, parts)
    return unchecked_matrix(ends, indices, values, matrix.shape[1])


def overlaps(
    own: SparseMatrix, theirs: SparseMatrix, candidates: Tensor, weights: Tensor
) -> tuple[Tensor, ...]:
    """For each column of `weights`: what row i of `own` shares with each of its candidates'."""
    rows = torch.arange(len(candidates))[:, None].expand_as(candidates)
    sums = ops.pair_overlaps(own, theirs, torch.stack([rows, candidates]).flatten(1), weights)
    return sums.view(*candidates.shape, weights.shape[1]).unbind(2)


def numbered(tables: dict[str, Sequence[Tensor]]) -> dict[str, Tensor]:
    return {f"{name} {at}": x for name, own in tables.items() for at, x in enumerate(own)}


def best_reached(
    own: SparseMatrix, step: SparseMatrix, count: int, taken: SparseMatrix | None
) -> Tensor:
    """The columns with the largest positive entries in each row of own @ step, padded with −1."""
    columns, values = ops.sparse_product_topk(own, step, count, exclude=taken)
    return columns.masked_fill_(values <= 0, -1)


def row_sums(matrix: sp.csr_array) -> np.ndarray:
    return matrix.sum(axis=1)


def with_values(matrix: sp.csr_array, values: np.ndarray) -> sp.csr_array:
    return sp.csr_array((values, matrix.indices, matrix.indptr), matrix.shape, np.float32)


def scaled(
    matrix: sp.csr_array, rows: np.ndarray | None = None, columns: np.ndarray | None = None
) -> sp.csr_array:
    values = matrix.data
    if rows is not None:
        values = values * np.repeat(rows.astype(np.float32), np.diff(matrix.indptr))
    if columns is not None:
        values = values * columns.astype(np.float32)[matrix.indices]
    return with_values(matrix, values)


def thinned(matrix: sp.csr_array) -> sp.csr_array:
    """With an even sample of each hub's row, or the walks through a hub would take its degree²."""
    lengths = np.diff(matrix.indptr).astype(np.int64)
    if lengths.max(initial=0) <= _WIDEST_HUB:
        return matrix
    kept = np.minimum(lengths, _WIDEST_HUB)
    rows, places = spans(kept)
    entries = matrix.indptr[rows] + places * lengths[rows] // kept[rows]
    indptr = np.concatenate([[0], kept.cumsum()]).astype(matrix.indptr.dtype)
    return sp.csr_array((matrix.data[entries], matrix.indices[entries], indptr), matrix.shape)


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


def first_free(order: np.ndarray, taken: SparseMatrix, count: int) -> Tensor:
    """For each row of `taken`, the first nodes in this order that it lacks, padded with −1."""
    lengths, lists = taken.indptr.diff().numpy(), torch.empty(taken.shape[0], count).long()
    # A hub may have taken many, and the other nodes must not search as far as it does.
    for rows in map(np.flatnonzero, (lengths <= 8 * count, lengths > 8 * count)):
        if len(rows):
            leaders = order[: count + lengths[rows].max()]
            parts = -np.arange(len(leaders), dtype=np.float32), leaders.copy(), [0, len(leaders)]
            scores = operand(sp.csr_array(parts, (1, taken.shape[1])))
            ones, exclude = operand(sp.csr_array(np.ones((len(rows), 1)))), rows_of(taken, rows)
            lists[rows] = ops.sparse_product_topk(ones, scores, count, exclude=exclude)[0]
    return lists


def first_distinct(lists: np.ndarray, count: int) -> Tensor:
    """Of each row, without the −1s. Node and place share an integer, since those sort fastest."""
    keys = np.sort(lists << 32 | np.arange(lists.shape[1]), axis=1)
    nodes = keys >> 32
    new = (np.diff(nodes, axis=1, prepend=-1) != 0) & (nodes >= 0)
    keys = np.sort(np.where(new, keys << 32 | nodes, np.iinfo(np.int64).max), axis=1)[:, :count]
    return torch.from_numpy(keys.astype(np.int32).astype(np.int64))  # The filler's low half is −1.


def blocks(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, max(size, 1)))
