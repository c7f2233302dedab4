"""The training nodes' positional encodings, kept by id, and those of new nodes among them."""

import logging
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize

from crgnn.features.graph_statistics import sampled_edges
from crgnn.features.shapes import check_shape
from crgnn.features.structural import WIDTH, positions_of
from crgnn.graph import Graph, Topology
from crgnn.graph.matrices import as_column_block
from crgnn.graph.topology import Edges
from crgnn.ops.series import product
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
    rows: Tensor  # Of length 1.
    edge_cosine: float  # The mean cosine between the endpoints of the training graph's edges.
    anchors: Tensor  # A neighbour of each node, or the node itself.
    guide: Tensor  # The linear map that best gives a position from the surrounding components.
    are_partial: bool = False  # Whether it has only this worker's nodes.

    def __post_init__(self) -> None:
        check_shape("rows", self.rows, len(self.ids), WIDTH)
        check_shape("anchors", self.anchors, len(self.ids), dtype=torch.int64)
        check_shape("guide", self.guide, None, WIDTH)

    @classmethod
    def fit(cls, graph: Graph, components: np.ndarray | None, seed: int) -> Self:
        topology, partition = graph.topology, graph.topology.partition
        rows = positions_of(topology, seed, typed=graph.node_types.several)
        edge_cosine = _mean_cosine(
            partition.view(rows.numpy()), *sampled_edges(topology.undirected)
        )
        guide = np.empty((0, WIDTH))
        if components is not None:
            around, sums = _surroundings(topology, components), 0.0
            for own in row_blocks(partition.size, WIDTH):
                block = _with_a_constant(around[own])
                sums += (block.T @ torch.cat([block, rows[own]], dim=1)).double().numpy()
            squares, shared = np.hsplit(partition.sum(sums), [-WIDTH])
            guide = np.linalg.solve(
                squares + _RIDGE * partition.total * np.eye(len(squares)), shared
            )
        edge_cosine, guide = partition.agreed((edge_cosine, guide))
        return cls.of_no_nodes(edge_cosine, torch.tensor(guide).float()).with_nodes(graph, rows)

    @classmethod
    def of_no_nodes(cls, edge_cosine: float, guide: Tensor) -> Self:
        anchors = guide.new_empty(0, dtype=torch.int64)
        return cls(pa.array([], TEXT), guide.new_empty((0, WIDTH)), edge_cosine, anchors, guide)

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

    def of(self, graph: Graph, components: np.ndarray | None) -> np.ndarray:
        """A known node's own, and for a new one its neighbours' mean.

        Failing that, the components suggest one. Without any, another graph is an error.
        """
        if self.are_partial:
            return self.rows.numpy()
        ids, edges, partition = (
            as_text(graph.ids),
            graph.topology.undirected,
            graph.topology.partition,
        )
        own = np.arange(len(ids)) if ids.equals(self.ids) else places_in(ids, self.ids).astype(int)
        rows, placed, places = (
            graph.run.resting(len(own), WIDTH).numpy(),
            own >= 0,
            partition.whole(own),
        )
        for block in row_blocks(*rows.shape):
            rows[block] = self.rows.numpy()[own[block]]
        foreign = self._is_another_graph(places, edges) or self._is_renumbered(
            graph.ids, places, graph.topology
        )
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
            placed = _place_new(rows, placed, graph.topology)
        if components is not None and partition.workers.any(not placed.all()):
            around = _surroundings(graph.topology, components)
            for block in row_blocks(*rows.shape):
                guessed = (
                    _with_a_constant(around[block][torch.from_numpy(~placed[block])]) @ self.guide
                )
                rows[block][~placed[block]] = normalize(guessed).numpy()
        return rows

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

    def _is_another_graph(self, places: np.ndarray, edges: Edges) -> bool:
        """Two graphs may both number their nodes from 0."""
        left, right = (places[end] for end in sampled_edges(edges))
        both = (left >= 0) & (right >= 0)
        if both.sum() < _FEWEST_COMPARED or self.edge_cosine <= 0:
            return False
        return _mean_cosine(self.rows.numpy(), left[both], right[both]) < self.edge_cosine / 4


def _mean_cosine(rows: Any, left: np.ndarray, right: np.ndarray) -> float:
    """The mean cosine of these pairs, or 0 if there are none."""
    return float(np.einsum("ij,ij->i", rows[left], rows[right]).mean()) if len(left) else 0.0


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


def _surroundings(topology: Topology, components: np.ndarray) -> Tensor:
    """The leading components, averaged over a few hops."""
    topology, device = topology.without_directions(), topology.device
    totals = (
        torch.from_numpy(topology.degrees()[topology.partition.own, None] + 1).float().to(device)
    )
    matrix, mean = topology.operator(), as_column_block(components[:, :_GUIDING_COMPONENTS], device)
    for _ in range(_GUIDING_HOPS):
        mean = product(matrix, mean, addend=mean).div_(totals)
    return mean.cpu()


def _with_a_constant(rows: Tensor) -> Tensor:
    return torch.nn.functional.pad(rows, (0, 1), value=1)


def _place_new(rows: np.ndarray, known: np.ndarray, topology: Topology) -> np.ndarray:
    """Returns which nodes now have a position."""
    partition, device, placed = topology.partition, topology.device, known.copy()
    matrix, rows[~known], lonely = topology.without_directions().operator(), 0, None
    for _ in range(_ROUNDS):
        neighbours = product(matrix, as_column_block(placed[:, None], device))[:, 0].cpu().numpy()
        reached = ~placed & (neighbours > 0)
        lonely = (~placed & ~reached).sum() if lonely is None else lonely
        if not partition.workers.any(reached.any()):
            break
        sums = product(matrix, as_column_block(rows, device))
        for block in row_blocks(*rows.shape):
            rows[block][reached[block]] = normalize(sums[block].cpu()[reached[block]]).numpy()
        placed |= reached
    new, lonely = partition.sum(np.array([(~known).sum(), lonely]))
    _log.warning(
        "placed %s among the known ones; %s had no known neighbour",
        counted(new, "new node"),
        f"{lonely:,}",
    )
    return placed
