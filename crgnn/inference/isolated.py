"""A node with no edge borrows from the linked nodes of its type that its columns resemble most.

Principal components lose the rare words that tie a sequel to its series, so the columns are
compared as they were encoded, by the cosine of their TF-IDF.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize

from crgnn import ops
from crgnn.graph import Graph
from crgnn.graph.csr import for_kernels
from crgnn.inference.column_blocks import ByRows
from crgnn.runtime.row_blocks import row_blocks
from crgnn.runtime.row_partition import RowPartition

# For each type: its number, and a function that gives this worker's rows of its columns.
Columns = Sequence[tuple[int, Callable[[], Any]]]

_COMPARED, _TRUST, _DOUBT = 24, 2, 0.7  # Chosen on validation nodes and edges.
_MOST_PRODUCTS, _MOST_ENTRIES = 1 << 28, 1 << 24  # Past either, the commonest columns are skipped.
_NODES_A_BLOCK = 1 << 10


def with_isolated_placed(
    z: ByRows,
    of_nodes: Callable[[np.ndarray], Tensor],
    widths: Sequence[int],
    prepared: Graph,
    columns: Columns,
) -> ByRows:
    """`of_nodes` gives any nodes' rows of z, and `widths` are those of the encoder's parts."""
    if not columns:
        return z
    partition, kinds = prepared.topology.partition, prepared.node_types.numbers
    isolated = np.diff(prepared.topology.undirected.indptr) == 0
    placed = np.flatnonzero(
        (isolated & np.isin(kinds, [kind for kind, _ in columns]))[partition.own]
    )
    rows = torch.from_numpy(prepared.run.spacious(len(placed), z.width))
    for kind, read in columns:
        members = np.flatnonzero(kinds == kind)
        of_type = RowPartition(
            tuple(members.searchsorted(partition.bounds).tolist()), partition.run
        )
        asking, linked = _comparable(read(), isolated[members], of_type)
        nodes, start = members[of_type.own][isolated[members][of_type.own]], 0
        while partition.workers.any(start < len(nodes)):
            block = slice(start, start := start + _NODES_A_BLOCK)
            nearest, weights, trust = _resembling(asking[block], linked)
            theirs = of_nodes(members[nearest].ravel()).view(*nearest.shape, z.width)
            own = of_nodes(nodes[block])
            own[:, sum(widths) + 1 :] = 0  # These describe the neighbours, and it has none.
            borrowed = torch.lerp(own, (weights[:, :, None] * theirs).sum(dim=1), trust)
            own[:, widths[0] :] = borrowed[:, widths[0] :]
            free = own[:, sum(widths[:2]) : sum(widths)]
            doubt = _DOUBT * trust * own.norm(dim=1, keepdim=True)
            free += doubt * _sketch(asking[block], widths[2]).to(own.device)
            rows[placed.searchsorted(nodes[block] - partition.own.start)] = own.cpu()

    def with_them(wanted: slice) -> Tensor:
        (first, last, _), out = wanted.indices(z.nodes), z.rows(wanted)
        span = slice(*placed.searchsorted([first, last]))
        out[torch.from_numpy(placed[span] - first).to(out.device)] = rows[span].to(out.device)
        return out

    return ByRows(z.nodes, z.width, with_them)


def _comparable(
    x: Any, isolated: np.ndarray, partition: RowPartition
) -> tuple[sp.csr_array, ops.SparseMatrix]:
    """The rows of this worker's isolated nodes, and all workers' linked ones as columns."""
    blocks, own = list(row_blocks(*x.shape)), isolated[partition.own]
    counts = np.zeros((2, x.shape[1]))
    for rows in blocks:
        counts += np.stack([~own[rows], own[rows]]).astype(float) @ (x[rows] != 0)
    held, asked = partition.sum(counts)
    order = np.argsort(held, kind="stable")
    order = order[held[order] * asked[order] > 0]
    fit = ((held * asked)[order].cumsum() <= _MOST_PRODUCTS) & (
        held[order].cumsum() <= _MOST_ENTRIES
    )
    kept, idf = np.sort(order[fit]), 1 + np.log(partition.total / (held + asked).clip(1))

    def weighted(rows: slice) -> sp.csr_array:
        block = x[rows] * idf
        lengths = np.sqrt((block * block).sum(axis=1)).clip(1e-300)
        block = sp.csr_array(block.tocsr()[:, kept] if sp.issparse(block) else block[:, kept])
        return (sp.diags_array(1 / lengths) @ block).astype(np.float32)

    unit = sp.csr_array(sp.vstack(list(map(weighted, blocks))))
    linked = sp.csr_array(sp.diags_array((~own).astype(np.float32)) @ unit)
    linked = sp.csr_array(partition.take(linked, np.arange(partition.total)).T)
    return unit[own].sorted_indices(), for_kernels(linked.sorted_indices(), partition.run.device)


def _resembling(
    asking: sp.csr_array, linked: ops.SparseMatrix
) -> tuple[np.ndarray, Tensor, Tensor]:
    """Each row's nearest nodes, their weights, and how far the best stands out, from 0 to 1."""
    rows = for_kernels(asking, linked.device)
    nearest, cosines = ops.sparse_product_topk(rows, linked, _COMPARED)
    cosines = torch.where(nearest >= 0, cosines, 0).clamp_(min=0)
    leads = cosines - cosines[:, -1:]
    weights = leads**3 / (leads**3).sum(dim=1, keepdim=True).clamp(min=1e-30)
    return nearest.clamp(min=0).cpu().numpy(), weights, (_TRUST * leads[:, :1]).clamp(max=1)


def _sketch(x: sp.csr_array, width: int) -> Tensor:
    """A direction for each row that few others share.

    It lowers all of a node's cosines alike. The node's own list stays as it is, and a guess does
    not push real neighbours from the top of the others' lists.
    """
    count = x.shape[1]
    places = np.random.default_rng(0).integers(2 * width, size=count)
    signs = np.where(places < width, np.float32(1), np.float32(-1))
    hashed = sp.csr_array((signs, places % width, np.arange(count + 1)), (count, width))
    return normalize(torch.from_numpy((x @ hashed).toarray()))
