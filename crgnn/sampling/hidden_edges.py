"""The default's mini-batches: some edges, and their endpoints' neighbours without those edges."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from crgnn.graph import Graph
from crgnn.ops import SparseMatrix
from crgnn.sampling.batch import Batch
from crgnn.sampling.mini_batches import MiniBatches

_NEGATIVES, _FEWEST_NEGATIVES = 512, 128


@dataclass(frozen=True, eq=False, kw_only=True)
class HiddenBatch(Batch):
    nodes: Tensor  # Those of the rows of x, in the whole graph.
    # For each type of positive: the anchors, their positives, and the negatives that they share.
    contrasts: list[list[Tensor]]

    def to(self, device: torch.device) -> Self:
        contrasts = [[rows.to(device) for rows in own] for own in self.contrasts]
        return replace(super().to(device), nodes=self.nodes.to(device), contrasts=contrasts)


class HiddenEdgeBatches(MiniBatches):
    """The graph is undirected, and the last column that the encoder reads is the degree."""

    def batch(self, examples: Tensor, epoch: int, step: int) -> HiddenBatch:
        chosen, size, share, (of_step, of_negatives, of_hop) = self._chosen(examples, epoch, step)
        pairs, types = np.hstack([chosen, chosen.flip(0)]), self._graph.node_types
        rng, kinds = np.random.default_rng(of_negatives), types.numbers[pairs[1]]
        count = max(_NEGATIVES // len(present := np.unique(kinds)), _FEWEST_NEGATIVES)
        contrasts = [
            (*pairs[:, kinds == kind], rng.choice(self._members[kind], count)) for kind in present
        ]
        centres = np.unique(np.concatenate([rows for own in contrasts for rows in own[1:]]))
        fanout, topology = self._plan.fanouts[0], self._graph.topology
        block, nodes = topology.sample(torch.from_numpy(centres), fanout, of_hop)
        degrees = self._degrees[centres].astype(np.float32)
        block = _without(block, np.searchsorted(centres, pairs), degrees)
        x = torch.from_numpy(degrees)  # It stands for the rows until they can be gathered.
        return HiddenBatch(
            Graph([], num_nodes=len(centres)),  # The objective reads no edges but the block's.
            x if self._rows.are_on_card else self._rows_of(nodes, x),
            [block],
            size=size,
            share=share,
            seed=of_step,
            x_types=types.take(nodes.numpy()),
            nodes=nodes,
            contrasts=[[torch.from_numpy(centres.searchsorted(n)) for n in c] for c in contrasts],
        )

    def _on_device(self, batch: Any) -> Batch:
        moved = batch.to(self._device)
        if not self._rows.are_on_card:
            return moved
        return replace(moved, x=self._rows_of(moved.nodes, moved.x))

    def _rows_of(self, nodes: Tensor, first_degrees: Tensor) -> Tensor:
        x = self._rows.take(nodes)
        assert isinstance(x, Tensor)
        x[: len(first_degrees), -1] = first_degrees
        return x

    @cached_property
    def _degrees(self) -> np.ndarray:
        return np.diff(self._graph.topology.undirected.indptr)

    @cached_property
    def _members(self) -> list[np.ndarray | int]:
        types = self._graph.node_types
        return list(map(types.members, types.names)) if types.several else [self._graph.num_nodes]


def _without(block: SparseMatrix, hidden: np.ndarray, degrees: np.ndarray) -> SparseMatrix:
    """Â as if those pairs of its rows had no edge. It lowers the rows' `degrees` in place."""
    count, columns, values = block.shape[0], block.indices.numpy(), block.values.numpy()
    rows, before = np.arange(count).repeat(np.diff(block.indptr.numpy())), degrees + 1
    degrees -= np.bincount(hidden[0], minlength=count)
    gains = np.ones(block.shape[1], np.float32)
    gains[:count] = np.sqrt(before / (degrees + 1))
    values = values * gains[rows] * gains[columns]
    among, keys = np.flatnonzero(columns < count), np.sort(hidden[0] * count + hidden[1])
    met = rows[among] * count + columns[among]
    values[among[keys.take(keys.searchsorted(met), mode="clip") == met]] = 0
    return block.with_values(torch.from_numpy(values))
