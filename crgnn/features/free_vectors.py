"""Where the nodes' free vectors start: noise, plus the graph's smoothest directions.

Averaged over a node's neighbours, the noise counts the neighbours that two nodes share. The smooth
directions also join nodes that share none, as a user and an item never do.
"""

import numpy as np
import torch
from torch import Tensor

from crgnn.graph import Topology
from crgnn.ops.buffers import empty
from crgnn.ops.product import dense_times
from crgnn.ops.random import uniform_rows
from crgnn.ops.series import power_series
from crgnn.runtime.footprint import column_block_width
from crgnn.runtime.progress import Progress
from crgnn.runtime.row_blocks import row_blocks, sampled_rows

# Chosen on validation edges.
_MOST_DIRECTIONS, _ROUNDS, _WEIGHTS = 256, 2, (1, 8, 24, 32, 16)  # Those of (I + 2 Â)⁴.
_ADDED_DEGREE = 0.3  # Times the mean. Without it, the smoothest directions are tiny components.
_TYPED_NOISE, _TYPED_FAINTEST = 0.3, 0.01  # With few users, the faint directions are noise too.
_SAMPLED_ROWS, _FAINTEST = 1 << 16, 1e-5


def start_free_vectors(topology: Topology, seed: int, out: Tensor, typed: bool) -> None:
    """Fills this worker's rows, at a mean squared length of 1. A node with no edge gets zeros.

    In a graph with types, most edges join nodes that share no neighbour, so noise helps less.
    """
    topology = topology.without_directions()
    partition, device, width = topology.partition, topology.device, out.shape[1]
    degrees = topology.degrees()
    linked = torch.from_numpy(degrees[partition.own, None] > 0).to(device)
    count = int(np.count_nonzero(degrees)) or 1

    def noise(rows: slice, columns: int, seed: int) -> Tensor:
        nodes = slice(partition.own.start + rows.start, partition.own.start + rows.stop)
        drawn = uniform_rows(nodes, columns, seed, device).sub_(0.5)
        return drawn.mul_(linked[rows] * (12 / columns) ** 0.5)

    smooth, loudness = (out, _TYPED_NOISE) if typed else (out[:, :_MOST_DIRECTIONS], 1)
    for rows in row_blocks(*smooth.shape):
        smooth[rows] = noise(rows, smooth.shape[1], seed + 1)
    matrix = topology.scaled((degrees + _ADDED_DEGREE * degrees.sum() / count + 1e-30) ** -0.5)
    at_once = 2 * column_block_width(topology.num_nodes, topology.is_stored)
    progress = Progress("free vectors", _ROUNDS * smooth.shape[1])
    for _ in range(_ROUNDS):  # Subspace iteration.
        for block in smooth.split(at_once, dim=1):
            x = empty(linked, block.shape, out.dtype).copy_(block)
            block.copy_(power_series(matrix, x, _WEIGHTS))
            progress.advance(block.shape[1])
        _whiten(smooth, topology, count, _TYPED_FAINTEST if typed else _FAINTEST)
    for rows in row_blocks(*out.shape):
        both = noise(rows, width, seed + 2).mul_(loudness)
        both[:, : smooth.shape[1]] += smooth[rows].to(device)
        out[rows] = both.mul_((1 + loudness**2) ** -0.5)


def _whiten(x: Tensor, topology: Topology, linked: int, faintest: float) -> None:
    """In place. Of all the maps that whiten, this one depends least on rounding."""
    partition, device = topology.partition, topology.device
    sampled = sampled_rows(partition.total, _SAMPLED_ROWS)
    sample = x[partition.among(sampled)[1]].to(device).float()
    squares, vectors = torch.linalg.eigh(partition.sum(dense_times(sample.T, sample)).double())
    squares *= partition.total / len(sampled) / linked
    least = faintest * squares[-1].item() + 1e-30
    scales = ((squares + least) * min(linked, x.shape[1])).rsqrt()
    turn = partition.agreed(((vectors * scales) @ vectors.T).float())
    for rows in row_blocks(*x.shape):
        x[rows] = dense_times(x[rows].to(device).float(), turn)
