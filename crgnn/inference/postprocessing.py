"""From a GCN's output to the vectors that the user gets."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from crgnn.features.concatenation import Concatenation, column_variances
from crgnn.graph import Graph
from crgnn.inference.column_blocks import ByRows, ColumnBlocks, empty_column_block, row_blocks_of
from crgnn.inference.passes import Inference
from crgnn.inference.smoothing import smoothed_along, smoothed_whole
from crgnn.inference.vectors import Part, Vectors
from crgnn.ops.series import power_series
from crgnn.recipe import Recipe
from crgnn.runtime.progress import Progress


@dataclass(frozen=True)
class PostProcessing:
    """The encoder's output is smoothed, and some of the prepared features follow it."""

    own_homophilies: tuple[float, ...] = ()  # Principal components, with Â scaled by one each,
    own_weight: float = 1.0  # and together this long.
    own_start: int = 0  # The place of the first among the prepared features.
    plain_columns: tuple[int, ...] = ()  # The last outputs are these prepared features,
    plain_gains: tuple[float, ...] = ()  # times these.
    encoder_weight: float = 1.0

    @classmethod
    def fit(cls, prepared: Graph, recipe: Recipe, joined: Concatenation | None) -> Self:
        """The columns that vary most once they are weighed get the room beside the encoder's."""
        if joined is None:
            return cls()
        variances = column_variances(np.asarray(prepared.features), prepared.topology.partition)
        own, plain, gains = joined.outputs(variances, recipe.own_features)
        homophilies, weights = tuple(joined.per_component[1, : len(own)].tolist()), joined.weights
        appended = tuple(plain), tuple(gains), weights.encoder**0.5
        return cls(homophilies, weights.own**0.5, joined.position_width, *appended)

    @property
    def width(self) -> int:
        """Of what follows the encoder's output."""
        return len(self.own_homophilies) + len(self.plain_columns)

    def check_fits(self, recipe: Recipe, features: int) -> None:
        fits = self.width == recipe.own_features < recipe.dim
        fits &= 0 <= self.own_start <= features - len(self.own_homophilies)
        fits &= len(self.plain_columns) == len(self.plain_gains)
        if not fits or not all(0 <= at < features for at in self.plain_columns):
            raise ValueError("'postprocessing' does not fit 'own_features' and the features")

    def apply(
        self, inference: Inference, recipe: Recipe, basis: Tensor | None, just_fitted: bool = True
    ) -> Vectors:
        """With a `basis`, the encoder's output is smoothed along those directions alone.

        Everything is then smoothed in float16, since memory sets the pace of a large product.
        """
        z: ByRows | ColumnBlocks
        half = basis is not None and inference.graph.topology.fits_float16
        with inference.run.computing():
            if basis is None:
                z = stored = smoothed_whole(inference, recipe)
            else:
                z, stored = smoothed_along(basis, inference, recipe, half)
            _check(z, stored, rate_matters=just_fitted and recipe.epochs > 0)
            parts = [Part(z, self.encoder_weight if self.width else None)]
            if self.own_homophilies:
                parts.append(Part(self._own(inference, recipe, half), self.own_weight))
            if self.plain_columns:
                parts.append(Part(self._plain(inference)))
        return Vectors(
            parts, recipe.unit_output, inference.device, inference.graph.topology.partition
        )

    def _own(self, inference: Inference, recipe: Recipe, half: bool) -> ColumnBlocks:
        graph, device, weights = inference.graph, inference.device, recipe.own_smoothing
        width = len(self.own_homophilies)
        x, adjacency = np.asarray(graph.features)[:, self.own_start :], graph.adjacency.to(device)
        homophilies = torch.tensor(self.own_homophilies, dtype=torch.float32, device=device)
        progress = Progress("smoothing the columns", width * (len(weights) - 1))

        def smoothed(columns: slice) -> Tensor:
            count = columns.stop - columns.start
            block = empty_column_block(homophilies, len(x), count, half)
            with warnings.catch_warnings(action="ignore"):  # A mapped file is read-only.
                block[:, :count] = torch.from_numpy(x[:, columns])
            scales = torch.nn.functional.pad(homophilies[columns], (0, block.shape[1] - count))
            advance = partial(progress.advance, count)
            return power_series(adjacency, block, weights, scales, advance)[:, :count]

        return inference.build(width, smoothed, half)

    def _plain(self, inference: Inference) -> ByRows:
        x, device = np.asarray(inference.graph.features), inference.device
        gains = torch.tensor(self.plain_gains, dtype=torch.float32, device=device)

        def scaled(rows: slice) -> Tensor:
            return torch.from_numpy(x[rows].take(self.plain_columns, axis=1)).to(device).mul_(gains)

        return ByRows(len(x), len(gains), scaled)


def _check(z: ByRows | ColumnBlocks, stored: ColumnBlocks, rate_matters: bool) -> None:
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


def _collapsed(z: ByRows | ColumnBlocks) -> bool:
    """Whether all rows that are not zero point the same way, to within about a degree."""
    direction = None
    for block in row_blocks_of(z):
        norms = block.norm(dim=1)
        unit = block[norms > 0] / norms[norms > 0, None]
        if len(unit):
            direction = unit[0] if direction is None else direction
            if not (unit @ direction > 0.9999).all():
                return False
    return True
