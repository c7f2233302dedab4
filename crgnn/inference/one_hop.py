"""The default's vectors: its encoder's output for every node, from all its neighbours."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from crgnn.graph import Graph
from crgnn.inference.column_blocks import ByRows, ColumnBlocks, build, empty_column_block
from crgnn.inference.isolated import Columns, with_isolated_placed
from crgnn.inference.vectors import Part, Vectors
from crgnn.nn.one_hop import OneHop
from crgnn.ops.series import product
from crgnn.runtime.footprint import column_block_width, half_block_width
from crgnn.runtime.residence import tensor_of
from crgnn.runtime.row_blocks import row_blocks


def one_hop_vectors(module: OneHop, prepared: Graph, columns: Columns) -> Vectors:
    """Only the neighbours' sums are stored. The rest is computed when the rows are read."""
    x, partition = tensor_of(prepared.features), prepared.topology.partition
    with prepared.run.computing():
        sums = _neighbours_sums(module, x, prepared)

        def joined(take: Callable[[Tensor], Tensor]) -> Tensor:
            found = torch.cat([take(part).to(prepared.device) for part in sums.parts], dim=1)
            return _output(module, take(x).to(prepared.device), found)

        def of_nodes(nodes: np.ndarray) -> Tensor:
            return joined(lambda own: partition.take(own, nodes))

        z = ByRows(len(x), x.shape[1], lambda rows: joined(lambda own: own[rows]))
        z = with_isolated_placed(z, of_nodes, module.widths, prepared, columns)
    return Vectors([Part(z)], True, prepared.device, partition)


@torch.no_grad()
def encoded(module: OneHop, prepared: Graph) -> ByRows:
    """The encoder's own output, as a training step computes it."""
    z, width = one_hop_vectors(module, prepared, []).parts[0].matrix, sum(module.widths) + 1
    return ByRows(z.nodes, width, lambda rows: z.rows(rows)[:, :width])


@torch.no_grad()
def _neighbours_sums(module: OneHop, x: Tensor, prepared: Graph) -> ColumnBlocks:
    topology, device = prepared.topology.without_directions(), prepared.device
    fixed, width, half = sum(module.widths[:2]), sum(module.widths), topology.gains_from_float16
    adjacency, degrees = topology.layer_matrix().to(device), x[:, width].to(device)
    gains = torch.cat([module.gains(degrees[rows])[0] for rows in row_blocks(len(x), 64)])[:, None]

    def aggregate(columns: slice) -> Tensor:
        count = columns.stop - columns.start
        block = empty_column_block(gains, len(x), count, half)
        for rows in row_blocks(len(x), count):  # A product of two types copies both in float32.
            block[rows, :count] = x[rows, columns]
            block[rows, max(fixed - columns.start, 0) : count] *= gains[rows]
        return product(adjacency, block)[:, :count]

    run = prepared.run.alone() if topology.is_stored else prepared.run
    sizes = prepared.num_nodes, topology.is_stored
    most = half_block_width(*sizes) // 2 if half else column_block_width(*sizes)
    return build(len(x), width, aggregate, run, half, most)


@torch.no_grad()
def _output(module: OneHop, x: Tensor, sums: Any) -> Tensor:
    fixed, read = sum(module.widths[:2]), sum(module.widths) + 1
    sums, degrees = sums.float(), x[:, read - 1]
    sums[:, fixed:].addcmul_(x[:, fixed : read - 1], module.gains(degrees)[1][:, None])
    z = torch.cat([module.join(x, sums, degrees), x[:, read:]], dim=1)
    if not z.sum().isfinite():
        raise FloatingPointError("the embeddings are not finite: lower the learning rate")
    return z
