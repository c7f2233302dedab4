"""Features for a graph that has none: where a node lies, and how many edges it has.

DeepWalk and node2vec factorise, by sampling, the logarithm of how much likelier than chance a short
walk from one node is to visit another (Qiu et al. 2018). Its columns for a few hundred landmark
nodes are exact sparse products, and their principal components serve as well.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from crgnn import ops
from crgnn.graph import Topology
from crgnn.ops.buffers import empty
from crgnn.ops.product import float32_product
from crgnn.ops.random import noise_rows
from crgnn.ops.series import power_series, product
from crgnn.runtime.footprint import half_block_width
from crgnn.runtime.memory import require_memory
from crgnn.runtime.progress import Progress
from crgnn.runtime.residence import resting_matrix, rows_on, settled
from crgnn.runtime.row_blocks import row_blocks, sampled_rows
from crgnn.runtime.row_partition import RowPartition

# Chosen on validation nodes of GitHub's developer graph, and of Cora and Citeseer without features.
WIDTH = 64
_STEPS = 10
_COARSE_DIRECTIONS = 8
_CHANCE = 0.1  # Visits count from this share of those that chance would give.
# On a large graph most landmarks are far. Faint visits must then count, and several landmarks can
# share a column, since few nodes are near two of them. Chosen on arxiv's validation nodes.
_FAINT_CHANCE, _LANDMARKS_A_COLUMN, MOST_NODES_OF_A_SMALL_GRAPH = 0.003, 8, 1 << 16
_DEGREE_BINS = 13
_DEGREE_WEIGHT = 0.5
_NOISE = 0.01
_FEWEST_COLUMNS, _MOST_VALUES = 256, 1 << 28
_LANDMARKS, _LANDMARKS_WITH_DEGREES = 512, 1024
_SAMPLED_ROWS, _COMPARED_ROWS = 1 << 15, 4096


def are_uninformative(x: Any, partition: RowPartition | None = None) -> bool:
    """Whether there are no features, or the same on every node: a shuffle would change nothing.

    With a `partition`, x has this worker's rows.
    """
    if x is None:
        return True
    partition = partition or RowPartition((0, x.shape[0]))
    if not partition.total:
        return True
    first = partition.take(x, np.zeros(1, int))

    def differs(rows: slice) -> bool:
        block = x[rows]
        return bool((block != first[np.zeros(block.shape[0], int)]).sum())

    blocks = (slice(at, at + _COMPARED_ROWS) for at in range(0, x.shape[0], _COMPARED_ROWS))
    return not partition.workers.any(any(map(differs, blocks)))


def structural_features(topology: Topology, seed: int) -> np.ndarray:
    """N × 64 float32, the columns that vary most first."""
    edges = np.diff(topology.undirected.indptr)
    octaves = torch.from_numpy(np.log2(edges + 1, dtype=np.float32)).to(topology.device)
    bins = torch.arange(_DEGREE_BINS, device=topology.device)
    distances = octaves.clamp(max=_DEGREE_BINS - 1)[:, None] - bins
    degrees = _DEGREE_WEIGHT * normalize((1 - distances.abs()).relu())
    both = torch.cat(
        [_places(topology, seed, _STEPS, _LANDMARKS_WITH_DEGREES, _CHANCE), degrees], dim=1
    )
    return _components([both - both.mean(dim=0)], 0, topology).cpu().numpy()


def positions_of(topology: Topology, seed: int, typed: bool = False) -> Tensor:
    """The same without the degrees, and with rows of length 1.

    With types, a walk needs two steps to reach a node like its first, so it is twice as long.
    """
    steps = _STEPS * (1 + typed)
    if topology.num_nodes <= MOST_NODES_OF_A_SMALL_GRAPH:
        places = _places(topology, seed, steps, _LANDMARKS, _CHANCE)
    else:
        places = _places(topology, seed, steps, _FEWEST_COLUMNS, _FAINT_CHANCE, _LANDMARKS_A_COLUMN)
    places -= topology.partition.mean(places.mean(dim=0))
    rows = _components([places], float(typed), topology)
    if typed:
        rows *= torch.from_numpy(favouring_the_coarse() ** 0.5).to(rows.device)
    return settled(topology.run, normalize(rows, out=rows))


def favouring_the_coarse() -> np.ndarray:
    """Weights for a position's directions. Few labels can tell only the first few apart."""
    return (1 + (np.arange(WIDTH, dtype=np.float32) / _COARSE_DIRECTIONS) ** 4) ** -0.25


