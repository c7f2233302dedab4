"""How well embeddings find edges that they were never shown."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.preprocessing import normalize

from crgnn.embedder import Embedder
from crgnn.graph import Graph
from crgnn.tasks.edge_split import split_edges

_VALUES_A_BLOCK = 1 << 22


class LinkScores(NamedTuple):
    """In [0, 1]."""

    auc: float
    ap: float
    hits: float  # The share of the edges that score above the k-th best of the other pairs.


class LinkEvaluation(NamedTuple):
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
) -> LinkEvaluation:
    """Trains a new copy of the embedder without a share of the edges, and scores those by cosine.

    Adamic-Adar gets the same edges and the same pairs.
    """
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    split = split_edges(graph, validation=0, test=test, random_state=random_state)
    embedder = Embedder(random_state=random_state) if embedder is None else clone(embedder)
    if embedder.checkpoint is not None:  # Its own folder is for the graph with every edge.
        folder = Path(embedder.checkpoint, f"without-{test:g}-of-the-edges-seed-{random_state}")
        embedder.set_params(checkpoint=folder)
    z = normalize(embedder.fit_transform(split.train))
    held_out = split.test.shape[1]
    k = min(k, max(1, held_out // 2))  # Any scores at all beat the very worst of the others.
    pairs = np.hstack([split.test, split.test_negatives])
    cosines = _in_blocks(
        lambda u, v: np.einsum("ij,ij->i", z[u], z[v]), pairs, np.full(len(z), z.shape[1])
    )
    ours, theirs = (
        score_links(scores[:held_out], scores[held_out:], k)
        for scores in (cosines, adamic_adar(split.train, pairs))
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
    neighbours = graph.topology.undirected.astype(bool)
    degrees = np.diff(neighbours.indptr).astype(np.int64)
    worth = 1 / np.log(np.maximum(degrees, 2))  # A common neighbour has two or more.
    return _in_blocks(lambda u, v: neighbours[u].multiply(neighbours[v]) @ worth, pairs, degrees)


def _in_blocks(
    score: Callable[[np.ndarray, np.ndarray], np.ndarray], pairs: np.ndarray, row_sizes: np.ndarray
) -> np.ndarray:
    blocks = row_sizes[pairs].sum(axis=0).cumsum() // _VALUES_A_BLOCK
    parts = np.split(pairs, np.flatnonzero(np.diff(blocks)) + 1, axis=1)
    return np.concatenate([score(*part) for part in parts])
