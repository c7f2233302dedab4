"""Candidates and pair features from a log: who met whom, how often and how lately."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from crgnn import ops
from crgnn.ops.sparse import SparseMatrix, identity_matrix
from crgnn.tasks.linking.device_rows import (
    best_reached,
    first_free,
    from_keys,
    from_lists,
    numbered,
    overlaps,
    places_among,
    revalued,
    row_sums,
    rows_of,
    scaled,
    thinned,
)
from crgnn.tasks.linking.link_edges import Edges

# Time is counted in rows, as a share of the log, so that its unit and its lulls do not matter.
_HALF_LIVES = [0.003, 0.02, 0.15, math.inf]
_OF_WALKS = slice(1, 3)
_MOST_REACHED = 200  # Walks of three steps go on from the best endpoints of those of two.
_FAINTEST = 2.0**-30
_LOW_HALF = (1 << 32) - 1


@dataclass(frozen=True, eq=False)
class Timeline:
    """The log, on the device."""

    edges: Edges
    pairs: Tensor
    clock: Tensor  # For each row, the number of rows up to its time.

    @classmethod
    def of(cls, edges: Edges) -> Self:
        times = edges.tensor(edges.log.order)
        clock = torch.searchsorted(times.sort().values, times, right=True)
        return cls(edges, edges.tensor(edges.log.pairs).long(), clock)

    def __len__(self) -> int:
        return max(len(self.clock), 1)

    @cached_property
    def contacts(self) -> tuple[Tensor, Tensor]:
        """The keys of the pairs that met, both ways; and 2 × R, each row's place among them."""
        keys = self.pairs * self.edges.num_nodes + self.pairs.flip(0)
        return keys.unique(return_inverse=True)

    def latest_contacts(self) -> SparseMatrix:
        """Row u holds the targets that u met in either direction, and the later the larger."""
        (keys, places), edges = self.contacts, self.edges
        latest = _largest(places.flatten(), self.clock.repeat(2), len(keys))
        met = from_keys(keys, _freshness((len(self) - latest) / len(self)), edges.num_nodes)
        return scaled(met, None, edges.tensor(edges.is_target))

    def recently_popular(self) -> Tensor:
        """The targets, by their decayed number of rows."""
        edges, popular = self.edges, self.edges.tensor(self.edges.by_popularity)
        ends = self.pairs if edges.undirected else self.pairs[1:]
        counts = ops.summarize_rows(
            ends.flatten(),
            self.clock.repeat(len(ends)),
            num_nodes=edges.num_nodes,
            queries=popular,
            half_lives=[_HALF_LIVES[1] * len(self)],
        ).decayed_count[:, 0]
        return popular[counts.argsort(descending=True, stable=True)]

    def summed(self, groups: Tensor, size: int) -> Tensor:
        """The decayed counts and amounts, and how fresh the last and how old the first is."""
        log, timed = self.edges.log, self.edges.log.times is not None
        weighted = self.edges.weights is not None
        amounts = log.weights if weighted else None
        found = ops.summarize_rows(
            groups,
            self.clock,
            None if amounts is None else self.edges.tensor(amounts)[:, None].float(),
            num_nodes=size,
            half_lives=[own * len(self) for own in (_HALF_LIVES if timed else _HALF_LIVES[-1:])],
        )
        columns = [counts := found.decayed_count.float().maximum(_FAINTEST * found.count[:, None])]
        if weighted:
            columns.append((counts if amounts is None else found.sum[:, :, 0])[:, -2:])
        if timed:
            last, first = (x.float() / len(self) for x in (found.since_last, found.since_first))
            columns += [_freshness(last).nan_to_num(0), first.nan_to_num(0)]
        return torch.column_stack(columns)


