"""How many hidden edges the lists hold, beside those of simpler methods."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone

from crgnn import ops
from crgnn.embedder import Embedder
from crgnn.graph import Graph
from crgnn.graph.checks import checked_ids
from crgnn.tasks.edge_split import CannotSplit, PairNumbers, split_edges
from crgnn.tasks.link_evaluation import LinkEvaluation, fresh_vectors, random_share, score_pairs
from crgnn.tasks.linking.candidates import Popular
from crgnn.tasks.linking.edges import Edges, RelationName
from crgnn.tasks.linking.ranker import LinkRanker
from crgnn.tasks.linking.rows import operand, scaled, values_at
from crgnn.tasks.partners import Links, as_links, check_links, closest

_MOST_NODES = 10_000  # Of a split that is drawn here. Their mean is then within about 0.4 points.


class ListScores(NamedTuple):
    """How good one method's lists are, as means over the nodes that have hidden edges.

    Attributes:
        recall: the share of a node's hidden edges that are in its list of k, in [0, 1].
        ndcg: the normalised discounted cumulative gain, which also rewards an early place.
        precision: the number of those edges, divided by k.
    """

    recall: float  # The share of a node's hidden edges that are in its list.
    ndcg: float
    precision: float  # Their number over k.


class SuggestionEvaluation(NamedTuple):
    """What `evaluate_suggestions` found.

    Attributes:
        methods: the scores of "ranker", "cosine", "resource_allocation" and "popularity".
        split: how the hidden edges were chosen: "random", "time" or "given".
        nodes: how many nodes got lists.
        k: the length of a list.
        pairs: the AUC and the like, on the same hidden edges.
    """

    methods: dict[str, ListScores]  # "ranker", "cosine", "resource_allocation" and "popularity".
    split: str  # "random", "time" or "given".
    nodes: int  # How many got lists.
    k: int
    pairs: LinkEvaluation  # The AUC, on the same hidden edges.


class Hidden(NamedTuple):
    split: str
    name: str  # Of what is hidden, for a checkpoint's folder.
    relation: RelationName
    train: Graph
    pairs: np.ndarray
    negatives: np.ndarray


def evaluate_suggestions(
    graph: Graph,
    ranker: LinkRanker | None = None,
    embedder: Embedder | None = None,
    *,
    k: int = 10,
    test: float = 0.1,
    test_edges: Any = None,
    random_state: int | None = 0,
) -> SuggestionEvaluation:
    """Hides edges, fits new copies of a ranker and an embedder without them, and scores the lists.

    Args:
        graph: if it has `edge_times`, its latest edges are hidden; else they are drawn at random.
        ranker: it also says which relation is scored.
        embedder: for the plain cosine.
        k: the length of a node's list, which is chosen from all nodes of the right type.
        test: the share to hide. With times and two sides, it is the share of each source's edges.
        test_edges: 2 × n node numbers to score instead. Any that the graph has are removed from it.
        random_state: of the split, and of the default ranker and embedder.

    Returns:
        The scores of the ranker's lists, and of three simpler methods'.
    """
    ranker = LinkRanker(random_state=random_state) if ranker is None else clone(ranker)
    check_links(k, 1, 1)
    hidden = hide(graph, ranker.relation, test, test_edges, random_state)
    embed = partial(fresh_vectors, hidden.train, embedder, hidden.name, random_state)
    return evaluate_on(hidden, ranker.fit(hidden.train), embed, k, random_state)


def hide(
    graph: Graph, relation: RelationName, test: float, given: Any, random_state: int | None
) -> Hidden:
    edges, negatives = Edges.of(graph, relation), None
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
        split, name = "random", random_share(test, random_state)
        train, _, _, pairs, negatives = split_edges(
            graph, validation=0, test=test, random_state=random_state, relation=relation
        )
        if not (
            edges.mutual or edges.two_sided
        ):  # Each direction that the pair has is to be found.
            both = np.hstack([pairs, pairs[::-1]])
            pairs, negatives = both[:, values_at(edges.partners, *both) > 0], None
    if negatives is None:
        negatives = PairNumbers(edges).without_edge(pairs, np.random.default_rng(random_state))
    return Hidden(split, name, relation, train, pairs, negatives)


def evaluate_on(
    hidden: Hidden,
    ranker: LinkRanker | None,
    embed: Callable[[], np.ndarray],
    k: int,
    random_state: int | None,
) -> SuggestionEvaluation:
    """The ranker is that of `hidden.train`, and `embed` gives that graph's vectors at length 1."""
    edges = Edges.of(hidden.train, hidden.relation)
    truth = edges.matrix_of(hidden.pairs)
    nodes = scored_nodes(hidden, truth, random_state)
    # A pair that is hidden here loses all its edges, so one that has any cannot be right.
    strangers = hidden.split != "given"
    taken, length = edges.taken(nodes, strangers), check_links(k, len(nodes), len(edges.targets))
    popular = Popular(edges).best(taken, length).numpy()
    lists = {}
    if ranker is not None:
        lists["ranker"] = ranker.suggest(hidden.train, k, nodes=nodes, strangers=strangers)
    z = embed()  # Only now, so that it does not share the memory with the ranker's work.
    lists |= {
        "cosine": as_links(nodes, *closest(z, edges, nodes, edges.targets, length, strangers)),
        "resource_allocation": as_links(nodes, *resource_allocation(edges, nodes, taken, length)),
        "popularity": as_links(nodes, popular, popular),
    }
    methods = {name: score_lists(found, truth, nodes, k) for name, found in lists.items()}
    pairs = score_pairs(z, hidden.train, hidden.pairs, hidden.negatives, k)
    return SuggestionEvaluation(methods, hidden.split, len(nodes), k, pairs)


def scored_nodes(hidden: Hidden, truth: sp.csr_array, random_state: int | None) -> np.ndarray:
    nodes = np.flatnonzero(np.diff(truth.indptr))
    if hidden.split == "given":
        return nodes
    return np.sort(np.random.default_rng(random_state).permutation(nodes)[:_MOST_NODES])


def score_lists(found: Links, truth: sp.csr_array, nodes: np.ndarray, k: int) -> ListScores:
    """Row u of `truth` holds u's hidden edges. Each of the nodes has some, and may have no list."""
    hits = values_at(truth, found.nodes, found.partners) > 0
    counts = np.diff(truth.indptr)[found.nodes[hits]]
    ideal = np.cumsum(1 / np.log2(2 + np.arange(min(k, truth.shape[1]))))
    gains = 1 / np.log2(1 + found.ranks[hits]) / ideal[counts.clip(max=len(ideal)) - 1]
    totals = (1 / counts).sum(), gains.sum(), hits.sum() / k
    return ListScores(*(float(total / len(nodes)) for total in totals))


def resource_allocation(
    edges: Edges, nodes: np.ndarray, taken: sp.csr_array, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Σ 1 / degree over common neighbours. Two sides have none, so there it takes three steps."""
    links = edges.neighbours
    spread = scaled(links, 1 / np.diff(links.indptr).clip(min=1))
    left, right = operand(links[nodes]), operand(scaled(spread, None, edges.is_target))
    middle = operand(spread) if edges.two_sided else None
    partners, sums = ops.sparse_product_topk(left, right, k, middle=middle, exclude=operand(taken))
    return partners.masked_fill_(sums <= 0, -1).numpy(), sums.numpy()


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
