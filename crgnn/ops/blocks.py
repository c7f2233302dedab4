"""Chunks of a large matrix, made on the host. The headers in csrc/host have their contracts."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from crgnn.ops._arguments import Csr, convert
from crgnn.ops._extension import _C
from crgnn.ops.random import Seed, seed_tensor
from crgnn.ops.sparse import MAX_SIDE, SparseMatrix, unchecked_matrix

ALL = -1  # As a fan-out.


def sample_block(
    adjacency: SparseMatrix, nodes: Tensor, fanout: int, seed: Seed, *, mean: bool = False
) -> tuple[SparseMatrix, Tensor]:
    """A sample of the nodes' rows, and the node that each of its columns stands for."""
    fanout = MAX_SIDE if fanout == ALL else fanout
    sizes = (adjacency.indptr[nodes + 1] - adjacency.indptr[nodes]).clamp_(max=fanout + 1)
    block = _room_for(torch.nn.functional.pad(sizes.cumsum(0), (1, 0)))
    sources = nodes.new_empty(min(len(block.indices), adjacency.shape[1]))
    key = seed_tensor(seed, "cpu")
    count = _run("sample_block", _csr(adjacency), nodes, fanout, mean, key, block, sources)
    return _matrix(block, count), sources[:count]


def draw_ranks(degrees: Tensor, fanout: int, seed: Seed) -> tuple[Tensor, Tensor]:
    """What `sample_block` draws: how many neighbours of each row, and which by their rank."""
    fanout = MAX_SIDE if fanout == ALL else fanout
    counts = degrees.clamp(max=fanout)
    ranks = counts.new_empty(int(counts.sum()))
    _run("draw_ranks", degrees, fanout, seed_tensor(seed, "cpu"), ranks)
    return counts, ranks


class Windows:
    """Cuts blocks out of S (A + loop × I), where S has the `scales` on its diagonal."""

    def __init__(self, nodes: int, loop: float, scales: np.ndarray | None) -> None:
        self._nodes, self._loop = nodes, float(loop)
        self._scales = None if scales is None else torch.from_numpy(scales)
        self._room = torch.empty((2, 0), dtype=torch.int32, device="cpu")

    def cut(
        self,
        first_row: int,
        indptr: np.ndarray,
        indices: np.ndarray,
        weights: np.ndarray | None,
        columns: slice,
    ) -> SparseMatrix:
        """From some rows of A. The next cut overwrites this one's entries."""
        if (most := int(indptr[-1] - indptr[0]) + len(indptr)) > self._room.shape[1]:
            self._room = self._room.new_empty((2, most))
        kept, values = self._room[0], self._room[1].view(torch.float32)
        starts = kept.new_empty(len(indptr), dtype=torch.int64)
        rows, width = (indptr, indices, weights, self._nodes), columns.stop - columns.start
        place, block = (first_row, columns.start), (starts, kept, values, width)
        count = _run("window_of", rows, *place, self._loop, self._scales, block)
        return unchecked_matrix(starts, kept[:count], values[:count], width)


def induced_block(adjacency: SparseMatrix, nodes: Tensor) -> SparseMatrix:
    indptr = nodes.new_empty(len(nodes) + 1)
    _run("induced_block", _csr(adjacency), nodes, (indptr, None, None, 0))
    _run("induced_block", _csr(adjacency), nodes, block := _room_for(indptr))
    return _matrix(block, len(nodes))


def permutation_slice(size: int, seed: Seed, first: int, count: int) -> Tensor:
    out = torch.empty(count, dtype=torch.int64, device="cpu")
    _run("permutation_slice", seed_tensor(seed, "cpu"), size, first, out)
    return out


def _run(function: str, *arguments: Any) -> Any:
    alive: list[Tensor] = []
    return getattr(_C.host, function)(*convert(arguments, alive))


def _csr(matrix: SparseMatrix) -> Csr:
    if matrix.device.type != "cpu":
        raise ValueError(f"the sampler reads a graph on the host, not on {matrix.device}")
    return Csr(matrix.indptr, matrix.indices, matrix.values, matrix.shape[1])


def _room_for(indptr: Tensor) -> Csr:
    indices, values = (
        indptr.new_empty(int(indptr[-1]), dtype=t) for t in (torch.int32, torch.float)
    )
    return Csr(indptr, indices, values, 0)


def _matrix(block: Csr, cols: int) -> SparseMatrix:
    assert block.values is not None
    return unchecked_matrix(block.indptr, block.indices, block.values, cols)
