"""Finding and scoring candidate links, without storing the product that ranks them.

None of these ops is differentiable. Their values are float32, or float64 from float64 operands.
"""

import torch
from torch import Tensor

from crgnn.ops._arguments import Csr
from crgnn.ops._native import launch, register
from crgnn.ops.buffers import empty
from crgnn.ops.checks import as_type, check_at_least, check_matrix, index_list, sum_dtype
from crgnn.ops.sparse import MAX_SIDE, SparseMatrix, check_sparse


def sparse_product_topk(
    left: SparseMatrix,
    right: SparseMatrix,
    k: int,
    *,
    middle: SparseMatrix | None = None,
    exclude: SparseMatrix | None = None,
) -> tuple[Tensor, Tensor]:
    """Finds the k largest entries in each row of left @ right, or of left @ middle @ right.

    A column counts if a term of the product reaches it, even if the terms add up to zero. It is
    left out if its value is NaN or −∞. No product is stored: a thread needs at most a few numbers
    for each column.

    Args:
        left: the first factor.
        right: the last factor.
        k: how many entries to keep in each row.
        middle: a third factor, between the two.
        exclude: a matrix of the product's shape, whose entries mark the places to leave out.

    Returns:
        columns: rows × k column numbers, best first, with ties to the lower column. Places that
            stay unfilled hold −1.
        values: the product's values there, with −∞ in the unfilled places.
    """
    inner = _inner_size(left, middle)
    check_sparse("right", right)
    _check_side("right", right, 0, inner)
    check_at_least("k", k, 1)
    pattern = _excluded(exclude, left.shape[0], right.shape[1])
    dtype = _common_dtype(*(m.values for m in (left, middle, right) if m is not None))
    factors = (*_arrays(left, dtype), *_arrays(middle, dtype), *_arrays(right, dtype))
    return _sparse_product_topk(*factors, *pattern, right.shape[1], k)


def dense_product_topk(
    queries: Tensor, items: Tensor, k: int, *, exclude: SparseMatrix | None = None
) -> tuple[Tensor, Tensor]:
    """Finds, for each query, the k items with the largest inner product.

    The search is exact, and the scores are never stored whole.

    Args:
        queries: a vector in each row.
        items: the vectors to search, of the same width.
        k: how many items to keep for each query.
        exclude: a queries × items matrix, whose entries mark the pairs to leave out.

    Returns:
        columns: queries × k row numbers of `items`, ordered and padded as in `sparse_product_topk`.
        values: their inner products.
    """
    check_matrix("queries", queries)
    check_matrix("items", items, width=queries.shape[1])
    if items.shape[0] > MAX_SIDE:
        raise ValueError(f"items must have at most {MAX_SIDE} rows, not {items.shape[0]}")
    check_at_least("k", k, 1)
    pattern = _excluded(exclude, queries.shape[0], items.shape[0])
    dtype = _common_dtype(queries, items)
    operands = (as_type(x.detach(), dtype) for x in (queries, items))
    return _dense_product_topk(*operands, *pattern, k)


def pair_overlaps(
    left: SparseMatrix,
    right: SparseMatrix,
    pairs: Tensor,
    weights: Tensor,
    *,
    middle: SparseMatrix | None = None,
) -> Tensor:
    """Computes weighted counts of the columns that pairs of rows have in common.

    `out[p, m] = Σ_c left[u, c] · right[v, c] · weights[c, m]`, where `(u, v) = pairs[:, p]`. On an
    adjacency matrix, weights of 1, 1 / log degree and 1 / degree give common neighbours,
    Adamic-Adar and resource allocation. The shorter row decides a pair's cost.

    Args:
        left: the matrix with the row of each pair's first node.
        right: the matrix with the row of each pair's second node.
        pairs: 2 × P row numbers, those of `left` above those of `right`.
        weights: C × M numbers, which give M ways to weigh the C columns. Only the columns that both
            rows have are added, so the others' weights may be infinite.
        middle: if it is given, the rows of left @ middle take the place of left's, which counts
            paths of length 3. Such a row is computed once for each run of pairs with the same u, so
            group the pairs by u.

    Returns:
        The P × M sums. `weights` decides their type.
    """
    inner = _inner_size(left, middle)
    check_sparse("right", right)
    _check_side("right", right, 1, inner)
    pairs = index_list("pairs", pairs, ndim=2)
    if pairs.shape[0] != 2:
        raise ValueError(f"pairs must have 2 rows, not {pairs.shape[0]}")
    check_matrix("weights", weights, rows=inner)
    dtype = sum_dtype(weights)
    factors = (*_arrays(left, dtype), *_arrays(middle, dtype), *_arrays(right, dtype))
    return _pair_overlaps(*factors, pairs, as_type(weights.detach(), dtype))


