"""Where the training graph's nodes lie, kept by id, and where new nodes lie among them."""

import json
import logging
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize

from crgnn.features.evidence import sampled_edges
from crgnn.features.structural import WIDTH, positions_of
from crgnn.graph import Graph, Topology
from crgnn.graph.adjacency import for_kernels, row_sums
from crgnn.graph.matrices import form
from crgnn.ops.series import power_series
from crgnn.tables.ids import as_text, places_in
from crgnn.tables.table import TEXT
from crgnn.wording import counted

_TENSORS = ("ids", "rows", "likeness", "anchors", "guide")
_ROUNDS = 3  # A new node may be linked to new nodes alone.
_FEWEST_COMPARED = 20
_GUIDING_COMPONENTS, _GUIDING_HOPS, _RIDGE = 32, 4, 1e-3

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Positions:
    ids: pa.Array
    rows: Tensor  # Of length 1.
    likeness: float  # The mean cosine between the ends of the training graph's edges.
    anchors: Tensor  # A neighbour of each node, or the node itself.
    guide: Tensor  # The linear map that best gives a position from the surrounding components.

    @classmethod
    def fit(cls, graph: Graph, components: np.ndarray | None, seed: int) -> Self:
        edges = graph.topology.undirected
        rows = positions_of(graph.topology, seed, typed=bool(graph.distinct_types))
        likeness = float(_cosines(rows, *sampled_edges(edges)).mean())
        anchors, linked = np.arange(len(rows)), np.diff(edges.indptr) > 0
        anchors[linked] = edges.indices[edges.indptr[:-1][linked]]
        guide = np.empty((0, WIDTH))
        if components is not None:
            around = _surroundings(graph.topology, components)
            squares = (around.T @ around).astype(float)
            squares += _RIDGE * len(around) * np.eye(len(squares))
            guide = np.linalg.solve(squares, around.T @ rows.numpy())
        more = torch.from_numpy(anchors), torch.tensor(guide, dtype=torch.float32)
        return cls(as_text(graph.ids), rows, likeness, *more)

    def of(self, graph: Graph, components: np.ndarray | None) -> np.ndarray:
        """A known node's own, and for a new one its neighbours' mean.

        Failing that, the components suggest one. Without any, another graph is an error.
        """
        ids, edges = as_text(graph.ids), graph.topology.undirected
        places = np.arange(len(ids)) if ids.equals(self.ids) else places_in(ids, self.ids)
        rows, placed = self.rows.numpy()[places], places >= 0
        foreign = self._are_strangers(places, edges) or self._is_renumbered(
            graph.ids, places, edges
        )
        if foreign or not placed.any():
            cause = "its edges do not fit the model's ids" if foreign else "all its ids are new"
            if components is None:
                raise ValueError(
                    "the model was trained on structural features, so it places a new node by the "
                    f"nodes that it knows, and this is another graph ({cause}): train on it afresh"
                )
            _log.warning("this is another graph (%s), so positions come from its columns", cause)
            placed[:] = False
        elif not placed.all():
            placed = _place_new(rows, placed, edges)
        if components is not None and not placed.all():
            guessed = (
                torch.from_numpy(_surroundings(graph.topology, components)[~placed]) @ self.guide
            )
            rows[~placed] = normalize(guessed).numpy()
        return rows

    def _is_renumbered(self, ids: np.ndarray, places: np.ndarray, edges: sp.csr_array) -> bool:
        """Row numbers shift when a node is removed. Most nodes then lack an edge that they had."""
        if ids.dtype.kind not in "iu" or (ids != np.arange(len(places))).any():
            return False
        known, now = np.flatnonzero(places >= 0), np.full(len(self.ids), -1)
        now[places[known]] = known
        anchors = now[self.anchors.numpy()[places[known]]]
        compared = (anchors >= 0) & (anchors != known)
        if not compared.any():
            return False
        return bool((edges[known[compared], anchors[compared]] == 0).mean() > 0.5)

    def _are_strangers(self, places: np.ndarray, edges: sp.csr_array) -> bool:
        """Two graphs may both number their nodes from 0."""
        left, right = (places[end] for end in sampled_edges(edges))
        both = (left >= 0) & (right >= 0)
        if both.sum() < _FEWEST_COMPARED or self.likeness <= 0:
            return False
        return bool(_cosines(self.rows, left[both], right[both]).mean() < self.likeness / 4)

    def describe(self) -> dict[str, Tensor]:
        ids = bytearray(json.dumps(self.ids.to_pylist(), separators=(",", ":")).encode())
        return {
            "ids": torch.frombuffer(ids, dtype=torch.uint8),
            "rows": self.rows,
            "anchors": self.anchors,
            "guide": self.guide,
            "likeness": torch.tensor(self.likeness, dtype=torch.float64),
        }

    def stored_forms(self, components: int | None) -> dict[str, Tensor]:
        guides = 0 if components is None else min(components, _GUIDING_COMPONENTS) + 1
        return {
            "positions.rows": form(len(self.ids), WIDTH),
            "positions.anchors": form(len(self.ids), dtype=torch.int64),
            "positions.guide": form(guides, WIDTH),
        }

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        parts = {name: tensors[f"positions.{name}"] for name in _TENSORS}
        for name, wanted in (("ids", (torch.uint8, 1)), ("likeness", (torch.float64, 0))):
            if (parts[name].dtype, parts[name].ndim) != wanted:
                raise ValueError(f"the tensor 'positions.{name}' has another type or shape")
        try:
            ids = pa.array(json.loads(parts["ids"].numpy().tobytes()), TEXT)
        except (ValueError, TypeError):
            raise ValueError("the tensor 'positions.ids' is no list of ids") from None
        return cls(ids, parts["rows"], float(parts["likeness"]), parts["anchors"], parts["guide"])


def _cosines(rows: Tensor, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """One 0 if there are no pairs."""
    values = rows.numpy()
    return np.einsum("ij,ij->i", values[left], values[right]) if len(left) else np.zeros(1)


def _surroundings(topology: Topology, components: np.ndarray) -> np.ndarray:
    """The leading components, averaged over a few hops, and a constant."""
    edges, device = topology.undirected, topology.device
    matrix, totals = for_kernels(edges, device), torch.from_numpy(row_sums(edges) + 1).float()
    mean = torch.tensor(components[:, :_GUIDING_COMPONENTS], device=device)
    for _ in range(_GUIDING_HOPS):
        mean = power_series(matrix, mean, (1, 1)).div_(totals.to(device)[:, None])
    return torch.nn.functional.pad(mean, (0, 1), value=1).cpu().numpy()


def _place_new(rows: np.ndarray, known: np.ndarray, edges: sp.csr_array) -> np.ndarray:
    """Returns which nodes now have a position."""
    new = np.flatnonzero(~known)
    rows[new], into_new, placed = 0, edges[new], known.copy()
    lonely = int((into_new @ known == 0).sum())
    for _ in range(_ROUNDS):
        reached = ~placed[new] & (into_new @ placed > 0)
        rows[new[reached]] = normalize(torch.from_numpy(into_new[reached] @ rows)).numpy()
        placed[new[reached]] = True
    _log.warning(
        "placed %s among the known ones; %s had no known neighbour",
        counted(len(new), "new node"),
        f"{lonely:,}",
    )
    return placed
