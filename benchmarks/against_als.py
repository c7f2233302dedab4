"""Recall@20 against seconds on Gowalla, for the default's vectors and for implicit's tuned ALS.

It reads the graph in $CRGNN_DATA, with LightGCN's split. A time is that from the loaded graph to
the vectors or the factors. Every user's list is then made by plain cosine, or by ALS's own product.
"""

import os
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp
import torch
from threadpoolctl import threadpool_limits

import crgnn
from benchmarks.links_quality import TUNED_ALS, case_of
from benchmarks.report import Report, new_parser, print_table
from crgnn.tasks.linking.edge_split import hide
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.link_evaluation import score_lists
from crgnn.tasks.linking.link_lists import as_links, closest

Lists = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]  # For some users, and k.


def fit_als(graph: crgnn.Graph, edges: Edges, seed: int) -> tuple[float, Lists]:
    from implicit.als import AlternatingLeastSquares

    matrix = sp.csr_matrix(edges.partners[edges.sources][:, edges.targets])
    settings = TUNED_ALS["gowalla"] | {"num_threads": torch.get_num_threads()}
    with threadpool_limits(1, "blas"):  # As implicit asks: it has threads of its own.
        model = AlternatingLeastSquares(use_gpu=False, random_state=seed, **settings)
        start = time.perf_counter()
        model.fit(matrix, show_progress=False)
        seconds = time.perf_counter() - start

    def lists(users: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        rows = edges.sources.searchsorted(users)
        items, scores = model.recommend(rows, matrix[rows], k)
        return edges.targets[items], scores

    return seconds, lists


def fit_ours(graph: crgnn.Graph, edges: Edges, seed: int, dim: int) -> tuple[float, Lists]:
    embedder, start = crgnn.Embedder(dim=dim, random_state=seed, device="cpu"), time.perf_counter()
    z = embedder.fit_transform(graph)
    seconds = time.perf_counter() - start
    return seconds, lambda users, k: closest(z, edges, users, edges.targets, k, strangers=True)


def main() -> None:
    parser = new_parser(__doc__, ["gowalla"])
    parser.add_argument("--dims", type=int, nargs="+", default=[512, 768])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--validation", action="store_true", help="score on a tenth of the rest")
    options = parser.parse_args()
    if options.device != "cpu" or options.graphs != ["gowalla"] or "CRGNN_DATA" not in os.environ:
        parser.error("this runs on the CPU, on Gowalla in $CRGNN_DATA")
    report, (hidden, k, _) = Report(options, "implicit"), case_of("gowalla", options.seed)
    if options.validation:
        hidden = hide(hidden.train, None, 0.1, None, options.seed)
    edges = Edges.of(hidden.train)
    truth = edges.matrix_of(hidden.pairs)
    users = np.flatnonzero(np.diff(truth.indptr))
    methods = {"ALS, tuned": partial(fit_als)}
    methods |= {f"crgnn, `--dim {dim}`": partial(fit_ours, dim=dim) for dim in options.dims}
    lines, times = [], []
    for method, fit in methods.items():
        seconds, lists = fit(hidden.train, edges, options.seed)
        recall = 100 * score_lists(as_links(users, *lists(users, k)), truth, users, k).recall
        report.add(method=method, recall=recall, seconds=seconds)
        times.append(seconds)
        lines.append([method, f"{recall:.1f}", f"{seconds:.1f}", f"{seconds / times[0]:.2f}"])
    print_table(["On Gowalla", "Recall@20, %", "Time, s", "Share of ALS's time"], lines)


if __name__ == "__main__":
    main()
