"""From the encoder's output to the vectors that the user gets."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from crgnn import ops
from crgnn.graph import Graph
from crgnn.inference.panels import Panels, row_blocks
from crgnn.inference.passes import Inference
from crgnn.inference.trust import trust_in_edges
from crgnn.ops import SparseMatrix
from crgnn.recipe import Recipe
from crgnn.runtime import memory, scratch
from crgnn.runtime.devices import running_on


@dataclass
class Vectors:
    """The result, put together a slice of rows at a time, so that it can stream to a file."""

    embedded: Panels
    own: Panels | None
    own_weight: float
    unit: bool

    @property
    def shape(self) -> tuple[int, int]:
        return self.embedded.nodes, self.embedded.width + (self.own.width if self.own else 0)

    def __getitem__(self, rows: slice) -> np.ndarray:
        z = self.embedded.rows(rows)
        if self.own:
            own = normalize(self.own.rows(rows)).mul_(self.own_weight)
            z = torch.cat([normalize(z), own], dim=1)
        # One column would keep only its sign.
        return (normalize(z) if self.unit and z.shape[1] > 1 else z).cpu().numpy()

    def whole(self) -> np.ndarray:
        """In a nameless file, if it would take more than half of the free memory."""
        size = 4 * self.shape[0] * self.shape[1]
        fits = size <= scratch.LARGEST_IN_MEMORY or 2 * size <= memory.available_bytes()
        z = np.empty(self.shape, np.float32) if fits else scratch.in_a_file(*self.shape)
        for rows in row_blocks(*self.shape):
            z[rows] = self[rows]
        return z


@dataclass(frozen=True)
class ReadOut:
    """What is fitted to a graph of the recipe's smoothing and own part."""

    own_features: int  # The last of the outputs are this many principal components,
    own_trust: tuple[float, ...]  # smoothed with Â scaled by this in each column,
    own_weight: float  # and this many times as long as the encoder's part.

    @classmethod
    def fit(cls, prepared: Graph, recipe: Recipe) -> Self:
        if not recipe.components:
            return cls(recipe.own_features, (1,), recipe.own_weight)
        trust, gain = trust_in_edges(prepared, recipe.own_features)
        return cls(len(trust), tuple(trust.tolist()), recipe.own_weight * gain)

    def apply(self, inference: Inference, recipe: Recipe, just_fitted: bool = True) -> Vectors:
        with running_on(inference.device):
            z, graph, own = inference.panels(), inference.graph, None
            if recipe.smoothing != (1,) or recipe.components:
                adjacency = graph.adjacency.to(z.device)
                unit = recipe.components and z.width > 1
                norms = z.norms().clamp_(min=1e-12)[:, None] if unit else 1
                z.update(lambda panel: _smoothed(panel / norms, adjacency, recipe.smoothing))
            _check(z, rate_matters=just_fitted and recipe.epochs > 0)
            if self.own_features:
                x, trust = np.asarray(graph.features), z.parts[0].new_tensor(self.own_trust)
                trust = trust.expand(self.own_features).to(z.device)

                def smoothed_own(columns: slice) -> Tensor:
                    panel = torch.tensor(x[:, columns], device=z.device)
                    return _smoothed(panel, adjacency, recipe.own_smoothing, trust[columns])

                own = z.like(self.own_features, smoothed_own)
        return Vectors(z, own, self.own_weight, recipe.unit_output)


def _smoothed(
    z: Tensor, adjacency: SparseMatrix, weights: tuple[float, ...], trust: Tensor | None = None
) -> Tensor:
    """Σ weights[k] Â^k z trust^k, with one trust for each column."""
    total = z if weights[-1] == 1 and trust is None else weights[-1] * z
    for weight in reversed(weights[:-1]):
        total = ops.spmm(adjacency, total if trust is None else total.mul_(trust))
        total.add_(z, alpha=weight)
    return total


def _check(z: Panels, rate_matters: bool) -> None:
    rate = "lower the learning rate, or " * rate_matters
    if not all(block.isfinite().all() for block in z.blocks()):
        raise FloatingPointError(f"the embeddings are not finite: {rate}scale the features down")
    if z.nodes > 1 and z.width > 1 and _collapsed(z):
        warnings.warn(
            "the embeddings have collapsed to one direction and tell the nodes apart by length "
            f"at most: {rate}check that the features differ between nodes",
            RuntimeWarning,
            stacklevel=6,
        )


def _collapsed(z: Panels) -> bool:
    """Whether all rows that are not zero point the same way, to within about a degree."""
    direction = None
    for block in z.blocks():
        norms = block.norm(dim=1)
        unit = block[norms > 0] / norms[norms > 0, None]
        if len(unit):
            direction = unit[0] if direction is None else direction
            if not (unit @ direction > 0.9999).all():
                return False
    return True
