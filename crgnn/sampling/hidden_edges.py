"""The default's mini-batches: some edges, and their endpoints' neighbours without those edges."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from crgnn.features.rows import FeatureRows
from crgnn.graph import Graph
from crgnn.ops import SparseMatrix
from crgnn.ops.sparse import unchecked_matrix
from crgnn.recipe import Recipe
from crgnn.runtime.residence import tensor_of
from crgnn.sampling.batch import Batch
from crgnn.sampling.mini_batches import MiniBatches

_NEGATIVES, _FEWEST_NEGATIVES = 512, 128


@dataclass(frozen=True, eq=False, kw_only=True)
class HiddenBatch(Batch):
    # For each column of the block: its node in the whole graph, its row of x, and its degree.
    nodes: Tensor
    places: Tensor
    degrees: Tensor
    loops: Tensor  # For each row of the block, its entry for itself.
    # For each type of positive: the anchors, their positives, and the negatives that they share.
    contrasts: list[list[Tensor]]

    def to(self, device: torch.device) -> Self:
        contrasts = [[rows.to(device) for rows in own] for own in self.contrasts]
        lists = {n: getattr(self, n).to(device) for n in ("nodes", "places", "degrees", "loops")}
        return replace(super().to(device), contrasts=contrasts, **lists)


class HiddenEdgeBatches(MiniBatches):
    """The graph is undirected. A batch's x has every node's row if those lie on the device."""

    def __init__(self, graph: Graph, *others: Any) -> None:
        super().__init__(graph, *others)
        on_host = self._device.type == "cpu" and not graph.topology.is_stored
        self._table = tensor_of(graph.features) if on_host or self._rows.are_on_card else None

    def batch(self, examples: Tensor, epoch: int, step: int) -> HiddenBatch:
        chosen, size, share, (of_step, of_negatives, of_hop) = self._chosen(examples, epoch, step)
        pairs, types = np.hstack([chosen, chosen.flip(0)]), self._graph.node_types
        rng, kinds = np.random.default_rng(of_negatives), types.numbers[pairs[1]]
        count = max(_NEGATIVES // len(present := np.unique(kinds)), _FEWEST_NEGATIVES)
        contrasts = [
            (*pairs[:, kinds == kind], rng.choice(self._members[kind], count)) for kind in present
        ]
        listed = [rows for own in contrasts for rows in own]
        centres, numbers = torch.from_numpy(np.concatenate(listed)).unique(return_inverse=True)
        numbered = numbers.split([len(rows) for rows in listed])
        block, nodes = self._graph.topology.sample(centres, self._plan.fanouts[0], of_hop)
        hidden = np.stack([np.concatenate(numbered[side::3]) for side in (0, 1)])
        degrees = self._degrees[nodes.numpy()]
        block, loops = _without(block, hidden, degrees[: len(centres)])
        x = self._table
        return HiddenBatch(
            Graph([], num_nodes=len(centres)),  # The objective reads no edges but the block's.
            self._rows.take(nodes) if x is None else x,
            [block],
            size=size,
            share=share,
            seed=of_step,
            x_types=types.take(nodes.numpy()),
            nodes=nodes,
            places=torch.arange(len(nodes), device="cpu") if x is None else nodes,
            degrees=torch.from_numpy(degrees),
            loops=torch.from_numpy(loops),
            contrasts=[list(numbered[at : at + 3]) for at in range(0, len(numbered), 3)],
        )

    @cached_property
    def _degrees(self) -> np.ndarray:
        return np.diff(self._graph.topology.undirected.indptr).astype(np.float32)

    @cached_property
    def _members(self) -> list[np.ndarray | int]:
        types = self._graph.node_types
        return list(map(types.members, types.names)) if types.several else [self._graph.num_nodes]


def first_inputs(prepared: Graph, recipe: Recipe, count: int) -> Tensor:
    """A copy of the encoder's input for the first nodes, whichever workers hold them."""
    rows = FeatureRows(prepared, recipe, prepared.device)
    nodes = torch.arange(count, device=prepared.device if rows.are_on_card else "cpu")
    return cast(Tensor, rows.take(nodes)).to(prepared.device, torch.float32)


def _without(
    block: SparseMatrix, hidden: np.ndarray, degrees: np.ndarray
) -> tuple[SparseMatrix, np.ndarray]:
    """Â as if those pairs of its rows had no edge, and the places of its self-loops.

    It lowers the rows' `degrees` in place.
    """
    count, columns, sizes = block.shape[0], block.indices.numpy(), np.diff(block.indptr.numpy())
    before = degrees + 1
    degrees -= np.bincount(hidden[0], minlength=count)
    gains = np.sqrt(before / (degrees + 1))
    values = block.values.numpy() * gains.repeat(sizes)
    among = np.flatnonzero(columns < count)
    rows, columns = np.arange(count).repeat(sizes)[among], columns[among]
    values[among] *= gains[columns]
    met, keys = rows * count + columns, np.sort(hidden[0] * count + hidden[1])
    places = met.searchsorted(keys).clip(max=len(met) - 1)
    values[among[places[met[places] == keys]]] = 0
    parts = block.indptr, block.indices, torch.from_numpy(values), block.shape[1]
    return unchecked_matrix(*parts), among[rows == columns]
