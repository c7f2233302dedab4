"""The first stage: a short list for each node, and the pair features by which it is ranked."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from crgnn import ops
from crgnn.graph import Graph
from crgnn.ops import SparseMatrix
from crgnn.ops.buffers import empty
from crgnn.sampling.locality import local_order
from crgnn.tasks.linking.device_rows import first_distinct, first_free, rows_of
from crgnn.tasks.linking.dislikes import Dislikes
from crgnn.tasks.linking.history import History
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.sparse_rows import blocks
from crgnn.tasks.linking.walks import walks_of

CANDIDATES, _FEWEST_CANDIDATES, _CANDIDATES_IN_ALL = 128, 64, 1 << 26
_MOST_OF_A_SMALL_GRAPH = 20_000  # Nodes.
_OF_WALKS_ALONE = 96  # In a large graph, those after them add nothing to the recall.
_PAIRS_A_BLOCK = 1 << 19
_POPULAR_STRIDE = 4  # The popular nodes get one turn for this many of each other list's.


class Part(Protocol):
    """A source of candidates and of pair features."""

    def candidates(self, nodes: Tensor, taken: SparseMatrix, count: int) -> list[Tensor]:
        """Any number of lists for each node, best first and padded with −1."""

    def pair_features(self, nodes: Tensor, candidates: Tensor) -> dict[str, Tensor]:
        """Each has the candidates' shape."""


class Shortlists(NamedTuple):
    candidates: Tensor  # nodes × count, padded with −1.
    names: tuple[str, ...]
    features: Tensor  # nodes × names × count.
    bonus: Tensor | None  # nodes × count, to be added to the logits.


def is_large(edges: Edges) -> bool:
    return edges.num_nodes > _MOST_OF_A_SMALL_GRAPH


def list_length(edges: Edges, by_walks_alone: bool = False) -> int:
    most = _OF_WALKS_ALONE if by_walks_alone and is_large(edges) else CANDIDATES
    return min(
        max(_CANDIDATES_IN_ALL // edges.num_nodes, _FEWEST_CANDIDATES), most, len(edges.targets)
    )


@dataclass(frozen=True, eq=False)
class Candidates:
    """All that the lists need, computed once. A few nodes read only their own rows of it."""

    graph: Graph
    parts: dict[str, Part]
    taken: SparseMatrix
    by_popularity: Tensor
    count: int
    bonus: Tensor | None = None  # For each node, as a candidate.

    @classmethod
    def of(
        cls, edges: Edges, more: dict[str, Part], history: bool, brief: bool, taken: SparseMatrix
    ) -> Self:
        """`more` are the parts that need more than the edges."""
        of_log = {"history": History.of(edges)} if history else {}  # First: its peak is high.
        walks = walks_of(edges, brief)
        parts: dict[str, Part] = {**walks, **more, **of_log}
        if edges.disliked is not None:
            parts["dislikes"] = Dislikes.of(edges.operand(edges.disliked), walks["plain"])
        count = list_length(edges, brief)
        return cls(edges.graph, parts, taken, edges.tensor(edges.by_popularity), count)

    def count_for(self, k: int) -> int:
        """The candidates of a node that is to get k partners."""
        return min(max(self.count, k), len(self.by_popularity))

    def in_blocks(self, nodes: np.ndarray, k: int = 1) -> Iterator[tuple[np.ndarray, Shortlists]]:
        """With each block's places among the nodes."""
        count, order = self.count_for(k), np.arange(len(nodes))
        if len(nodes) > _MOST_OF_A_SMALL_GRAPH and self.taken.device.type == "cpu":
            # Neighbours read the same rows, which are then still in the cache.
            order = local_order(self.graph).argsort()[nodes].argsort()
        for block in blocks(len(nodes), max(1, _PAIRS_A_BLOCK // count)):
            at = order[block]
            own = torch.tensor(nodes[at], dtype=torch.int64).to(self.taken.device)
            with ops.defer_checks():
                lists = self._described(own, self._gathered(own, count))
            yield at, lists

    def _gathered(self, nodes: Tensor, count: int) -> Tensor:
        taken = rows_of(self.taken, nodes)
        lists = [x for part in self.parts.values() for x in part.candidates(nodes, taken, count)]
        lists.append(first_free(self.by_popularity, taken, count))
        turns = [np.arange(1, own.shape[1] + 1) for own in lists]
        turns[-1] *= _POPULAR_STRIDE
        order = torch.from_numpy(np.concatenate(turns).argsort(kind="stable")).to(nodes.device)
        joined = torch.hstack(lists)
        return first_distinct(joined.gather(1, order.expand_as(joined)), count)

    def _described(self, nodes: Tensor, candidates: Tensor) -> Shortlists:
        filled, found = candidates.clamp(min=0), dict[str, Tensor]()
        for view, part in self.parts.items():
            found |= {f"{view}: {n}": x for n, x in part.pair_features(nodes, filled).items()}
        features = empty(candidates, (len(nodes), len(found), filled.shape[1]), torch.float32)
        torch.stack(list(found.values()), dim=1, out=features).mul_(candidates[:, None] >= 0)
        bonus = None if self.bonus is None else self.bonus[filled]
        return Shortlists(candidates, tuple(found), features, bonus)