def _inner_size(left: SparseMatrix, middle: SparseMatrix | None) -> int:
    check_sparse("left", left)
    if middle is None:
        return left.shape[1]
    check_sparse("middle", middle)
    _check_side("middle", middle, 0, left.shape[1])
    return middle.shape[1]


def _check_side(name: str, matrix: SparseMatrix, axis: int, size: int) -> None:
    if matrix.shape[axis] != size:
        side = ("rows", "columns")[axis]
        raise ValueError(f"{name} must have {size} {side}, not {matrix.shape[axis]}")


def _excluded(exclude: SparseMatrix | None, rows: int, cols: int) -> tuple[Tensor | None, ...]:
    if exclude is None:
        return None, None
    check_sparse("exclude", exclude)
    _check_side("exclude", exclude, 0, rows)
    _check_side("exclude", exclude, 1, cols)
    return exclude.indptr, exclude.indices


def _common_dtype(*operands: Tensor) -> torch.dtype:
    return torch.float64 if any(x.dtype == torch.float64 for x in operands) else torch.float32


def _arrays(matrix: SparseMatrix | None, dtype: torch.dtype) -> tuple[Tensor | None, ...]:
    if matrix is None:
        return None, None, None
    return matrix.indptr, matrix.indices, as_type(matrix.values.detach(), dtype)


def _optional(
    indptr: Tensor | None, indices: Tensor | None, values: Tensor | None, cols: int
) -> tuple[Tensor | int | None, ...]:
    """As a Csr, whose arrays may all be absent."""
    return indptr, indices, values, cols


def _left_width(middle_indptr: Tensor | None, inner: int) -> int:
    return inner if middle_indptr is None else middle_indptr.shape[0] - 1


def _places(like: Tensor, rows: int, k: int) -> tuple[Tensor, Tensor]:
    return empty(like, (rows, k), torch.int64), empty(like, (rows, k))


@register
def _sparse_product_topk(
    l_indptr: Tensor,
    l_indices: Tensor,
    l_values: Tensor,
    m_indptr: Tensor | None,
    m_indices: Tensor | None,
    m_values: Tensor | None,
    r_indptr: Tensor,
    r_indices: Tensor,
    r_values: Tensor,
    e_indptr: Tensor | None,
    e_indices: Tensor | None,
    cols: int,
    k: int,
) -> tuple[Tensor, Tensor]:
    inner = r_indptr.shape[0] - 1
    left = Csr(l_indptr, l_indices, l_values, _left_width(m_indptr, inner))
    middle = _optional(m_indptr, m_indices, m_values, inner)
    right = Csr(r_indptr, r_indices, r_values, cols)
    exclude = _optional(e_indptr, e_indices, None, cols)
    places = _places(l_values, l_indptr.shape[0] - 1, k)
    launch("sparse_product_topk", left, middle, right, exclude, *places)
    return places


@register
def _dense_product_topk(
    queries: Tensor, items: Tensor, e_indptr: Tensor | None, e_indices: Tensor | None, k: int
) -> tuple[Tensor, Tensor]:
    exclude = _optional(e_indptr, e_indices, None, items.shape[0])
    places = _places(queries, queries.shape[0], k)
    launch("dense_product_topk", queries, items, exclude, *places)
    return places


@register
def _pair_overlaps(
    l_indptr: Tensor,
    l_indices: Tensor,
    l_values: Tensor,
    m_indptr: Tensor | None,
    m_indices: Tensor | None,
    m_values: Tensor | None,
    r_indptr: Tensor,
    r_indices: Tensor,
    r_values: Tensor,
    pairs: Tensor,
    weights: Tensor,
) -> Tensor:
    inner = weights.shape[0]
    left = Csr(l_indptr, l_indices, l_values, _left_width(m_indptr, inner))
    middle = _optional(m_indptr, m_indices, m_values, inner)
    right = Csr(r_indptr, r_indices, r_values, inner)
    out = empty(weights, (pairs.shape[1], weights.shape[1]))
    launch("pair_overlaps", left, middle, right, pairs, weights, out, check=True)
    return out
