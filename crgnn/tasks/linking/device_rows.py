"""Small steps between the kernels' calls, on the device that has the matrices."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from crgnn import ops
from crgnn.ops.buffers import empty
from crgnn.ops.sparse import SparseMatrix, unchecked_matrix

_WIDEST_HUB = 2048
_UNCACHED = 32  # A card has no cache to stay within, and wants few launches.


def block_size(cached: int, device: torch.device) -> int:
    """For work whose temporaries fit a CPU's cache in blocks of the given size."""
    return max(1, cached if device.type == "cpu" else cached * _UNCACHED)


def on_host(x: Tensor) -> np.ndarray:
    return x.cpu().numpy()


def counting_to(count: int, like: Tensor | SparseMatrix) -> Tensor:
    return torch.arange(count, device=like.device)


def from_lengths(lengths: Tensor, indices: Tensor, values: Tensor, width: int) -> SparseMatrix:
    return unchecked_matrix(pad(lengths.cumsum(0), (1, 0)), indices.int(), values, width)


def from_keys(keys: Tensor, values: Tensor, count: int) -> SparseMatrix:
    """count × count. A key is row · count + column, and they ascend."""
    indptr = torch.searchsorted(keys, counting_to(count + 1, keys) * count)
    return unchecked_matrix(indptr, (keys % count).int(), values, count)


def from_lists(columns: Tensor, values: Tensor, width: int) -> SparseMatrix:
    """The result of a top-k op as a matrix. A column and its value are sorted as one integer."""
    halves = columns.new_empty(*columns.shape, 2, dtype=torch.int32)
    halves[:, :, 0], halves[:, :, 1] = values.view(torch.int32), columns
    entries = _sorted_rows(halves.view(torch.int64)[:, :, 0])
    filled = entries >= 0
    entries = entries.flatten() if filled.all() else entries.masked_select(filled)
    bits, indices = (half.contiguous() for half in entries.view(torch.int32).view(-1, 2).T)
    return from_lengths(filled.sum(dim=1), indices, bits.view(torch.float32), width)


def _sorted_rows(keys: Tensor) -> Tensor:
    if keys.device.type == "cpu":  # NumPy sorts with vector instructions, and torch does not.
        return torch.from_numpy(np.sort(keys.numpy(), axis=1))
    return keys.sort(dim=1).values


def stacked(parts: Sequence[SparseMatrix]) -> SparseMatrix:
    arrays = zip(*((own.indptr.diff(), own.indices, own.values) for own in parts), strict=True)
    lengths, indices, values = (
        torch.cat(own, out=empty(own[0], [sum(map(len, own))])) for own in arrays
    )
    return from_lengths(lengths, indices, values, parts[0].shape[1])


def rows_of(matrix: SparseMatrix, nodes: Tensor) -> SparseMatrix:
    """Its cost is that of these rows alone."""
    starts = matrix.indptr[nodes]
    lengths = matrix.indptr[nodes + 1] - starts
    entries = (starts - lengths.cumsum(0) + lengths).repeat_interleave(lengths)
    return _picked(matrix, entries.add_(counting_to(len(entries), matrix)), lengths)


def _picked(matrix: SparseMatrix, entries: Tensor, lengths: Tensor) -> SparseMatrix:
    indices, values = (x.index_select(0, entries) for x in (matrix.indices, matrix.values))
    return from_lengths(lengths, indices, values, matrix.shape[1])


def columns_of(matrix: SparseMatrix, columns: Tensor) -> SparseMatrix:
    """The columns ascend."""
    places = places_among(columns, matrix.indices.long())
    kept = places >= 0
    indptr = pad(kept.cumsum(0), (1, 0))[matrix.indptr]
    return unchecked_matrix(indptr, places[kept].int(), matrix.values[kept], len(columns))


def places_among(keys: Tensor, wanted: Tensor) -> Tensor:
    """Among keys that ascend; −1 for one that is not there."""
    if not len(keys):
        return torch.full_like(wanted, -1)
    places = torch.searchsorted(keys, wanted.contiguous()).clamp_(max=len(keys) - 1)
    return places.masked_fill_(keys[places] != wanted, -1)


def revalued(matrix: SparseMatrix, values: Tensor) -> SparseMatrix:
    """As `with_values`, without its copy."""
    return unchecked_matrix(matrix.indptr, matrix.indices, values, matrix.shape[1])


