"""The topology of a graph whose edges stay in their files."""

# Properties take the place of attributes here.
# mypy: disable-error-code="override"

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch

from crgnn.graph.stored_edges import Entries, StoredEdges, StoredMatrix, Weigh
from crgnn.graph.topology import Topology
from crgnn.runtime.shares import Share

_SAMPLED_WEIGHTS = 1 << 20


class StoredTopology(Topology):
    """Its edges are `StoredEdges`, and its matrices are `StoredMatrix`. It has no `edge_index`.

    A pair of nodes may have several of the `stored` entries, one for each relation and direction.
    `weigh` gives each its weight as an edge into its row, and `combine` makes them one.
    """

    is_stored = True

    def __init__(
        self,
        stored: StoredEdges,
        directed: bool,
        weigh: Weigh | None = None,
        combine: np.ufunc = np.maximum,
    ) -> None:
        self.stored, self.directed, self.device = stored, directed, torch.device("cpu")
        self._is_plain = weigh is None and stored.shards[0].kinds is None
        self._weigh, self._combine = weigh or (_if_inward if directed else _as_given), combine
        self._derived: dict[int, StoredEdges] = {}

    @property
    def share(self) -> Share:
        return self.stored.share

    @property
    def num_nodes(self) -> int:
        return self.share.total

    @cached_property
    def entries(self) -> int:
        return int(self.incoming.nnz)

    @cached_property
    def weighted(self) -> bool:
        return bool(self.incoming.weighted)

    @property
    def incoming(self) -> Any:
        return self.stored if self._is_plain else self._merged(self._weigh)

    @property
    def undirected(self) -> Any:
        return self._merged(self._weigh, self._weigh_reversed) if self.directed else self.incoming

    def _weigh_reversed(self, entries: Entries) -> np.ndarray:
        return self._weigh(entries._replace(kinds=entries.kinds ^ 1))

    def _merged(self, *weighings: Weigh) -> StoredEdges:
        """Copies of this topology share them, since each takes a pass over the edges."""
        if len(weighings) not in self._derived:
            self._derived[len(weighings)] = self.stored.merged(list(weighings), self._combine)
        return self._derived[len(weighings)]

    @cached_property
    def adjacency(self) -> Any:
        return StoredMatrix.normalised(self.incoming)

    def typical_weights(self) -> np.ndarray:
        return _some_weights(self.incoming)

    def with_weights(self, change: Callable[[np.ndarray], np.ndarray]) -> Topology:
        def weigh(entries: Entries) -> np.ndarray:
            weights = self._weigh(entries)
            return np.where(weights > 0, change(weights), 0)

        return StoredTopology(self.stored, self.directed, weigh).to(self.device)

    def with_median_loops(self) -> tuple[Any, np.ndarray]:
        edges = self.undirected
        median = float(np.median(_some_weights(edges))) if edges.weighted else 1
        return StoredMatrix.normalised(edges, median), 1 + edges.row_sums() / median


def _some_weights(edges: StoredEdges) -> np.ndarray:
    return edges.data[np.arange(0, edges.nnz, -(-edges.nnz // _SAMPLED_WEIGHTS) or 1)]


def _as_given(entries: Entries) -> np.ndarray:
    return entries.weights


def _if_inward(entries: Entries) -> np.ndarray:
    return np.where(entries.kinds % 2, 0, entries.weights)
