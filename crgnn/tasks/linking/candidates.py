"""The first stage: a short list for each node, and the pair features by which it is ranked."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from crgnn.ops import SparseMatrix
from crgnn.tasks.linking.dislikes import Dislikes
from crgnn.tasks.linking.history import History
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.sparse_rows import blocks, first_distinct, first_free, operand, rows_of
from crgnn.tasks.linking.walks import walks_of

CANDIDATES, _FEWEST_CANDIDATES, _CANDIDATES_IN_ALL = 128, 64, 1 << 26
_PAIRS_A_BLOCK = 1 << 19
_POPULAR_STRIDE = 4  # The popular nodes get one turn for this many of each other list's.


class Part(Protocol):
    """A source of candidates and of pair features. What it calls `own` has a row for each node."""

    def known(self, nodes: np.ndarray) -> Any: ...

    def newcomers(self, partners: SparseMatrix, plain: Any) -> Any:
        """`plain` is where their walks along the plain edges start, once that is known."""

    def candidates(self, own: Any, taken: SparseMatrix, count: int) -> list[Tensor]: ...

    def pair_features(self, own: Any, candidates: Tensor) -> dict[str, Tensor]: ...


class Query(NamedTuple):
    """A row for each node that wants a list."""

    taken: SparseMatrix  # What it may not be offered.
    own: dict[str, Any]  # What each part of `Candidates` knows of it.


class Shortlists(NamedTuple):
    candidates: Tensor  # nodes × count, padded with −1.
    names: tuple[str, ...]
    features: Tensor  # nodes × names × count.
    bonus: Tensor | None  # nodes × count, to be added to the logits.


def list_length(edges: Edges, k: int = 1) -> int:
    """At least k, if there are so many targets."""
    usual = np.clip(_CANDIDATES_IN_ALL // edges.num_nodes, _FEWEST_CANDIDATES, CANDIDATES)
    return min(max(int(usual), k), len(edges.targets))


@dataclass(frozen=True, eq=False)
class Candidates:
    """All that a query needs, as plain arrays. A query changes none, and reads only some rows."""

    parts: dict[str, Part]
    taken: SparseMatrix
    by_popularity: Tensor
    count: int
    bonus: Tensor | None = None  # For each node, as a candidate.

    @classmethod
    def of(cls, edges: Edges, more: dict[str, Part], history: bool, strangers: bool) -> Self:
        """`more` are the parts that need more than the edges."""
        walks = walks_of(edges)
        parts: dict[str, Part] = {**walks, **more}
        if history:
            parts["history"] = History.of(edges)
        if edges.disliked is not None:
            parts["dislikes"] = Dislikes.of(edges.disliked, walks["plain"])
        taken = operand(edges.taken(np.arange(edges.num_nodes), strangers))
        return cls(parts, taken, torch.from_numpy(edges.by_popularity), list_length(edges))

    def known(self, nodes: np.ndarray) -> Query:
        own = {name: part.known(nodes) for name, part in self.parts.items()}
        return Query(rows_of(self.taken, nodes), own)

    def newcomers(self, partners: SparseMatrix) -> Query:
        """For nodes that the graph lacks. Each row has ones at a newcomer's partners."""
        own: dict[str, Any] = {}
        for name, part in self.parts.items():
            own[name] = part.newcomers(partners, own.get("plain"))
        return Query(partners, own)

    def gathered(self, query: Query, k: int = 1) -> Tensor:
        """Each node gets at least k candidates, if so many are free. The rest is −1."""
        count, lists = min(max(self.count, k), len(self.by_popularity)), []
        for name, part in self.parts.items():
            lists += part.candidates(query.own[name], query.taken, count)
        lists.append(first_free(self.by_popularity.numpy(), query.taken, count))
        turns = [np.arange(1, own.shape[1] + 1) for own in lists]
        turns[-1] *= _POPULAR_STRIDE
        order = np.concatenate(turns).argsort(kind="stable")
        return first_distinct(np.hstack(lists)[:, order], count)

    def described(self, query: Query, candidates: Tensor) -> Shortlists:
        filled, found = candidates.clamp(min=0), dict[str, Tensor]()
        for view, part in self.parts.items():
            own = part.pair_features(query.own[view], filled)
            found |= {f"{view}: {name}": x for name, x in own.items()}
        features = torch.stack(list(found.values()), dim=1).mul_(candidates[:, None] >= 0)
        bonus = None if self.bonus is None else self.bonus[filled]
        return Shortlists(candidates, tuple(found), features, bonus)

    def in_blocks(self, nodes: np.ndarray, k: int = 1) -> Iterator[tuple[slice, Shortlists]]:
        for at in blocks(len(nodes), _PAIRS_A_BLOCK // max(self.count, k)):
            query = self.known(nodes[at])
            yield at, self.described(query, self.gathered(query, k))
