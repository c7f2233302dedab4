"""From the encoder's output to the vectors that the user gets."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from crgnn import ops
from crgnn.features.blend import Blend
from crgnn.graph import Graph
from crgnn.inference.panels import Panels, row_blocks
from crgnn.inference.passes import Inference
from crgnn.inference.trust import trust_in_edges
from crgnn.ops import SparseMatrix
from crgnn.recipe import Recipe
from crgnn.runtime import memory, scratch
from crgnn.runtime.devices import running_on

_SAMPLED_ROWS = 1 << 14


@dataclass
class Vectors:
    """The result, put together a slice of rows at a time, so that it can stream to a file."""

    embedded: Panels
    own: Panels | None
    own_weight: float
    unit: bool
    plain: Panels | None = None  # Columns that are appended as they are.
    encoder_weight: float = 1

    @property
    def shape(self) -> tuple[int, int]:
        parts = filter(None, (self.embedded, self.own, self.plain))
        return self.embedded.nodes, sum(part.width for part in parts)

    def __getitem__(self, rows: slice) -> np.ndarray:
        z = self.embedded.rows(rows)
        parts = [normalize(self.own.rows(rows)).mul_(self.own_weight)] if self.own else []
        parts += [self.plain.rows(rows)] if self.plain else []
        if parts:
            z = torch.cat([normalize(z).mul_(self.encoder_weight), *parts], dim=1)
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

    own_features: int  # This many outputs follow the encoder's: first principal components,
    own_trust: tuple[float, ...]  # smoothed with Â scaled by this in each column,
    own_weight: float  # and together this long.
    own_start: int = 0  # The place of the first among the prepared features.
    plain_columns: tuple[int, ...] = ()  # The last outputs are these prepared features,
    plain_gains: tuple[float, ...] = ()  # times these.
    encoder_weight: float = 1.0

    @classmethod
    def of_blend(cls, prepared: Graph, recipe: Recipe, blend: Blend) -> Self:
        """The columns that vary most once they are weighed get the room beside the encoder's."""
        x, shares, start = np.asarray(prepared.features), blend.shares, blend.position_width
        variances = x[:: -(-len(x) // _SAMPLED_ROWS)].var(axis=0, dtype=float)
        gains, own = np.ones(blend.width), slice(start, start + blend.component_width)
        gains[:start] = shares.position**0.5 / blend.position_gains
        gains[own] = (shares.own / (shares.columns_read or 1)) ** 0.5
        ranked = np.argsort(-variances * gains**2, kind="stable")
        chosen = np.sort(ranked[gains[ranked] > 0][: recipe.own_features])
        plain = chosen[(chosen < own.start) | (chosen >= own.stop)]
        trust = blend.per_component[1, : len(chosen) - len(plain)]
        smoothed = tuple(trust.tolist()), shares.own**0.5, start
        appended = tuple(plain.tolist()), tuple(gains[plain].tolist())
        return cls(len(chosen), *smoothed, *appended, shares.encoder**0.5)

    @classmethod
    def fit(cls, prepared: Graph, recipe: Recipe, blend: Blend | None) -> Self:
        if blend:
            return cls.of_blend(prepared, recipe, blend)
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
            if smoothed := self.own_features - len(self.plain_columns):
                x = np.asarray(graph.features)[:, self.own_start :]
                trust = z.parts[0].new_tensor(self.own_trust).expand(smoothed).to(z.device)

                def smoothed_own(columns: slice) -> Tensor:
                    panel = torch.tensor(x[:, columns], device=z.device)
                    return _smoothed(panel, adjacency, recipe.own_smoothing, trust[columns])

                own = z.like(smoothed, smoothed_own)

            def plain_columns(columns: slice) -> Tensor:
                panel = np.asarray(graph.features)[:, list(self.plain_columns[columns])]
                gains = np.array(self.plain_gains[columns], np.float32)
                return torch.tensor(panel * gains, device=z.device)

            plain = z.like(len(self.plain_columns), plain_columns) if self.plain_columns else None
        return Vectors(z, own, self.own_weight, recipe.unit_output, plain, self.encoder_weight)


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
