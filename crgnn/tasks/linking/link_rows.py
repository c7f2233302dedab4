"""The rows behind the edges that are to be suggested, and graphs that lack some of them."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from crgnn.graph import Graph
from crgnn.graph.edge_rows import PLAIN, EdgeRows
from crgnn.tasks.linking.sparse_rows import from_pairs, values_at

_NO_PAIRS = np.empty((2, 0), np.int32)


class Log(NamedTuple):
    """The rows of one relation that are edges, with any repeats."""

    pairs: np.ndarray  # 2 × R. Between two types the source is above; else as in the table.
    times: np.ndarray | None  # −∞ for a row without one.
    weights: np.ndarray | None
    places: np.ndarray  # Among the relation's `EdgeRows`.

    @property
    def order(self) -> np.ndarray:
        return np.zeros(len(self.places)) if self.times is None else self.times

    def take(self, rows: np.ndarray) -> Self:
        times, weights = (x if x is None else x[rows] for x in (self.times, self.weights))
        return type(self)(self.pairs[:, rows], times, weights, self.places[rows])

    def cut(self, share: float) -> float | None:
        """The time after which the nearest share of the rows lie, if some lie on either side."""
        times, counts = np.unique(self.order, return_counts=True)
        later = len(self.places) - counts.cumsum()[:-1]
        if not (len(later) and round(share * len(self.places))):
            return None
        return float(times[np.abs(later - share * len(self.places)).argmin()])


def rows_in(graph: Graph) -> tuple[EdgeRows, ...]:
    """A graph that keeps none has a row for each edge, at the time of the edge's first."""
    if graph.edge_rows:
        return graph.edge_rows
    relations = {} if graph.bipartite_sets else {r.key: r.edges for r in graph.relations}
    if not relations:
        edges = graph.topology.incoming.T
        relations[PLAIN] = sp.coo_array(edges if graph.directed else sp.triu(edges))
    found = []
    for key, edges in relations.items():
        rows = EdgeRows.of(key, edges.row, edges.col, edges.data)
        if graph.edge_times:
            table = rows.table.append_column("time", [_first_times(graph, edges)])
            rows = replace(rows, table=table)
        found.append(rows)
    return tuple(found)


def first_times(edges: np.ndarray, pairs: np.ndarray, times: np.ndarray, count: int) -> np.ndarray:
    """When each of the distinct edges first occurs among the pairs; −∞ if that is not known."""
    numbers = from_pairs(edges, count).astype(np.int64)
    numbers.data = 1 + np.lexsort(edges[::-1])
    places = values_at(numbers, *pairs) - 1
    dated = (places >= 0) & np.isfinite(times)
    first = np.full(edges.shape[1], np.inf)
    np.minimum.at(first, places[dated], times[dated])
    return np.where(first < np.inf, first, -np.inf)


def _first_times(graph: Graph, edges: sp.coo_array) -> np.ndarray:
    assert graph.edge_times
    pairs, times = graph.edge_times
    if not graph.directed:
        pairs, times = np.hstack([pairs, pairs[::-1]]), np.tile(times, 2)
    return first_times(np.stack([edges.row, edges.col]), pairs, times, graph.num_nodes)


def until(graph: Graph, time: float) -> Graph:
    return graph.with_rows([own.until(time) for own in rows_in(graph)])


def without_rows(
    graph: Graph, relation: int, places: np.ndarray, apart: np.ndarray = _NO_PAIRS
) -> Graph:
    """Without these rows of one relation, and any row between the pairs that are set `apart`."""
    gone, kept = from_pairs(np.hstack([apart, apart[::-1]]), graph.num_nodes), []
    for at, own in enumerate(rows_in(graph)):
        stay = values_at(gone, own.sources, own.targets) == 0
        stay[places if at == relation else []] = False
        kept.append(own.take(stay))
    return graph.with_rows(kept)
