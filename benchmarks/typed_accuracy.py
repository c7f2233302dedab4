"""The default's scores on graphs with several types, beside what one could do without them."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import crgnn
from benchmarks.report import Report, new_parser, print_grid
from benchmarks.typed_graphs import example_schema, load_typed
from crgnn.tasks import classify

_GRAPHS = {"acm-typed": "ACM", "freebase": "Freebase"}
_WORDS = ["plot_keywords", "movie_title"]
Scorer = Callable[[Any], float]


def macro_f1(z: Any, graph: crgnn.Graph) -> float:
    """On the test nodes, with the C that is best on the validation nodes."""
    assert graph.split is not None
    assert graph.labels is not None
    (train, validation, test), y = graph.split, graph.labels
    probes = [
        LogisticRegression(C=C, max_iter=150).fit(z[train], y[train]) for C in (0.1, 1, 10, 100)
    ]

    def on(nodes: np.ndarray, probe: LogisticRegression) -> float:
        return 100 * float(f1_score(y[nodes], probe.predict(z[nodes]), average="macro"))

    return on(test, max(probes, key=partial(on, validation)))


def folds_accuracy(z: Any, graph: crgnn.Graph, vectors_only: bool = True) -> float:
    """As `crgnn classify` scores it, on three sets of folds. They depend on the labels alone."""
    run = partial(classify, z, graph, type="film", vectors_only=vectors_only)
    return 100 * statistics.mean(run(random_state=seed).accuracy for seed in range(3))


def with_seeds(graph: crgnn.Graph, score: Scorer, seeds: int, **arguments: Any) -> list[float]:
    embedders = (crgnn.Embedder(random_state=seed, **arguments) for seed in range(seeds))
    return [score(embedder.fit_transform(graph)) for embedder in embedders]


def published_split(name: str, seeds: int) -> Iterator[tuple[str, list[float]]]:
    graph = load_typed(name)
    score = partial(macro_f1, graph=graph)
    if graph.features is not None:
        yield "Raw features", [score(graph.features)]
    merged = crgnn.Graph(graph.topology.incoming, graph.features)
    yield "As one type", with_seeds(merged, score, seeds)
    yield "Untrained", with_seeds(graph, score, seeds, epochs=0)
    yield "Default", with_seeds(graph, score, seeds)
    yield "`--model ml`", with_seeds(graph, score, seeds, model="ml")


def imdb(seeds: int) -> Iterator[tuple[str, str, list[float]]]:
    """With every column, and with the names and words alone."""
    schema = example_schema("imdb")
    film = schema["nodes"]["film"]
    people = [name for name in film["keys"] if name not in _WORDS]
    table = pd.read_csv(film["table"], usecols=[*people, *_WORDS]).fillna("")
    tokens = table[people].replace(r"\W", "_", regex=True).join(table[_WORDS])
    tf_idf = TfidfVectorizer().fit_transform(tokens.agg(" ".join, axis=1))
    for columns, options in (
        ("All", {}),
        ("People, keywords and titles", {"feature_columns": _WORDS[1:]}),
    ):
        graph = crgnn.load({"nodes": {"film": film | options}})
        own: Any = graph.features
        words = sp.csr_array(tf_idf, copy=True)
        words.resize((graph.num_nodes, words.shape[1]))
        # The other columns as crgnn encodes them, at about the length of the words.
        others = own / np.sqrt(own.power(2).sum() / len(table))
        baseline = words if options else sp.hstack([words, others], format="csr")
        yield columns, "TF-IDF", [folds_accuracy(baseline, graph)]
        vectors = [crgnn.Embedder(random_state=seed).fit_transform(graph) for seed in range(seeds)]
        yield columns, "The vectors alone", [folds_accuracy(z, graph) for z in vectors]
        yield columns, "`classify`", [folds_accuracy(z, graph, False) for z in vectors]


def main() -> None:
    parser = new_parser(__doc__, [*_GRAPHS, "imdb"])
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    report = Report(options)
    tables: dict[str, list[tuple[str, str, str]]] = {"Macro-F1": [], "Columns": []}

    def add(table: str, row: str, method: str, scores: list[float]) -> None:
        mean = statistics.mean(scores)
        report.add(case=row, method=method, mean=mean, deviation=statistics.pstdev(scores))
        tables[table].append((row, method, f"{mean:.1f}"))

    for name in options.graphs:
        if name == "imdb":
            for columns, method, scores in imdb(options.seeds):
                add("Columns", columns, method, scores)
        else:
            for method, scores in published_split(name, options.seeds):
                add("Macro-F1", _GRAPHS[name], method, scores)
    for corner, cells in tables.items():
        print_grid(corner, cells)


if __name__ == "__main__":
    main()
