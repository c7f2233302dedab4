"""All that a graph knows of a node as one matrix, with each block weighed by its evidence.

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

from crgnn.features.graph_statistics import FeatureStatistics, moments_of
from crgnn.features.measurements import soft_bins
from crgnn.features.shapes import check_shape
from crgnn.features.structural import WIDTH, favouring_the_coarse
from crgnn.graph import Graph
from crgnn.graph.topology import Topology
from crgnn.ops.buffers import empty
from crgnn.ops.series import product
from crgnn.recipe import Recipe
from crgnn.runtime.residence import (
    NodeMatrix,
    into,
    node_matrix,
    resting_matrix,
    rows_on,
    tensor_of,
)
from crgnn.runtime.row_blocks import row_blocks, sampled_rows
from crgnn.runtime.row_partition import RowPartition
from crgnn.runtime.run import Run

# Chosen on validation nodes.
_FULL_WORTH = 0.35  # A part has its whole length from here.
# Columns that nothing speaks for may still be what the user is after. A few cost little if not.
_LEAST_WORTH, _WORTH_OF_A_FEW = 0.02, 0.05
_UNRELATED_ROOM = 0.04
_TYPED_ROOM, _NEARLY_ALL = 0.4, 0.99
_GAIN_WITHOUT_HOMOPHILY = 0.3
_LEAST_CERTAINTY = 0.01
_NEGLIGIBLE = 0.02  # A part with less of the squared length is not computed.
_HOP_COMPONENTS, _HOPS = 16, 3
_DEGREE_BINS, _DEGREE_HOPS = 6, (1, 0.7, 0.5)
_ROLE_WIDTH = (1 + _DEGREE_BINS) * len(_DEGREE_HOPS)
_EDGES, _FULL_COHESION, _LEAST_FOR_DEGREES = 2.0, 0.92, 0.015
_RIVAL_OWN, _RIVAL_HOPS, _TYPED_EDGES = 0.8, 8, 0.7
_SAMPLED_ROWS = 1 << 14
_MUCH, _SOME = 0.3, 0.05
_PARTS = {
    "encoder": "the encoder",
    "own": "a node's own columns",
    "hops": "its neighbours' columns",
    "position": "its position",
    "role": "degrees",
}


@dataclass(frozen=True)
class BlockWeights:
    """The squared lengths of the blocks, before a vector is scaled to length 1."""

    encoder: float
    own: float
    hops: float
    position: float
    role: float
    columns_read: float  # The share of the encoder's input that is columns, not position.
    free: float = 0.0  # The largest share of the encoder's weight that free vectors may take.

    @classmethod
    def by_evidence(
        cls,
        columns: FeatureStatistics | None,
        cohesion: float | None,
        inequality: float,
        recipe: Recipe,
        typed: bool,
    ) -> Self:
        """The `cohesion` is None if it was not measured."""
        room = room_for_edges(columns)
        position = _unless_negligible(
            room * (1 if cohesion is None else cohesion) * bool(recipe.position_weight)
        )
        position = position if columns else 1
        own = hops = followed = 0.0
        if columns:
            least = _LEAST_WORTH + _WORTH_OF_A_FEW * (1 - columns.breadth) ** 4
            own = min(max(columns.worth, least) / _FULL_WORTH, 1)
            followed = columns.homophily * columns.breadth**2
            # Smoothing serves many columns that follow the edges, and blurs the others.
            hops = (1 - columns.homophily) ** 3 * (1 - columns.breadth)
            hops *= max(columns.certainty, _LEAST_CERTAINTY)
        # No column says which director a film has, so with types position always has some room.
        appended = max(position, _TYPED_ROOM * typed)
        read = max(followed / (followed + position), 1e-4) if position else 1
        self = cls(
            encoder=max(min((followed + position) / _FULL_WORTH, 1) ** 2, _NEGLIGIBLE * own),
            own=own * recipe.own_weight**2,
            hops=own * _unless_negligible(hops * recipe.hop_weight**2),
            position=appended * recipe.position_weight**2,
            role=_unless_negligible(room * (inequality**2 * recipe.role_weight) ** 2),
            columns_read=min(read, _NEARLY_ALL) if appended else read,
        )
        if not recipe.hidden_edges:
            return self
        if typed:  # No column says who bought what, and the popularity tells the degree.
            self = replace(self, encoder=max(self.encoder, _TYPED_EDGES), role=0.0)
        return self._beside_free_vectors(cohesion, inequality, recipe.balance)

    def _beside_free_vectors(
        self, cohesion: float | None, inequality: float, balance: float
    ) -> Self:
        """Free vectors find neighbours. To a classifier they are noise, unless classes cohere.

        Where hidden edges show no communities, position and degrees take their place. Elsewhere
        a classifier finds the few columns of degrees at a weight that a cosine ignores.
        """
        cohesive = 1.0 if cohesion is None else min(cohesion / _FULL_COHESION, 1) ** 4
        # Where degrees differ, a few neighbours' mean is far noisier than a hub's.
        hops, edges = _unless_negligible(self.hops * (1 - inequality) ** 4), self.encoder * balance
        rivals = _RIVAL_OWN * self.own + _RIVAL_HOPS * hops + 1e-9
        return replace(
            self,
            encoder=_EDGES * edges,
            hops=hops,
            position=_unless_negligible(self.position * (1 - cohesive)),
            role=min(self.role, 1) * (_LEAST_FOR_DEGREES + (1 - cohesive) ** 2),
            free=cohesive * min(edges / rivals, 1),
        )

    def in_words(self, of_the_encoder: dict[str, float] | None = None) -> str:
        """An encoder may name its own parts, with their weights."""
        sizes = {words: getattr(self, name) for name, words in _PARTS.items()}
        if of_the_encoder:
            sizes = of_the_encoder | {w: s for w, s in sizes.items() if w != _PARTS["encoder"]}
        total = sum(sizes.values())
        parts = [f"{words} {size / total:.0%}" for words, size in sizes.items() if size]
        return f"weights in the vectors: {', '.join(parts)}"

    def context_width(self, components: int, hops: int) -> int:
        by_hop = hops * min(components, _HOP_COMPONENTS)
        return by_hop * bool(self.hops) + _ROLE_WIDTH * bool(self.role)


def findings(columns: FeatureStatistics | None, cohesion: float | None) -> list[str]:
    """The `cohesion` is None if it was not measured."""
    lines = []
    if columns:
        amount = columns.homophily
        said = "much" if amount >= _MUCH else "something" if amount >= _SOME else "little"
        lines.append(
            f"the columns say {said} about the edges (feature homophily {amount:.2f} of 1)"
        )
        if amount < _SOME and columns.redundancy < _MUCH:
            lines.append("the columns say little about each other")
    if cohesion is not None:
        said = "form communities" if cohesion >= _MUCH else "form hardly any communities"
        lines.append(f"the edges {said} (cohesion {cohesion:.2f} of 1)")
    return lines


def room_for_edges(columns: FeatureStatistics | None) -> float:
    """What the columns leave to position and degree.

    Rich columns that ignore the edges leave a little, since either may hold the classes.
    """
    if columns is None:
        return 1
    unrelated = _UNRELATED_ROOM * (1 - columns.homophily) ** 16
    # However well one column follows the edges, it tells only one thing about them.
    explained = max(columns.homophily * columns.breadth**0.4, columns.redundancy * columns.breadth)
    return _unless_negligible(max((1 - explained) ** 6, unrelated, columns.brevity**2))


def _unless_negligible(share: float) -> float:
    return float(share) if share >= _NEGLIGIBLE else 0.0


@dataclass(frozen=True, eq=False)
class Concatenation:
    weights: BlockWeights
    findings: list[str]
    weight_unit: float | None  # The median weight of an edge, if they differed from 1.
    highest_degree: int
    # A row each for the components: their gains, and how much they are smoothed.
    per_component: Tensor
    context: Tensor  # A row each for its columns: their means and gains.
    hops: int
    # With types, the encoder leans on the position's coarsest directions. With one type that
    # gained nothing.
    coarse_first: bool

    def __post_init__(self) -> None:
        check_shape("per_component", self.per_component, 2, None)
        check_shape("context", self.context, 2, self.context_width)

    @classmethod
    def fit(
        cls,
        graph: Graph,
        weights: BlockWeights,
        columns: FeatureStatistics | None,
        components: NodeMatrix | None,
        findings: list[str],
        weight_unit: float | None,
    ) -> tuple[Self, Tensor]:
        """With the graph's `context_of`."""
        per_component = np.empty((2, 0))
        if columns:
            gains = (np.abs(columns.homophilies) + _GAIN_WITHOUT_HOMOPHILY) ** columns.breadth
            # With no neighbours to average it out, the later components' noise must count for less.
            gains *= columns.variances ** (columns.breadth * (1 - columns.homophily) ** 4 / 2)
            gains *= (weights.columns_read / np.average(gains**2, weights=columns.variances)) ** 0.5
            per_component = np.stack([gains, columns.homophilies.clip(0) * columns.breadth])
        highest = int(np.diff(graph.topology.undirected.indptr).max())
        context = _context(graph, components, weights, _HOPS, highest)
        means, variances = moments_of(context, graph.topology.partition)
        gains = np.empty(0)
        if weights.hops and columns:  # Each hop of a component varies as much as the component.
            own = np.tile(columns.variances[:_HOP_COMPONENTS] / columns.variances.sum(), _HOPS)
            gains = np.sqrt(weights.hops / _HOPS * own / (variances[: len(own)] + 1e-12))
        if weights.role:  # The logarithm of the degree varies as much as its bins together.
            spreads = variances[len(gains) :].reshape(len(_DEGREE_HOPS), -1)
            spreads[:, 1:] = spreads[:, 1:].sum(axis=1, keepdims=True)
            hops = np.square(_DEGREE_HOPS)[:, None]
            role = np.sqrt(weights.role * hops / hops.sum() / 2 / (spreads + 1e-12))
            gains = np.concatenate([gains, role.ravel()])
        scaling = torch.tensor(np.stack([means, gains]), dtype=torch.float32)
        tensors = torch.tensor(per_component, dtype=torch.float32), scaling
        self = cls(
            weights, findings, weight_unit, highest, *tensors, _HOPS, graph.node_types.several
        )
        return graph.topology.partition.agreed(self), context

    @property
    def position_width(self) -> int:
        return WIDTH * (self.weights.columns_read < 1)

    @property
    def component_width(self) -> int:
        return self.per_component.shape[1]

    @property
    def context_width(self) -> int:
        return self.weights.context_width(self.component_width, self.hops)

    @property
    def width(self) -> int:
        return self.position_width + self.component_width + self.context_width

    def read(self, recipe: Recipe) -> int:
        """How many of the first columns the encoder reads."""
        return self.position_width + min(self.component_width, recipe.components)

    def outputs(self, variances: np.ndarray, room: int) -> tuple[list[int], list[int], list[float]]:
        """The columns that vary most once they are weighed: components, others, and their gains."""
        weights, start = self.weights, self.position_width
        gains, own = np.ones(len(variances)), slice(start, start + self.component_width)
        gains[:start] = weights.position**0.5 / self.position_gains
        gains[own] = (weights.own / (weights.columns_read or 1)) ** 0.5
        ranked = np.argsort(-variances * gains**2, kind="stable")
        chosen = np.sort(ranked[gains[ranked] > 0][:room])
        plain = chosen[(chosen < own.start) | (chosen >= own.stop)]
        leading = range(start, start + len(chosen) - len(plain))
        return list(leading), plain.tolist(), gains[plain].tolist()

    def apply(
        self, positions: Tensor, components: NodeMatrix | None, context: Tensor, run: Run
    ) -> NodeMatrix:
        """It may overwrite the components."""
        if components is not None and self.width == self.component_width:
            out = components
        else:
            out = node_matrix(run, len(context), self.width)
        device = tensor_of(out).device  # Every device rounds these steps alike.
        given = [part for part in (positions, components, context) if part is not None]
        gains = [torch.from_numpy(self.position_gains), self.per_component[0], self.context[1]]
        factors, means = torch.cat(gains).to(device), self.context[0].to(device)
        for rows in row_blocks(*out.shape):
            block = torch.cat([rows_on(device, part, rows) for part in given], dim=1)
            block[:, self.width - self.context_width :] -= means
            into(out[rows], device, torch.mul, block, factors)
        return out

    @property
    def position_gains(self) -> np.ndarray:
        gains = favouring_the_coarse() if self.coarse_first else np.ones(WIDTH, np.float32)
        gains *= np.float32((1 - self.weights.columns_read) / float(np.square(gains).mean())) ** 0.5
        return gains[: self.position_width]

    def context_of(self, graph: Graph, components: NodeMatrix | None) -> Tensor:
        """Before it is centred and scaled."""
        return _context(graph, components, self.weights, self.hops, self.highest_degree)


