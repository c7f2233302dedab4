"""How well hidden edges are found: in lists of suggestions, and among other pairs."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.base import clone
from sklearn.metrics import average_precision_score, roc_auc_score
from torch import Tensor

from crgnn import ops
from crgnn.base_embedder import BaseEmbedder, on_device
from crgnn.embedder import Embedder
from crgnn.graph import Graph
from crgnn.graph.csr import for_kernels
from crgnn.ops.sparse import SparseMatrix, identity_matrix
from crgnn.tasks.linking.device_rows import (
    best_reached,
    first_distinct,
    first_free,
    on_host,
    revalued,
    rows_of,
    scaled,
)
from crgnn.tasks.linking.edge_split import Given, Hidden, hide, hide_at_random
from crgnn.tasks.linking.estimator import LinkRanker
from crgnn.tasks.linking.history import Timeline
from crgnn.tasks.linking.link_edges import Edges, RelationName
from crgnn.tasks.linking.link_lists import Links, as_links, check_links, closest
from crgnn.tasks.linking.nearest import unit_rows
from crgnn.tasks.linking.ranker import BaseRanker, unfitted_copy
from crgnn.tasks.linking.sparse_rows import values_at

_VALUES_A_BLOCK = 1 << 22
_MOST_NODES = 10_000  # Of a split that is drawn here. Their mean is then within about 0.4 points.


class LinkScores(NamedTuple):
    """How well one method tells held-out edges from other pairs. Scores are in [0, 1].

    Attributes:
        auc: the area under the ROC curve.
        ap: the average precision.
        hits: the share of the edges that score strictly above the k-th best of the other pairs.
    """

    auc: float
    ap: float
    hits: float


class LinkEvaluation(NamedTuple):
    """What `evaluate_links` found.

    Attributes:
        embeddings: the scores of the vectors' cosine.
        adamic_adar: the scores of Adamic-Adar, on the same pairs.
        held_out: the number of held-out edges, and of other pairs.
        k: the k of Hits@k.
    """

    embeddings: LinkScores
    adamic_adar: LinkScores
    held_out: int
    k: int


class ListScores(NamedTuple):
    """How good one method's lists are, as means over the nodes that have hidden edges.

    Attributes:
        recall: the share of a node's hidden edges that are in its list of k, in [0, 1].
        ndcg: the normalised discounted cumulative gain, which also rewards an early place.
        precision: the number of those edges, divided by k.
    """

    recall: float
    ndcg: float
    precision: float


class SuggestionEvaluation(NamedTuple):
    """What `evaluate_suggestions` found.

    Attributes:
        methods: the scores of "ranker", "cosine", "resource_allocation" and "popularity",
            and with times of "latest_partners" and "recent_popularity".
        split: how the hidden edges were chosen: "random", "time" or "given".
        nodes: how many nodes got lists.
        k: the length of a list.
        pairs: the AUC and the like, on the same hidden edges.
        parts: with `repeats`, the methods' scores on the "repeats" and on the "new" pairs alone.
    """

    methods: dict[str, ListScores]
    split: str
    nodes: int
    k: int
    pairs: LinkEvaluation
    parts: dict[str, dict[str, ListScores]] | None = None


def evaluate_links(
    graph: Graph,
    embedder: Embedder | None = None,
    *,
    k: int = 10,
    test: float = 0.1,
    random_state: int | None = 0,
    relation: RelationName = None,
) -> LinkEvaluation:
    """Trains a new copy of an embedder without some edges, and scores those edges by cosine.

    Adamic-Adar gets the same remaining edges and the same pairs, which `split_edges` draws. No
    degree, message or structural feature sees a held-out edge.

    Args:
        graph: the graph.
        embedder: the embedder whose arguments to use; by default `Embedder()`.
        k: the k of Hits@k. It is lowered to half the number of held-out edges if it is more.
        test: the share of the edges to hold out.
        random_state: the random seed of the split, and of the default embedder.
        relation: the kind of edge to hold out, as in `LinkRanker`.

    Returns:
        The scores of both methods.
    """
    check_links(k, 1, 1)
    hidden = hide_at_random(graph, relation, test, random_state)
    z = fresh_vectors(hidden, embedder, random_state)
    return score_pairs(z, hidden._replace(train=on_device(embedder or Embedder(), hidden.train)), k)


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
        graph: if it has times, all its rows after one time are hidden; else a random share.
        ranker: it also says which relation is scored, whether repeats are, and on which device.
        embedder: for the plain cosine, and for a ranker that has none of its own.
        k: the length of a node's list, which is chosen from all nodes of the right type.
        test: the share to hide.
        test_edges: 2 × n node numbers to score instead. Any that the graph has are removed from
            it, unless it has times or the ranker offers repeats: they are then the pair's history.
        random_state: of the split, and of the default ranker and embedder.

    Returns:
        The scores of the ranker's lists, and of simpler methods'.
    """
    ranker = LinkRanker(random_state=random_state) if ranker is None else clone(ranker)
    check_links(k, 1, 1)
    given = None if test_edges is None else Given(test_edges)
    hidden = hide(graph, ranker.relation, test, given, random_state, ranker.repeats)
    shared = ranker.embedder is None
    ranker.set_params(embedder=embedder if shared else ranker.embedder).fit(hidden.train)
    z = fresh_vectors(hidden, embedder, random_state)
    hidden = hidden._replace(train=ranker.placed(hidden.train))
    return evaluate_on(hidden, ranker, z, k, random_state, shared)


