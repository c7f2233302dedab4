"""Choosing neighbours and non-neighbours.

These ops read where a matrix's entries are, not their values. Row i and column i are the same node,
so a rectangular block must list its destination nodes first among its sources. A self-loop does
not make a node its own neighbour. `nodes` defaults to every row.
"""

import torch
from torch import Tensor

from crgnn.ops._arguments import Csr
from crgnn.ops._native import launch, register
from crgnn.ops.buffers import empty
from crgnn.ops.checks import check_at_least, check_matrix, index_list
from crgnn.ops.random import Seed, seed_tensor
from crgnn.ops.sparse import SparseMatrix, check_sparse


def topk_neighbours(
    adjacency: SparseMatrix, z: Tensor, k: int, nodes: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each node's k neighbours with the largest z_i · z_j, best first, ties to the lower id.

    Returns len(nodes) × k ids, and how many of each row are neighbours. A node with fewer than k
    fills the rest of its row with itself.
    """
    nodes = _checked_nodes(adjacency, k, nodes)
    check_matrix("z", z, rows=adjacency.shape[1])
    return _topk_neighbours(adjacency.indptr, adjacency.indices, z.detach(), nodes, k)


def sample_neighbours(
    adjacency: SparseMatrix, k: int, nodes: Tensor | None = None, seed: Seed = None
) -> tuple[Tensor, Tensor]:
    """k distinct neighbours of each node, every subset equally likely; laid out as top-k's are."""
    nodes = _checked_nodes(adjacency, k, nodes)
    pattern = (adjacency.indptr, adjacency.indices, adjacency.shape[1])
    return _sample_neighbours(*pattern, nodes, k, seed_tensor(seed, nodes.device))


def sample_non_neighbours(
    adjacency: SparseMatrix, k: int, nodes: Tensor | None = None, seed: Seed = None
) -> Tensor:
    """len(nodes) × k independent uniform draws among the nodes that are not adjacent to each.

    A draw takes O(log degree), however dense the graph. A node that is adjacent to every other is
    a ValueError.
    """
    nodes = _checked_nodes(adjacency, k, nodes)
    pattern = (adjacency.indptr, adjacency.indices, adjacency.shape[1])
    return _sample_non_neighbours(*pattern, nodes, k, seed_tensor(seed, nodes.device))


def _checked_nodes(adjacency: SparseMatrix, k: int, nodes: Tensor | None) -> Tensor:
    check_sparse("adjacency", adjacency)
    check_at_least("k", k, 1)
    if nodes is None:
        return torch.arange(adjacency.shape[0], device=adjacency.device)
    return index_list("nodes", nodes)


@register
def _topk_neighbours(
    indptr: Tensor, indices: Tensor, z: Tensor, nodes: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    chosen, counts = empty(nodes, (nodes.shape[0], k)), empty(nodes, nodes.shape)
    matrix = Csr(indptr, indices, None, z.shape[0])
    launch("topk_neighbours", matrix, z, nodes, chosen, counts, check=True)
    return chosen, counts


@register
def _sample_neighbours(
    indptr: Tensor, indices: Tensor, cols: int, nodes: Tensor, k: int, seed: Tensor
) -> tuple[Tensor, Tensor]:
    chosen, counts = empty(nodes, (nodes.shape[0], k)), empty(nodes, nodes.shape)
    matrix = Csr(indptr, indices, None, cols)
    launch("sample_neighbours", matrix, nodes, seed, chosen, counts, check=True)
    return chosen, counts


@register
def _sample_non_neighbours(
    indptr: Tensor, indices: Tensor, cols: int, nodes: Tensor, k: int, seed: Tensor
) -> Tensor:
    chosen = empty(nodes, (nodes.shape[0], k))
    matrix = Csr(indptr, indices, None, cols)
    launch("sample_non_neighbours", matrix, nodes, seed, chosen, check=True)
    return chosen
