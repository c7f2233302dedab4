"""Vectors of the graph as it stood at one time. Later nodes are known by their partners'."""

import logging
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from sklearn.base import clone
from torch import Tensor

from crgnn.embedder import Embedder
from crgnn.graph import Graph
from crgnn.tables.ids import places_in
from crgnn.tasks.forecasting.history import Route, averaging_of
from crgnn.tasks.forecasting.timeline import Pairs, Step, Timeline, times_of
from crgnn.tasks.prediction.mixture import qualified_ids
from crgnn.wording import counted

_log = logging.getLogger(__name__)

_WIDTH, _FEWEST_NODES = 64, 20


@dataclass(frozen=True, eq=False)
class Snapshot:
    time: float  # Earlier rows may not see it.
    ids: pa.Array
    z: Tensor

    @classmethod
    def fit(cls, timeline: Timeline, until: float, embedder: Embedder) -> Self | None:
        """From the edges alone, since the trees read the columns."""
        rows = [own.until(until).likes() for own in timeline.rows.values()]
        pairs = np.hstack([np.stack([own.sources, own.targets]) for own in rows])
        nodes, edges = np.unique(pairs[:, pairs[0] != pairs[1]], return_inverse=True)
        if len(nodes) < _FEWEST_NODES:
            return None
        _log.info(
            "embedding the edges of an early date, which join %s", counted(len(nodes), "node")
        )
        embedder = clone(embedder).set_output(transform="default")
        embedder.dim = embedder.dim or _WIDTH
        z = torch.from_numpy(embedder.fit_transform(Graph(edges.reshape(2, -1)))).float()
        time = max(times_of(own).max(initial=-np.inf) for own in rows)
        return cls(float(time), qualified_ids(timeline.graph, nodes), z - z.mean(dim=0))

    def at(
        self, timeline: Timeline, routes: list[Route], nodes: np.ndarray, times: np.ndarray
    ) -> np.ndarray:
        """A node's own vector, and its latest partners' mean. They are 0 where there is none."""
        graph = timeline.graph
        places = places_in(qualified_ids(graph, np.arange(graph.num_nodes)), self.ids)
        z, parts = self.z.numpy(), []
        itself: list[Step] = []
        for own in ([itself], [route.steps for route in routes]):
            total = np.zeros((len(nodes), z.shape[1]), np.float32)
            for steps in own:
                queries, found = timeline.reach(steps, nodes, times)
                has = (places[found] >= 0) & (times[queries] >= self.time)
                pairs = Pairs(queries[has], places[found[has]])
                averaging = averaging_of(pairs, len(nodes), pairs.nodes, len(z))
                total += averaging @ z / np.maximum(np.diff(averaging.indptr), 1)[:, None]
            parts.append(total)
        return np.hstack(parts)
