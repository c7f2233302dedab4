"""How well the suggestions foretell a log's next rows, in %, beside simpler methods.

It reads the logs in $CRGNN_DATA. messages and trust are cut after 70%, 80% and 90% of their rows.
Each source that has appeared gets ten partners, earlier ones allowed, and the score is their recall
of its distinct partners in the next tenth. trust-signed reads the ratings, so that only a positive
one is a hit. MovieLens is cut at the start of each of its last 24 months, and the score is
Precision@10 among the films that known users give four stars or more in that month.
"""

import os
import statistics
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

import crgnn
from benchmarks.links_quality import data_folder
from benchmarks.report import Report, new_parser
from crgnn.tasks import LinkRanker
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.link_evaluation import baselines, score_lists
from crgnn.tasks.linking.link_lists import as_links

_K = 10
_TRUST = {"directed": True, "header": False, "source_column": 1, "target_column": 2}
_LOGS: dict[str, tuple[str, dict[str, Any]]] = {
    "messages": (
        "messages/ml_uci.csv",
        {"directed": True, "source_column": "u", "target_column": "i", "time_column": "ts"},
    ),
    "trust": ("trust/otc_network.csv", _TRUST | {"time_column": 4, "weights": False}),
    "trust-signed": ("trust/otc_network.csv", _TRUST | {"time_column": 4, "rating_column": 3}),
    "movielens": ("movielens/ratings.csv", {"types": "user,movie", "time_column": "timestamp"}),
}
_MONTHS, _MONTHS_A_FIT = 24, 12


def periods(name: str, times: np.ndarray, validate: bool) -> Iterator[tuple[float, float]]:
    """Each cut, and the end of what is scored after it."""
    if name == "movielens":
        last = np.datetime64(int(times.max()), "s").astype("M8[M]") + 1 - _MONTHS * validate
        ends = (last + np.arange(-_MONTHS, 1)).astype("M8[s]").astype(float) - 1
    else:
        ends = np.quantile(times, (np.arange(7, 11) - 3 * validate) / 10, method="lower")
    return pairwise(ends)


def scores_of(name: str, seed: int, validate: bool, vectors: bool = True) -> dict[str, float]:
    file, options = _LOGS[name]
    graph, by_month = crgnn.load(data_folder() / file, **options), name == "movielens"
    rows: Any = graph.edge_rows[0]
    ranker = LinkRanker(random_state=seed, repeats=not by_month, vectors=vectors)
    hits = rows.take(rows.ratings >= 4) if by_month else rows.likes()
    scores, weights = defaultdict(list), []
    for at, (cut, end) in enumerate(periods(name, rows.times, validate)):
        edges = Edges.of(past := graph.as_of(cut), repeats=ranker.repeats)
        coming = hits.take((cut < hits.times) & (hits.times <= end))
        truth = edges.matrix_of(edges.distinct(np.stack([coming.sources, coming.targets])))
        before = rows.until(cut)
        nodes = np.intersect1d(coming.sources, np.union1d(before.sources, before.targets))
        if not by_month or at % _MONTHS_A_FIT == 0:
            ranker.fit(past)
        lists = {"ranker": ranker.suggest(past, _K, nodes=nodes)}
        for method, partners in baselines(edges, nodes, edges.taken(nodes), _K).items():
            lists[method] = as_links(nodes, partners, partners)
        for method, found in lists.items():
            own = score_lists(found, truth, nodes, _K)
            scores[method].append(own.precision if by_month else own.recall)
        weights.append(len(nodes) if by_month else 1)
    return {method: 100 * np.average(own, weights=weights) for method, own in scores.items()}


def main() -> None:
    parser = new_parser(__doc__, [*_LOGS])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validate", action="store_true", help="score the periods before those")
    options = parser.parse_args()
    if options.device != "cpu" or "CRGNN_DATA" not in os.environ:
        parser.error("this runs on the CPU, on the logs in $CRGNN_DATA")
    report = Report(options)
    for name in options.graphs:
        runs = [scores_of(name, seed, options.validate) for seed in range(options.seeds)]
        for method in runs[0]:
            scores = [run[method] for run in runs]
            spread = {"mean": statistics.mean(scores), "least": min(scores), "most": max(scores)}
            report.add(graph=name, method=method, **spread)


if __name__ == "__main__":
    main()
