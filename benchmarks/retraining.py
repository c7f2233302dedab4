"""What last week's classifiers lose on this week's vectors, with and without align_to.

python -m benchmarks.retraining [GRAPH ...] needs CRGNN_DATA. Last week's graph lacks some random
nodes, and this week's model has another seed. Accuracy is on last week's held-out nodes.
"""

import argparse
import logging
import warnings

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import crgnn
from benchmarks import typed_graphs
from benchmarks.clusters import labelled_graph
from crgnn.tasks import split_edges
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.link_evaluation import score_lists
from crgnn.tasks.linking.link_lists import as_links, closest
from crgnn.wording import markdown

GRAPHS = {
    "cora": "Cora",
    "cora-edges": "Cora's edges alone",
    "acm-typed": "ACM, with types",
    "freebase": "Freebase, with types and no features",
}
_MOST_LABELS, _RETRAININGS = 2000, 5


def compare(name: str, growth: float, seed: int) -> list[list[str]]:
    if name in typed_graphs.GRAPHS:
        graph = typed_graphs.load_typed(name)
        labels, graph.labels = np.asarray(graph.labels), None
    else:
        graph, labels = labelled_graph(name)
    rng = np.random.default_rng(seed)
    old = np.sort(rng.permutation(graph.num_nodes)[: round(graph.num_nodes / (1 + growth))])
    model = crgnn.Embedder(random_state=seed).set_output(transform="pandas")
    before = model.fit_transform(graph.subgraph(old))
    again = crgnn.Embedder(random_state=seed + 1)
    later = [again.fit_transform(graph, align_to=given) for given in (None, before, model)]
    vectors = [np.asarray(before), *(z[old] for z in later)]

    y = labels[old]
    train, test = np.array_split(rng.permutation(np.flatnonzero(y >= 0)), 2)
    classifiers = {
        "Linear": LogisticRegression(C=10),
        "Linear, standardised": make_pipeline(StandardScaler(), LogisticRegression()),
        "Forest": RandomForestClassifier(random_state=seed),
    }
    lines = []
    for kind, classifier in classifiers.items():
        classifier.fit(vectors[0][train[:_MOST_LABELS]], y[train[:_MOST_LABELS]])
        scores = [100 * classifier.score(z[test], y[test]) for z in vectors]
        lines.append([GRAPHS.get(name, name), kind, *(f"{score:.1f}" for score in scores)])
    return lines


def nearest_recall(name: str, seed: int) -> str:
    """Recall@10 of hidden edges by cosine, as each run is aligned to the one before."""
    graph = labelled_graph(name)[0]
    hidden = split_edges(graph, random_state=seed)
    edges, z, cells = Edges.of(hidden.train), None, []
    truth = edges.matrix_of(hidden.test)
    nodes = np.flatnonzero(np.diff(truth.indptr))
    for turn in range(1 + _RETRAININGS):
        z = crgnn.Embedder(random_state=seed + turn).fit_transform(hidden.train, align_to=z)
        lists = as_links(nodes, *closest(z, edges, nodes, edges.targets, 10, strangers=True))
        cells.append(f"{100 * score_lists(lists, truth, nodes, 10).recall:.1f}")
    return f"{name}, recall of the nearest vectors at first and after each: {', '.join(cells)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=list(GRAPHS))
    parser.add_argument("--growth", type=float, default=0.1, help="new nodes over old ones")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.filterwarnings("ignore", "lbfgs failed to converge")
    lines = [
        line for name in options.graphs for line in compare(name, options.growth, options.seed)
    ]
    titles = ["Last week", "Retrained", "Aligned to the vectors", "Aligned to the model"]
    print(markdown(["Graph", "Classifier", *titles], lines))
    print(f"\n{nearest_recall(options.graphs[0], options.seed)}")


if __name__ == "__main__":
    main()
