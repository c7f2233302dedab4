"""All that a graph knows of a node as one matrix, with each part weighed by its evidence.

The matrix has the node's position, the principal components of its columns, and its context: its
neighbours' components hop by hop, and its degree with theirs. docs/method.md has the formulas.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Self

import numpy as np
import torch
from torch import Tensor

from crgnn.features.evidence import ColumnEvidence
from crgnn.features.measurements import soft_bins
from crgnn.features.structural import WIDTH, favouring_the_coarse
from crgnn.graph import Graph
from crgnn.graph.adjacency import Edges, multiplier, row_sums, share_of
from crgnn.graph.matrices import as_panel
from crgnn.ops.series import product
from crgnn.recipe import Recipe
from crgnn.runtime.blocks import row_blocks
from crgnn.runtime.bounded import resting
from crgnn.runtime.scratch import spacious
from crgnn.runtime.shares import Share

# Chosen on validation nodes.
_FULL_WORTH = 0.35  # A part has its whole length from here.
# Columns that nothing speaks for may still be what the user is after. A few cost little if not.
_LEAST_WORTH, _WORTH_OF_A_FEW = 0.02, 0.12
_UNRELATED_ROOM = 0.04
_TYPED_ROOM, _NEARLY_ALL = 0.4, 0.99
_UNTRUSTED_GAIN = 0.3
_LEAST_CERTAINTY = 0.01
_NEGLIGIBLE = 0.02  # A part with less of the squared length is not computed.
_HOP_COMPONENTS, _HOPS = 16, 3
_DEGREE_BINS, _DEGREE_HOPS = 6, (1, 0.7, 0.5)
_ROLE_WIDTH = (1 + _DEGREE_BINS) * len(_DEGREE_HOPS)


@dataclass(frozen=True)
class Shares:
    """The squared lengths of the parts, before a vector is scaled to length 1."""

    encoder: float
    own: float
    hops: float
    position: float
    role: float
    columns_read: float  # The share of the encoder's input that is columns, not position.

    @classmethod
    def by_evidence(
        cls,
        columns: ColumnEvidence | None,
        cohesion: float,
        inequality: float,
        recipe: Recipe,
        typed: bool,
    ) -> Self:
        room = room_for_edges(columns)
        position = _unless_negligible(room * cohesion * bool(recipe.position_weight))
        position = position if columns else 1
        own = hops = followed = 0.0
        if columns:
            least = _LEAST_WORTH + _WORTH_OF_A_FEW * (1 - columns.breadth) ** 4
            own = min(max(columns.worth, least) / _FULL_WORTH, 1)
            followed = columns.agreement * columns.breadth**2
            # Smoothing serves many columns that follow the edges, and blurs the others.
            hops = (1 - columns.agreement) ** 3 * (1 - columns.breadth)
            hops *= max(columns.certainty, _LEAST_CERTAINTY)
        # No column says which director a film has, so with types position always has some room.
        appended = max(position, _TYPED_ROOM * typed)
        read = max(followed / (followed + position), 1e-4) if position else 1
        return cls(
            encoder=max(min((followed + position) / _FULL_WORTH, 1) ** 2, _NEGLIGIBLE * own),
            own=own * recipe.own_weight**2,
            hops=own * _unless_negligible(hops * recipe.hop_weight**2),
            position=appended * recipe.position_weight**2,
            role=_unless_negligible(room * (inequality**2 * recipe.role_weight) ** 2),
            columns_read=min(read, _NEARLY_ALL) if appended else read,
        )


def room_for_edges(columns: ColumnEvidence | None) -> float:
    """What the columns leave to position and degree.

    Rich columns that ignore the edges leave a little, since either may hold the classes.
    """
    if columns is None:
        return 1
    unrelated = _UNRELATED_ROOM * (1 - columns.agreement) ** 16
    # However well one column follows the edges, it tells only one thing about them.
    explained = max(columns.agreement * columns.breadth**0.4, columns.redundancy * columns.breadth)
    return _unless_negligible(max((1 - explained) ** 6, unrelated))


def _unless_negligible(share: float) -> float:
    return float(share) if share >= _NEGLIGIBLE else 0.0


@dataclass(frozen=True, eq=False)
class Blend:
    shares: Shares
    findings: list[str]
    weight_unit: float | None  # The median weight of an edge, if they differed from 1.
    highest_degree: int
    # A row each for the components: their gains, and the trust in their neighbours.
    per_component: Tensor
    context: Tensor  # A row each for its columns: their means and gains.
    hops: int
    # With types, the encoder leans on the position's coarsest directions. With one type that
    # gained nothing.
    coarse_first: bool

    @classmethod
    def fit(
        cls,
        graph: Graph,
        shares: Shares,
        columns: ColumnEvidence | None,
        components: np.ndarray | None,
        findings: list[str],
        weight_unit: float | None,
    ) -> tuple[Self, np.ndarray]:
        """With the graph's `context_of`."""
        per_component = np.empty((2, 0))
        if columns:
            gains = (np.abs(columns.trust) + _UNTRUSTED_GAIN) ** columns.breadth
            # With no neighbours to average it out, the later components' noise must count for less.
            gains *= columns.variances ** (columns.breadth * (1 - columns.agreement) ** 4 / 2)
            gains *= (shares.columns_read / np.average(gains**2, weights=columns.variances)) ** 0.5
            per_component = np.stack([gains, columns.trust.clip(0) * columns.breadth])
        highest = int(np.diff(graph.topology.undirected.indptr).max())
        parts = torch.tensor(per_component, dtype=torch.float32), torch.empty(2, 0)
        self = cls(shares, findings, weight_unit, highest, *parts, _HOPS, graph.node_types.several)

        context = self.context_of(graph, components)
        variances, means = _variances_and_means(context, graph.topology.share)
        gains = np.empty(0)
        if shares.hops and columns:  # Each hop of a component varies as much as the component.
            own = np.tile(columns.variances[:_HOP_COMPONENTS] / columns.variances.sum(), _HOPS)
            gains = np.sqrt(shares.hops / _HOPS * own / (variances[: len(own)] + 1e-12))
        if shares.role:  # The logarithm of the degree varies as much as its bins together.
            spreads = variances[len(gains) :].reshape(len(_DEGREE_HOPS), -1)
            spreads[:, 1:] = spreads[:, 1:].sum(axis=1, keepdims=True)
            hops = np.square(_DEGREE_HOPS)[:, None]
            role = np.sqrt(shares.role * hops / hops.sum() / 2 / (spreads + 1e-12))
            gains = np.concatenate([gains, role.ravel()])
        scaling = torch.tensor(np.stack([means, gains]), dtype=torch.float32)
        return graph.topology.share.agreed(replace(self, context=scaling)), context

    @property
    def position_width(self) -> int:
        return WIDTH * (self.shares.columns_read < 1)

    @property
    def component_width(self) -> int:
        return self.per_component.shape[1]

    @property
    def context_width(self) -> int:
        hops = self.hops * min(self.component_width, _HOP_COMPONENTS)
        return hops * bool(self.shares.hops) + _ROLE_WIDTH * bool(self.shares.role)

    @property
    def width(self) -> int:
        return self.position_width + self.component_width + self.context_width

    def read(self, recipe: Recipe) -> int:
        """How many of the first columns the encoder reads."""
        return self.position_width + min(self.component_width, recipe.components)

    def apply(
        self, positions: np.ndarray | None, components: np.ndarray | None, context: np.ndarray
    ) -> np.ndarray:
        """It may overwrite the components."""
        if components is not None and self.width == self.component_width:
            out = components
        else:
            out = spacious(len(context), self.width)
        given = [
            torch.from_numpy(part) for part in (positions, components, context) if part is not None
        ]
        gains = torch.cat(
            [torch.from_numpy(self.position_gains), self.per_component[0], self.context[1]]
        )
        for rows in row_blocks(*out.shape):
            block = torch.cat([part[rows] for part in given], dim=1)
            block[:, self.width - self.context_width :] -= self.context[0]
            torch.mul(block, gains, out=torch.from_numpy(out[rows]))
        return out

    @property
    def position_gains(self) -> np.ndarray:
        gains = favouring_the_coarse() if self.coarse_first else np.ones(WIDTH, np.float32)
        gains *= np.float32((1 - self.shares.columns_read) / float(np.square(gains).mean())) ** 0.5
        return gains[: self.position_width]

    def context_of(self, graph: Graph, components: np.ndarray | None) -> np.ndarray:
        """Before it is centred and scaled."""
        topology, parts = graph.topology, list[Iterator[Tensor]]()
        out, device = resting(topology.share.size, self.context_width), graph.device
        if self.shares.hops and components is not None:
            leading = components[:, :_HOP_COMPONENTS]
            parts.append(
                islice(_hop_by_hop(topology.incoming, leading, self.hops, device), 1, None)
            )
        if self.shares.role:
            degrees = np.diff(topology.undirected.indptr)[topology.share.own, None]
            size = np.log1p(degrees, dtype=np.float32) / np.float32(np.log1p(self.highest_degree))
            own = resting(len(size), 1 + _DEGREE_BINS).numpy()
            for rows in row_blocks(*own.shape):
                own[rows] = np.hstack([size[rows], soft_bins(size[rows], _DEGREE_BINS)])
            parts.append(_hop_by_hop(topology.undirected, own, len(_DEGREE_HOPS) - 1, device))
        start = 0
        for part in chain(*parts):
            out[:, start : (start := start + part.shape[1])] = part
        return out.numpy()


def _hop_by_hop(
    edges: Edges, values: np.ndarray, hops: int, device: torch.device
) -> Iterator[Tensor]:
    """The values, the mean of the neighbours' without the node itself, the mean of that, ..."""
    sums = row_sums(edges)[share_of(edges).own, None].clip(1e-30)
    matrix, totals = multiplier(edges, device), torch.tensor(sums, dtype=torch.float32).to(device)
    yield (found := as_panel(values, device))
    for _ in range(hops):
        yield (found := product(matrix, found).div_(totals))


def _variances_and_means(x: np.ndarray, share: Share) -> tuple[np.ndarray, np.ndarray]:
    """Of the columns, in float64, with no copy of the whole."""
    means, squares = share.mean(x.mean(axis=0, dtype=float)), np.zeros(x.shape[1])
    for rows in row_blocks(len(x), 2 * x.shape[1] or 1):
        centred = x[rows] - means
        squares += np.einsum("ij,ij->j", centred, centred)
    return share.sum(squares) / share.total, means
