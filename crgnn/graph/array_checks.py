"""Checks and canonical forms for the arrays that a Graph is built from."""

import operator
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from crgnn.ops.sparse import MAX_SIDE
from crgnn.optional import is_instance
from crgnn.runtime.memory import require_memory

_VALUES_A_BLOCK = 1 << 22


def from_torch(value: Any) -> Any:
    """A tensor or torch-sparse's SparseTensor as a NumPy or SciPy array; anything else as it is."""
    if is_instance(value, "torch_sparse", "SparseTensor"):
        rows, cols, values = map(from_torch, value.coo())
        values = np.ones(len(rows), np.float32) if values is None else values
        return sp.coo_array((values, (rows, cols)), shape=value.sparse_sizes())
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach().cpu()
    if value.dtype in (torch.float16, torch.bfloat16):  # SciPy has neither.
        value = value.float()
    if value.layout == torch.strided:
        return value.numpy()
    # Repeated entries must stay apart for the merge rule, and only torch's pickled form has them.
    coo = value.to_sparse_coo()
    indices, values, *_ = coo.__reduce_ex__(2)[1][1]
    return sp.coo_array((values.numpy(), tuple(indices.numpy())), shape=coo.shape)


def _as_float32(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biufO":
        raise ValueError(f"{name} must be real numbers, not {values.dtype}")
    try:
        with np.errstate(over="ignore"):  # The caller reports the infinity, with its place.
            return values.astype(np.float32, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be real numbers: {error}") from None


def _checked_sparse(matrix: Any) -> sp.coo_array:
    if hasattr(matrix, "check_format"):  # SciPy's conversions trust the index arrays.
        matrix.check_format()
    return sp.coo_array(matrix)


def checked_features(features: Any, first_row: int = 0) -> np.ndarray | sp.csr_array:
    """A finite float32 copy; sparse ones in canonical CSR. A mapped float32 file stays mapped.

    An error counts the rows from `first_row`.
    """
    features = from_torch(features)
    mapped = isinstance(features, np.memmap) and features.dtype == np.float32
    mapped = mapped and features.flags.c_contiguous
    given: Any = _checked_sparse(features) if sp.issparse(features) else np.asarray(features)
    if given.ndim != 2 or given.shape[1] == 0:
        raise ValueError(f"features must be nodes × columns, not of shape {given.shape}")
    stored = given.nnz if sp.issparse(given) else 0 if mapped else given.size
    advice = "" if sp.issparse(given) else "a float32 .npy file in row order is mapped, not read"
    require_memory(f"features of shape {given.shape}", 4 * stored + 8 * given.shape[0], advice)
    if sp.issparse(given):
        x = sp.csr_array((_as_float32("features", given.data), (given.row, given.col)), given.shape)
        x.eliminate_zeros()
        values = x.data
    else:
        x = features if mapped else _as_float32("features", given)
        values = x.reshape(-1)
    for start in range(0, len(values), _VALUES_A_BLOCK):
        if (finite := np.isfinite(values[start : start + _VALUES_A_BLOCK])).all():
            continue
        at = start + np.argmin(finite)
        if sp.issparse(x):
            row, column = np.searchsorted(x.indptr, at, side="right") - 1, x.indices[at]
        else:
            row, column = divmod(at, x.shape[1])
        raise ValueError(
            f"features must be finite in float32, but row {first_row + row}, column {column} is "
            f"{values[at]}"
        )
    return x


def checked_ids(name: str, ids: Any, num_nodes: int, dtype: type = np.int64) -> np.ndarray:
    ids = np.asarray(from_torch(ids))
    if ids.size and ids.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integer node numbers, not {ids.dtype}")
    if ids.size and (ids.min() < 0 or ids.max() >= num_nodes):
        outside = ids[(ids < 0) | (ids >= num_nodes)]
        raise ValueError(
            f"{name} must hold node numbers in [0, {num_nodes}), "
            f"but {outside.size} do not, such as {outside[0]}"
        )
    return ids.astype(dtype, copy=dtype is np.int64)


def checked_edges(
    edges: Any, weights: Any, num_nodes: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, int]:
    """Sources, targets, float32 weights if there are any, and the number of nodes."""
    if hasattr(edges, "edge_index") or hasattr(edges, "edges") or hasattr(edges, "columns"):
        raise TypeError(f"Graph takes arrays; pass a {type(edges).__name__} to crgnn.load")
    edges = from_torch(edges)
    try:
        num_nodes = None if num_nodes is None else operator.index(num_nodes)
    except TypeError:
        raise TypeError(f"num_nodes must be an integer, not {num_nodes!r}") from None
    if sp.issparse(edges):
        if weights is not None:
            raise ValueError("a sparse adjacency holds its own weights; do not pass weights too")
        side = edges.shape[0] if num_nodes is None else num_nodes
        if edges.shape != (side, side):
            raise ValueError(f"the adjacency of {side} nodes cannot have shape {edges.shape}")
        coo = _checked_sparse(edges)
        edges, weights, num_nodes = (coo.row, coo.col), coo.data, side
    elif (edges := np.asarray(edges)).size == 0:
        edges = np.empty((2, 0), np.int64)
    elif edges.ndim != 2 or len(edges) != 2:
        raise ValueError(
            f"edges must be 2 × E or a sparse adjacency, not of shape {edges.shape}: transpose a "
            "list of pairs, and wrap a dense adjacency in scipy.sparse.csr_array"
        )
    if num_nodes is not None and not 0 <= num_nodes <= MAX_SIDE:
        raise ValueError(f"a graph has 0 to {MAX_SIDE} nodes, not {num_nodes}")
    limit = MAX_SIDE if num_nodes is None else num_nodes
    if isinstance(edges, tuple):  # Not stacked: that would copy them.
        sources, targets = (checked_ids("edges", endpoints, limit, np.int32) for endpoints in edges)
    else:
        sources, targets = checked_ids("edges", edges, limit, np.int32)
    if num_nodes is None:
        num_nodes = int(max(sources.max(initial=-1), targets.max(initial=-1))) + 1

    if weights is None:
        return sources, targets, None, num_nodes
    weights = np.asarray(from_torch(weights))
    if weights.shape != sources.shape:
        raise ValueError(f"weights must have shape {sources.shape}, not {weights.shape}")
    weights = _as_float32("weights", weights)
    bad = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if bad.size:
        at = bad[0]
        raise ValueError(
            f"weights must be finite and not negative, but edge {at} "
            f"({sources[at]} → {targets[at]}) weighs {weights[at]}"
        )
    return sources, targets, weights, num_nodes
