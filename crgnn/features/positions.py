"""The training nodes' positions and free vectors, kept by id, and those of new nodes."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize

from crgnn.features.graph_statistics import sampled_edges
from crgnn.features.shapes import check_shape
from crgnn.features.structural import WIDTH
from crgnn.graph import Graph, Topology
from crgnn.graph.matrices import as_column_block
from crgnn.graph.topology import Edges
from crgnn.ops.buffers import empty
from crgnn.ops.series import product
from crgnn.runtime.footprint import column_block_width
from crgnn.runtime.residence import NodeMatrix, rows_on, settled, tensor_of
from crgnn.runtime.row_blocks import row_blocks, sampled_rows
from crgnn.runtime.row_partition import RowPartition
from crgnn.tables.ids import as_text, places_in
from crgnn.tables.table import TEXT
from crgnn.wording import counted

_ROUNDS = 3  # A new node may be linked to new nodes alone.
_FEWEST_COMPARED, _MOST_COMPARED = 20, 1 << 15
_GUIDING_COMPONENTS, _GUIDING_HOPS, _RIDGE = 32, 4, 1e-3

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Positions:
    ids: pa.Array
    rows: Tensor  # A position of length 1, or a free vector, or both side by side.
    edge_cosine: float  # The mean cosine between the endpoints of the training graph's edges.
    anchors: Tensor  # A neighbour of each node, or the node itself.
    guide: Tensor  # The linear map that best gives a position from the surrounding components.
    are_partial: bool = False  # Whether it has only this worker's nodes.
    free_width: int = 0  # Rows with free vectors are in float16.

    def __post_init__(self) -> None:
        dtype, width = torch.float16 if self.free_width else torch.float32, self.guide.shape[-1]
        check_shape("rows", self.rows, len(self.ids), width, dtype=dtype)
        check_shape("anchors", self.anchors, len(self.ids), dtype=torch.int64)
        check_shape("guide", self.guide, None, WIDTH * (width != self.free_width) + self.free_width)

    @classmethod
    def fit(cls, graph: Graph, rows: Tensor, around: Tensor | None, free_width: int) -> Self:
        """`around` is the graph's `surroundings`, if it has components."""
        topology, partition, width = graph.topology, graph.topology.partition, rows.shape[1]
        device, guide = graph.device, np.empty((0, width))
        edge_cosine = _mean_cosine(
            partition.view(rows), *sampled_edges(topology.undirected), device
        )
        if around is not None:
            sums: Any = 0.0
            for own in row_blocks(partition.size, width):
                block = _with_a_constant(rows_on(device, around, own))
                sums += (block.T @ torch.cat([block, rows_on(device, rows, own)], dim=1)).double()
            squares, shared = np.hsplit(partition.sum(sums).cpu().numpy(), [-width])
            guide = np.linalg.solve(
                squares + _RIDGE * partition.total * np.eye(len(squares)), shared
            )
        edge_cosine, guide = partition.agreed((edge_cosine, guide))
        rows = rows.cpu()
        anchors = rows.new_empty(0, dtype=torch.int64)
        nobody = pa.array([], TEXT), rows[:0], edge_cosine, anchors, torch.tensor(guide).float()
        return cls(*nobody, free_width=free_width).with_nodes(graph, rows)

    def without_nodes(self) -> Self:
        rows, anchors = self.rows[:0].clone(), self.anchors[:0].clone()
        return replace(self, ids=pa.array([], TEXT), rows=rows, anchors=anchors, are_partial=False)

    def split(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The positions and the free vectors. Either may have no columns."""
        return rows[:, : rows.shape[1] - self.free_width], rows[
            :, rows.shape[1] - self.free_width :
        ]

    def _to_unit(self, rows: Tensor) -> np.ndarray:
        return torch.cat([normalize(part.float()) for part in self.split(rows)], dim=1).numpy()

    def with_nodes(self, graph: Graph, rows: Tensor) -> Self:
        """Those of the training graph that this worker holds."""
        edges, partition = graph.topology.undirected, graph.topology.partition
        anchors = np.arange(partition.own.start, partition.own.stop)
        linked = np.diff(edges.indptr)[partition.own] > 0
        anchors[linked] = edges.indices[edges.indptr[partition.own][linked]]
        nodes: Any = {"ids": as_text(graph.ids), "anchors": torch.from_numpy(anchors)}
        return replace(self, **nodes, rows=rows, are_partial=partition.is_spread)

    def of_all_workers(self, partition: RowPartition) -> Self:
        rows, anchors = (
            torch.from_numpy(partition.whole(t.numpy())) for t in (self.rows, self.anchors)
        )
        ids = pa.concat_arrays(partition.workers.of_each(self.ids))
        return replace(self, ids=ids, rows=rows, anchors=anchors, are_partial=False)

    def of(self, graph: Graph, components: NodeMatrix | None) -> Tensor:
        """A known node's own, and for a new one its neighbours' mean.

        Failing that, the components suggest one. Without any, another graph is an error.
        """
        if self.are_partial:
            return self.rows
        ids, edges, partition = (
            as_text(graph.ids),
            graph.topology.undirected,
            graph.topology.partition,
        )
        own = np.arange(len(ids)) if ids.equals(self.ids) else places_in(ids, self.ids).astype(int)
        placed, places, known = own >= 0, partition.whole(own), self.rows.numpy()
        foreign = self._is_another_graph(places, edges, graph.device) or self._is_renumbered(
            graph.ids, places, graph.topology
        )
        if not (foreign or partition.is_spread) and ids.equals(self.ids):
            return self.rows
        rows = graph.run.spacious(len(own), known.shape[1], known.dtype.type)
        for block in row_blocks(*rows.shape):
            rows[block] = known[own[block]]
        if foreign or (places < 0).all():
            cause = "its edges do not fit the model's ids" if foreign else "all its ids are new"
            if components is None:
                raise ValueError(
                    "the model was trained on structural features, so it places a new node by the "
                    f"nodes that it knows, and this is another graph ({cause}): train on it afresh"
                )
            _log.warning("this is another graph (%s), so positions come from its columns", cause)
            placed[:] = False
        elif (places < 0).any():
            placed = _place_new(rows, placed, graph.topology, self._to_unit)
        if components is not None and partition.workers.any(not placed.all()):
            around = surroundings(graph.topology, components).cpu()
            for block in row_blocks(*rows.shape):
                guessed = (
                    _with_a_constant(around[block][torch.from_numpy(~placed[block])]) @ self.guide
                )
                rows[block][~placed[block]] = self._to_unit(guessed)
        return torch.from_numpy(rows)

    def _is_renumbered(self, ids: Any, places: np.ndarray, topology: Topology) -> bool:
        """Row numbers shift when a node is removed. Most nodes then lack an edge that they had."""
        partition, edges = topology.partition, topology.undirected
        whole = isinstance(ids, np.ndarray) and ids.dtype.kind in "iu"
        if partition.workers.any(
            not whole or (ids != np.arange(partition.total)[partition.own]).any()
        ):
            return False
        known, now = np.flatnonzero(places >= 0), np.full(len(self.ids), -1)
        now[places[known]] = known
        known = known[sampled_rows(len(known), _MOST_COMPARED)]
        anchors = now[self.anchors.numpy()[places[known]]]
        compared = (anchors >= 0) & (anchors != known)
        if not compared.any():
            return False
        return bool(_are_linked(edges, known[compared], anchors[compared]).mean() < 0.5)

    def _is_another_graph(self, places: np.ndarray, edges: Edges, device: torch.device) -> bool:
        """Two graphs may both number their nodes from 0."""
        left, right = (places[end] for end in sampled_edges(edges))
        both = (left >= 0) & (right >= 0)
        if both.sum() < _FEWEST_COMPARED or self.edge_cosine <= 0:
            return False
        return _mean_cosine(self.rows, left[both], right[both], device) < self.edge_cosine / 4


def _mean_cosine(rows: Any, left: np.ndarray, right: np.ndarray, device: torch.device) -> float:
    """The mean cosine of these pairs, or 0 if there are none."""
    total = 0.0
    for at in row_blocks(len(left), rows.shape[1]):
        a, b = (normalize(rows_on(device, rows, end[at]).float()) for end in (left, right))
        total += float((a * b).sum())
    return total / max(len(left), 1)


def _are_linked(edges: Edges, nodes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """By a binary search in all their rows at once."""
    low, high, found = edges.indptr[nodes], edges.indptr[nodes + 1], np.zeros(len(nodes), bool)
    while len(left := np.flatnonzero(low < high)):
        middle = low[left] + (high[left] - low[left]) // 2
        met = edges.indices[middle]
        found[left] |= met == others[left]
        before = met < others[left]
        low[left[before]], high[left[~before]] = middle[before] + 1, middle[~before]
    return found


def surroundings(topology: Topology, components: NodeMatrix) -> Tensor:
    """The leading components, averaged over a few hops."""
    topology, device = topology.without_directions(), topology.device
    totals = (
        torch.from_numpy(topology.degrees()[topology.partition.own, None] + 1).float().to(device)
    )
    leading = tensor_of(components[:, :_GUIDING_COMPONENTS])
    matrix, mean = topology.operator(), empty(totals, leading.shape).copy_(leading)
    for _ in range(_GUIDING_HOPS):
        mean = product(matrix, mean, addend=mean).div_(totals)
    return settled(topology.run, mean)


def _with_a_constant(rows: Tensor) -> Tensor:
    return torch.nn.functional.pad(rows, (0, 1), value=1)


def _place_new(
    rows: np.ndarray, known: np.ndarray, topology: Topology, to_unit: Callable[[Tensor], np.ndarray]
) -> np.ndarray:
    """Returns which nodes now have a position."""
    partition, device, placed = topology.partition, topology.device, known.copy()
    matrix, rows[~known], lonely = topology.without_directions().operator(), 0, None
    step = column_block_width(topology.num_nodes, topology.is_stored)
    for _ in range(_ROUNDS):
        neighbours = product(matrix, as_column_block(placed[:, None], device))[:, 0].cpu().numpy()
        reached = ~placed & (neighbours > 0)
        lonely = (~placed & ~reached).sum() if lonely is None else lonely
        if not partition.workers.any(reached.any()):
            break
        sums = [
            product(matrix, as_column_block(rows[:, at : at + step], device))[reached].cpu()
            for at in range(0, rows.shape[1], step)
        ]
        rows[reached] = to_unit(torch.cat(sums, dim=1))
        placed |= reached
    new, lonely = partition.sum(np.array([(~known).sum(), lonely]))
    _log.warning(
        "placed %s among the known ones; %s had no known neighbour",
        counted(new, "new node"),
        f"{lonely:,}",
    )
    return placed
