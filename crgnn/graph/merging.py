"""The rule for edges that are given several times, for self-loops and for weights of 0."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.ops.sparse import MAX_SIDE
from crgnn.runtime.memory import require_memory
from crgnn.wording import counted

_BLOCK = 1 << 20  # Temporaries are this long, since the edges may fill memory.


def are_edges(rows: np.ndarray, cols: np.ndarray, weights: Any) -> tuple[np.ndarray, int]:
    """Which entries are neither self-loops nor of weight 0, and how many are self-loops."""
    kept = rows != cols
    loops = len(rows) - np.count_nonzero(kept)
    if weights is not None:
        kept &= weights > 0
    return kept, int(loops)


def merge_sorted(keys: list[np.ndarray], weights: Any) -> tuple[list[np.ndarray], Any]:
    """Entries with equal keys follow each other, and become one with the largest weight."""
    is_new = np.zeros(len(keys[0]), bool)
    is_new[:1] = True
    for own in keys:
        is_new[1:] |= own[1:] != own[:-1]
    if is_new.all():
        return keys, weights
    starts = np.flatnonzero(is_new)
    merged = None if weights is None else np.maximum.reduceat(weights, starts)
    return [own[starts] for own in keys], merged


def merge_edges(
    rows: np.ndarray, cols: np.ndarray, weights: np.ndarray | None, num_nodes: int, directed: bool
) -> tuple[sp.csr_array, list[str]]:
    """Canonical CSR with the largest weight of each edge and no loops or zeros; and what went."""
    unweighted = weights is None or bool((weights == 1).all())
    # Unweighted edges need more than this, unless they are given in both directions.
    require_memory(
        f"a graph of {num_nodes:,} nodes", 32 * num_nodes + (12 if unweighted else 56) * len(rows)
    )
    kept, loops = are_edges(rows, cols, weights)
    keys = _keys(rows, cols, kept, directed)
    given = len(keys)
    if weights is None or unweighted:
        keys.sort()
        distinct = _drop_repeats(keys)
        entries = distinct * (1 if directed else 2)
        require_memory(f"a graph of {distinct:,} edges", 12 * entries - keys.nbytes)
        keys.resize(entries, refcheck=False)
        if not directed:
            for at in _blocks(distinct):
                keys[distinct:][at] = _packed(keys[at] & 0xFFFFFFFF, keys[at] >> 32)
            keys.sort()
        pattern = _pattern(keys, num_nodes)
        del keys
        matrix = sp.csr_array((np.ones(entries, np.float32), *pattern), (num_nodes, num_nodes))
    else:
        order = keys.argsort()
        (keys,), merged = merge_sorted([keys[order]], weights[kept][order])
        distinct = len(keys)
        matrix = sp.csr_array((merged, *_pattern(keys, num_nodes)), (num_nodes, num_nodes))
        matrix = matrix if directed else matrix + matrix.T
    gone = given - distinct, loops, len(rows) - loops - given
    return matrix, describe_merging(*gone, weighted=weights is not None, directed=directed)


def describe_merging(
    repeats: Any, loops: Any, zeros: Any, *, weighted: bool, directed: bool
) -> list[str]:
    merged = "merged {}, each to its largest weight" if weighted else "merged {}"
    changes = [
        (merged, repeats, "repeated edge" if directed else "repeated or reversed edge"),
        ("dropped {}: every node gets one of weight 1", loops, "self-loop"),
        ("dropped {} of weight 0", zeros, "edge"),
    ]
    return [line.format(counted(count, noun)) for line, count, noun in changes if count]


def merge_relation(edges: sp.coo_array, symmetric: bool) -> sp.coo_array:
    """Each edge once, with its largest weight. If `symmetric`, it leads to the larger node."""
    kept, _ = are_edges(edges.row, edges.col, edges.data)
    order = (keys := _keys(edges.row, edges.col, kept, not symmetric)).argsort()
    (keys,), weights = merge_sorted([keys[order]], edges.data[kept][order].astype(np.float32))
    return sp.coo_array(
        (weights, ((keys >> 32).astype(np.int32), keys.astype(np.int32))), edges.shape
    )


def _blocks(size: int) -> Iterator[slice]:
    return (slice(start, min(start + _BLOCK, size)) for start in range(0, size, _BLOCK))


def _keys(rows: np.ndarray, cols: np.ndarray, kept: np.ndarray, directed: bool) -> np.ndarray:
    """An edge as one integer, since sorting plain integers is by far the fastest way to group."""
    keys, filled = np.empty(np.count_nonzero(kept), np.int64), 0
    for at in _blocks(len(rows)):
        endpoints = rows[at], cols[at]
        block = _packed(
            *(endpoints if directed else (np.minimum(*endpoints), np.maximum(*endpoints)))
        )[kept[at]]
        keys[filled : filled + len(block)] = block
        filled += len(block)
    return keys


def _packed(rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    keys = np.left_shift(rows, 32, dtype=np.int64)
    keys |= cols
    return keys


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
    indptr = np.searchsorted(keys, np.arange(num_nodes + 1) << 32)
    return keys.astype(np.int32), indptr.astype(np.int32) if len(keys) <= MAX_SIDE else indptr
