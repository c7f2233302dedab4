"""The entropy that orders LC's seeds."""

import math

import torch
from torch import Tensor

from crgnn.ops._checks import check_matrix, sum_dtype
from crgnn.ops._native import launch, register, shapes_only

_CPU_TILE = 1024  # A float32 tile is 4 MB: it is reduced before it leaves the cache.
_GPU_TILE = 4096  # 64 MB: fewer launches.


def similarity_entropy(z: Tensor) -> Tensor:
    """The entropy of each row's similarities to all rows, itself included.

    With s_ij = |cos(z_i, z_j)| and S_i = Σ_j s_ij, it is log S_i − Σ_j s_ij log s_ij / S_i. A zero
    row gets the highest value, log N. Time is quadratic in N and memory linear. Not differentiable.
    """
    check_matrix("z", z)
    return _similarity_entropy(z.detach())


@register
def _similarity_entropy(z: Tensor) -> Tensor:
    rows = z.shape[0]
    if shapes_only():  # Tracing the loop over tiles would fix the number of rows.
        return z.new_empty(rows, dtype=sum_dtype(z))
    unit = z.to(sum_dtype(z))
    norms = torch.linalg.vector_norm(unit, dim=1, keepdim=True)
    unit = unit / norms.masked_fill(norms == 0, 1)
    sums = unit.new_zeros((rows, 2), dtype=torch.float64)
    side = _CPU_TILE if z.is_cpu else _GPU_TILE
    space = unit.new_empty(min(rows, side) ** 2)
    # The similarities are symmetric, so a tile above the diagonal also serves its columns.
    for top in range(0, rows, side):
        for left in range(top, rows, side):
            down, across = slice(top, top + side), slice(left, left + side)
            shape = (len(unit[down]), len(unit[across]))
            tile = space[: math.prod(shape)].view(shape)
            torch.mm(unit[down], unit[across].T, out=tile)
            launch("entropy_tile", tile, sums[down], sums[across] if left > top else None)
    mass, logs = sums.unbind(1)
    highest = math.log(max(rows, 1))
    entropy = (mass.log() - logs / mass).clamp(0, highest)
    return entropy.masked_fill(mass == 0, highest).to(unit.dtype)
