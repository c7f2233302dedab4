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
from crgnn.runtime.memory import require_memory

# Chosen on validation nodes of GitHub's developer graph, and of Cora and Citeseer without features.
WIDTH = 64
_STEPS = 10
_COARSE_DIRECTIONS = 8
_CHANCE = 0.1  # Visits count from this share of those that chance would give.
_DEGREE_BINS = 13
_DEGREE_WEIGHT = 0.5
_NOISE = 0.01
_MOST_LANDMARKS, _FEWEST_LANDMARKS, _MOST_VALUES = 1024, 256, 1 << 28
_LANDMARKS_A_BLOCK = 128


def are_uninformative(x: Any) -> bool:
    """Whether there are no features, or the same on every node: a shuffle would change nothing."""
    if x is None:
        return True
    if not sp.issparse(x):
        return all((x[at : at + 4096] == x[0]).all() for at in range(0, len(x), 4096))
    if np.ptp(np.diff(x.indptr)):
        return False
    return all(are_uninformative(part.reshape(x.shape[0], -1)) for part in (x.indices, x.data))


def structural_features(undirected: sp.csr_array, seed: int) -> np.ndarray:
    """N × 64 float32 from a symmetric adjacency, the columns that vary most first."""
    octaves = torch.from_numpy(np.log2(np.diff(undirected.indptr) + 1, dtype=np.float32))
    distances = octaves.clamp(max=_DEGREE_BINS - 1)[:, None] - torch.arange(_DEGREE_BINS)
    degrees = _DEGREE_WEIGHT * normalize((1 - distances.abs()).relu())
    both = torch.cat([_places(undirected, seed, _STEPS), degrees], dim=1)
    return _components(both - both.mean(dim=0), whitening=0).numpy()


def positions_of(undirected: sp.csr_array, seed: int, typed: bool = False) -> Tensor:
    """The same without the degrees, and with rows of length 1.

    With types, a walk needs two steps to reach a node like its first, so it is twice as long.
    """
    places = _places(undirected, seed, _STEPS * (1 + typed))
    rows = _components(places - places.mean(dim=0), whitening=float(typed))
    return normalize(rows * torch.from_numpy(favouring_the_coarse() ** 0.5) if typed else rows)


def favouring_the_coarse() -> np.ndarray:
    """Weights for a position's directions. Few labels can tell only the first few apart."""
    return (1 + (np.arange(WIDTH, dtype=np.float32) / _COARSE_DIRECTIONS) ** 4) ** -0.25


def _places(undirected: sp.csr_array, seed: int, steps: int) -> Tensor:
    count, rng = undirected.shape[0], np.random.default_rng(seed)
    wanted = min(count, int(np.clip(_MOST_VALUES // count, _FEWEST_LANDMARKS, _MOST_LANDMARKS)))
    needed = 4 * count * (wanted + 4 * _LANDMARKS_A_BLOCK) + 48 * undirected.nnz
    require_memory("making structural features", needed)
    # Self-loops keep a walk from swinging between the sides of a bipartite graph. Their weight is
    # the median, so that the unit of the weights does not matter.
    loop = float(np.median(undirected.data)) if undirected.nnz else 1.0
    looped = undirected.astype(np.float64) + loop * sp.eye_array(count, format="csr")
    degrees = looped.sum(axis=1)
    shares = degrees / degrees.sum()
    step = ops.SparseMatrix.from_scipy((sp.diags_array(1 / degrees) @ looped).astype(np.float32))
    # Drawn by degree, without replacement.
    landmarks = np.argsort(rng.exponential(size=count) / shares)[:wanted]

    with ops.reuse_buffers():
        visits = torch.zeros(count, wanted, dtype=torch.float32)
        for start in range(0, wanted, _LANDMARKS_A_BLOCK):
            block = landmarks[start : start + _LANDMARKS_A_BLOCK]
            ends = np.zeros((count, len(block)), np.float32)
            ends[block, np.arange(len(block))] = np.minimum(1 / (shares[block] * _CHANCE), 1e30)
            visits[:, start : start + len(block)] = _walk(step, ends, steps).log1p_()
        # This tells apart the parts of the graph that no landmark is near, and is lost elsewhere.
        noise = _walk(step, rng.standard_normal((count, WIDTH), np.float32), steps)
    return normalize(_components(visits, whitening=0.5) + _NOISE * noise / count**0.25)


def _walk(step: ops.SparseMatrix, values: np.ndarray, steps: int) -> Tensor:
    """For each node, the mean of the values that a walk from it meets."""
    current = torch.from_numpy(values)
    total = torch.zeros_like(current)
    for _ in range(steps):
        current = ops.spmm(step, current)
        total += current
    return total.div_(steps)


def _components(x: Tensor, whitening: float) -> Tensor:
    """U S^(1 − whitening) of x's truncated SVD, padded with zeros to the width."""
    squares, vectors = torch.linalg.eigh((x.T @ x).double())
    squares, vectors = squares.flip(0)[:WIDTH], vectors.flip(1)[:, :WIDTH]
    scales = squares.clamp(min=1e-6 * squares[0].item() + 1e-30) ** (-whitening / 2)
    return torch.nn.functional.pad(x @ (vectors * scales).float(), (0, WIDTH - len(squares)))