def _places(
    topology: Topology, seed: int, steps: int, most_columns: int, chance: float, sharing: int = 1
) -> Tensor:
    """A walk's step is P = D^-1/2 Â D^1/2, so its powers need no other matrix than Â."""
    count, rng, device = topology.num_nodes, np.random.default_rng(seed), topology.device
    wanted = min(count // sharing, most_columns, max(_MOST_VALUES // count, _FEWEST_COLUMNS))
    partition, at_once = topology.partition, half_block_width(count, topology.is_stored)
    if not topology.is_stored:
        needed = 2 * count * (wanted + 2 * at_once + 6 * WIDTH)
        needed += 8 * min(count, _SAMPLED_ROWS) * wanted
        require_memory("making structural features", needed + 8 * topology.entries)
    adjacency, degrees = topology.with_median_loops()
    shares = degrees / degrees.sum()
    # Drawn by degree, without replacement.
    drawn = np.argsort(rng.exponential(size=count) / shares)[: wanted * sharing].copy()
    drawn = partition.agreed(drawn)
    # A logarithm follows, so the range of the visits matters and their digits do not.
    heights = np.minimum(np.sqrt(degrees[drawn]) / (shares[drawn] * chance), 1e30)
    heights, to_mean = (
        torch.tensor(values, dtype=torch.bfloat16, device=device)
        for values in (heights, 1 / (np.sqrt(degrees[partition.own, None]) * steps))
    )
    del degrees, shares
    progress, visits = Progress("positions", steps * (wanted + WIDTH)), []
    with ops.reuse_buffers():
        for first in range(0, len(drawn), at_once * sharing):
            own, rows = partition.among(landmarks := drawn[first : first + at_once * sharing])
            starts, width = heights[first + own], len(landmarks) // sharing
            places = torch.tensor(np.stack([rows, own // sharing])).to(device)
            total = empty(starts, (partition.size, width)).zero_()
            for _ in range(steps):
                total[places[0], places[1]] += starts
                total = product(adjacency, total)
                progress.advance(width)
            kept = resting_matrix(topology.run, partition.size, width, total.dtype)
            visits.append(kept.copy_(total.mul_(to_mean).log1p_()))
        del total
        # This tells apart the parts of the graph that no landmark is near, and is lost elsewhere.
        noise, start = empty(to_mean, (partition.size, WIDTH)), partition.own.start
        for block in row_blocks(*noise.shape):
            nodes = slice(start + block.start, start + block.stop)
            noise[block] = noise_rows(nodes, WIDTH, seed, device).div_(to_mean[block].float())
        noise = power_series(
            adjacency, noise, (0, *[1] * steps), after_product=lambda: progress.advance(WIDTH)
        )
        found, height = _components(visits, 0.5, topology), _NOISE / (steps * count**0.25)
        for block in row_blocks(*noise.shape):
            found[block].addcmul_(noise[block].float(), to_mean[block].float(), value=height)
        return normalize(found, out=found)


def _components(blocks: list[Tensor], whitening: float, topology: Topology) -> Tensor:
    """U S^(1 − whitening) of a truncated SVD of the joined blocks, padded with zeros to the width.

    The directions come from a sample of the rows.
    """
    partition, device = topology.partition, topology.device

    def joined(rows: slice | np.ndarray) -> Tensor:
        return torch.cat([rows_on(device, block, rows) for block in blocks], dim=1)

    sampled = sampled_rows(partition.total, _SAMPLED_ROWS)
    sample = joined(partition.among(sampled)[1])
    squares, vectors = torch.linalg.eigh(partition.sum(float32_product(sample.T, sample)).double())
    squares = squares.flip(0)[:WIDTH] * (partition.total / len(sampled))
    scales = squares.clamp(min=1e-6 * squares[0].item() + 1e-30) ** (-whitening / 2)
    turn = torch.nn.functional.pad(vectors.flip(1)[:, :WIDTH] * scales, (0, WIDTH - len(squares)))
    turn = partition.agreed(turn.float())
    out = (
        topology.run.resting(partition.size, WIDTH)
        if turn.is_cpu
        else turn.new_empty((partition.size, WIDTH))
    )
    for rows in row_blocks(partition.size, sample.shape[1]):
        out[rows] = float32_product(joined(rows), turn)
    return out
