"""Checks and canonical forms for the arrays that a Graph is built from."""

import operator
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from crgnn._optional import is_instance
from crgnn._wording import counted
from crgnn.memory import require_memory
from crgnn.ops.sparse import MAX_SIDE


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
    # _values and _indices keep repeated entries apart, for the merge rule.
    coo = value.to_sparse_coo()
    return sp.coo_array((coo._values().numpy(), tuple(coo._indices().numpy())), shape=coo.shape)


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


def checked_features(features: Any) -> np.ndarray | sp.csr_array:
    """A finite float32 copy; sparse ones in canonical CSR."""
    features = from_torch(features)
    given: Any = _checked_sparse(features) if sp.issparse(features) else np.asarray(features)
    if given.ndim != 2 or given.shape[1] == 0:
        raise ValueError(f"features must be nodes × columns, not of shape {given.shape}")
    stored = given.nnz if sp.issparse(given) else given.size
    require_memory(f"features of shape {given.shape}", 5 * stored + 8 * given.shape[0])
    if sp.issparse(given):
        x = sp.csr_array((_as_float32("features", given.data), (given.row, given.col)), given.shape)
        x.eliminate_zeros()
        values = x.data
    else:
        x = values = _as_float32("features", given)
    if not np.isfinite(values).all():
        at = np.argmin(np.isfinite(values))
        if sp.issparse(x):
            row, column = np.searchsorted(x.indptr, at, side="right") - 1, x.indices[at]
        else:
            row, column = divmod(at, x.shape[1])
        raise ValueError(
            f"features must be finite in float32, but row {row}, column {column} is "
            f"{values.flat[at]}"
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
        edges, weights, num_nodes = np.stack([coo.row, coo.col]), coo.data, side
    edges = np.asarray(edges)
    if edges.size == 0:
        edges = np.empty((2, 0), np.int64)
    if edges.ndim != 2 or len(edges) != 2:
        raise ValueError(
            f"edges must be 2 × E or a sparse adjacency, not of shape {edges.shape}: transpose a "
            "list of pairs, and wrap a dense adjacency in scipy.sparse.csr_array"
        )
    if num_nodes is not None and not 0 <= num_nodes <= MAX_SIDE:
        raise ValueError(f"a graph has 0 to {MAX_SIDE} nodes, not {num_nodes}")
    sources, targets = edges = checked_ids(
        "edges", edges, MAX_SIDE if num_nodes is None else num_nodes, np.int32
    )
    if num_nodes is None:
        num_nodes = int(edges.max(initial=-1)) + 1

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


def merge_edges(
    rows: np.ndarray, cols: np.ndarray, weights: np.ndarray | None, num_nodes: int, directed: bool
) -> tuple[sp.csr_array, list[str]]:
    """Canonical CSR with the largest weight of each edge and no loops or zeros; and what went."""
    require_memory(f"a graph of {num_nodes:,} nodes", 32 * num_nodes + 56 * len(rows))
    kept = rows != cols
    loops = len(rows) - np.count_nonzero(kept)
    if weights is not None:
        kept &= weights > 0
    if not directed:
        rows, cols = np.minimum(rows, cols), np.maximum(rows, cols)
    # An edge is one integer, since sorting plain integers is by far the fastest way to group them.
    keys = _packed(rows, cols)[kept]
    zeros = len(rows) - loops - len(keys)
    if weights is None or (weights == 1).all():
        keys.sort()
        distinct = keys[_starts_run(keys)]
        both = (
            distinct if directed else np.concatenate([distinct, _packed(*_halves(distinct)[::-1])])
        )
        both.sort()
        matrix = _csr(both, np.ones(len(both), np.float32), num_nodes)
    else:
        order = keys.argsort()
        starts = np.flatnonzero(_starts_run(keys[order]))
        distinct = keys[order[starts]]
        matrix = _csr(distinct, np.maximum.reduceat(weights[kept][order], starts), num_nodes)
        matrix = matrix if directed else matrix + matrix.T
    merged = "merged {}, each to its largest weight" if weights is not None else "merged {}"
    changes: list[tuple[str, Any, str]] = [
        (
            merged,
            len(keys) - len(distinct),
            "repeated edge" if directed else "repeated or reversed edge",
        ),
        ("dropped {}: every node gets one of weight 1", loops, "self-loop"),
        ("dropped {} of weight 0", zeros, "edge"),
    ]
    return matrix, [line.format(counted(count, noun)) for line, count, noun in changes if count]


def _packed(rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    keys = np.left_shift(rows, 32, dtype=np.int64)
    keys |= cols
    return keys


def _halves(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return keys >> 32, keys.astype(np.int32)


def _starts_run(keys: np.ndarray) -> np.ndarray:
    starts = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=starts[1:])
    return starts


def _csr(keys: np.ndarray, weights: np.ndarray, num_nodes: int) -> sp.csr_array:
    indptr = np.searchsorted(keys, np.arange(num_nodes + 1) << 32)
    indptr = indptr.astype(np.int32) if len(keys) <= MAX_SIDE else indptr
    return sp.csr_array((weights, keys.astype(np.int32), indptr), shape=(num_nodes, num_nodes))
