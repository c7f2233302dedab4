"""What the scorer learns from: short lists that were made without some of the graph's edges."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
import torch

from crgnn.tasks.linking.candidates import Candidates, list_length
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.link_vectors import LinkVectors, NodeFeatures
from crgnn.tasks.linking.scorer import Examples
from crgnn.tasks.linking.sparse_rows import scaled, values_at

_HIDDEN = 0.1
_STRIPPED = 0.02  # The share of the nodes that lose all their edges, to stand for new ones.
_LISTS, _MOST_ROUNDS, _MOST_ROUNDS_IN_TIME = 12_000, 10, 4


def training_examples(
    edges: Edges, features: NodeFeatures | None, rng: np.random.Generator
) -> tuple[tuple[str, ...], Examples]:
    """With the pair features' names. A small graph gives several rounds, with other edges hidden.

    All that depends on edges is made afresh in each round, the vectors too, so none leaks.
    """
    parts, room = [], _LISTS
    for rest, hidden in _rounds(edges, rng):
        truth = edges.matrix_of(hidden)
        if features is not None:
            rest, lost = _with_new_nodes(rest, rng)
            truth = truth + lost
        counts = np.diff(truth.indptr)
        nodes = np.sort(rng.permutation(np.flatnonzero(counts))[:room])
        asked = nodes if len(nodes) else edges.sources[:1]  # One list names the pair features.
        count = list_length(rest)
        vectors = LinkVectors.of(features, rest, rng, asked, count) if features else None
        for at, lists in Candidates.of(rest, vectors).in_blocks(asked):
            found = values_at(truth, asked[at, None], lists.candidates.numpy()) > 0
            credit = torch.from_numpy(found / counts[asked[at], None].clip(min=1)).float()
            useful, names = credit.any(dim=1), lists.names
            parts.append((lists.features[useful], lists.candidates[useful] >= 0, credit[useful]))
        room -= len(nodes)
        if room < _LISTS // 10:
            break
    return names, Examples(*(torch.cat(column) for column in zip(*parts, strict=True)))


def _rounds(edges: Edges, rng: np.random.Generator) -> Iterator[tuple[Edges, np.ndarray]]:
    """The edges that stay, and the pairs that are hidden: the latest if there are times."""
    if edges.times is not None and edges.latest(_HIDDEN).any():
        for _ in range(_MOST_ROUNDS_IN_TIME):
            latest = edges.latest(_HIDDEN)
            hidden = edges.pairs[:, latest]
            edges = _without(edges, latest, rng)
            yield edges, hidden
        return
    turns = rng.permutation(len(edges)) % round(1 / _HIDDEN)
    for turn in range(_MOST_ROUNDS):
        yield _without(edges, turns == turn, rng), edges.pairs[:, turns == turn]


def _with_new_nodes(edges: Edges, rng: np.random.Generator) -> tuple[Edges, sp.csr_array]:
    """Takes all the edges from a few sources. In the matrix, their rows hold what they had."""
    stripped = np.zeros(edges.num_nodes, bool)
    stripped[edges.sources] = rng.random(len(edges.sources)) < _STRIPPED
    lost = edges.pairs[:, stripped[edges.pairs].any(axis=0)]
    had = scaled(edges.matrix_of(lost), stripped).copy()
    had.eliminate_zeros()
    return edges.apart(lost), had


def _without(edges: Edges, hidden: np.ndarray, rng: np.random.Generator) -> Edges:
    """Half of the pairs keep an edge back, or one of another relation, which is good evidence.

    The others do not, or a relation that repeats this one would leave nothing else to learn.
    """
    return edges.keep(~hidden).apart(edges.pairs[:, hidden & (rng.random(len(edges)) < 0.5)])
