"""How many hidden edges lie among a node's nearest vectors, in %, beside FastRP.

It reads the graphs in $CRGNN_DATA. Each loses a random tenth of its edges, and the score is the
Recall@10 of plain cosine. Gowalla has LightGCN's split and Recall@20, and MovieLens loses each
user's last fifth. FastRP is also scored on classes, as `crgnn reproduce default` scores the
default.
"""

import os
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

import crgnn
from benchmarks.links_quality import case_of
from benchmarks.report import Report, new_parser, print_grid
from crgnn.paper.graphs import paper_graph
from crgnn.paper.protocols import NODE_TASKS
from crgnn.tasks.linking import link_evaluation as evaluation
from crgnn.tasks.linking.edge_split import Hidden
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.link_lists import as_links, closest

_GRAPHS = {
    "cora": "Cora",
    "citeseer": "Citeseer",
    "pubmed": "Pubmed",
    "wiki": "Wiki",
    "computers": "Computers",
    "photo": "Photo",
    "blogcatalog": "BlogCatalog",
    "yeast": "Yeast",
    "string": "STRING",
    "enron": "Enron",
    "gowalla": "Gowalla",
    "movielens": "MovieLens",
    "movielens-films": "MovieLens, with the films' table",
}
_WITH_CLASSES = ("cora", "citeseer", "pubmed", "wiki", "computers", "photo", "blogcatalog")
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


# A method with several forms is scored by its best one on each graph.
METHODS: dict[str, list[Callable[[crgnn.Graph, int], np.ndarray]]] = {
    "Default": [ours],
    "Untrained": [partial(ours, epochs=0)],
    "`--reg-weight 1`": [partial(ours, reg_weight=1)],
    "`--balance 10`": [partial(ours, balance=10)],
    "`--model ml`": [partial(ours, model="ml")],
    "FastRP": [
        partial(fast_rp, weights=(0, 1, 1), exponent=0),  # Neo4j's default.
        *(partial(fast_rp, weights=(1,) * hops, exponent=-0.5) for hops in (1, 2, 3)),
    ],
}


def recall_of(unit: np.ndarray, hidden: Hidden, k: int, seed: int) -> float:
    edges = Edges.of(hidden.train)
    truth = edges.matrix_of(hidden.pairs)
    nodes = np.flatnonzero(np.diff(truth.indptr))
    nodes = np.sort(np.random.default_rng(seed).permutation(nodes)[:_MOST_NODES])
    lists = as_links(nodes, *closest(unit, edges, nodes, edges.targets, k, strangers=True))
    return evaluation.score_lists(lists, truth, nodes, k).recall


def recalls_of(name: str, seeds: range) -> Iterator[tuple[str, float]]:
    cases = {seed: case_of(name, seed) for seed in seeds}
    for method, forms in METHODS.items():
        recalls = [
            [
                recall_of(embed(case.hidden.train, seed), case.hidden, case.k, seed)
                for seed, case in cases.items()
            ]
            for embed in forms
        ]
        yield method, 100 * max(map(statistics.mean, recalls))


def fast_rp_accuracy(name: str, seeds: range) -> float:
    graph, probe = paper_graph(name), NODE_TASKS["tuned-probe"]
    return max(
        float(np.mean([probe(embed(graph, seed), graph)["tuned"] for seed in seeds]))
        for embed in METHODS["FastRP"]
    )


def main() -> None:
    parser = new_parser(__doc__, list(_GRAPHS))
    parser.add_argument("--seeds", type=int, default=1, help="each has a split of its own")
    options = parser.parse_args()
    if options.device != "cpu" or "CRGNN_DATA" not in os.environ:
        parser.error("this runs on the CPU, on the graphs in $CRGNN_DATA")
    report, seeds = Report(options), range(options.seeds)
    for name in options.graphs:
        for method, recall in recalls_of(name, seeds):
            report.add(graph=_GRAPHS[name], method=method, recall=recall)
    print_grid("Recall", ((r["graph"], r["method"], f"{r['recall']:.1f}") for r in report.rows))
    labelled = [name for name in options.graphs if name in _WITH_CLASSES]
    print_grid(
        "Accuracy", (("FastRP", _GRAPHS[n], f"{fast_rp_accuracy(n, seeds):.1f}") for n in labelled)
    )


if __name__ == "__main__":
    main()