@dataclass(frozen=True, eq=False)
class Trends:
    """How popular a target was when a source was last seen, which may be long ago."""

    keys: Tensor  # For each row, its target and the number of rows up to its time. They ascend.
    counts: Tensor  # The target's decayed counts then.
    last_seen: Tensor  # For each node, that number.

    @classmethod
    def of(cls, log: Timeline) -> Self:
        keys, count = (log.pairs[1] << 32 | log.clock).sort().values, log.edges.num_nodes
        nodes, times = keys >> 32, keys & _LOW_HALF
        lives = [own * len(log) for own in _HALF_LIVES[_OF_WALKS]]
        found = ops.summarize_rows(
            nodes, times, num_nodes=count, queries=nodes, cutoffs=times, half_lives=lives
        )
        last_seen = _largest(log.pairs[0], log.clock, count)
        # A first key below all others spares the look-up a special case.
        counts = pad(found.decayed_count.float(), (0, 0, 1, 0))
        return cls(pad(keys, (1, 0), value=-1), counts, last_seen.where(last_seen > 0, len(keys)))

    def at(self, nodes: Tensor, candidates: Tensor) -> Tensor:
        wanted = candidates.contiguous() << 32 | self.last_seen[nodes, None]
        places = torch.searchsorted(self.keys, wanted, right=True) - 1
        keys, lives = self.keys[places], [own * len(self.keys) for own in _HALF_LIVES[_OF_WALKS]]
        fading = torch.stack([(keys - wanted) / own for own in lives], dim=2).exp2_()
        return (self.counts[places] * fading).where((keys >> 32 == candidates)[..., None], 0)


@dataclass(frozen=True, eq=False)
class History:
    contacts: SparseMatrix  # As from `latest_contacts`.
    keys: Tensor  # Of its entries.
    pairs: Tensor  # For each of its entries, the pair's rows in each direction; and then zeros.
    activity: Tensor  # The same for each node.
    lately: tuple[SparseMatrix, ...]  # The decayed rows in both directions, for walks.
    steps: tuple[SparseMatrix, ...]  # The same, out of a node that shares its weight among them.
    last_step: SparseMatrix
    identity: SparseMatrix
    weights: Tensor  # Of each node, as a common neighbour.
    popular: Tensor
    trends: Trends | None
    bipartite: bool

    @classmethod
    def of(cls, edges: Edges) -> Self:
        log, count, timed = Timeline.of(edges), edges.num_nodes, edges.log.times is not None
        (keys, places), contacts = log.contacts, log.latest_contacts()
        there, back = (log.summed(own, len(keys)) for own in places)
        sent, received = (log.summed(own, count) for own in log.pairs)
        worth = [own[:, _OF_WALKS if timed else slice(1)] for own in (there, back)]
        lately = [revalued(contacts, own.log1p().contiguous()) for own in torch.add(*worth).T]
        steps = [scaled(thinned(own), (1 + row_sums(own)) ** -0.5) for own in lately]
        busy = 1 + row_sums(lately[-1])
        return cls(
            contacts,
            keys,
            pad(there if edges.bipartite else torch.hstack([there, back]), (0, 0, 0, 1)),
            # Between two types, a node has only one of the two.
            sent + received if edges.bipartite else torch.hstack([sent, received]),
            tuple(lately),
            tuple(steps),
            scaled(steps[0], None, edges.tensor(edges.is_target)),
            identity_matrix(count, keys.device),
            torch.column_stack([busy**-0.5, 1 / busy]),
            log.recently_popular() if timed else edges.tensor(edges.by_popularity),
            Trends.of(log) if timed and edges.bipartite else None,
            edges.bipartite,
        )

    def candidates(self, nodes: Tensor, taken: SparseMatrix, count: int) -> list[Tensor]:
        start = self._reached(nodes, 0) if self.bipartite else rows_of(self.lately[0], nodes)
        return [
            best_reached(rows_of(self.contacts, nodes), self.identity, count, taken),
            best_reached(start, self.last_step, count, taken),
            first_free(self.popular, taken, count),
        ]

    def pair_features(self, nodes: Tensor, candidates: Tensor) -> dict[str, Tensor]:
        keys = nodes[:, None] * len(self.activity) + candidates
        tables = {
            "pair": self.pairs[places_among(self.keys, keys)],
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

    def _reached(self, nodes: Tensor, at: int) -> SparseMatrix:
        start, step = rows_of(self.lately[at], nodes), self.steps[at]
        return from_lists(*ops.sparse_product_topk(start, step, _MOST_REACHED), step.shape[1])


def _freshness(ages: Tensor) -> Tensor:
    return 1 / (ages + _HALF_LIVES[0] / 10)


def _largest(groups: Tensor, clock: Tensor, size: int) -> Tensor:
    return clock.new_zeros(size).scatter_reduce_(0, groups, clock, "amax")
