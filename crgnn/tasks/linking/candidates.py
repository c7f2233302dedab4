"""The first stage: a short list for each node, and the pair features by which it is ranked."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn import ops
from crgnn.ops import SparseMatrix
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.link_vectors import LinkVectors
from crgnn.tasks.linking.sparse_rows import blocks, operand, rows_of
from crgnn.tasks.linking.walks import Walks, walks_of

CANDIDATES, _FEWEST_CANDIDATES, _CANDIDATES_IN_ALL = 128, 64, 1 << 26
_PAIRS_A_BLOCK = 1 << 19
_POPULAR_STRIDE = 4  # The popular nodes get one turn for this many of each other list's.


class Query(NamedTuple):
    """A row for each node that wants a list."""

    taken: SparseMatrix  # What it may not be offered.
    own: dict[str, Any]  # What each part of `Candidates` knows of it.


class Shortlists(NamedTuple):
    candidates: Tensor  # nodes × count, padded with −1.
    names: tuple[str, ...]
    features: Tensor  # nodes × names × count.


def list_length(edges: Edges, k: int = 1) -> int:
    """At least k, if there are so many targets."""
    usual = np.clip(_CANDIDATES_IN_ALL // edges.num_nodes, _FEWEST_CANDIDATES, CANDIDATES)
    return min(max(int(usual), k), len(edges.targets))


@dataclass(frozen=True, eq=False)
class Candidates:
    """All that a query needs, as plain arrays. A query changes none, and reads only some rows."""

    walks: dict[str, Walks]
    vectors: LinkVectors | None
    taken: SparseMatrix
    by_popularity: Tensor
    count: int

    @classmethod
    def of(cls, edges: Edges, vectors: LinkVectors | None, strangers: bool = False) -> Self:
        taken = operand(edges.taken(np.arange(edges.num_nodes), strangers))
        popular = torch.from_numpy(edges.by_popularity)
        return cls(walks_of(edges), vectors, taken, popular, list_length(edges))

    @property
    def _parts(self) -> dict[str, Any]:
        return {name: x for name, x in (self.walks | {"vectors": self.vectors}).items() if x}

    def known(self, nodes: np.ndarray) -> Query:
        own = {name: part.known(nodes) for name, part in self._parts.items()}
        return Query(rows_of(self.taken, nodes), own)

    def newcomers(self, partners: SparseMatrix) -> Query:
        """For nodes that the graph lacks. Each row has ones at a newcomer's partners."""
        own: dict[str, Any] = {name: part.newcomers(partners) for name, part in self.walks.items()}
        if self.vectors:
            own["vectors"] = self.vectors.newcomers(partners, own["plain"].source.sharp_votes)
        return Query(partners, own)

    def gathered(self, query: Query, k: int = 1) -> Tensor:
        """Each node gets at least k candidates, if so many are free. The rest is −1."""
        count, lists = min(max(self.count, k), len(self.by_popularity)), []
        for name, part in self._parts.items():
            lists += part.candidates(query.own[name], query.taken, count)
        lists.append(first_free(self.by_popularity.numpy(), query.taken, count))
        turns = [np.arange(1, own.shape[1] + 1) for own in lists]
        turns[-1] *= _POPULAR_STRIDE
        order = np.concatenate(turns).argsort(kind="stable")
        return _first_distinct(np.hstack(lists)[:, order], count)

    def described(self, query: Query, candidates: Tensor) -> Shortlists:
        filled, found = candidates.clamp(min=0), dict[str, Tensor]()
        for view, part in self._parts.items():
            own = part.pair_features(query.own[view], filled)
            found |= {f"{view}: {name}": x for name, x in own.items()}
        features = torch.stack(list(found.values()), dim=1).mul_(candidates[:, None] >= 0)
        return Shortlists(candidates, tuple(found), features)

    def in_blocks(self, nodes: np.ndarray, k: int = 1) -> Iterator[tuple[slice, Shortlists]]:
        for at in blocks(len(nodes), _PAIRS_A_BLOCK // max(self.count, k)):
            query = self.known(nodes[at])
            yield at, self.described(query, self.gathered(query, k))


def first_free(order: np.ndarray, taken: SparseMatrix, count: int) -> Tensor:
    """For each row of `taken`, the first nodes in this order that it lacks, padded with −1."""
    lengths, lists = taken.indptr.diff().numpy(), torch.empty(taken.shape[0], count).long()
    # A hub may have taken many, and the other nodes must not search as far as it does.
    for rows in map(np.flatnonzero, (lengths <= 8 * count, lengths > 8 * count)):
        if len(rows):
            leaders = order[: count + lengths[rows].max()]
            parts = -np.arange(len(leaders), dtype=np.float32), leaders.copy(), [0, len(leaders)]
            scores = operand(sp.csr_array(parts, (1, taken.shape[1])))
            ones, exclude = operand(sp.csr_array(np.ones((len(rows), 1)))), rows_of(taken, rows)
            lists[rows] = ops.sparse_product_topk(ones, scores, count, exclude=exclude)[0]
    return lists


def _first_distinct(lists: np.ndarray, count: int) -> Tensor:
    """Of each row, without the −1s. Node and place share an integer, since those sort fastest."""
    keys = np.sort(lists << 32 | np.arange(lists.shape[1]), axis=1)
    nodes = keys >> 32
    new = (np.diff(nodes, axis=1, prepend=-1) != 0) & (nodes >= 0)
    keys = np.sort(np.where(new, keys << 32 | nodes, np.iinfo(np.int64).max), axis=1)[:, :count]
    return torch.from_numpy(keys.astype(np.int32).astype(np.int64))  # The filler's low half is −1.