def transposed_of(matrix: SparseMatrix) -> SparseMatrix:
    """As `transpose`, without the order of the entries that the matrix would then keep."""
    return revalued(matrix, matrix.values).transpose()


def row_sums(matrix: SparseMatrix, of_columns: Tensor | None = None) -> Tensor:
    """With a weight for each column, or with ones."""
    weights = matrix.values.new_ones(matrix.shape[1]) if of_columns is None else of_columns
    return ops.spmm(matrix, weights[:, None])[:, 0]


def scaled(
    matrix: SparseMatrix, rows: Tensor | None = None, columns: Tensor | None = None
) -> SparseMatrix:
    values = matrix.values
    if rows is not None:
        values = values * rows.repeat_interleave(matrix.indptr.diff(), output_size=matrix.nnz)
    if columns is not None:
        factors = empty(values, values.shape, torch.float32)
        values = torch.index_select(columns.float(), 0, matrix.indices, out=factors).mul_(values)
    return revalued(matrix, values)


def thinned(matrix: SparseMatrix) -> SparseMatrix:
    """With an even sample of each hub's row, or the walks through a hub would take its degree²."""
    lengths = matrix.indptr.diff()
    if not (lengths > _WIDEST_HUB).any():
        return matrix
    kept = lengths.clamp(max=_WIDEST_HUB)
    rows = torch.repeat_interleave(kept)
    places = counting_to(len(rows), matrix) - (kept.cumsum(0) - kept)[rows]
    return _picked(matrix, matrix.indptr[rows] + places * lengths[rows] // kept[rows], kept)


def overlaps(
    own: SparseMatrix,
    theirs: SparseMatrix,
    candidates: Tensor,
    weights: Tensor,
    middle: SparseMatrix | None = None,
) -> tuple[Tensor, ...]:
    """For each column of `weights`: what row i of `own` shares with each of its candidates'."""
    rows = counting_to(len(candidates), candidates)[:, None].expand_as(candidates)
    pairs = torch.stack([rows, candidates]).flatten(1)
    sums = ops.pair_overlaps(own, theirs, pairs, weights, middle=middle)
    return sums.view(*candidates.shape, weights.shape[1]).unbind(2)


def numbered(tables: dict[str, Sequence[Tensor]]) -> dict[str, Tensor]:
    return {f"{name} {at}": x for name, own in tables.items() for at, x in enumerate(own)}


def best_reached(
    own: SparseMatrix, step: SparseMatrix, count: int, taken: SparseMatrix | None
) -> Tensor:
    """The columns with the largest positive entries in each row of own @ step, padded with −1."""
    columns, values = ops.sparse_product_topk(own, step, count, exclude=taken)
    return columns.masked_fill_(values <= 0, -1)


def first_free(order: Tensor, taken: SparseMatrix, count: int) -> Tensor:
    """For each row of `taken`, the first nodes in this order that it lacks, padded with −1."""
    lengths, lists = taken.indptr.diff(), order.new_empty(taken.shape[0], count)
    # A hub may have taken many, and the other nodes must not search as far as it does.
    for group in (lengths <= 8 * count, lengths > 8 * count):
        if len(rows := group.nonzero()[:, 0]):
            leaders, places = order[: count + int(lengths[rows].max())].sort()
            one_row = lengths.new_full((1,), len(leaders))
            scores = from_lengths(one_row, leaders, -places.float(), taken.shape[1])
            each = torch.ones_like(rows)
            ones, exclude = from_lengths(each, each - 1, each.float(), 1), rows_of(taken, rows)
            lists[rows] = ops.sparse_product_topk(ones, scores, count, exclude=exclude)[0]
    return lists


def first_distinct(lists: Tensor, count: int) -> Tensor:
    """Of each row, without the −1s. Node and place share an integer, since those sort fastest."""
    keys = _sorted_rows((lists << 32).bitwise_or_(counting_to(lists.shape[1], lists)))
    nodes = keys >> 32
    repeated = nodes == pad(nodes[:, :-1], (1, 0), value=-1)
    keys = keys.bitwise_left_shift_(32).bitwise_or_(nodes)
    keys = _sorted_rows(keys.masked_fill_(repeated, torch.iinfo(torch.int64).max))
    return keys[:, :count].int().long()  # The filler's low half is −1.
