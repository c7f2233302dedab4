"""Candidates and pair features from a log: who met whom, how often and how lately."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn import ops
from crgnn.ops import SparseMatrix
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.link_rows import Log
from crgnn.tasks.linking.sparse_rows import (
    best_reached,
    first_free,
    from_lists,
    from_pairs,
    numbered,
    operand,
    overlaps,
    places_in,
    row_sums,
    rows_of,
    scaled,
    thinned,
    with_values,
)

# Time is counted in rows, as a share of the log, so that its unit and its lulls do not matter.
_HALF_LIVES = np.array([0.003, 0.02, 0.15, np.inf])
_OF_WALKS = _HALF_LIVES[1:3]
_MOST_REACHED = 200  # Walks of three steps go on from the best endpoints of those of two.
_FAINTEST = 2.0**-30
_LOW_HALF = (1 << 32) - 1


def ages_of(times: np.ndarray) -> np.ndarray:
    """For each row, the share of the rows that are later."""
    return 1 - np.searchsorted(np.sort(times), times, side="right") / max(len(times), 1)


def decayed(ages: np.ndarray, half_life: float | np.ndarray) -> np.ndarray:
    return np.exp2(-ages / half_life).clip(min=_FAINTEST).astype(np.float32)


def latest_contacts(edges: Edges) -> sp.csr_array:
    """Row u holds the targets that u met in either direction, and the later the larger."""
    pairs, ages = np.hstack([edges.log.pairs, edges.log.pairs[::-1]]), ages_of(edges.log.order)
    wanted = edges.is_target[pairs[1]]
    contacts = from_pairs(pairs[:, wanted], edges.num_nodes)
    at = places_in(contacts, *pairs[:, wanted])
    return with_values(contacts, _largest(at, np.tile(_freshness(ages), 2)[wanted], contacts.nnz))


def recently_popular(edges: Edges) -> np.ndarray:
    """The targets, by their decayed number of rows."""
    ends = edges.log.pairs if edges.undirected else edges.log.pairs[1:]
    worth = np.tile(decayed(ages_of(edges.log.order), _HALF_LIVES[1]), len(ends))
    counts, popular = np.bincount(ends.ravel(), worth, edges.num_nodes), edges.by_popularity
    return popular[(-counts[popular]).argsort(kind="stable")]


@dataclass(frozen=True, eq=False)
class Trends:
    """How popular a target was when a source was last seen, which may be long ago."""

    keys: Tensor  # For each row, its target and the number of rows up to its time. They ascend.
    counts: Tensor  # The target's decayed counts then.
    last_seen: Tensor  # For each node, that number.

    @classmethod
    def of(cls, log: Log, count: int) -> Self:
        clock = np.searchsorted(np.sort(log.order), log.order, side="right")
        keys = torch.from_numpy(np.sort(log.pairs[1].astype(np.int64) << 32 | clock))
        nodes, times = keys >> 32, keys & _LOW_HALF
        lives = [own * max(len(keys), 1) for own in _OF_WALKS]
        found = ops.summarize_rows(
            nodes, times, num_nodes=count, queries=nodes, cutoffs=times, half_lives=lives
        )
        last_seen = torch.from_numpy(_largest(log.pairs[0], clock, count)).long()
        # A first key below all others spares the look-up a special case.
        pad = torch.nn.functional.pad
        counts = pad(found.decayed_count.float(), (0, 0, 1, 0))
        return cls(pad(keys, (1, 0), value=-1), counts, last_seen.where(last_seen > 0, len(keys)))

    def at(self, nodes: np.ndarray, candidates: Tensor) -> Tensor:
        wanted = candidates.contiguous() << 32 | self.last_seen[nodes, None]
        places = torch.searchsorted(self.keys, wanted, right=True) - 1
        keys, lives = self.keys[places], torch.from_numpy(_OF_WALKS * len(self.keys)).float()
        fading = torch.exp2((keys - wanted)[..., None] / lives)
        return (self.counts[places] * fading).where((keys >> 32 == candidates)[..., None], 0)


@dataclass(frozen=True, eq=False)
class History:
    contacts: sp.csr_array  # As from `latest_contacts`.
    pairs: Tensor  # For each of its entries, the pair's rows in each direction; and then zeros.
    activity: Tensor  # The same for each node.
    lately: tuple[SparseMatrix, ...]  # The decayed rows in both directions, for walks.
    steps: tuple[SparseMatrix, ...]  # The same, out of a node that shares its weight among them.
    last_step: SparseMatrix
    identity: SparseMatrix
    weights: Tensor  # Of each node, as a common neighbour.
    popular: np.ndarray
    trends: Trends | None
    bipartite: bool

    @classmethod
    def of(cls, edges: Edges) -> Self:
        log, count = edges.log, edges.num_nodes
        ages, timed, contacts = ages_of(log.order), log.times is not None, latest_contacts(edges)
        worth = decayed(ages[:, None], _HALF_LIVES if timed else _HALF_LIVES[-1:])
        if edges.weights is not None:
            amounts = 1 if log.weights is None else log.weights[:, None]
            worth = np.column_stack([worth, worth[:, -2:] * amounts])

        def summed(groups: np.ndarray, size: int) -> np.ndarray:
            """The decayed counts and amounts, and how fresh the last and how old the first is."""
            sums = [np.bincount(groups, own, size) for own in worth.T]
            ends = [_largest(groups, own, size) for own in (_freshness(ages), ages)] * timed
            return np.column_stack(sums + ends).astype(np.float32)

        ways = [log.pairs] if edges.bipartite else [log.pairs, log.pairs[::-1]]
        pairs = np.hstack([summed(places_in(contacts, *own), contacts.nnz) for own in ways])
        activity = np.hstack([summed(own, count) for own in log.pairs])
        if edges.bipartite:  # A node has only one of the two.
            activity = np.add(*np.hsplit(activity, 2))
        lately, steps = [], []
        for half_life in _OF_WALKS if timed else _HALF_LIVES[-1:]:
            matrix = from_pairs(log.pairs, count, decayed(ages, half_life))
            matrix = sp.csr_array(matrix + matrix.T)
            lately.append(with_values(matrix, np.log1p(matrix.data)))
            steps.append(scaled(thinned(lately[-1]), (1 + row_sums(lately[-1])) ** -0.5))
        busy = 1 + row_sums(lately[-1])
        return cls(
            contacts,
            torch.from_numpy(np.pad(pairs, [(0, 1), (0, 0)])),
            torch.from_numpy(activity),
            tuple(map(operand, lately)),
            tuple(map(operand, steps)),
            operand(scaled(steps[0], None, edges.is_target)),
            operand(sp.eye_array(count, format="csr")),
            torch.from_numpy(np.column_stack([busy**-0.5, 1 / busy])),
            recently_popular(edges) if timed else edges.by_popularity,
            Trends.of(log, count) if timed and edges.bipartite else None,
            edges.bipartite,
        )

    def candidates(self, nodes: np.ndarray, taken: SparseMatrix, count: int) -> list[Tensor]:
        start = self._reached(nodes, 0) if self.bipartite else rows_of(self.lately[0], nodes)
        return [
            best_reached(operand(self.contacts[nodes]), self.identity, count, taken),
            best_reached(start, self.last_step, count, taken),
            first_free(self.popular, taken, count),
        ]

    def pair_features(self, nodes: np.ndarray, candidates: Tensor) -> dict[str, Tensor]:
        tables = {
            "pair": self.pairs[places_in(self.contacts, nodes[:, None], candidates.numpy())],
            "own": self.activity[nodes, None].expand(*candidates.shape, -1),
            "its": self.activity[candidates],
        }
        if self.trends:
            tables["then"] = self.trends.at(nodes, candidates)
        found: dict[str, Sequence[Tensor]] = {n: table.unbind(2) for n, table in tables.items()}
        for at, lately in enumerate(self.lately):
            starts = {"three steps": self._reached(nodes, at)}
            starts |= {} if self.bipartite else {"two steps": rows_of(lately, nodes)}
            for name, start in starts.items():
                found[f"{name} {at}"] = overlaps(start, lately, candidates, self.weights)
        return numbered(found)

    def _reached(self, nodes: np.ndarray, at: int) -> SparseMatrix:
        start, step = rows_of(self.lately[at], nodes), self.steps[at]
        return operand(
            from_lists(*ops.sparse_product_topk(start, step, _MOST_REACHED), step.shape[1])
        )


def _freshness(ages: np.ndarray) -> np.ndarray:
    return 1 / (ages + _HALF_LIVES[0] / 10)


def _largest(groups: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    largest = np.zeros(size)
    np.maximum.at(largest, groups, values)
    return largest