def evaluate_on(
    hidden: Hidden,
    ranker: BaseRanker | None,
    z: np.ndarray,
    k: int,
    seed: int | None,
    shared: bool = True,
) -> SuggestionEvaluation:
    """On the device of `hidden.train`, whose ranker and vectors these are.

    If they are `shared`, the ranker reads them.
    """
    edges = Edges.of(hidden.train, hidden.relation, hidden.repeats)
    truth = edges.matrix_of(hidden.pairs)
    nodes = scored_nodes(hidden, truth, seed)
    # A pair that is hidden here loses all its edges, so one that has any cannot be right.
    strangers = hidden.split == "random" and not hidden.repeats
    taken, length = edges.taken(nodes, strangers), check_links(k, len(nodes), len(edges.targets))
    lists = {}
    if ranker is not None:
        own = z if shared else None
        lists["ranker"] = ranker.suggest(hidden.train, k, nodes=nodes, strangers=strangers, z=own)
    lists["cosine"] = as_links(nodes, *closest(z, edges, nodes, edges.targets, length, strangers))
    for name, partners in baselines(edges, nodes, taken, length).items():
        lists[name] = as_links(nodes, partners, partners)

    def scored(truth: sp.csr_array) -> dict[str, ListScores]:
        wanting = nodes[np.diff(truth.indptr)[nodes] > 0]
        return {n: score_lists(own, truth, wanting, k) for n, own in lists.items() if len(wanting)}

    parts = None
    if hidden.repeats and (future := hidden.future):
        both = {"repeats": future.repeats, "new": future.new}
        parts = {name: scored(edges.matrix_of(pairs)) for name, pairs in both.items()}
    pairs = score_pairs(z, hidden, k)
    return SuggestionEvaluation(scored(truth), hidden.split, len(nodes), k, pairs, parts)


def baselines(
    edges: Edges, nodes: np.ndarray, taken: sp.csr_array, k: int
) -> dict[str, np.ndarray]:
    """Each method's lists, nodes × k, padded with −1."""
    known, asking = edges.operand(taken), edges.tensor(nodes)
    found = {"resource_allocation": resource_allocation(edges, asking, known, k)[0]}
    found["popularity"] = first_free(edges.tensor(edges.by_popularity), known, k)
    if edges.times is not None:
        log, every = Timeline.of(edges), identity_matrix(edges.num_nodes, known.device)
        popular = first_free(log.recently_popular(), known, k)
        latest = best_reached(rows_of(log.latest_contacts(), asking), every, k, known)
        found["latest_partners"] = first_distinct(torch.hstack([latest, popular]), k)
        found["recent_popularity"] = popular
    return {name: on_host(lists) for name, lists in found.items()}


