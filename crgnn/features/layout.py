"""The default's input: a matrix that is as wide as the vectors, with each part in its place.

From left to right it has a node's own components, its surroundings, its free vector and its degree,
which the encoder reads, and then the columns that pass the encoder by.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from crgnn.features.concatenation import Concatenation, column_variances
from crgnn.features.free_vectors import start_free_vectors
from crgnn.features.shapes import check_shape
from crgnn.graph import Graph
from crgnn.ops.buffers import empty
from crgnn.ops.series import power_series
from crgnn.runtime.footprint import half_block_width
from crgnn.runtime.progress import Progress
from crgnn.runtime.residence import (
    NodeMatrix,
    node_matrix,
    resting_matrix,
    rows_on,
    tensor_of,
)
from crgnn.runtime.row_blocks import row_blocks

# Chosen on validation nodes and edges. The shares are of the vectors' width.
_MOST_OWN, _SHARE_OF_OWN = 192, 3 / 8
_MOST_SMOOTHED, _SHARE_OF_SMOOTHED = 64, 1 / 4
_HOPS = 12


@dataclass(frozen=True, eq=False)
class Layout:
    """Its lists name columns of the concatenation."""

    own: list[int]
    smoothed: list[int]
    free_width: int
    plain: list[int]
    plain_gains: Tensor
    centre: Tensor  # Of the smoothed columns in the training graph. It is empty until then.

    def __post_init__(self) -> None:
        check_shape("plain_gains", self.plain_gains, len(self.plain))
        if self.free_width < 1 or len(self.centre) not in (0, len(self.smoothed)):
            raise ValueError("'layout' has widths that no fit gives")

    @classmethod
    def fit(
        cls,
        graph: Graph,
        joined: Concatenation,
        x: NodeMatrix,
        positions: Tensor,
        dim: int,
        seed: int,
    ) -> tuple[Self, Tensor, NodeMatrix]:
        """With the positions and the free vectors side by side, and what `apply` makes of x."""
        partition, start = graph.topology.partition, joined.position_width
        self = partition.agreed(cls._by_variance(joined, column_variances(x, partition), dim))
        kept = tensor_of(node_matrix(graph.run, len(x), start + self.free_width, np.float16))
        kept[:, :start] = positions
        start_free_vectors(graph.topology, seed, kept[:, start:], graph.node_types.several)
        x, centre = self.apply(graph, x, kept[:, start:])
        return replace(self, centre=centre), kept, x

    @classmethod
    def _by_variance(cls, joined: Concatenation, variances: np.ndarray, dim: int) -> Self:
        """The columns that vary most get the room. The free vectors take the rest."""
        own, plain, gains = joined.outputs(variances, min(_MOST_OWN, int(_SHARE_OF_OWN * dim)))
        read = variances[: joined.position_width + joined.component_width]
        most = _MOST_SMOOTHED * (bool(joined.position_width) + bool(joined.component_width))
        smoothed = np.argsort(-read, kind="stable")[: min(most, int(_SHARE_OF_SMOOTHED * dim))]
        free_width = dim - len(own) - len(smoothed) - len(plain) - 1
        tensors = torch.tensor(gains, dtype=torch.float32), torch.empty(0, dtype=torch.float32)
        return cls(own, sorted(smoothed.tolist()), free_width, plain, *tensors)

    def check_fits(self, columns: int) -> None:
        if not all(0 <= at < columns for at in (*self.own, *self.smoothed, *self.plain)):
            raise ValueError("'layout' does not fit 'concatenation'")

    @property
    def widths(self) -> tuple[int, int, int]:
        """Of the own components, the surroundings and the free vectors."""
        return len(self.own), len(self.smoothed), self.free_width

    @property
    def read(self) -> int:
        """How many of the first columns the encoder reads."""
        return sum(self.widths) + 1

    @property
    def width(self) -> int:
        return self.read + len(self.plain)

    @property
    def free(self) -> slice:
        return slice(self.read - 1 - self.free_width, self.read - 1)

    def apply(self, graph: Graph, x: NodeMatrix, free: Tensor) -> tuple[NodeMatrix, Tensor]:
        """With the centre that it took off the surroundings."""
        topology, device = graph.topology, graph.device
        centre = self.centre if len(self.centre) else _centre(graph, x, self.smoothed)
        around = _surroundings(graph, x, self.smoothed, centre.to(device))
        degrees = np.diff(topology.undirected.indptr)[topology.partition.own, None]
        others = around, free, torch.from_numpy(degrees).to(device)
        matrix, gains = node_matrix(graph.run, len(x), self.width), self.plain_gains.to(device)
        out = tensor_of(matrix)
        for rows, taken in _blocks(x, self.own + self.plain, device, self.width):
            own, plain = taken.tensor_split([len(self.own)], dim=1)
            middle = (rows_on(device, part, rows) for part in others)
            parts = normalize(own), *middle, plain * gains
            targets = out[rows].split([part.shape[1] for part in parts], dim=1)
            for target, part in zip(targets, parts, strict=True):
                target.copy_(part)
        return matrix, centre


def _blocks(
    x: NodeMatrix, columns: list[int], device: torch.device, width: int
) -> Iterator[tuple[slice, Tensor]]:
    """Those columns on the device, in the row blocks of a matrix of that width."""
    x = tensor_of(x)
    chosen = torch.tensor(columns, dtype=torch.int64, device=x.device)
    return ((rows, x[rows][:, chosen].to(device)) for rows in row_blocks(len(x), width))


def _centre(graph: Graph, x: NodeMatrix, columns: list[int]) -> Tensor:
    """What all the nodes' surroundings would tend to. On a dense graph it drowns the rest."""
    partition, blocks = graph.topology.partition, _blocks(x, columns, graph.device, x.shape[1])
    weights = torch.from_numpy(graph.topology.degrees() + 1).sqrt_()
    weights = (weights / weights.sum())[partition.own].float().to(graph.device)
    sums = [weights[rows] @ normalize(block) for rows, block in blocks]
    return partition.agreed(partition.sum(torch.stack(sums).sum(dim=0))).cpu()


def _surroundings(graph: Graph, x: NodeMatrix, columns: list[int], centre: Tensor) -> Tensor:
    """The mean of Â^k x, for k below `_HOPS`."""
    adjacency = graph.adjacency.to(graph.device)
    dtype = torch.float16 if graph.topology.gains_from_float16 else torch.float32
    out = resting_matrix(graph.run, len(x), len(columns), dtype)
    for rows, block in _blocks(x, columns, graph.device, x.shape[1]):
        out[rows] = (normalize(block) - centre) / _HOPS
    blocks = out.split(half_block_width(graph.num_nodes, graph.topology.is_stored), dim=1)
    progress = Progress("smoothing", len(blocks) * (_HOPS - 1))
    for block in blocks:
        own = empty(centre, block.shape, dtype).copy_(block)
        block.copy_(power_series(adjacency, own, (1,) * _HOPS, None, progress.advance))
    return out
