"""What clustering measures of the vectors, on a device: components, silhouettes and cosines."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.features.components import Components
from crgnn.ops.product import dense_times
from crgnn.runtime.row_blocks import row_blocks, sampled_rows

_SAMPLED_ROWS = 8192
_VALUES_AT_ONCE = 1 << 28
_GATHERED_VALUES = {"cpu": 1 << 18, "cuda": 1 << 24}  # To stay in the cache, or to fill a card.


def principal_components(z: np.ndarray, width: int, device: torch.device) -> Tensor:
    """The centred rows along their leading directions, on the host. A narrow z is only centred."""
    sample, basis = z[sampled_rows(len(z), _SAMPLED_ROWS)], None
    centre = sample.mean(axis=0)
    if width < min(sample.shape):
        sample = sample - centre
        sample /= max(np.abs(sample).max(), 1e-30)  # Or its squares may overflow.
        basis = Components.rotating(sample, width, 0, device).basis.to(device)
    mean = torch.from_numpy(centre).to(device)
    found = torch.empty(len(z), z.shape[1] if basis is None else width, dtype=torch.float32)
    for rows in row_blocks(*z.shape):
        block = torch.from_numpy(z[rows].copy()).to(device).sub_(mean)
        found[rows] = (block if basis is None else dense_times(block, basis)).cpu()
    return found


class Silhouettes:
    """Of any clustering of a few thousand rows."""

    def __init__(self, z: np.ndarray, device: torch.device) -> None:
        x = torch.from_numpy(z.copy()).to(device)
        x -= x.mean(dim=0)
        squares = x.square().sum(dim=1)
        products = dense_times(-2 * x, x.T).add_(squares).add_(squares[:, None])
        self._distances = products.clamp_(min=0).sqrt_().fill_diagonal_(0)

    def of(self, clusters: np.ndarray) -> float:
        """As scikit-learn's `silhouette_score`, and −1 for a single cluster."""
        _, numbers, counts = np.unique(clusters, return_inverse=True, return_counts=True)
        if len(counts) < 2:
            return -1
        own, sizes = (torch.from_numpy(n).to(self._distances.device) for n in (numbers, counts))
        members = own == torch.arange(len(counts), device=own.device)[:, None]
        sums = dense_times(members.float(), self._distances)
        inside = sums.gather(0, own[None])[0] / (sizes[own] - 1)
        outside = (sums / sizes[:, None]).masked_fill_(members, torch.inf).amin(dim=0)
        # A row that is alone scores 0.
        return ((outside - inside) / outside.maximum(inside)).nan_to_num_().mean().item()


def edge_cosines(z: np.ndarray, edges: sp.csr_array, device: torch.device) -> np.ndarray:
    """Of the centred vectors at the ends of each entry of a symmetric matrix.

    The device gets 1 GB of their columns at a time.
    """
    rows = np.arange(len(z), dtype=edges.indices.dtype).repeat(np.diff(edges.indptr))
    upper = rows < edges.indices
    ends = torch.from_numpy(np.stack([rows[upper], edges.indices[upper]])).to(device)
    dots, squares = (ends.new_zeros(n, dtype=torch.float32) for n in (ends.shape[1], len(z)))
    width = min(z.shape[1], max(1, _VALUES_AT_ONCE // len(z)))
    step = max(1, _GATHERED_VALUES[device.type] // width)
    for start in range(0, z.shape[1], width):
        x = torch.from_numpy(np.array(z[:, start : start + width], order="C")).to(device)
        x -= x.mean(dim=0)
        squares += torch.linalg.vector_norm(x, dim=1).square_()
        for (u, v), own in zip(ends.split(step, dim=1), dots.split(step), strict=True):
            own += x.index_select(0, u).mul_(x.index_select(0, v)).sum(dim=1)
    scales, cosines = squares.clamp_(min=1e-30).rsqrt_(), np.empty(edges.nnz, np.float32)
    cosines[upper] = dots.mul_(scales[ends[0]]).mul_(scales[ends[1]]).cpu().numpy()
    cosines[~upper] = sp.csr_array((cosines[upper], (edges.indices[upper], rows[upper]))).data
    return cosines
