"""Where the nodes' free vectors start: noise, plus the graph's smoothest directions.

Averaged over a node's neighbours, the noise counts the neighbours that two nodes share. The smooth
directions also join nodes that share none, as a user and an item never do.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from crgnn.features.structural import MOST_NODES_OF_A_SMALL_GRAPH
from crgnn.graph import Topology
from crgnn.ops.buffers import empty
from crgnn.ops.product import float32_product
from crgnn.ops.random import noise_rows
from crgnn.ops.series import product
from crgnn.runtime.footprint import half_block_width
from crgnn.runtime.progress import Progress
from crgnn.runtime.row_blocks import row_blocks, sampled_rows

# Chosen on validation edges.
_SMOOTH, _LOCAL = (256, 2, 4), (128, 1, 4)  # The most directions, the rounds, and the hops of each.
_ADDED_DEGREE = 0.3  # Times the mean. Without it, the smoothest directions are tiny components.
_TYPED_NOISE, _TYPED_FAINTEST = 0.3, 0.01  # With few users, the faint directions are noise too.
_SAMPLED_ROWS, _FAINTEST = 1 << 15, 1e-5


def start_free_vectors(topology: Topology, seed: int, out: Tensor, typed: bool) -> None:
    """Fills this worker's rows, at a mean squared length of 1. A node with no edge gets zeros.

    In a graph with types, most edges join nodes that share no neighbour, so noise helps less.
    A large graph without types has far more communities than directions, and its smoothest ones
    would serve only a few. It gets local ones instead: Â⁴ times noise, as long at every node.
    """
    topology = topology.without_directions()
    partition, device, width = topology.partition, topology.device, out.shape[1]
    degrees = topology.degrees()
    linked = torch.from_numpy(degrees[partition.own, None] > 0).to(device)
    count = int(np.count_nonzero(degrees)) or 1
    local = not typed and topology.num_nodes > MOST_NODES_OF_A_SMALL_GRAPH
    most, rounds, hops = _LOCAL if local else _SMOOTH
    smooth, loudness = (out, _TYPED_NOISE) if typed else (out[:, :most], 1)
    directions, faintest = smooth.shape[1], _TYPED_FAINTEST if typed else _FAINTEST

    def noise(rows: slice, columns: int, seed: int, length: float) -> Tensor:
        nodes = slice(partition.own.start + rows.start, partition.own.start + rows.stop)
        return noise_rows(nodes, columns, seed, device).mul_(linked[rows] * (length / columns**0.5))

    for rows in row_blocks(*smooth.shape):
        smooth[rows] = noise(rows, directions, seed + 1, 1)
    added = _ADDED_DEGREE * degrees.sum() / count + 1e-30
    doubled = topology.scaled(((degrees + added) / 2) ** -0.5)
    progress = Progress("free vectors", rounds * directions)
    for left in reversed(range(rounds)):  # Subspace iteration with I + 2 Â.
        for block in smooth.split(half_block_width(topology.num_nodes, topology.is_stored), dim=1):
            x = empty(linked, block.shape, out.dtype).copy_(block)
            for _ in range(hops):
                x = product(doubled, x, None if local else x)
            block.copy_(x)
            progress.advance(block.shape[1])
        turn = _whitening(smooth, topology, count, faintest)
        for rows in row_blocks(*out.shape):
            found = float32_product(smooth[rows].to(device), turn)
            if left:
                smooth[rows] = found
            else:
                both = noise(rows, width, seed + 2, loudness)
                both[:, :directions] += normalize(found, out=found) if local else found
                out[rows] = both.mul_((1 + loudness**2) ** -0.5)


def _whitening(x: Tensor, topology: Topology, linked: int, faintest: float) -> Tensor:
    """Of all the maps that whiten x, this one depends least on rounding."""
    partition, device = topology.partition, topology.device
    sampled = sampled_rows(partition.total, _SAMPLED_ROWS)
    sample = x[partition.among(sampled)[1]].to(device)
    squares, vectors = torch.linalg.eigh(partition.sum(float32_product(sample.T, sample)).double())
    squares *= partition.total / len(sampled) / linked
    least = faintest * squares[-1].item() + 1e-30
    scales = ((squares + least) * min(linked, x.shape[1])).rsqrt()
    return partition.agreed(((vectors * scales) @ vectors.T).float())
