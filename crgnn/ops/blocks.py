"""The pieces of a mini-batch, made on the host. csrc/host/sampler.h has their contracts."""

from typing import Any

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
