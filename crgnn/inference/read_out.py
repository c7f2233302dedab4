"""From the encoder's output to the vectors that the user gets."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from crgnn.features.blend import Blend
from crgnn.graph import Graph
from crgnn.inference.panels import ByRows, Panels, blocks_of, empty_panel
from crgnn.inference.passes import Inference, room_for
from crgnn.inference.smoothing import fits_float16, smoothed_along, smoothed_whole
from crgnn.inference.trust import trust_in_edges
from crgnn.inference.vectors import Part, Vectors
from crgnn.ops.series import power_series
from crgnn.recipe import Recipe
from crgnn.runtime.blocks import sampled_rows
from crgnn.runtime.devices import running_on
from crgnn.runtime.progress import Progress

_SAMPLED_ROWS = 1 << 14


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
        x = prepared.topology.share.view(x)
        variances = x[sampled_rows(len(x), _SAMPLED_ROWS)].var(axis=0, dtype=float)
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

    def apply(
        self, inference: Inference, recipe: Recipe, basis: Tensor | None, just_fitted: bool = True
    ) -> Vectors:
        """With a `basis`, the encoder's output is smoothed along those directions alone.

        Everything is then smoothed in float16, since memory sets the pace of a large product.
        """
        z: ByRows | Panels
        half = basis is not None and fits_float16(inference.graph)
        with running_on(inference.device), room_for(inference.graph):
            if basis is None:
                z = stored = smoothed_whole(inference, recipe)
            else:
                z, stored = smoothed_along(basis, inference, recipe, half)
            _check(z, stored, rate_matters=just_fitted and recipe.epochs > 0)
            parts = [Part(z, self.encoder_weight if self.own_features else None)]
            if self.own_features > len(self.plain_columns):
                parts.append(Part(self._own(inference, recipe, half), self.own_weight))
            if self.plain_columns:
                parts.append(Part(self._plain(inference)))
        return Vectors(parts, recipe.unit_output, inference.device, inference.graph.topology.share)

    def _own(self, inference: Inference, recipe: Recipe, half: bool) -> Panels:
        graph, device, weights = inference.graph, inference.device, recipe.own_smoothing
        width = self.own_features - len(self.plain_columns)
        x, adjacency = np.asarray(graph.features)[:, self.own_start :], graph.adjacency.to(device)
        trust = torch.tensor(self.own_trust, dtype=torch.float32, device=device).expand(width)
        progress = Progress("smoothing the columns", width * (len(weights) - 1))

        def smoothed(columns: slice) -> Tensor:
            count = columns.stop - columns.start
            panel = empty_panel(trust, len(x), count, half)
            with warnings.catch_warnings(action="ignore"):  # A mapped file is read-only.
                panel[:, :count] = torch.from_numpy(x[:, columns])
            scales = torch.nn.functional.pad(trust[columns], (0, panel.shape[1] - count))
            advance = partial(progress.advance, count)
            return power_series(adjacency, panel, weights, scales, advance)[:, :count]

        return inference.build(width, smoothed, half)

    def _plain(self, inference: Inference) -> ByRows:
        x, device = np.asarray(inference.graph.features), inference.device
        gains = torch.tensor(self.plain_gains, dtype=torch.float32, device=device)

        def scaled(rows: slice) -> Tensor:
            return torch.from_numpy(x[rows].take(self.plain_columns, axis=1)).to(device).mul_(gains)

        return ByRows(len(x), len(gains), scaled)


def _check(z: ByRows | Panels, stored: Panels, rate_matters: bool) -> None:
    rate = "lower the learning rate, or " * rate_matters
    if not all(end.isfinite() for part in stored.parts if len(part) for end in part.aminmax()):
        raise FloatingPointError(f"the embeddings are not finite: {rate}scale the features down")
    if z.nodes > 1 and z.width > 1 and _collapsed(z):
        warnings.warn(
            "the embeddings have collapsed to one direction and tell the nodes apart by length "
            f"at most: {rate}check that the features differ between nodes",
            RuntimeWarning,
            stacklevel=6,
        )


def _collapsed(z: ByRows | Panels) -> bool:
    """Whether all rows that are not zero point the same way, to within about a degree."""
    direction = None
    for block in blocks_of(z):
        norms = block.norm(dim=1)
        unit = block[norms > 0] / norms[norms > 0, None]
        if len(unit):
            direction = unit[0] if direction is None else direction
            if not (unit @ direction > 0.9999).all():
                return False
    return True
