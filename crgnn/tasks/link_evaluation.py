"""How well embeddings find edges that they were never shown."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from sklearn.base import clone
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.preprocessing import normalize

from crgnn import ops
from crgnn.embedder import Embedder
from crgnn.graph import Graph
from crgnn.tasks.edge_split import split_edges
from crgnn.tasks.linking.edges import RelationName
from crgnn.tasks.linking.rows import blocks, operand, with_values

_VALUES_A_BLOCK = 1 << 22


class LinkScores(NamedTuple):
    """How well one method tells held-out edges from other pairs. Scores are in [0, 1].

    Attributes:
        auc: the area under the ROC curve.
        ap: the average precision.
        hits: the share of the edges that score strictly above the k-th best of the other pairs.
    """

    auc: float
    ap: float
    hits: float  # The share of the edges that score above the k-th best of the other pairs.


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
    held_out: int  # The number of edges, and of other pairs.
    k: int  # Of Hits@k: as asked, or half the other pairs if that is less.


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
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    split = split_edges(
        graph, validation=0, test=test, random_state=random_state, relation=relation
    )
    z = fresh_vectors(split.train, embedder, random_share(test, random_state), random_state)
    return score_pairs(z, split.train, split.test, split.test_negatives, k)


def random_share(test: float, random_state: int | None) -> str:
    return f"{test:g}-of-the-edges-seed-{random_state}"


def fresh_vectors(
    train: Graph, embedder: Embedder | None, hidden: str, random_state: int | None
) -> np.ndarray:
    """From a new copy of the embedder. `hidden` says what the graph lacks, in a folder's name."""
    embedder = Embedder(random_state=random_state) if embedder is None else clone(embedder)
    if embedder.checkpoint is not None:  # Its own folder is for the graph with every edge.
        embedder.set_params(checkpoint=Path(embedder.checkpoint, f"without-{hidden}"))
    return normalize(embedder.vectors(train, fit=True).whole(), copy=False)


def score_pairs(
    z: np.ndarray, train: Graph, positives: np.ndarray, negatives: np.ndarray, k: int
) -> LinkEvaluation:
    """The rows of z have length 1."""
    held_out = positives.shape[1]
    k = min(k, max(1, held_out // 2))  # Any scores at all beat the very worst of the others.
    pairs = np.hstack([positives, negatives])
    parts = blocks(pairs.shape[1], max(1, _VALUES_A_BLOCK // z.shape[1]))
    cosines = np.concatenate([np.einsum("ij,ij->i", *z[pairs[:, at]]) for at in parts])
    ours, theirs = (
        score_links(scores[:held_out], scores[held_out:], k)
        for scores in (cosines, adamic_adar(train, pairs))
    )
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
    edges = graph.topology.undirected
    neighbours = operand(with_values(edges, np.ones(edges.nnz, np.float32)))
    worth = 1 / np.log(np.diff(edges.indptr).clip(min=2))  # A common neighbour has two or more.
    ends, weights = torch.from_numpy(pairs), torch.from_numpy(worth)[:, None]
    return ops.pair_overlaps(neighbours, neighbours, ends, weights)[:, 0].numpy()
