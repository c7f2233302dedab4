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
    """Finds each node's k neighbours with the largest z_i · z_j.

    Args:
        adjacency: a matrix whose row i has an entry for each neighbour of node i. Its values are
            not read, and a self-loop makes no neighbour.
        z: the embeddings, with a row for each column of `adjacency`.
        k: how many neighbours to keep.
        nodes: the rows to do this for; by default all of them.

    Returns:
        neighbours: len(nodes) × k node numbers, best first, with ties to the lower number. A node
            with fewer than k neighbours fills the rest of its row with itself.
        counts: how many places of each row hold neighbours.
    """
    nodes = _checked_nodes(adjacency, k, nodes)
    check_matrix("z", z, rows=adjacency.shape[1])
    return _topk_neighbours(adjacency.indptr, adjacency.indices, z.detach(), nodes, k)


def sample_neighbours(
    adjacency: SparseMatrix, k: int, nodes: Tensor | None = None, seed: Seed = None
) -> tuple[Tensor, Tensor]:
    """Draws k distinct neighbours of each node, with every subset equally likely.

    Args:
        adjacency: the neighbours, as in `topk_neighbours`.
        k: how many neighbours to draw.
        nodes: the rows to draw for; by default all of them.
        seed: an integer, an int64 tensor, or None to draw one from torch's generator.

    Returns:
        neighbours: len(nodes) × k node numbers. A node with fewer than k neighbours fills the rest
            of its row with itself.
        counts: how many places of each row hold neighbours.
    """
    nodes = _checked_nodes(adjacency, k, nodes)
    pattern = (adjacency.indptr, adjacency.indices, adjacency.shape[1])
    return _sample_neighbours(*pattern, nodes, k, seed_tensor(seed, nodes.device))


def sample_non_neighbours(
    adjacency: SparseMatrix, k: int, nodes: Tensor | None = None, seed: Seed = None
) -> Tensor:
    """Draws, for each node, k nodes that are not adjacent to it.

    The draws are independent and uniform. Each takes O(log degree), however dense the graph.

    Args:
        adjacency: the neighbours, as in `topk_neighbours`.
        k: how many nodes to draw.
        nodes: the rows to draw for; by default all of them.
        seed: an integer, an int64 tensor, or None to draw one from torch's generator.

    Returns:
        The len(nodes) × k node numbers.

    Raises:
        ValueError: if one of the nodes is adjacent to every other.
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
