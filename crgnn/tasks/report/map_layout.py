"""Vectors as points in a plane, in a fraction of the time that t-SNE or UMAP take to start."""

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.utils.extmath import randomized_svd

_COMPONENTS = 32
_NEIGHBOURS = 10
_STEPS = 150
_REPELLERS = 32
_REPULSION = 1.0
_SPREAD = 3.0


def layout(z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """UMAP's forces, from the first two principal components, for up to a few thousand rows.

    Nearest neighbours attract each other, and in each step a few random rows repel all others.
    """
    count, centred = len(z), (z - z.mean(axis=0)).astype(np.float32)
    if not np.ptp(z, axis=0).any():
        return np.zeros((count, 2))
    centred /= np.abs(centred).max()
    u, sizes, _ = randomized_svd(centred, min(_COMPONENTS, *z.shape), n_iter=2, random_state=0)
    reduced = np.pad(u * sizes, ((0, 0), (0, 1)))
    if count <= 2 * _NEIGHBOURS or z.shape[1] < 3:
        return reduced[:, :2]
    near = _neighbours(reduced)
    starts, degrees = near.indptr[:-1], np.diff(near.indptr)
    plane = _SPREAD * reduced[:, :2] / reduced[:, 0].std() + rng.normal(0, 0.05, (count, 2))
    points = plane.astype(np.float32).view(np.complex64).ravel()
    for rate in np.linspace(1, 0.02, _STEPS).tolist():
        gaps = points.take(near.indices) - points.repeat(degrees)
        pull = np.add.reduceat(gaps * (1 / (1 + gaps.real**2 + gaps.imag**2)), starts)
        gaps = points - rng.choice(points, _REPELLERS)[:, None]
        squares = gaps.real**2 + gaps.imag**2
        push = (gaps * (1 / ((0.1 + squares) * (1 + squares)))).sum(axis=0)
        points += rate * (2 * pull / degrees + _REPULSION * push)
    return np.column_stack([points.real, points.imag])


def _neighbours(x: np.ndarray) -> sp.csr_array:
    """Symmetric, and with each row among its own."""
    rows = torch.from_numpy(x)
    distances = torch.addmm(rows.square().sum(dim=1), rows, rows.T, alpha=-2)
    nearest = distances.topk(_NEIGHBOURS + 1, largest=False, sorted=False).indices.numpy()
    starts = np.arange(len(x) + 1) * (_NEIGHBOURS + 1)
    near = sp.csr_array((np.ones(nearest.size), nearest.ravel(), starts), (len(x), len(x)))
    return near + near.T