def column_variances(x: NodeMatrix, partition: RowPartition) -> np.ndarray:
    sampled = sampled_rows(partition.total, _SAMPLED_ROWS)
    return moments_of(rows_on(partition.run.device, partition.view(x), sampled)).variances


def _context(
    graph: Graph, components: NodeMatrix | None, weights: BlockWeights, hops: int, highest: int
) -> Tensor:
    topology, parts = graph.topology, list[Iterator[Tensor]]()
    width = weights.context_width(0 if components is None else components.shape[1], hops)
    out = resting_matrix(graph.run, topology.partition.size, width)
    if weights.hops and components is not None:
        leading = tensor_of(components[:, :_HOP_COMPONENTS])
        parts.append(islice(_hop_by_hop(topology, leading, hops), 1, None))
    if weights.role:
        degrees = np.diff(topology.undirected.indptr)[topology.partition.own, None]
        sizes = np.log1p(degrees, dtype=np.float32) / np.float32(np.log1p(highest))
        own = resting_matrix(graph.run, len(sizes), 1 + _DEGREE_BINS)
        for rows in row_blocks(*own.shape):
            size = rows_on(graph.device, sizes, rows)
            own[rows] = torch.cat([size, soft_bins(size, _DEGREE_BINS)], dim=1)
        parts.append(_hop_by_hop(topology.without_directions(), own, len(_DEGREE_HOPS) - 1))
    start = 0
    for part in chain(*parts):
        out[:, start : (start := start + part.shape[1])] = part
    return out


def _hop_by_hop(topology: Topology, values: Tensor, hops: int) -> Iterator[Tensor]:
    """The values, the mean of the neighbours' without the node itself, the mean of that, ..."""
    sums, device = topology.degrees()[topology.partition.own, None].clip(1e-30), topology.device
    matrix, totals = topology.operator(), torch.tensor(sums, dtype=torch.float32).to(device)
    yield (found := empty(totals, values.shape).copy_(values))
    for _ in range(hops):
        yield (found := product(matrix, found).div_(totals))
