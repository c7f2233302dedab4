"""Retraining in an earlier space: a linear map from the new vectors to the earlier ones."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from crgnn.graph import Graph
from crgnn.inference.column_blocks import ByRows
from crgnn.inference.origins import Origin
from crgnn.inference.vectors import Part, Vectors
from crgnn.io.vector_files import VectorFile
from crgnn.runtime.row_blocks import row_blocks, sampled_rows
from crgnn.runtime.workers import in_contact
from crgnn.wording import counted, option, quoted

_MOST_ANCHORS, _FEWEST_ANCHORS = 1 << 16, 50
# Times the mean square of the new vectors' columns. With less, each retraining shrinks whatever
# depends on the seed, and after a few the nearest vectors are much worse.
_RIDGE = 0.3
_LEAST_EXPLAINED = 0.05  # Of the variance of held-out anchors. Unrelated vectors give 0 or less.
_MOST_ORIGINS = 4  # Or a record would grow with every retraining.
_MUCH_CHANGED = 0.2


@dataclass(frozen=True, eq=False)
class Anchors:
    """A sample of the graph's nodes that have earlier vectors. Every worker has all of it."""

    nodes: np.ndarray  # In rising order.
    vectors: np.ndarray
    shared: int  # How many nodes have one.
    origins: list[Origin | None]

    @classmethod
    def of_file(cls, file: VectorFile, graph: Graph, origins: list[Origin | None]) -> Self:
        types = graph.node_types
        rows = file.places(graph.ids, types.of_nodes if types.several else None)
        shared = np.flatnonzero(rows >= 0)
        if len(shared) < min(_FEWEST_ANCHORS, graph.num_nodes / 2):
            theirs = f"; theirs are such as {quoted(file.ids[0].as_py())}" if len(file.ids) else ""
            raise ValueError(
                f"the earlier vectors have the ids of only {len(shared)} of the graph's "
                f"{counted(graph.num_nodes, 'node')}, which is too few to align by{theirs}"
            )
        nodes = _sampled(shared, graph)
        return cls(nodes, file.values[rows[nodes]], len(shared), origins)

    @classmethod
    def of_vectors(cls, z: Vectors, graph: Graph, origins: list[Origin | None]) -> Self:
        """Those that an earlier model gives this graph."""
        nodes = _sampled(np.arange(graph.num_nodes), graph)
        return cls(nodes, _rows_of(z, nodes), graph.num_nodes, origins)

    def width(self, dim: int | None) -> int:
        """That which the new vectors must have."""
        if dim not in (None, width := self.vectors.shape[1]):
            raise ValueError(
                f"the earlier vectors have {counted(width, 'column')}, and aligned ones must too: "
                f"leave out {option('dim', dim)}"
            )
        return width


@dataclass(frozen=True, eq=False)
class Alignment:
    """The last step of a model that was trained with `align_to`."""

    matrix: Tensor
    unit: bool  # Whether the earlier vectors had length 1.
    shared: int
    median_cosine: float  # Between an anchor's earlier and its aligned vector,
    low_cosine: float  # and what a tenth of them fall below.
    origins: list[Origin | None]  # The map was fitted to vectors that saw these.

    @classmethod
    def fit(cls, z: Vectors, anchors: Anchors) -> Self:
        x, y = (torch.tensor(own) for own in (_rows_of(z, anchors.nodes), anchors.vectors))
        if len(x) >= _FEWEST_ANCHORS:
            _check_related(x, y)
        matrix, lengths = z.partition.agreed(_best_map(x, y)), y.norm(dim=1)
        unit = bool(((lengths - 1).abs() < 0.01)[lengths > 0].all()) and y.shape[1] > 1
        cosines = torch.cosine_similarity(x @ matrix, y)[lengths > 0]
        median, low = np.quantile(cosines.numpy(), [0.5, 0.1]).tolist()
        return cls(matrix, unit, anchors.shared, median, low, anchors.origins[:_MOST_ORIGINS])

    def apply(self, z: Vectors) -> Vectors:
        matrix = self.matrix.to(z.device)
        mapped = ByRows(*z.shape, lambda rows: torch.from_numpy(z[rows]).to(z.device) @ matrix)
        return replace(z, parts=[Part(mapped)], unit=self.unit, origins=z.origins + self.origins)

    def __str__(self) -> str:
        return (
            f"aligned by {counted(self.shared, 'node')}: their cosine with their earlier vectors "
            f"has a median of {self.median_cosine:.3f}, and is below {self.low_cosine:.3f} for a "
            "tenth of them"
        )


def changed_share(trained_on: Origin | None, embedded: Origin | None) -> float | None:
    """Of the edges that either graph has, the share that the other lacks. None if not recorded."""
    if not (trained_on and embedded) or trained_on.shares_ids != embedded.shares_ids:
        return None
    limit = min(trained_on.limit, embedded.limit)
    old, new = (own.edges[own.edges <= limit] for own in (trained_on, embedded))
    return len(np.setxor1d(old, new)) / max(len(np.union1d(old, new)), 1)


def retraining_advice(share: float | None) -> str | None:
    if share is None or share < _MUCH_CHANGED:
        return None
    return (
        f"{share:.0%} of the edges are new or gone since the model was trained: train again. To "
        f"stay in its space, embed with {option('align_to')}"
    )


def _sampled(nodes: np.ndarray, graph: Graph) -> np.ndarray:
    """As many of each type as it has, up to an equal share: a small type may have the labels."""
    kinds = graph.node_types.numbers[nodes]
    groups = [nodes[kinds == kind] for kind in np.unique(kinds)]
    most = _MOST_ANCHORS // len(groups)
    return np.sort(np.concatenate([own[sampled_rows(len(own), most)] for own in groups]))


def _rows_of(z: Vectors, nodes: np.ndarray) -> np.ndarray:
    own, parts = z.partition.among(nodes)[1], []
    with in_contact():
        for rows in row_blocks(*z.shape):
            first, last = own.searchsorted([rows.start, rows.stop])
            parts.append(z[rows][own[first:last] - rows.start])
        if z.partition.is_spread:
            parts = z.partition.workers.of_each(np.concatenate(parts))
    return np.concatenate(parts)


def _best_map(x: Tensor, y: Tensor) -> Tensor:
    """Least squares, with a ridge that pulls towards the best rotation and not towards zero.

    A rotation alone cannot undo what another seed stretches differently, and costs a classifier
    several points. Least squares alone would drop every direction that the anchors do not span.
    """
    gram, cross = (x.T @ x).double(), (x.T @ y).double()
    left, _, right = torch.linalg.svd(cross)
    rotation = left @ right * (y.norm() / x.norm())
    ridge = _RIDGE * gram.diagonal().mean()
    gram.diagonal().add_(ridge)
    return torch.linalg.solve(gram, cross + ridge * rotation).float().contiguous()


def _check_related(x: Tensor, y: Tensor) -> None:
    """A map to unrelated vectors would collapse the new ones to their mean."""
    held = torch.zeros(len(x), dtype=torch.bool)
    held[sampled_rows(len(x), len(x) // 5)] = True
    errors = x[held] @ _best_map(x[~held], y[~held]) - y[held]
    if not errors.norm() ** 2 < (1 - _LEAST_EXPLAINED) * (y[held] - y.mean(dim=0)).norm() ** 2:
        raise ValueError(
            "the earlier vectors have nothing in common with the new ones, so their ids may stand "
            f"for other nodes: check the ids, or leave out {option('align_to')}"
        )
