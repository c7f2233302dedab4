"""A graph's edges as CSR matrices. Temporaries are a block long, since edges may fill memory."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
import torch

from crgnn.graph.stored_edges import StoredEdges, StoredMatrix
from crgnn.ops.sparse import MAX_SIDE, SparseMatrix, unchecked_matrix
from crgnn.runtime.memory import require_memory
from crgnn.runtime.progress import Progress
from crgnn.runtime.shares import Share
from crgnn.wording import counted

Edges: TypeAlias = sp.csr_array | StoredEdges

_BLOCK = 1 << 20
_MOST_THREADS = 8  # Each holds some 40 MB of temporaries.


def merge_edges(
    rows: np.ndarray, cols: np.ndarray, weights: np.ndarray | None, num_nodes: int, directed: bool
) -> tuple[sp.csr_array, list[str]]:
    """Canonical CSR with the largest weight of each edge and no loops or zeros; and what went."""
    unweighted = weights is None or bool((weights == 1).all())
    # Unweighted edges need more than this, unless they are given in both directions.
    require_memory(
        f"a graph of {num_nodes:,} nodes", 32 * num_nodes + (12 if unweighted else 56) * len(rows)
    )
    kept = rows != cols
    loops = len(rows) - np.count_nonzero(kept)
    if weights is not None:
        kept &= weights > 0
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
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        distinct, largest = len(starts), np.maximum.reduceat(weights[kept][order], starts)
        pattern = _pattern(keys[order[starts]], num_nodes)
        matrix = sp.csr_array((largest, *pattern), (num_nodes, num_nodes))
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


def share_of(edges: Edges) -> Share:
    return edges.share if isinstance(edges, StoredEdges) else Share.all_of(edges.shape[0])


def multiplier(edges: Edges, device: torch.device) -> SparseMatrix | StoredMatrix:
    """The edges as they are, for `ops.series`."""
    return StoredMatrix(edges) if isinstance(edges, StoredEdges) else for_kernels(edges, device)


def row_sums(matrix: Edges) -> np.ndarray:
    """In float64."""
    if isinstance(matrix, StoredEdges):
        return matrix.row_sums()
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


def edge_list(incoming: sp.csr_array) -> np.ndarray:
    edges = np.empty((2, incoming.nnz), np.int64)
    edges[0] = incoming.indices
    for start, stop in _row_blocks(incoming):
        bounds = incoming.indptr[start : stop + 1]
        edges[1, bounds[0] : bounds[-1]] = np.repeat(np.arange(start, stop), np.diff(bounds))
    return edges


def _blocks(size: int) -> Iterator[slice]:
    return (slice(start, min(start + _BLOCK, size)) for start in range(0, size, _BLOCK))


def _row_blocks(matrix: sp.csr_array) -> Iterator[tuple[int, int]]:
    cuts = np.searchsorted(matrix.indptr, np.arange(0, matrix.nnz, _BLOCK))
    return pairwise(sorted({0, *cuts.tolist(), matrix.shape[0]}))


def _keys(rows: np.ndarray, cols: np.ndarray, kept: np.ndarray, directed: bool) -> np.ndarray:
    """An edge as one integer, since sorting plain integers is by far the fastest way to group."""
    keys, filled = np.empty(np.count_nonzero(kept), np.int64), 0
    for at in _blocks(len(rows)):
        ends = rows[at], cols[at]
        block = _packed(*(ends if directed else (np.minimum(*ends), np.maximum(*ends))))[kept[at]]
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
        new = keys[at][np.diff(keys[at], prepend=keys[count - 1] if count else -1) != 0]
        keys[count : count + len(new)] = new
        count += len(new)
    return count


def _pattern(keys: np.ndarray, num_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    indptr = np.searchsorted(keys, np.arange(num_nodes + 1) << 32)
    return keys.astype(np.int32), indptr.astype(np.int32) if len(keys) <= MAX_SIDE else indptr