def fresh_vectors(hidden: Hidden, embedder: BaseEmbedder | None, seed: int | None) -> np.ndarray:
    """From a new copy of the embedder that is fitted without the hidden edges."""
    embedder = Embedder(random_state=seed) if embedder is None else unfitted_copy(embedder)
    if embedder.checkpoint is not None:  # Its own folder is for the graph with every edge.
        embedder.checkpoint = Path(embedder.checkpoint, f"without-{hidden.name}")
    return embedder.vectors(hidden.train, fit=True).whole()


def scored_nodes(hidden: Hidden, truth: sp.csr_array, seed: int | None) -> np.ndarray:
    nodes = np.flatnonzero(np.diff(truth.indptr))
    if hidden.split == "given":
        return nodes
    if hidden.split == "time":  # Nobody would have asked for the list of a node yet to appear.
        known = nodes[np.diff(hidden.train.topology.undirected.indptr)[nodes] > 0]
        nodes = known if len(known) else nodes
    return np.sort(np.random.default_rng(seed).permutation(nodes)[:_MOST_NODES])


def score_lists(found: Links, truth: sp.csr_array, nodes: np.ndarray, k: int) -> ListScores:
    """Row u of `truth` holds u's hidden edges. Each of the nodes has some, and may have no list."""
    hits = values_at(truth, found.nodes, found.partners) > 0
    counts = np.diff(truth.indptr)[found.nodes[hits]]
    ideal = np.cumsum(1 / np.log2(2 + np.arange(min(k, truth.shape[1]))))
    gains = 1 / np.log2(1 + found.ranks[hits]) / ideal[counts.clip(max=len(ideal)) - 1]
    totals = (1 / counts).sum(), gains.sum(), hits.sum() / k
    return ListScores(*(float(total / len(nodes)) for total in totals))


def score_pairs(z: np.ndarray, hidden: Hidden, k: int) -> LinkEvaluation:
    """On the device of `hidden.train`."""
    held_out, pairs = hidden.pairs.shape[1], np.hstack([hidden.pairs, hidden.negatives])
    k = min(k, max(1, held_out // 2))  # Any scores at all beat the very worst of the others.
    unit = unit_rows(z, hidden.train.device)
    parts = torch.from_numpy(pairs).to(unit.device).split(-(-_VALUES_A_BLOCK // z.shape[1]), dim=1)
    cosines = torch.cat([torch.linalg.vecdot(unit[own[0]], unit[own[1]]) for own in parts])
    both = on_host(cosines), adamic_adar(hidden.train, pairs)
    ours, theirs = (score_links(scores[:held_out], scores[held_out:], k) for scores in both)
    return LinkEvaluation(ours, theirs, held_out, k)


def score_links(positives: np.ndarray, negatives: np.ndarray, k: int) -> LinkScores:
    """Ties earn nothing: constant scores have the AUC and AP of chance, and no hits."""
    scores = np.concatenate([positives, negatives])
    truth = np.arange(len(scores)) < len(positives)
    return LinkScores(
        float(roc_auc_score(truth, scores)),
        float(average_precision_score(truth, scores)),
        float(np.mean(positives > np.partition(negatives, -k)[-k])),
    )


def adamic_adar(graph: Graph, pairs: np.ndarray) -> np.ndarray:
    """Σ 1 / log(degree) over each pair's common neighbours, without weights or directions."""
    edges = for_kernels(graph.topology.undirected, graph.device)
    edges = revalued(edges, torch.ones_like(edges.values))
    worth = 1 / edges.indptr.diff().clamp(min=2).double().log()  # A common neighbour has two.
    endpoints = torch.from_numpy(pairs).to(graph.device)
    return on_host(ops.pair_overlaps(edges, edges, endpoints, worth[:, None])[:, 0])


def resource_allocation(
    edges: Edges, nodes: Tensor, taken: SparseMatrix, k: int
) -> tuple[Tensor, Tensor]:
    """Σ 1 / degree over common neighbours. A bipartite graph has none, so it takes three steps."""
    links = edges.operand(edges.neighbours)
    spread = scaled(links, 1 / links.indptr.diff().clamp(min=1))
    left, right = rows_of(links, nodes), scaled(spread, None, edges.tensor(edges.is_target))
    middle = spread if edges.bipartite else None
    partners, sums = ops.sparse_product_topk(left, right, k, middle=middle, exclude=taken)
    return partners.masked_fill_(sums <= 0, -1), sums
