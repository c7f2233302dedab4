"""Features for a graph that has none: where a node lies, and how many edges it has.

DeepWalk and node2vec factorise, by sampling, the logarithm of how much likelier than chance a short
walk from one node is to visit another (Qiu et al. 2018). Its columns for a few hundred landmark
nodes are exact sparse products, and their principal components serve as well.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize

from crgnn import ops
from crgnn.graph import Topology
from crgnn.graph.adjacency import row_sums
from crgnn.ops.buffers import empty
from crgnn.ops.product import dense_times
from crgnn.ops.series import power_series
from crgnn.runtime.blocks import row_blocks, sampled_rows
from crgnn.runtime.memory import require_memory
from crgnn.runtime.progress import Progress

# Chosen on validation nodes of GitHub's developer graph, and of Cora and Citeseer without features.
WIDTH = 64
_STEPS = 10
_COARSE_DIRECTIONS = 8
_CHANCE = 0.1  # Visits count from this share of those that chance would give.
# Where landmarks are few, most are far, so faint visits must count. Chosen on arxiv's validation.
_FAINT_CHANCE, _MOST_NODES_NEAR_LANDMARKS = 0.003, 1 << 16
_DEGREE_BINS = 13
_DEGREE_WEIGHT = 0.5
_NOISE = 0.01
_FEWEST_LANDMARKS, _MOST_VALUES = 256, 1 << 28
_LANDMARKS, _LANDMARKS_WITH_DEGREES = 512, 1024
_LANDMARKS_A_BLOCK, _SAMPLED_ROWS = 128, 1 << 16


def are_uninformative(x: Any) -> bool:
    """Whether there are no features, or the same on every node: a shuffle would change nothing."""
    if x is None:
        return True
    if not sp.issparse(x):
        return all((x[at : at + 4096] == x[0]).all() for at in range(0, len(x), 4096))
    if np.ptp(np.diff(x.indptr)):
        return False
    return all(are_uninformative(part.reshape(x.shape[0], -1)) for part in (x.indices, x.data))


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
    return _components([both - both.mean(dim=0)], 0, topology.device).cpu().numpy()


def positions_of(topology: Topology, seed: int, typed: bool = False) -> Tensor:
    """The same without the degrees, on the host, and with rows of length 1.

    With types, a walk needs two steps to reach a node like its first, so it is twice as long.
    """
    chance = _CHANCE if topology.num_nodes <= _MOST_NODES_NEAR_LANDMARKS else _FAINT_CHANCE
    places = _places(topology, seed, _STEPS * (1 + typed), _LANDMARKS, chance)
    rows = _components([places.sub_(places.mean(dim=0))], float(typed), topology.device).cpu()
    return normalize(rows * torch.from_numpy(favouring_the_coarse() ** 0.5) if typed else rows)


def favouring_the_coarse() -> np.ndarray:
    """Weights for a position's directions. Few labels can tell only the first few apart."""
    return (1 + (np.arange(WIDTH, dtype=np.float32) / _COARSE_DIRECTIONS) ** 4) ** -0.25


def _places(
    topology: Topology, seed: int, steps: int, most_landmarks: int, chance: float
) -> Tensor:
    """A walk's step is P = D^-1/2 Â D^1/2, so its powers need no other matrix than Â."""
    count, rng, device = topology.num_nodes, np.random.default_rng(seed), topology.device
    wanted = min(count, most_landmarks, max(_MOST_VALUES // count, _FEWEST_LANDMARKS))
    needed = 2 * count * (wanted + 2 * _LANDMARKS_A_BLOCK + 6 * WIDTH)
    needed += 8 * min(count, _SAMPLED_ROWS) * wanted
    require_memory("making structural features", needed + 8 * topology.incoming.nnz)
    adjacency, degrees = _with_median_loops(topology)
    shares, roots = degrees / degrees.sum(), np.sqrt(degrees)
    # Drawn by degree, without replacement.
    drawn = np.argsort(rng.exponential(size=count) / shares)[:wanted]
    # A logarithm follows, so the range of the visits matters and their digits do not.
    heights = np.minimum(roots[drawn] / (shares[drawn] * chance), 1e30)
    heights, to_mean = (
        torch.tensor(values, dtype=torch.bfloat16, device=device)
        for values in (heights, 1 / (roots[:, None] * steps))
    )
    landmarks, visits = torch.from_numpy(drawn).to(device), []
    progress = Progress("positions", steps * (-(-wanted // _LANDMARKS_A_BLOCK) + 1))
    with ops.reuse_buffers():
        for rows, starts in zip(
            *(t.split(_LANDMARKS_A_BLOCK) for t in (landmarks, heights)), strict=True
        ):
            total = empty(starts, (count, len(rows))).zero_()
            for _ in range(steps):
                total[rows, torch.arange(len(rows), device=device)] += starts
                total = ops.spmm(adjacency, total)
                progress.advance()
            visits.append(total.mul_(to_mean).log1p_().cpu())
        # This tells apart the parts of the graph that no landmark is near, and is lost elsewhere.
        noise = ops.random_uniform((count, WIDTH), seed, device=device).sub_(0.5)
        noise = noise.bfloat16().div_(to_mean)
        noise = power_series(adjacency, noise, (0, *[1] * steps), after_product=progress.advance)
        height = _NOISE * 12**0.5 / (steps * count**0.25)
        return normalize(_components(visits, 0.5, device).addcmul_(noise, to_mean, value=height))


def _with_median_loops(topology: Topology) -> tuple[ops.SparseMatrix, np.ndarray]:
    """Â of the undirected edges, and the degrees that it was normalised by.

    Self-loops keep a walk from swinging between the sides of a bipartite graph. Their weight is the
    median, so that the unit of the weights does not matter.
    """
    edges = topology.undirected
    if topology.weighted:
        weights = (edges.data.astype(float) / np.median(edges.data)).clip(1e-30, 1e30)
        edges = sp.csr_array((weights.astype(np.float32), edges.indices, edges.indptr), edges.shape)
    if edges is not topology.incoming:
        topology = Topology(edges, directed=False).to(topology.device)
    return topology.adjacency, 1 + row_sums(edges)


def _components(panels: list[Tensor], whitening: float, device: torch.device) -> Tensor:
    """U S^(1 − whitening) of a truncated SVD of the joined panels, padded with zeros to the width.

    The directions come from a sample of the rows.
    """

    def joined(rows: slice | np.ndarray) -> Tensor:
        return torch.cat([panel[rows] for panel in panels], dim=1).to(device).float()

    count = len(panels[0])
    sample = joined(sampled_rows(count, _SAMPLED_ROWS))
    squares, vectors = torch.linalg.eigh(dense_times(sample.T, sample).double())
    squares, vectors = squares.flip(0)[:WIDTH] * (count / len(sample)), vectors.flip(1)[:, :WIDTH]
    scales = squares.clamp(min=1e-6 * squares[0].item() + 1e-30) ** (-whitening / 2)
    turn = torch.nn.functional.pad(vectors * scales, (0, WIDTH - len(squares))).float()
    out = empty(turn, (count, WIDTH))
    for rows in row_blocks(count, sample.shape[1]):
        out[rows] = dense_times(joined(rows), turn)
    return out
