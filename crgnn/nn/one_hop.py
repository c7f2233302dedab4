"""The default's encoder."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from crgnn import ops
from crgnn.features.concatenation import BlockWeights
from crgnn.ops import SparseMatrix
from crgnn.ops.product import as_autocast

# Chosen on validation nodes and edges.
_KNOTS = 12  # Of a curve: one for each doubling of the degree.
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
        return self.embed(x, edges[0] if isinstance(edges, list) else edges)[0]

    def embed(
        self, x: Tensor, block: SparseMatrix, change: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """With the free part before it is scaled. `change` is added to the free vectors."""
        fixed, count = sum(self.widths[:2]), block.shape[0]
        free = x[:, fixed:-1] if change is None else x[:, fixed:-1] + change
        at_neighbours = self.at_neighbours(x[:, -1:])[:, 0]
        weighted = block.with_values(block.values * _gathered(at_neighbours, block.indices))
        sums = ops.spmm(block, as_autocast(x[:, :fixed])), ops.spmm(weighted, as_autocast(free))
        return self.join(x[:count], free[:count], *sums)

    def at_neighbours(self, degrees: Tensor) -> Tensor:
        return self._curves(degrees)[:, :1].exp() * (degrees > 0)

    def join(
        self, x: Tensor, free: Tensor, fixed_sums: Tensor, free_sums: Tensor
    ) -> tuple[Tensor, Tensor]:
        """From some nodes' inputs, and the sums over their neighbours and themselves."""
        count, degrees = self.widths[0], x[:, -1:]
        at_itself = self._curves(degrees)[:, 1:2]
        gains = _NEIGHBOURS_IN_OWN * self.homophilies
        own = normalize(torch.addcmul(x[:, :count], fixed_sums[:, :count], gains))
        unscaled = torch.addcmul(free_sums, free, (0.25 + 0.3 * at_itself) * (degrees > 0))
        surroundings, freedom, popularity = self._lengths(degrees).split(1, dim=1)
        parts = (
            own * math.sqrt(self._weights.own),
            _at_length(fixed_sums[:, count:], surroundings),
            _at_length(unscaled, freedom),
            popularity,
        )
        return torch.cat(parts, dim=1), unscaled

    @torch.no_grad()
    def mean_weights(self, degrees: Tensor) -> dict[str, float]:
        names = "the surroundings", "the free vectors", "popularity"
        distinct, counts = (own.to(self.curves) for own in degrees.unique(return_counts=True))
        means = counts / len(degrees) @ self._lengths(distinct[:, None]).square()
        return dict(zip(names, means.tolist(), strict=True))

    def _lengths(self, degrees: Tensor) -> Tensor:
        """Of the surroundings, the free part and the popularity.

        Hidden edges alone would leave no room for what classes need. With few neighbours the free
        part says little of a node's class, so the degree bounds its share.
        """
        freedom, popularity = self._curves(degrees)[:, 2:].split(1, dim=1)
        most = self._weights.free * (degrees + 0.5) / (degrees + 0.5 + _HALF_FREE)
        share = most.clamp(min=_SHORTEST) * torch.sigmoid(1 + freedom)
        weight = _AT_ONE_EDGE * self._weights.encoder
        longer = weight * (1 + _LONGER * self._weights.free * degrees / (degrees + _HALF_LONGER))
        popularity = 0.2 + 0.07 * degrees.log1p() + 0.2 * popularity
        squares = torch.cat([longer * (1 - share) + self._least, longer * share], dim=1)
        return torch.cat([squares.sqrt(), longer.sqrt() * popularity], dim=1)

    def _curves(self, degrees: Tensor) -> Tensor:
        octaves = degrees.float().log1p().div_(math.log(2)).clamp_(max=_KNOTS - 1)
        near = 1 - (octaves - torch.arange(_KNOTS, device=degrees.device)).abs_()
        with torch.autocast(degrees.device.type, enabled=False):
            return _PACE * (near.relu_() @ self.curves)


def _gathered(x: Tensor, indices: Tensor) -> Tensor:
    """In the form whose gradient this device sums in a fixed order, and not with atomics."""
    return x[indices] if x.is_cuda else x.index_select(0, indices)


def _at_length(x: Tensor, length: Tensor) -> Tensor:
    return x * (length / torch.linalg.vector_norm(x, dim=1, keepdim=True).clamp(min=_SHORTEST))
