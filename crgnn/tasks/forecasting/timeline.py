"""A graph's rows in time order, and the partners that a node had met by some time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from crgnn import ops
from crgnn.graph import EdgeRows, Graph
from crgnn.graph.relations import relation_in_words
from crgnn.wording import ONE_TYPE, UNNAMED

_MOST_PARTNERS = 16  # On one route. A hub would otherwise cost its degree at every date.


@dataclass(frozen=True)
class Step:
    """Along the rows of a relation."""

    key: tuple[str, str, str]
    sides: list[int]  # Those that it starts from: 0 for the sources, 1 for the targets.

    @property
    def end(self) -> str:
        return self.key[2 - 2 * self.sides[0]]


class Pairs(NamedTuple):
    queries: np.ndarray  # Ascending.
    nodes: np.ndarray


class Timeline:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.rows = graph, {own.key: own for own in graph.edge_rows or _as_rows(graph)}
        self._sorted: dict[object, tuple[np.ndarray, ...]] = {}

    def steps_from(self, type_name: str, until: float) -> Iterator[Step]:
        """Along the relations that had rows by then."""
        for key, rows in sorted(self.rows.items()):
            sides = [side for side in (0, 1) if key[2 * side] == type_name]
            is_mutual = len(sides) == 2 and not (self.graph.directed or rows.of_keys)
            if (times_of(rows) <= until).any():
                yield from [Step(key, sides)] if is_mutual else (Step(key, [own]) for own in sides)

    def of(self, step: Step) -> EdgeRows:
        if step.key not in self.rows:
            raise ValueError(
                f"the predictor reads the relation {relation_in_words(*step.key)}, which is missing"
            )
        return self.rows[step.key]

    def arcs(self, step: Step) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows' nodes, partners and times, once for each side."""
        rows = self.of(step)
        ends = np.stack([rows.sources, rows.targets]).astype(np.int64)
        times = np.tile(times_of(rows), len(step.sides))
        return ends[step.sides].ravel(), ends[::-1][step.sides].ravel(), times

    def reach(self, route: Sequence[Step], nodes: np.ndarray, times: np.ndarray) -> Pairs:
        """For each query, where its latest rows lead."""
        pairs = Pairs(np.arange(len(nodes)), nodes)
        for step in route:
            most = round(_MOST_PARTNERS ** (1 / len(route)))
            found = self._latest(step, pairs.nodes, times[pairs.queries], most)
            pairs = Pairs(pairs.queries[found.queries], found.nodes)
        return pairs

    def _latest(self, step: Step, nodes: np.ndarray, cutoffs: np.ndarray, most: int) -> Pairs:
        if (name := (step.key, *step.sides)) not in self._sorted:
            own, partners, times = self.arcs(step)
            moments, ranks = np.unique(times, return_inverse=True)
            order = np.argsort(keys := own * (len(moments) + 1) + ranks, kind="stable")
            self._sorted[name] = moments, keys[order], partners[order]
        moments, keys, partners = self._sorted[name]
        firsts = nodes.astype(np.int64) * (len(moments) + 1)
        ends = keys.searchsorted(firsts + moments.searchsorted(cutoffs, "right"))
        counts = np.minimum(ends - keys.searchsorted(firsts), most)
        queries = np.arange(len(nodes)).repeat(counts)
        return Pairs(queries, partners[np.arange(len(queries)) + (ends - counts.cumsum())[queries]])


def times_of(rows: EdgeRows) -> np.ndarray:
    return np.full(len(rows), -np.inf) if rows.times is None else rows.times


def summarized(
    log: tuple[np.ndarray, np.ndarray, np.ndarray],
    nodes: np.ndarray,
    cutoffs: np.ndarray,
    device: torch.device,
    half_lives: Sequence[float] = (math.inf,),
) -> ops.RowSummaries:
    """Of a log's nodes, finite times and values. The result is on the host."""
    own, times, values, queries, at = (
        torch.from_numpy(own).to(device) for own in (*log, nodes, cutoffs)
    )
    count = 1 + max(log[0].max(initial=0), nodes.max(initial=0))
    found = ops.summarize_rows(
        own, times, values, num_nodes=int(count), queries=queries, cutoffs=at, half_lives=half_lives
    )
    return ops.RowSummaries(*(part.cpu() for part in found))


def _as_rows(graph: Graph) -> list[EdgeRows]:
    """Of a graph that has only edges."""
    parts = {own.key: (own.edges.row, own.edges.col) for own in graph.relations}
    if not parts:
        edges = graph.topology.incoming.tocoo()
        once = (edges.col < edges.row) | graph.directed
        parts = {(ONE_TYPE, UNNAMED, ONE_TYPE): (edges.col[once], edges.row[once])}
    return [EdgeRows(key, pa.table(list(own), ["source", "target"])) for key, own in parts.items()]
