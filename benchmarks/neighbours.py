"""How many hidden edges lie among a node's nearest vectors, in %, beside FastRP.

It reads the graphs in $CRGNN_DATA. Each loses a random tenth of its edges, and the score is the
Recall@10 of plain cosine. Gowalla has LightGCN's split and Recall@20, and MovieLens loses each
user's last fifth. Where a graph has classes,
the same vectors are also scored by a linear classifier on 20 labels a class.
"""

import os
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

import crgnn
from benchmarks.links_quality import case_of
from benchmarks.report import Report, new_parser
from crgnn.tasks import linear_probe
from crgnn.tasks.linking import link_evaluation as evaluation
from crgnn.tasks.linking.edge_split import Hidden
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.link_lists import as_links, closest

_GRAPHS = ["cora", "pubmed", "photo", "yeast", "string", "enron", "gowalla"]
_GRAPHS += ["citeseer", "wiki", "computers", "blogcatalog", "movielens", "movielens-films"]
_MOST_NODES = 2000


def fast_rp(
    graph: crgnn.Graph, seed: int, weights: tuple[float, ...], exponent: float
) -> np.ndarray:
    """Chen et al. 2019: Gaussian columns, averaged over the neighbours once for each weight."""
    edges = sp.csr_array(graph.topology.undirected, dtype=np.float32)
    degrees = edges.sum(axis=1).clip(1e-9)[:, None]
    x = np.random.default_rng(seed).standard_normal((graph.num_nodes, 512), np.float32)
    x, z = x * degrees**exponent, np.zeros_like(x)
    for weight in weights:
        x = normalize(edges @ x)
        z += weight * x
    return normalize(z)


def ours(graph: crgnn.Graph, seed: int, **arguments: Any) -> np.ndarray:
    return crgnn.Embedder(random_state=seed, device="cpu", **arguments).fit_transform(graph)


METHODS: dict[str, Callable[[crgnn.Graph, int], np.ndarray]] = {
    "default": ours,
    "untrained": partial(ours, epochs=0),
    "with-reg": partial(ours, reg_weight=1),
    "long": partial(ours, epochs=100),
    "long-with-reg": partial(ours, epochs=100, reg_weight=1),
    "balance-10": partial(ours, balance=10),
    "gcn": partial(ours, model="ml"),
    "fastrp-neo4j": partial(fast_rp, weights=(0, 1, 1), exponent=0),
    "fastrp-one-hop": partial(fast_rp, weights=(1,), exponent=-0.5),
    "fastrp-three-hops": partial(fast_rp, weights=(1, 1, 1), exponent=-0.5),
    "fastrp-two-hops": partial(fast_rp, weights=(1, 1), exponent=-0.5),
}


def recall_of(unit: np.ndarray, hidden: Hidden, k: int, seed: int) -> float:
    edges = Edges.of(hidden.train)
    truth = edges.matrix_of(hidden.pairs)
    nodes = np.flatnonzero(np.diff(truth.indptr))
    nodes = np.sort(np.random.default_rng(seed).permutation(nodes)[:_MOST_NODES])
    lists = as_links(nodes, *closest(unit, edges, nodes, edges.targets, k, strangers=True))
    return evaluation.score_lists(lists, truth, nodes, k).recall


def scores_of(name: str, methods: list[str], seed: int) -> dict[str, tuple[float, float]]:
    hidden, k, _ = case_of(name, seed)
    train, scores = hidden.train, {}
    for method in methods:
        z = METHODS[method](train, seed)
        recall = recall_of(z, hidden, k, seed)
        accuracy = np.nan if train.labels is None else linear_probe(z, train, split_seed=seed).test
        scores[method] = 100 * recall, 100 * accuracy
    return scores


def main() -> None:
    parser = new_parser(__doc__, _GRAPHS)
    parser.add_argument("--seeds", type=int, default=3, help="each has a split of its own")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    if options.device != "cpu" or "CRGNN_DATA" not in os.environ:
        parser.error("this runs on the CPU, on the graphs in $CRGNN_DATA")
    report = Report(options)
    for name in options.graphs:
        runs = [scores_of(name, options.methods, seed) for seed in range(options.seeds)]
        for method in options.methods:
            recall, accuracy = map(statistics.mean, zip(*(r[method] for r in runs), strict=True))
            report.add(graph=name, method=method, recall=recall, accuracy=accuracy)


if __name__ == "__main__":
    main()
