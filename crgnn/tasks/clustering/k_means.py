"""k-means on a device, with all its starts side by side."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from crgnn.ops.product import dense_times
from crgnn.runtime.row_blocks import row_blocks
from crgnn.tasks.device_blocks import DeviceBlocks

_FEWEST_SAMPLED, _SAMPLED_A_CLUSTER = 20_000, 40
_ITERATIONS = 100
_SETTLED = 1e-3  # The centres' squared shift, as a share of a column's variance.


def k_means(
    x: Tensor, k: int, starts: int, rng: np.random.Generator, device: torch.device
) -> np.ndarray:
    """The cluster of each row of x, which is centred and on the host.

    The starts compete on a sample.
    """
    count = max(_FEWEST_SAMPLED, _SAMPLED_A_CLUSTER * k)
    sample = x if len(x) <= count else x[np.sort(rng.choice(len(x), count, replace=False))]
    centres = _seeded(sample.to(device), k, starts, rng)
    clusters, centres = _lloyd(sample, centres)
    return clusters if sample is x else _lloyd(x, centres)[0]


def _seeded(x: Tensor, k: int, starts: int, rng: np.random.Generator) -> Tensor:
    """Starts × k × width, by greedy k-means++ (Arthur and Vassilvitskii 2007)."""
    tries, squares, each = (
        2 + int(math.log(k)),
        x.square().sum(dim=1),
        torch.arange(starts, device=x.device),
    )
    draws = torch.from_numpy(rng.random((k, starts, tries))).to(x.device)
    nearest, centres = x.new_full((starts, 1, len(x)), math.inf), []
    drawn, columns = (draws[0, :, :1] * len(x)).long(), x.T.contiguous()
    for at in range(k):
        if at:  # Whole numbers add up alike in any order, as a card's running sum needs.
            shares = nearest[:, 0] / nearest.amax(dim=2).clamp_(min=1e-30)
            sums = shares.mul_(1 << 24).long().cumsum(dim=1)
            drawn = torch.searchsorted(sums, (draws[at] * sums[:, -1:]).long() + 1).clamp_(
                max=len(x) - 1
            )
        distances = dense_times(-2 * x[drawn.ravel()], columns).view(starts, -1, len(x))
        distances.add_(squares).add_(squares[drawn][:, :, None]).clamp_(min=0).clamp_(max=nearest)
        best = distances.sum(dim=2).argmin(dim=1)
        nearest = distances[each, best][:, None]
        centres.append(x[drawn[each, best]])
    return torch.stack(centres, dim=1)


def _lloyd(x: Tensor, centres: Tensor) -> tuple[np.ndarray, Tensor]:
    """The clusters and the centres of the start that ends best."""
    (starts, k, width), device = centres.shape, centres.device
    parts = (x[rows] for rows in row_blocks(len(x), 2 * starts * k + width))
    # A column of ones adds the centres' squares in one product, and counts members in the other.
    blocks = DeviceBlocks(((pad(part, (0, 1), value=1),) for part in parts), device)
    least = _SETTLED * x[:_FEWEST_SAMPLED].square().mean().item()

    def distances() -> Iterator[tuple[Tensor, Tensor]]:
        """Each block, with starts × k × rows: their squares, less those of the rows' lengths."""
        factors = torch.cat([-2 * centres, centres.square().sum(dim=2, keepdim=True)], dim=2)
        for (block,) in blocks:
            yield block, dense_times(factors.flatten(0, 1), block.T).view(starts, k, -1)

    for _ in range(_ITERATIONS):
        sums, errors = centres.new_zeros(starts, k, width + 1), centres.new_zeros(starts)
        for block, own in distances():
            nearest = own.amin(dim=1, keepdim=True)
            # A product adds the members up in a fixed order, also on a card.
            sums += dense_times(own.eq_(nearest).flatten(0, 1), block).view_as(sums)
            errors += nearest.sum(dim=(1, 2))
        totals, sizes = sums.split([width, 1], dim=2)
        before, centres = centres, torch.where(sizes > 0, totals / sizes, centres)
        if (centres - before).square().sum(dim=(1, 2)).max().item() <= least:
            break
    starts, centres = 1, centres[errors.argmin()][None]
    return torch.cat([own[0].min(dim=0).indices for _, own in distances()]).cpu().numpy(), centres
