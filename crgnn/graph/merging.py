"""The rule for edges that are given several times, for self-loops and for weights of 0."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.ops.sparse import MAX_SIDE
from crgnn.runtime.memory import require_memory
from crgnn.wording import counted, option

RULES = {"sum": "merged {}; repeats add up", "max": "merged {}, each to its largest weight"}
COLUMN_BITS = 31  # An entry is one integer: its row, and then its column in so many bits.
_BYTES_A_ROW = 56
_BLOCK = 1 << 20  # Temporaries are this long, since the edges may fill memory.


def check_rule(repeated: str) -> None:
    if repeated not in RULES:
        raise ValueError(f"{option('repeated', repeated)}: use {' or '.join(RULES)}")


def are_edges(rows: np.ndarray, cols: np.ndarray, weights: Any) -> tuple[np.ndarray, int]:
    """Which entries are neither self-loops nor of weight 0, and how many are self-loops."""
    kept = rows != cols
    loops = len(rows) - np.count_nonzero(kept)
    if weights is not None:
        kept &= weights > 0
    return kept, int(loops)


def merge_sorted(
    keys: list[np.ndarray], weights: Any, add: bool = False
) -> tuple[list[np.ndarray], Any]:
    """Entries with equal keys follow each other, and become one: of the largest weight, or `add`ed.

    Weights that are None are all 1.
    """
    is_new = np.zeros(len(keys[0]), bool)
    is_new[:1] = True
    for own in keys:
        is_new[1:] |= own[1:] != own[:-1]
    if is_new.all():
        return keys, weights
    starts = np.flatnonzero(is_new)
    if add:  # In float64, so that the order of the rows does not show.
        counts = np.diff(starts, append=len(is_new))
        sums = counts if weights is None else np.add.reduceat(weights, starts, dtype=np.float64)
        weights = np.minimum(sums, np.finfo(np.float32).max).astype(np.float32)
    elif weights is not None:
        weights = np.maximum.reduceat(weights, starts)
    return [own[starts] for own in keys], weights


def merge_repeats(
    keys: list[np.ndarray], weights: Any, repeated: str
) -> tuple[list[np.ndarray], Any]:
    """The rule itself, on sorted keys. Their last bit tells an edge from its reverse, and goes.

    An edge that is listed in both directions is one edge, so the two are not added.
    """
    keys, weights = merge_sorted(keys, weights, add=repeated == "sum")
    return merge_sorted([*keys[:-1], keys[-1] >> 1], weights)


def merge_edges(
    rows: np.ndarray,
    cols: np.ndarray,
    weights: np.ndarray | None,
    num_nodes: int,
    directed: bool,
    repeated: str,
) -> tuple[sp.csr_array, list[str]]:
    """Canonical CSR with no repeats, loops or zeros; and what went."""
    check_rule(repeated)
    unweighted = weights is None or bool((weights == 1).all())
    # Unweighted edges need more than this, unless they are given in both directions.
    job = f"a graph of {num_nodes:,} nodes"
    require_memory(job, 32 * num_nodes + (12 if unweighted else _BYTES_A_ROW) * len(rows))
    kept, loops = are_edges(rows, cols, weights)
    keys = _keys(rows, cols, kept, directed)
    given, shape, values = len(keys), (num_nodes, num_nodes), None
    if weights is None or unweighted:
        keys.sort()
    else:
        order = keys.argsort()
        keys, values = keys[order], weights[kept][order]
    if values is None and (repeated == "max" or not _has_repeats(keys)):
        keys >>= 1
        distinct = _drop_repeats(keys)
        entries = distinct * (1 if directed else 2)
        require_memory(f"a graph of {distinct:,} edges", 12 * entries - keys.nbytes)
        keys.resize(entries, refcheck=False)
        if not directed:
            for at in _blocks(distinct):
                keys[distinct:][at] = _packed(*unpacked(keys[at])[::-1])
            keys.sort()
        pattern = _pattern(keys, num_nodes)
        del keys
        matrix = sp.csr_array((np.ones(entries, np.float32), *pattern), shape)
    else:
        require_memory(job, (_BYTES_A_ROW - 12) * given * (values is None))
        (keys,), values = merge_repeats([keys], values, repeated)
        distinct, matrix = len(keys), sp.csr_array((values, *_pattern(keys, num_nodes)), shape)
        matrix = matrix if directed else matrix + matrix.T
    gone = given - distinct, loops, len(rows) - loops - given
    return matrix, describe_merging(*gone, repeated=repeated, directed=directed)


def may_hold_sums(merged: sp.csr_array, rows: int, directed: bool) -> bool:
    return rows > merged.nnz // (1 if directed else 2) and bool((merged.data != 1).any())


def describe_merging(
    repeats: Any, loops: Any, zeros: Any, *, repeated: str, directed: bool
) -> list[str]:
    changes = [
        (RULES[repeated], repeats, "repeated edge" if directed else "repeated or reversed edge"),
        ("dropped {}: every node gets one of weight 1", loops, "self-loop"),
        ("dropped {} of weight 0", zeros, "edge"),
    ]
    return [line.format(counted(count, noun)) for line, count, noun in changes if count]


def merge_relation(edges: sp.coo_array, symmetric: bool, repeated: str) -> sp.coo_array:
    """Each edge once. If `symmetric`, it leads to the larger node."""
    kept, _ = are_edges(edges.row, edges.col, edges.data)
    order = (keys := _keys(edges.row, edges.col, kept, not symmetric)).argsort()
    values = edges.data[kept][order].astype(np.float32)
    (keys,), values = merge_repeats([keys[order]], values, repeated)
    return sp.coo_array((values, unpacked(keys)), edges.shape)


def unpacked(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns."""
    return (keys >> COLUMN_BITS).astype(np.int32), keys.astype(np.int32) & MAX_SIDE


def _blocks(size: int) -> Iterator[slice]:
    return (slice(start, min(start + _BLOCK, size)) for start in range(0, size, _BLOCK))


def _keys(rows: np.ndarray, cols: np.ndarray, kept: np.ndarray, directed: bool) -> np.ndarray:
    """An edge as one integer, since sorting plain integers is by far the fastest way to group."""
    keys, filled = np.empty(np.count_nonzero(kept), np.int64), 0
    for at in _blocks(len(rows)):
        u, v = rows[at], cols[at]
        block = _packed(u, v) if directed else _packed(np.minimum(u, v), np.maximum(u, v))
        block <<= 1
        block |= False if directed else u > v
        block = block[kept[at]]
        keys[filled : filled + len(block)] = block
        filled += len(block)
    return keys


def _packed(rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    keys = np.left_shift(rows, COLUMN_BITS, dtype=np.int64)
    keys |= cols
    return keys


def _has_repeats(keys: np.ndarray) -> bool:
    return any((keys[1:][at] == keys[:-1][at]).any() for at in _blocks(len(keys) - 1))


def _drop_repeats(keys: np.ndarray) -> int:
    """Moves the distinct ones of sorted keys to the front, and counts them."""
    count = 0
    for at in _blocks(len(keys)):
        (new,), _ = merge_sorted([keys[at]], None)
        new = new[int(count > 0 and new[0] == keys[count - 1]) :]
        keys[count : count + len(new)] = new
        count += len(new)
    return count


def _pattern(keys: np.ndarray, num_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    indptr = np.searchsorted(keys, np.arange(num_nodes + 1) << COLUMN_BITS)
    columns = keys.astype(np.int32)
    columns &= MAX_SIDE
    return columns, indptr.astype(np.int32) if len(keys) <= MAX_SIDE else indptr
