"""`classify` beside each method that it mixes, on the graphs where one of those is strong."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score

import crgnn
from benchmarks.report import Report, new_parser, print_grid
from crgnn.graph import changed
from crgnn.graph.matrices import as_dense
from crgnn.tasks import classify

_GRAPHS = {
    "yeast": "Yeast's three networks, with 48 complexes: Micro-F1",
    "amazon-fraud": "Amazon-fraud, from five draws of 200 labels: average precision",
    "words": "Words, with several labels a node: Micro-F1",
}
_METHODS = {
    "crgnn": "`classify`",
    "the vectors alone": "The vectors alone",
    "labels passed along the edges": "Label propagation",
    "boosted trees on the raw columns": "Boosted trees",
}
_FRAUD_LABELS, _DRAWS = 200, 5


def graph_named(name: str) -> crgnn.Graph:
    folder = Path(os.environ["CRGNN_DATA"], name)
    if name == "yeast":
        labels = folder / "yeast_IntAct_complex_labels.json"
        return crgnn.load(sorted(folder.glob("*-20*.txt")), labels=labels, unknown_nodes="drop")
    if name == "words":
        return crgnn.load(folder / "Wikipedia.edg", labels=folder / "Wikipedia.tsv")
    return crgnn.load(folder / "Amazon.mat")


def from_few_labels(z: np.ndarray, graph: crgnn.Graph) -> dict[str, float]:
    """The frauds' average precision among the other nodes: the mean over draws of 200 labels."""
    y: Any = graph.labels
    x, rows = as_dense(graph.features), []
    for seed in range(_DRAWS):
        known, rest = np.split(np.random.default_rng(seed).permutation(len(y)), [_FRAUD_LABELS])
        few = changed(graph, labels=np.where(np.isin(np.arange(len(y)), known), y, -1))
        trees = HistGradientBoostingClassifier(
            min_samples_leaf=10, max_depth=5, max_features=0.3, random_state=0
        )
        chances = {
            "crgnn": classify(z, few).probabilities,
            "the vectors alone": classify(z, few, vectors_only=True).probabilities,
            "boosted trees on the raw columns": trees.fit(x[known], y[known]).predict_proba(x),
        }
        rows.append([average_precision_score(y[rest], own[rest, 1]) for own in chances.values()])
    return dict(zip(chances, np.mean(rows, axis=0).tolist(), strict=True))


def main() -> None:
    options = new_parser(__doc__, list(_GRAPHS)).parse_args()
    report = Report(options)
    for name in options.graphs:
        graph = graph_named(name)
        z = crgnn.Embedder(random_state=0).fit_transform(graph)
        if name == "amazon-fraud":
            scores = from_few_labels(z, graph)
        else:
            result = classify(z, graph)
            scores = {
                n: s["micro_f1"] for n, s in {"crgnn": result.scores, **result.baselines}.items()
            }
        for method, heading in _METHODS.items():
            if method in scores:
                report.add(graph=_GRAPHS[name], method=heading, score=100 * scores[method])
    cells = ((row["graph"], row["method"], f"{row['score']:.1f}") for row in report.rows)
    print_grid("Graph and score", cells)


if __name__ == "__main__":
    main()
