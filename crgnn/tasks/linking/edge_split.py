"""Holding edges out: at random, by time, or as given."""

from typing import Any, NamedTuple

import numpy as np

from crgnn.graph import Graph
from crgnn.graph.array_checks import checked_ids
from crgnn.tasks.linking.link_edges import Edges, RelationName
from crgnn.tasks.linking.sparse_rows import values_at


class CannotSplit(ValueError):
    """The graph has too few edges, or too few pairs without one."""


class EdgeSplit(NamedTuple):
    """What `split_edges` drew. No pair is in two of the parts.

    Pairs are 2 × n node numbers. The smaller is above, or the source if the types differ.

    Attributes:
        train: the same nodes and features, with neither direction of a held-out pair.
        validation: the edges that are held out for validation.
        validation_negatives: as many pairs that are no edge.
        test: the edges that are held out for the test.
        test_negatives: as many pairs that are no edge.
    """

    train: Graph
    validation: np.ndarray
    validation_negatives: np.ndarray
    test: np.ndarray
    test_negatives: np.ndarray


def split_edges(
    graph: Graph,
    *,
    validation: float = 0.05,
    test: float = 0.1,
    random_state: int | None = 0,
    relation: RelationName = None,
) -> EdgeSplit:
    """Holds out some of a graph's edges, each with one pair of nodes that is no edge.

    Args:
        graph: the graph.
        validation: the share of the distinct unordered pairs to hold out for validation.
        test: the share to hold out for the test.
        random_state: the random seed.
        relation: in a graph with types or relations, the one that all the pairs fit, as in
            `LinkRanker`.

    Returns:
        The graph without those edges, and the pairs.
    """
    if not (validation >= 0 and test > 0 and validation + test < 1):
        raise ValueError("test must be above 0, validation not below 0, and their sum below 1")
    edges, rng = Edges.of(graph, relation), np.random.default_rng(random_state)
    numbering = PairNumbers(edges)
    given = numbering.of(edges.pairs)
    for_validation = round(validation * len(given))
    wanted = for_validation + max(1, round(test * len(given)))
    if wanted >= len(given):
        raise CannotSplit(f"the graph has {len(given)} edges: too few to hold some out")
    held = numbering.pairs(rng.choice(given, wanted, replace=False))
    negatives = numbering.without_edge(held, rng)
    first, rest = slice(for_validation), slice(for_validation, None)
    parts = held[:, first], negatives[:, first], held[:, rest], negatives[:, rest]
    return EdgeSplit(graph.without_edges(held), *parts)


class Hidden(NamedTuple):
    """Test edges, and the graph without them."""

    split: str
    name: str  # Of what is hidden, for a checkpoint's folder.
    relation: RelationName
    train: Graph
    pairs: np.ndarray
    negatives: np.ndarray


def hide_at_random(graph: Graph, relation: RelationName, test: float, seed: int | None) -> Hidden:
    split = split_edges(graph, validation=0, test=test, random_state=seed, relation=relation)
    name = f"{test:g}-of-the-edges-seed-{seed}"
    return Hidden("random", name, relation, split.train, split.test, split.test_negatives)


def hide(graph: Graph, relation: RelationName, test: float, given: Any, seed: int | None) -> Hidden:
    """The given edges; else the latest, if the edges have times; else a random share."""
    edges = Edges.of(graph, relation)
    if not 0 < test < 1:
        raise ValueError(f"the share of the edges to hide must be between 0 and 1, not {test}")
    if given is not None:
        split, name, pairs = "given", "the-test-edges", _checked_pairs(given, edges)
        known = pairs[:, values_at(edges.partners, *pairs) > 0]
        train = graph.without_edges(known) if known.size else graph
    elif edges.times is not None:
        split, name, pairs = "time", f"the-latest-{test:g}", edges.pairs[:, edges.latest(test)]
        if not pairs.size:
            raise CannotSplit(f"there are too few edges to hide the latest {test:.0%} of them")
        train = graph.without_edges(pairs)
    else:
        split, name, _, train, pairs, _ = hidden = hide_at_random(graph, relation, test, seed)
        if edges.undirected or edges.bipartite:
            return hidden
        both = np.hstack([pairs, pairs[::-1]])  # Each direction that a pair has is to be found.
        pairs = both[:, values_at(edges.partners, *both) > 0]
    negatives = PairNumbers(edges).without_edge(pairs, np.random.default_rng(seed))
    return Hidden(split, name, relation, train, pairs, negatives)


def _checked_pairs(given: Any, edges: Edges) -> np.ndarray:
    """Distinct, without loops, and from a source to a target."""
    pairs = checked_ids("test_edges", given, edges.num_nodes)
    if pairs.shape[:-1] != (2,):
        raise ValueError(f"test_edges must be 2 × n node numbers, not of shape {pairs.shape}")
    pairs = edges.oriented(pairs[:, pairs[0] != pairs[1]])
    if not (np.isin(pairs[0], edges.sources).all() and edges.is_target[pairs[1]].all()):
        raise ValueError("some test edges join other types than those that are suggested")
    if not pairs.size:
        raise ValueError("there are no test edges")
    keys = np.unique(pairs[0].astype(np.int64) * edges.num_nodes + pairs[1])
    return np.stack(np.divmod(keys, edges.num_nodes))


class PairNumbers:
    """A number for each unordered pair of nodes that an edge of the relation could join."""

    def __init__(self, edges: Edges) -> None:
        self._edges, rows = edges, len(edges.sources)
        self._places = np.full((2, edges.num_nodes), -1)
        self._places[0, edges.sources] = np.arange(rows)
        self._places[1, edges.targets] = np.arange(len(edges.targets))
        # Row u has every target, or within one type those after u.
        self._firsts = np.zeros(rows, np.int64) if edges.bipartite else np.arange(1, rows + 1)
        self._starts = np.concatenate([[0], np.cumsum(len(edges.targets) - self._firsts)])

    def of(self, pairs: np.ndarray) -> np.ndarray:
        """Distinct and sorted, without those of pairs that do not fit."""
        pairs = self._edges.oriented(pairs) if self._edges.bipartite else np.sort(pairs, axis=0)
        places = np.take_along_axis(self._places, pairs, axis=1)
        rows, columns = places[:, (places >= 0).all(axis=0)]
        numbers = np.sort(self._starts[rows] + columns - self._firsts[rows])
        return numbers[np.diff(numbers, prepend=-1) > 0]

    def pairs(self, numbers: np.ndarray) -> np.ndarray:
        rows = np.searchsorted(self._starts, numbers, side="right") - 1
        columns = numbers - self._starts[rows] + self._firsts[rows]
        return np.stack([self._edges.sources[rows], self._edges.targets[columns]])

    def without_edge(self, held: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """As many pairs as are held out, drawn from those that are not and have no edge."""
        others, wanted = self._edges.others, held.shape[1]
        linked = [self._edges.pairs, held, *([] if others is None else [others.nonzero()])]
        taken = self.of(np.hstack(linked))
        if (free := self._starts[-1] - len(taken)) < wanted:
            raise CannotSplit(
                f"the graph is {'nearly ' * bool(free)}complete: holding out {wanted:,} edges "
                f"needs as many pairs of nodes with no edge, and there are {free:,}"
            )
        # The r-th pair that is no edge, counted past the edges: no draw is ever rejected.
        ranks = rng.choice(free, wanted, replace=False)
        return self.pairs(ranks + np.searchsorted(taken - np.arange(len(taken)), ranks, "right"))
