"""The share of hidden edges that the suggestions find, in %, beside simpler methods.

It reads the graphs in $CRGNN_DATA. The first six lose a random tenth of their edges, and the score
is Recall@10. Gowalla has LightGCN's split and Recall@20. MovieLens loses each user's last fifth,
and the score is Precision@10. The two recommenders' graphs also need implicit. new-films hides all
the ratings of a fiftieth of MovieLens's films and a tenth of the others, and counts their places.
"""

import os
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

import crgnn
from benchmarks.report import Report, new_parser
from crgnn.tasks import LinkRanker
from crgnn.tasks.linking import given_edges
from crgnn.tasks.linking import link_evaluation as evaluation
from crgnn.tasks.linking.edge_split import Given, Hidden, hide
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.link_lists import Links, as_links
from crgnn.tasks.linking.sparse_rows import values_at

_FILES = {
    "yeast": "yeast/Krogan-2006.txt",
    "string": "string/STRING_PPI.edgelist",
    "enron": "enron/email-Enron.txt.gz",
}
_GRAPHS = ["cora", "pubmed", "photo", *_FILES, "gowalla"]
_GRAPHS += ["movielens", "movielens-films", "movielens-times", "movielens-films-times"]
_GRAPHS += ["new-films"]
_EVERY_RATING: Any = {"types": ("user", "film"), "ratings": False, "edge_columns": False}
# Each was the best of a small grid.
TUNED_ALS = {
    "gowalla": {"factors": 128, "alpha": 10, "regularization": 30},
    "movielens": {"factors": 128, "alpha": 1, "regularization": 10},
}


class Case(NamedTuple):
    hidden: Hidden
    k: int = 10
    score: str = "recall"


def data_folder() -> Path:
    return Path(os.environ["CRGNN_DATA"])


def gowalla() -> tuple[crgnn.Graph, np.ndarray]:
    """LightGCN's training graph and test edges."""
    folder = data_folder() / "gowalla"
    files = [folder / "train.txt", folder / "valid.txt"]
    graph = crgnn.load(files, types=("user", "place"), format="adjlist")
    return graph, given_edges.read(folder / "test.txt", graph, None, {"format": "adjlist"})[0].pairs


def case_of(name: str, seed: int) -> Case:
    if name == "gowalla":
        graph, test = gowalla()
        return Case(hide(graph, None, 0.1, Given(test), seed), k=20)
    if name.startswith("movielens"):
        folder = data_folder() / "movielens"
        films = {"film": folder / "movies.csv"} if "films" in name else None
        graph = crgnn.load(folder / "ratings.csv", films, time_column="timestamp", **_EVERY_RATING)
        edges = Edges.of(graph)
        counts = np.bincount(edges.pairs[0])[edges.pairs[0]]
        test = edges.pairs[:, edges.ages(by_source=True) < np.round(0.2 * counts)]
        if "times" not in name:
            graph = crgnn.load(folder / "ratings.csv", films, **_EVERY_RATING)
        return Case(
            hide(graph.without_edges(test), None, 0.2, Given(test), seed), score="precision"
        )
    graph = crgnn.load(data_folder() / _FILES[name] if name in _FILES else name)
    return Case(hide(graph, None, 0.1, None, seed))


def als(graph: crgnn.Graph, k: int, **settings: Any) -> Callable[[], Links]:
    """A call that fits implicit's model and recommends to every user."""
    from implicit.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    edges = Edges.of(graph)
    matrix = sp.csr_matrix(edges.partners[edges.sources][:, edges.targets])

    def run() -> Links:
        with threadpool_limits(1, "blas"):  # As implicit asks: it has threads of its own.
            threads = torch.get_num_threads()
            model = AlternatingLeastSquares(use_gpu=False, num_threads=threads, **settings)
            model.fit(matrix, show_progress=False)
        items, scores = model.recommend(np.arange(matrix.shape[0]), matrix, k)
        return as_links(edges.sources, edges.targets[items], scores)

    return run


def new_films(seed: int) -> dict[str, float]:
    folder, rng = data_folder() / "movielens", np.random.default_rng(seed)
    graph = crgnn.load(folder / "ratings.csv", {"film": folder / "movies.csv"}, **_EVERY_RATING)
    edges, is_new = Edges.of(graph), rng.random(graph.num_nodes) < 0.02
    test = edges.pairs[:, is_new[edges.pairs[1]] | (rng.random(len(edges)) < 0.1)]
    train, truth = graph.without_edges(test), edges.matrix_of(test)
    ranker, unrated = LinkRanker(random_state=seed).fit(train), Edges.of(train).new_targets
    z = crgnn.Embedder(random_state=seed).fit_transform(train)
    found = ranker.suggest(train, z=z)
    without = ranker.set_params(new_share=0).suggest(train, z=z)
    hits, of_new = values_at(truth, found.nodes, found.partners), np.isin(found.partners, unrated)
    shares = {
        "unrated, of the films": len(unrated) / len(edges.targets),
        "unrated, of the places": of_new.mean(),
        "precision": hits.mean(),
        "precision of the unrated": hits[of_new].mean(),
        "precision of random unrated": truth[:, unrated].sum() / len(unrated) / len(edges.sources),
        "precision, new_share=0": values_at(truth, without.nodes, without.partners).mean(),
    }
    return {name: 100 * float(share) for name, share in shares.items()}


def scores_of(name: str, seed: int, ranker_alone: bool) -> dict[str, float]:
    if name == "new-films":
        return new_films(seed)
    hidden, k, score = case_of(name, seed)
    train, ranker = hidden.train, LinkRanker(random_state=seed).fit(hidden.train)
    truth = Edges.of(train).matrix_of(hidden.pairs)
    nodes = evaluation.scored_nodes(hidden, truth, seed)

    def scored(links: Links) -> evaluation.ListScores:
        wanted = np.isin(links.nodes, nodes)
        kept: Any = (x[wanted] for x in (links.nodes, links.partners, links.ranks, links.scores))
        return evaluation.score_lists(Links(*kept), truth, nodes, k)

    if ranker_alone:
        return {"ranker": 100 * getattr(scored(ranker.suggest(train, k, nodes=nodes)), score)}
    z = evaluation.fresh_vectors(hidden, None, seed)
    methods = evaluation.evaluate_on(hidden, ranker, z, k, seed).methods
    blind = LinkRanker(vectors=False, random_state=seed).fit(train)
    methods["ranker, no vectors"] = scored(blind.suggest(train, k, nodes=nodes))
    if name in TUNED_ALS:
        for label, settings in (("ALS", {}), ("ALS, tuned", TUNED_ALS[name])):
            methods[label] = scored(als(train, k, **settings, random_state=seed)())
    return {method: 100 * getattr(scores, score) for method, scores in methods.items()}


def main() -> None:
    parser = new_parser(__doc__, _GRAPHS)
    parser.add_argument("--seeds", type=int, default=3, help="each has a split of its own")
    parser.add_argument("--ranker-alone", action="store_true")
    options = parser.parse_args()
    if options.device != "cpu" or "CRGNN_DATA" not in os.environ:
        parser.error("this runs on the CPU, on the graphs in $CRGNN_DATA")
    report = Report(options, "implicit")
    for name in options.graphs:
        runs = [scores_of(name, seed, options.ranker_alone) for seed in range(options.seeds)]
        for method in runs[0]:
            scores = [run[method] for run in runs]
            spread = {"mean": statistics.mean(scores), "least": min(scores), "most": max(scores)}
            report.add(graph=name, method=method, **spread)


if __name__ == "__main__":
    main()
