"""The default's encoder."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from crgnn import ops
from crgnn.features.concatenation import BlockWeights
from crgnn.ops import SparseMatrix

# Chosen on validation nodes and edges.
_KNOTS = 12  # Of a curve: one for each doubling of the degree.
_FLAT_FROM = 2 ** (_KNOTS - 1) - 1  # The degree of the last knot.
_PACE = 60  # The curves are few and every edge informs them, so they learn this much faster.
_NEIGHBOURS_IN_OWN = 1.5
_HALF_FREE, _HALF_LONGER, _LONGER = 1, 32, 3  # The first two are degrees.
_AT_ONE_EDGE = 0.33  # With more edges and the popularity, the parts come to about their weight.
_LEAST_SURROUNDINGS = 0.12  # Smoothed columns tell classes, whatever they do for neighbours.
_SHORTEST = 1e-5


class OneHop(torch.nn.Module):
    """Averages a node's own components, surroundings and free vector with its neighbours'.

    Four learned curves over the degree say how much a free vector counts at the neighbours and at
    its own node, how much the free part counts beside the surroundings, and how popular the node
    is. Its input has the degree as its last column, and its output has the popularity there.
    """

    homophilies: Tensor

    def __init__(self, widths: Sequence[int], homophilies: Tensor, weights: BlockWeights) -> None:
        super().__init__()
        self.widths, self._weights = list(widths), weights
        self._least = _LEAST_SURROUNDINGS * weights.encoder * weights.columns_read
        self.register_buffer("homophilies", homophilies.clone(), persistent=False)
        self.curves = torch.nn.Parameter(torch.zeros(_KNOTS, 4))

    def forward(self, x: Tensor, edges: SparseMatrix | list[SparseMatrix]) -> Tensor:
        block, degrees = edges[0] if isinstance(edges, list) else edges, x[:, -1]
        loops = (block.entry_rows() == block.indices).nonzero()[:, 0]
        weights, count = self.weights(block, degrees, loops), block.shape[0]
        sums = ops.gather_sums(block, x[:, :-1], weights, sum(self.widths[:2]))
        return self.join(x[:count], sums, degrees[:count])

    def weights(self, block: SparseMatrix, degrees: Tensor, loops: Tensor) -> Tensor:
        """Of the free vectors, for each entry of Â. `loops` has each row's entry for itself."""
        steps = degrees.clamp(max=_FLAT_FROM).long()
        at_neighbours, at_itself = self.gains(torch.arange(_FLAT_FROM + 1, device=steps.device))
        weights = block.values * _gathered(at_neighbours, steps.index_select(0, block.indices))
        return weights.index_add(0, loops, _gathered(at_itself, steps[: len(loops)]))

    def gains(self, degrees: Tensor) -> tuple[Tensor, Tensor]:
        """How much a free vector counts at the neighbours, and at its own node."""
        curves, linked = self._curves(degrees), degrees > 0
        return curves[0].exp() * linked, (0.25 + 0.3 * curves[1]) * linked

    def join(self, x: Tensor, sums: Tensor, degrees: Tensor, unit: bool = False) -> Tensor:
        """From some nodes' inputs, and their weighted sums, whose own part it overwrites."""
        count, gains = self.widths[0], _NEIGHBOURS_IN_OWN * self.homophilies
        if count:  # No weight comes before this part, so autograd need not know.
            sums.detach()[:, :count].mul_(gains).add_(x[:, :count])
        return ops.join_parts(
            sums, (count, count + self.widths[1]), self.lengths(degrees), unit=unit
        )

    @torch.no_grad()
    def mean_weights(self, degrees: Tensor) -> dict[str, float]:
        names = "the surroundings", "the free vectors", "popularity"
        distinct, counts = (own.to(self.curves) for own in degrees.unique(return_counts=True))
        means = counts / len(degrees) @ self.lengths(distinct)[:, 1:].square()
        return dict(zip(names, means.tolist(), strict=True))

    def lengths(self, degrees: Tensor) -> Tensor:
        """Of the own part, the surroundings, the free part and the popularity.

        Hidden edges alone would leave no room for what classes need. With few neighbours the free
        part says little of a node's class, so the degree bounds its share.
        """
        freedom, popularity = self._curves(degrees)[2:]
        most = self._weights.free * (degrees + 0.5) / (degrees + 0.5 + _HALF_FREE)
        # Not torch.sigmoid, whose last bit depends on a row's place in its block.
        share = most.clamp(min=_SHORTEST) / (1 + (-1 - freedom).exp())
        weight = _AT_ONE_EDGE * self._weights.encoder
        longer = weight * (1 + _LONGER * self._weights.free * degrees / (degrees + _HALF_LONGER))
        popularity = 0.2 + 0.07 * degrees.log1p() + 0.2 * popularity
        own = torch.full_like(longer, self._weights.own)
        parts = own, longer * (1 - share) + self._least, longer * share
        return torch.stack([*(part.sqrt() for part in parts), longer.sqrt() * popularity], dim=1)

    def _curves(self, degrees: Tensor) -> tuple[Tensor, ...]:
        octaves = degrees.float().log1p().div_(math.log(2)).clamp_(max=_KNOTS - 1)
        near = 1 - (octaves - torch.arange(_KNOTS, device=degrees.device)[:, None]).abs_()
        # Not a matrix product, whose last bit depends on a row's place in its block.
        return (_PACE * self.curves[:, :, None] * near.relu_()[:, None]).sum(dim=0).unbind()


def _gathered(x: Tensor, indices: Tensor) -> Tensor:
    """In the form whose gradient this device sums in a fixed order, and not with atomics."""
    return x[indices] if x.is_cuda else x.index_select(0, indices)
