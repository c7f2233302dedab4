"""The first stage: a short list for each node, and the pair features by which it is ranked."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn import ops
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.link_vectors import LinkVectors, NodeFeatures
from crgnn.tasks.linking.sparse_rows import blocks, operand
from crgnn.tasks.linking.walks import Walks, matrices_of

CANDIDATES, _FEWEST_CANDIDATES, _CANDIDATES_IN_ALL = 128, 64, 1 << 26
_PAIRS_A_BLOCK = 1 << 19
_POPULAR_STRIDE = 4  # The popular nodes get one turn for this many of each other list's.


class Shortlists(NamedTuple):
    nodes: np.ndarray
    candidates: Tensor  # nodes × count, padded with −1.
    names: tuple[str, ...]
    features: Tensor  # nodes × names × count.


class Candidates:
    def __init__(self, edges: Edges, x: NodeFeatures | None, rng: np.random.Generator) -> None:
        self._edges, matrices = edges, matrices_of(edges)
        self._walks = {name: Walks(m, edges, wider=name == "all") for name, m in matrices.items()}
        self._vectors = x and LinkVectors(x, edges, rng)

    def of(self, nodes: np.ndarray, k: int = 1, strangers: bool = False) -> Iterator[Shortlists]:
        """A block of nodes at a time. Each gets at least k candidates, if so many are free."""
        usual = np.clip(_CANDIDATES_IN_ALL // self._edges.num_nodes, _FEWEST_CANDIDATES, CANDIDATES)
        count = min(max(int(usual), k), len(self._edges.targets))
        for at in blocks(len(nodes), max(1, _PAIRS_A_BLOCK // count)):
            taken = self._edges.taken(nodes[at], strangers)
            yield self._described(nodes[at], self._gathered(nodes[at], taken, count, len(nodes)))

    def _gathered(self, nodes: np.ndarray, taken: sp.csr_array, count: int, in_all: int) -> Tensor:
        exclude = operand(taken)
        lists = [x for w in self._walks.values() for x in w.candidates(nodes, exclude, count)]
        if self._vectors:
            lists.append(self._vectors.nearest.search(nodes, taken, count, in_all)[0])
        lists.append(most_popular(self._edges, taken, count))
        strides = [1] * (len(lists) - 1) + [_POPULAR_STRIDE]
        turns = np.concatenate([stride * np.arange(1, count + 1) for stride in strides])
        return _first_distinct(np.hstack(lists)[:, turns.argsort(kind="stable")], count)

    def _described(self, nodes: np.ndarray, candidates: Tensor) -> Shortlists:
        filled, found = candidates.clamp(min=0), dict[str, Tensor]()
        for view, part in (self._walks | {"vectors": self._vectors}).items():
            own = part.pair_features(nodes, filled) if part else {}
            found |= {f"{view}: {name}": x for name, x in own.items()}
        features = torch.stack(list(found.values()), dim=1).mul_(candidates[:, None] >= 0)
        return Shortlists(nodes, candidates, tuple(found), features)


def most_popular(edges: Edges, taken: sp.csr_array, count: int) -> Tensor:
    """For each row of `taken`, the targets outside it that have the most edges."""
    lengths, lists = np.diff(taken.indptr), torch.empty(taken.shape[0], count, dtype=torch.int64)
    # A hub may have taken many, and the other nodes must not search as far as it does.
    for rows in map(np.flatnonzero, (lengths <= 8 * count, lengths > 8 * count)):
        leaders = edges.by_popularity[: count + lengths[rows].max(initial=0)]
        scores = torch.arange(len(leaders), 0, -1, dtype=torch.float64)[:, None]
        ones, exclude = scores.new_ones(len(rows), 1), operand(taken[rows][:, leaders])
        places, _ = ops.dense_product_topk(ones, scores, count, exclude=exclude)
        lists[rows] = torch.where(places < 0, -1, torch.from_numpy(leaders)[places])
    return lists


def _first_distinct(lists: np.ndarray, count: int) -> Tensor:
    """Of each row, without the −1s. Node and place share an integer, since those sort fastest."""
    keys = np.sort(lists << 32 | np.arange(lists.shape[1]), axis=1)
    nodes = keys >> 32
    new = (np.diff(nodes, axis=1, prepend=-1) != 0) & (nodes >= 0)
    keys = np.sort(np.where(new, keys << 32 | nodes, np.iinfo(np.int64).max), axis=1)[:, :count]
    return torch.from_numpy(keys.astype(np.int32).astype(np.int64))  # The filler's low half is −1.
