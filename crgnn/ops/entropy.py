"""The entropy that orders LC's seeds."""

import math

import torch
from torch import Tensor

from crgnn.ops._arguments import shapes_only
from crgnn.ops._native import launch, register
from crgnn.ops.checks import check_matrix, index_list, sum_dtype
from crgnn.ops.product import multiply

_CPU_TILE = 1024  # A float32 tile is 4 MB: it is reduced before it leaves the cache.
_GPU_TILE = 4096  # 64 MB: fewer launches.


def similarity_entropy(z: Tensor, columns: Tensor | None = None) -> Tensor:
    """Computes the entropy of each row's similarities to all rows, itself included.

    With s_ij = |cos(z_i, z_j)| and S_i = Σ_j s_ij, it is log S_i − Σ_j s_ij log s_ij / S_i. A zero
    row gets the highest value, log N. Time is quadratic in N and memory linear. It is not
    differentiable.

    Args:
        z: the embeddings, N × width.
        columns: a random sample of row numbers. If it is given, the sums over j are estimated from
            those rows, in time that is linear in N.

    Returns:
        The N entropies.
    """
    check_matrix("z", z)
    if columns is None:
        return _similarity_entropy(z.detach())
    if not index_list("columns", columns).shape[0]:
        raise ValueError("columns must not be empty")
    return _sampled_entropy(z.detach(), z.detach().index_select(0, columns))


def tile_side(device: torch.device) -> int:
    return _CPU_TILE if device.type == "cpu" else _GPU_TILE


@register
def _similarity_entropy(z: Tensor) -> Tensor:
    rows = z.shape[0]
    if shapes_only(z):  # Tracing the loop over tiles would fix the number of rows.
        return z.new_empty(rows, dtype=sum_dtype(z))
    unit = _unit_rows(z)
    sums = unit.new_zeros((rows, 2), dtype=torch.float64)
    side = tile_side(z.device)
    space = unit.new_empty(min(rows, side) ** 2)
    # The similarities are symmetric, so a tile above the diagonal also serves its columns.
    for left in range(0, rows, side):
        across = slice(left, left + side)
        others = unit[across].T.contiguous()
        for top in range(0, left + 1, side):
            down = slice(top, top + side)
            shape = (len(unit[down]), others.shape[1])
            tile = multiply(unit[down], others, space[: math.prod(shape)].view(shape))
            launch("entropy_tile", tile, sums[down], sums[across] if left > top else None)
    return _entropy(sums).to(unit.dtype)


@register
def _sampled_entropy(z: Tensor, sample: Tensor) -> Tensor:
    rows = z.shape[0]
    if shapes_only(z):
        return z.new_empty(rows, dtype=sum_dtype(z))
    others, sums = _unit_rows(sample).T.contiguous(), z.new_zeros((rows, 2), dtype=torch.float64)
    step = max(1, tile_side(z.device) ** 2 // len(sample))
    space = others.new_empty((min(rows, step), len(sample)))
    for top in range(0, rows, step):
        unit = _unit_rows(z[top : top + step])
        tile = multiply(unit, others, space[: len(unit)])
        launch("entropy_tile", tile, sums[top : top + step], None)
    return _entropy(sums * (rows / len(sample))).to(others.dtype)


def _unit_rows(z: Tensor) -> Tensor:
    z = z.to(sum_dtype(z))
    norms = torch.linalg.vector_norm(z, dim=1, keepdim=True)
    return z / norms.masked_fill(norms == 0, 1)


def _entropy(sums: Tensor) -> Tensor:
    mass, logs = sums.unbind(1)
    highest = math.log(max(len(sums), 1))
    return (mass.log() - logs / mass).clamp(0, highest).masked_fill(mass == 0, highest)
