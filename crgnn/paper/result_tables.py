"""Which methods meet which graphs in each table."""

from typing import NamedTuple

from crgnn.paper.methods import METHODS


class Column(NamedTuple):
    heading: str
    graph: str
    task: str  # A way to score vectors. It may give several metrics.
    metric: str


class Table(NamedTuple):
    title: str
    methods: list[str]
    columns: list[Column]
    runs: int | None = None  # If not the paper's number.


_HEADINGS = {"blogcatalog": "BlogCatalog", "cora-rewired": "Cora, rewired"}
_HEADINGS |= {"cora-noise": "Cora, random columns", "titles-minilm": "Titles, MiniLM"}
_HEADINGS |= {name: name for name in ("ogbn-arxiv", "ogbn-products")}
_SIX = "cora citeseer pubmed wiki computers photo"
_CLUSTER_METRICS = {"match": "Accuracy", "nmi": "NMI", "f1": "F1"}


def _by_graph(graphs: str, task: str, metric: str) -> list[Column]:
    return [Column(_HEADINGS.get(g, g.title()), g, task, metric) for g in graphs.split()]


_OTHER_KINDS = [
    Column("Minesweeper, AUC", "minesweeper", "ranking-probe", "auc"),
    *_by_graph("chameleon actor", "tuned-probe", "tuned"),
    Column("Amazon-fraud, AP", "amazon-fraud", "ranking-probe", "ap"),
    *_by_graph("airports", "tuned-probe", "tuned"),
    Column("Words, Micro-F1", "words", "multilabel-probe", "micro-f1"),
    *_by_graph("titles titles-minilm", "tuned-probe", "tuned"),
]


def _clustering(graph: str) -> Table:
    columns = [
        Column(heading + note, graph, "k-means", metric + suffix)
        for suffix, note in (("", ""), ("_pca", ", PCA"))
        for metric, heading in _CLUSTER_METRICS.items()
    ]
    methods = ["raw", "untrained", "node2vec", "dgi", "agc", "gmi", "lc", "ml", "default"]
    return Table(f"Table 4: clustering of {graph.title()}", methods, columns)


TABLES = {
    "table2": [
        Table(
            "Table 2: accuracy with and without Contrast-Reg",
            ["ml-no-reg", "ml", "lc-no-reg", "lc", "co-no-reg", "co"],
            _by_graph("cora wiki computers reddit", "fixed-probe", "accuracy"),
        )
    ],
    "table3": [
        Table(
            "Table 3: classification accuracy, with the paper's probe",
            ["raw", "untrained", "gcn", "node2vec", "dgi", "gmi", "lc", "ml", "default"],
            _by_graph(_SIX, "fixed-probe", "accuracy"),
        ),
        Table(
            "Table 3: the large graphs",
            ["raw", "untrained", "lc", "ml", "default"],
            _by_graph("ogbn-arxiv ogbn-products reddit", "fixed-probe", "accuracy"),
        ),
    ],
    "table4": [_clustering(graph) for graph in ("cora", "citeseer", "wiki")],
    "table5": [
        Table(
            "Table 5: link prediction, AUC",
            ["raw", "untrained", "gcn-neg", "node2vec", "dgi", "gmi", "lc", "default"],
            _by_graph("cora citeseer pubmed wiki", "links", "auc"),
        )
    ],
    "table6": [
        Table(
            "Table 6: accuracy after fine-tuning, by the pretraining",
            ["untrained", "ml", "lc"],
            _by_graph("pubmed computers reddit ogbn-products", "fine-tuning", "fine-tuned"),
        )
    ],
    "curriculum": [
        Table(
            "LC's accuracy with seeds by entropy, and without",
            ["lc", "lc-random-seeds", "lc-all-seeds"],
            _by_graph("cora citeseer", "fixed-probe", "accuracy"),
        )
    ],
    "default": [
        Table(title, ["raw", "default-gcn", "default-untrained", "default"], columns, runs=10)
        for title, columns in {
            "The default: accuracy, with C chosen on validation nodes": _by_graph(
                f"{_SIX} blogcatalog", "tuned-probe", "tuned"
            ),
            "The default: graphs of other kinds, by accuracy unless stated": _OTHER_KINDS,
            "The default: NMI": _by_graph("cora citeseer wiki", "k-means", "nmi"),
            "The default: link AUC by cosine": _by_graph("cora citeseer pubmed", "links", "cosine"),
        }.items()
    ],
    "ablation": [
        Table(
            "The default with one change: accuracy, with C chosen on validation nodes",
            [*(method for method in METHODS if method.startswith("default")), "raw"],
            _by_graph("cora citeseer pubmed wiki photo blogcatalog", "tuned-probe", "tuned")
            + _by_graph("cora-rewired cora-noise", "tuned-probe", "tuned")
            + [c for c in _OTHER_KINDS if c.graph in ("minesweeper", "amazon-fraud", "airports")],
            runs=10,
        )
    ],
}
