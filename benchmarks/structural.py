"""Embeddings of a graph with no features, against node2vec and a truncated SVD of Â.

It needs gensim, and GitHub's developer graph in $CRGNN_DATA/github. The score is the AUC in % of
logistic regression: 10% of the nodes train it, 20% choose C and whether to scale the vectors to
length 1, and the rest are the test.
"""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

import crgnn
from benchmarks.report import Report, new_parser
from crgnn.paper.baselines.node2vec import embed as node2vec

_SPLITS = 5


def ours(graph: crgnn.Graph, dim: int, epochs: int | None = None) -> np.ndarray:
    return crgnn.Embedder("ml", dim=dim, epochs=epochs, random_state=0, device="cpu").fit_transform(
        graph
    )


def svd(graph: crgnn.Graph, dim: int) -> np.ndarray:
    a = graph.adjacency
    matrix = sp.csr_array((a.values.numpy(), a.indices.numpy(), a.indptr.numpy()), a.shape)
    vectors, values, _ = randomized_svd(matrix, dim, n_iter=10, random_state=0)
    return vectors * values


def auc(z: np.ndarray, labels: np.ndarray, seed: int) -> float:
    order = np.random.default_rng(seed).permutation(len(z))
    train, *scored = np.split(order, [len(z) // 10, 3 * len(z) // 10])
    results = []
    for x in (z / np.linalg.norm(z, axis=1).mean(), normalize(z)):
        for c in (0.1, 1, 10, 100):
            probe = LogisticRegression(C=c, max_iter=1000).fit(x[train], labels[train])
            results.append(
                [roc_auc_score(labels[n], probe.decision_function(x[n])) for n in scored]
            )
    return 100 * max(results)[1]


def main() -> None:
    parser = new_parser(__doc__, [])
    parser.add_argument("--dims", type=int, nargs="+", default=[128])
    options = parser.parse_args()
    if options.graphs or options.device != "cpu" or "CRGNN_DATA" not in os.environ:
        parser.error("this runs on the CPU, on the graph in $CRGNN_DATA/github")
    report, folder = Report(options, "gensim"), Path(os.environ["CRGNN_DATA"], "github")
    contenders: dict[str, Callable[[crgnn.Graph, int], np.ndarray]] = {
        "crgnn": ours,
        "crgnn, untrained": partial(ours, epochs=0),
        "truncated SVD": svd,
        "node2vec, 10 walks of 20, window 5": partial(node2vec, walks=10, length=20, window=5),
        "node2vec, 10 walks of 40, window 5": partial(node2vec, walks=10, length=40, window=5),
        "node2vec, 10 walks of 80, window 10": partial(node2vec, walks=10, length=80, window=10),
    }
    for dim in options.dims:
        for name, embed in contenders.items():
            graph = crgnn.load(folder / "git_edges.csv", folder / "git_target.csv")
            assert graph.labels is not None
            start = time.perf_counter()
            z = embed(graph, dim)
            seconds = time.perf_counter() - start
            scores = [auc(z, graph.labels, seed) for seed in range(_SPLITS)]
            spread = {"auc": statistics.mean(scores), "deviation": statistics.pstdev(scores)}
            report.add(dim=dim, contender=name, **spread, seconds=seconds)


if __name__ == "__main__":
    main()
