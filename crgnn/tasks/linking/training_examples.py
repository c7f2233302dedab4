"""What the scorer learns from: short lists that were made without some of the graph's edges."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

from crgnn.graph import Graph
from crgnn.tasks.linking.candidates import Candidates
from crgnn.tasks.linking.device_rows import places_among
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.link_rows import until, without_rows
from crgnn.tasks.linking.scorer import Examples
from crgnn.tasks.linking.sparse_rows import values_at

_HIDDEN = 0.1
_STRIPPED = 0.02  # The share of the nodes that lose all their edges, to stand for new ones.
_LISTS, _MOST_ROUNDS, _MOST_ROUNDS_BY_SOURCE = 12_000, 5, 3
_FEWEST_BY_DATE = 1500  # Lists.
_MOST_NEW = 50  # Sources that first appear after a date. They must not crowd out the others.
_CUTS = 0.1, 0.05, 0.2, 0.15, 0.3  # The share of the log that follows each.


class Round(NamedTuple):
    graph: Graph
    truth: sp.csr_array  # Row u holds what u is to find.
    seen: Graph  # What the embedder is trained on: the graph, or a part that rounds share.


def training_examples(
    edges: Edges,
    first_stage: Callable[[Round, np.ndarray], Candidates],
    described: np.ndarray | None,
    rng: np.random.Generator,
) -> tuple[tuple[str, ...], Examples]:
    """With the pair features' names. A small graph gives several rounds, with other edges hidden.

    Nothing in a round has seen its hidden edges, not even the vectors.
    `described` says which nodes have features, if any do.
    """
    parts, room = list[tuple[torch.Tensor, ...]](), _LISTS
    for own in _rounds(edges, described, rng):
        truth, counts = own.truth, np.diff(own.truth.indptr)
        nodes = np.sort(rng.permutation(np.flatnonzero(counts))[:room])
        if parts and not len(nodes):
            continue
        nodes = nodes if len(nodes) else edges.sources[:1]  # One list names the pair features.
        hidden = edges.operand(truth)
        keys = hidden.entry_rows() * edges.num_nodes + hidden.indices
        shares = 1 / hidden.indptr.diff().clamp(min=1)
        for at, lists in first_stage(own, nodes).in_blocks(nodes):
            asking = edges.tensor(nodes[at, None])
            found = places_among(keys, asking * edges.num_nodes + lists.candidates) >= 0
            credit = (found & (lists.candidates >= 0)) * shares[asking]
            useful, names = credit.any(dim=1), lists.names
            parts.append((lists.features[useful], lists.candidates[useful] >= 0, credit[useful]))
        room -= len(nodes)
        if room < _LISTS // 10:
            break
    return names, Examples(*(torch.cat(column) for column in zip(*parts, strict=True)))


def _rounds(
    edges: Edges, described: np.ndarray | None, rng: np.random.Generator
) -> Iterator[Round]:
    lists, is_timed = 0, edges.times is not None and edges.log.cut(_HIDDEN) is not None
    for own in _by_date(edges, rng) if is_timed else ():
        lists += int(np.count_nonzero(np.diff(own.truth.indptr)))
        yield own
    # Few sources may be active on both sides of a date, as when each rates all in one sitting.
    if lists < _FEWEST_BY_DATE and not (is_timed and edges.repeats):
        by_source = is_timed and not edges.undirected
        yield from _by_source(edges, rng) if by_source else _at_random(edges, described, rng)


def _by_date(edges: Edges, rng: np.random.Generator) -> Iterator[Round]:
    """The log as it stood at earlier times, and what came next."""
    log = edges.log
    cuts = {log.cut(share): share for share in _CUTS}
    earliest = until(edges.graph, min(start for start in cuts if start is not None))
    for start, share in cuts.items():
        if start is not None:
            end = log.cut(share - _HIDDEN) if share > _HIDDEN else None
            end = np.inf if end is None else max(end, log.order[log.order > start].min())
            pairs = log.pairs[:, (start < log.order) & (log.order <= end)]
            graph, truth = until(edges.graph, start), edges.matrix_of(edges.distinct(pairs))
            asking = np.diff(graph.topology.undirected.indptr) > 0
            new = np.flatnonzero((np.diff(truth.indptr) > 0) & ~asking)
            asking[rng.permutation(new)[:_MOST_NEW]] = True
            yield Round(graph, sp.csr_array(truth.multiply(asking[:, None]) > 0), earliest)


def _by_source(edges: Edges, rng: np.random.Generator) -> Iterator[Round]:
    """Each source loses its latest edges, a few more in each round."""
    ages, counts = edges.ages(by_source=True), np.bincount(edges.pairs[0])[edges.pairs[0]]
    gone = [np.zeros(len(edges))]
    for _ in range(_MOST_ROUNDS_BY_SOURCE):
        left = counts - gone[-1]
        gone.append(gone[-1] + np.minimum(np.round(_HIDDEN * left), left - 1))
    seen = edges.graph.without_edges(edges.pairs[:, ages < gone[-1]])
    for earlier, now in pairwise(gone):
        hidden, lost = (earlier <= ages) & (ages < now), edges.pairs[:, ages < earlier]
        yield _without(edges, hidden, lost, None, rng)._replace(seen=seen)


def _at_random(
    edges: Edges, described: np.ndarray | None, rng: np.random.Generator
) -> Iterator[Round]:
    count = len(edges.log.places) if edges.repeats else len(edges)
    turns, nothing = rng.permutation(count) % round(1 / _HIDDEN), edges.pairs[:, :0]
    for turn in range(_MOST_ROUNDS):
        if edges.repeats:  # Single rows are hidden, so that a pair may keep others.
            rows = edges.log.take(turns == turn)
            graph = without_rows(edges.graph, edges.rows[0], rows.places)
            yield Round(graph, edges.matrix_of(edges.distinct(rows.pairs)), graph)
        else:
            yield _without(edges, turns == turn, nothing, described, rng)


def _without(
    edges: Edges,
    hidden: np.ndarray,
    lost: np.ndarray,
    described: np.ndarray | None,
    rng: np.random.Generator,
) -> Round:
    """Half of the hidden pairs keep an edge back, or one of another relation: good evidence.

    The others do not, or a relation that repeats this one would leave nothing else to learn.
    """
    truth = edges.matrix_of(edges.pairs[:, hidden])
    places = edges.log.places[values_at(truth, *edges.log.pairs) > 0]
    apart = [lost, edges.pairs[:, hidden & (rng.random(len(edges)) < 0.5)]]
    if described is not None:
        stripped = rng.random(edges.num_nodes) < _STRIPPED
        apart.append(edges.pairs[:, stripped[edges.pairs].any(axis=0)])
        had = edges.matrix_of(apart[-1])
        truth = truth + had.multiply(stripped[:, None])
        if edges.bipartite and edges.times is None:  # With times, real new targets show the way.
            truth = truth + had.multiply((stripped & described)[None])
    graph = without_rows(edges.graph, edges.rows[0], places, np.hstack(apart))
    return Round(graph, truth, graph)
