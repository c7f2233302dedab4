"""Holding edges out: at random, by time, or as given."""

from typing import Any, NamedTuple

import numpy as np

from crgnn.graph import Graph
from crgnn.graph.array_checks import checked_ids
from crgnn.tasks.linking.link_edges import Edges, RelationName, check_repeats
from crgnn.tasks.linking.link_rows import until, without_rows
from crgnn.tasks.linking.sparse_rows import from_pairs, values_at
from crgnn.wording import option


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


class Future(NamedTuple):
    """The test rows of a log, in which a pair may meet again."""

    rows: int
    repeated_rows: int  # Those whose pair the training graph has.
    new: np.ndarray  # The distinct pairs that it lacks,
    repeats: np.ndarray  # and those that it has.
    cut: float | None = None  # The time after which they lie, if the log was cut.


class Hidden(NamedTuple):
    """Test edges, and the graph without them."""

    split: str
    name: str  # Of what is hidden, for a checkpoint's folder.
    relation: RelationName
    train: Graph
    pairs: np.ndarray
    negatives: np.ndarray
    repeats: bool = False  # Whether lists may hold earlier partners, and `pairs` does.
    future: Future | None = None


class Given(NamedTuple):
    pairs: Any
    times: np.ndarray | None = None


def hide_at_random(graph: Graph, relation: RelationName, test: float, seed: int | None) -> Hidden:
    split = split_edges(graph, validation=0, test=test, random_state=seed, relation=relation)
    name = f"{test:g}-of-the-edges-seed-{seed}"
    return Hidden("random", name, relation, split.train, split.test, split.test_negatives)


def hide(
    graph: Graph,
    relation: RelationName,
    test: float,
    given: Given | None,
    seed: int | None,
    repeats: bool = False,
) -> Hidden:
    """The given edges; else all after one time, if the edges have times; else a random share."""
    edges, rng, cut = Edges.of(graph, relation, repeats), np.random.default_rng(seed), None
    if not 0 < test < 1:
        raise ValueError(f"the share of the edges to hide must be between 0 and 1, not {test}")
    check_repeats(edges)
    if given is not None:
        split, name = "given", "the-test-edges"
        rows, train = _without_given(given, edges)
    elif edges.times is not None and edges.log.order.min() < edges.log.order.max():
        if (cut := edges.log.cut(test)) is None:
            raise CannotSplit(f"there are too few edges to hide the latest {test:.0%}")
        split, name, train = "time", f"the-latest-{test:g}", until(graph, cut)
        rows = edges.log.pairs[:, edges.log.order > cut]
    elif repeats:
        split, name, count = "random", f"{test:g}-of-the-rows-seed-{seed}", len(edges.log.places)
        log = edges.log.take(rng.permutation(count)[: max(1, round(test * count))])
        rows, train = log.pairs, without_rows(graph, edges.rows[0], log.places)
    else:
        hidden = hide_at_random(graph, relation, test, seed)
        if edges.undirected or edges.bipartite:
            return hidden
        both = np.hstack([hidden.pairs, hidden.pairs[::-1]])  # Each direction is to be found.
        pairs = both[:, values_at(edges.partners, *both) > 0]
        return hidden._replace(pairs=pairs, negatives=PairNumbers(edges).without_edge(pairs, rng))
    before = edges if train is graph else Edges.of(train, relation)
    again = values_at(before.partners, *rows) > 0
    parts = edges.distinct(rows[:, ~again]), edges.distinct(rows[:, again])
    pairs = edges.distinct(rows) if repeats else parts[0]
    if not pairs.size:
        raise CannotSplit(
            f"every test edge repeats an earlier one, and only {option('repeats')} offers those"
        )
    is_log = repeats or edges.times is not None or bool(again.any())
    future = Future(len(again), int(again.sum()), *parts, cut) if is_log else None
    negatives = PairNumbers(edges).without_edge(pairs, rng, distinct=not is_log)
    return Hidden(split, name, relation, train, pairs, negatives, repeats, future)


def _without_given(given: Given, edges: Edges) -> tuple[np.ndarray, Graph]:
    """The test rows, and the graph without them. In a log, a pair keeps its earlier rows."""
    graph, (pairs, kept) = edges.graph, _checked_pairs(given.pairs, edges)
    if edges.times is not None and given.times is not None:
        tested, log = edges.distinct(pairs), edges.log
        keys = edges.keys_of(tested)
        first = np.full(len(keys), np.inf)
        np.minimum.at(first, keys.searchsorted(edges.keys_of(pairs)), given.times[kept])
        own = edges.keys_of(log.pairs)
        at = keys.searchsorted(own).clip(max=len(keys) - 1)
        late = log.places[(keys[at] == own) & (log.order >= first[at])]
        return pairs, without_rows(graph, edges.rows[0], late) if len(late) else graph
    known = pairs[:, values_at(edges.partners, *pairs) > 0]
    rows, is_timed = edges.log.pairs, edges.times is not None
    recurs = from_pairs(rows, edges.num_nodes).nnz < rows.shape[1]
    # Test edges that are all in the graph were taken from it, unless it is plainly a log.
    is_log = (is_timed and recurs) if known.size == pairs.size else (is_timed or recurs)
    if edges.repeats or is_log:
        return pairs, graph
    return pairs, graph.without_edges(known) if known.size else graph


def _checked_pairs(given: Any, edges: Edges) -> tuple[np.ndarray, np.ndarray]:
    """Without loops, and from a source to a target; and which of the given ones they are."""
    pairs = checked_ids("test_edges", given, edges.num_nodes)
    if pairs.shape[:-1] != (2,):
        raise ValueError(f"test_edges must be 2 × n node numbers, not of shape {pairs.shape}")
    pairs = edges.oriented(pairs[:, kept := pairs[0] != pairs[1]])
    if not (np.isin(pairs[0], edges.sources).all() and edges.is_target[pairs[1]].all()):
        raise ValueError("some test edges join other types than those that are suggested")
    if not pairs.size:
        raise ValueError("there are no test edges")
    return pairs, kept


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

    def without_edge(
        self, held: np.ndarray, rng: np.random.Generator, distinct: bool = True
    ) -> np.ndarray:
        """As many pairs as are held out, drawn from those that are not and have no edge."""
        others, wanted = self._edges.others, held.shape[1]
        linked = [self._edges.pairs, held, *([] if others is None else [others.nonzero()])]
        taken = self.of(np.hstack(linked))
        if (free := self._starts[-1] - len(taken)) < (wanted if distinct else 1):
            raise CannotSplit(
                f"the graph is {'nearly ' * bool(free)}complete: holding out {wanted:,} edges "
                f"needs as many pairs of nodes with no edge, and there are {free:,}"
            )
        # The r-th pair that is no edge, counted past the edges: no draw is ever rejected.
        ranks = rng.choice(free, wanted, replace=bool(free < wanted))
        return self.pairs(ranks + np.searchsorted(taken - np.arange(len(taken)), ranks, "right"))
