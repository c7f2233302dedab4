"""Sampling from edges that stay in their files, where another worker may hold a node's row."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.graph.adjacency import for_kernels
from crgnn.graph.stored_edges import StoredMatrix
from crgnn.ops import SparseMatrix
from crgnn.ops.blocks import draw_ranks, sample_block
from crgnn.runtime.paging import inverse_of


def sampled_rows_of(
    adjacency: Any, nodes: Tensor, fanout: int, seed: int, mean: bool = False
) -> tuple[SparseMatrix, Tensor]:
    """`sample_block` of either kind of matrix, with the same draws.

    Every worker knows the degrees, so it draws for itself and asks only for the entries drawn.
    """
    if not isinstance(adjacency, StoredMatrix):
        return sample_block(adjacency, nodes, fanout, seed, mean=mean)
    edges, scales, own = adjacency.edges, adjacency.scales, nodes.numpy()
    assert scales is not None
    starts, degrees = edges.indptr[own], edges.indptr[own + 1] - edges.indptr[own]
    counts, ranks = (drawn.numpy() for drawn in draw_ranks(torch.from_numpy(degrees), fanout, seed))
    loops = np.arange(len(own))
    rows = np.concatenate([loops, loops.repeat(counts)])
    places = starts.repeat(counts) + ranks
    columns = np.concatenate([own, edges.indices[places]])
    stands_for = (degrees / counts.clip(1)).astype(np.float32).repeat(counts)
    weights = np.concatenate([np.ones(len(own), np.float32), edges.data[places] * stands_for])
    # The nodes come first, then the others as they are met.
    met, firsts, numbers = np.unique(columns, return_index=True, return_inverse=True)
    order = firsts.argsort()
    entries = scales[own][rows] * scales[columns] * weights, (rows, inverse_of(order)[numbers])
    block = sp.csr_array(entries, (len(own), len(met)))
    return for_kernels(block, nodes.device), torch.from_numpy(met[order])
