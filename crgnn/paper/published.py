"""Figures quoted from Ma et al., Tables 2 to 6: mean and deviation, in %."""

Figure = tuple[float, float]


def _table(
    columns: list[tuple[str, str]], rows: dict[str, str]
) -> dict[tuple[str, str, str], Figure]:
    figures = {}
    for method, cells in rows.items():
        for (graph, metric), cell in zip(columns, cells.split(), strict=True):
            mean, deviation = map(float, cell.split("±"))
            figures[method, graph, metric] = (mean, deviation)
    return figures


_TABLE_2 = _table(
    [(graph, "accuracy") for graph in ("cora", "wiki", "computers")],
    {
        "ml-no-reg": "73.22±0.77 58.70±1.51 77.08±2.48",
        "lc-no-reg": "79.73±0.75 68.96±0.56 79.80±1.49",
        "co-no-reg": "75.49±0.81 68.52±1.07 81.02±1.54",
        "co": "83.63±0.62 70.05±0.98 81.37±1.58",
    },
)
_TABLE_3 = _table(
    [(graph, "accuracy") for graph in ("cora", "citeseer", "pubmed", "wiki", "computers", "photo")],
    {
        "gcn": "81.54±0.68 71.25±0.67 79.26±0.38 72.40±0.95 79.82±2.04 88.75±1.99",
        "node2vec": "71.07±0.91 47.37±0.95 66.34±1.40 58.76±1.48 75.37±1.52 83.63±1.53",
        "dgi": "81.90±0.84 71.85±0.37 76.89±0.53 63.70±1.43 64.92±1.93 77.19±2.60",
        "gmi": "80.95±0.65 71.11±0.15 77.97±1.04 63.35±1.03 79.27±1.64 87.08±1.23",
        "lc": "82.33±0.41 72.88±0.39 79.33±0.59 69.19±1.13 80.89±1.64 87.59±1.50",
        "ml": "82.65±0.57 72.98±0.41 80.10±1.04 67.20±0.96 80.30±1.84 86.78±1.70",
    },
)
_TABLE_4 = _table(
    [
        (graph, metric)
        for graph in ("cora", "citeseer", "wiki")
        for metric in ("match", "nmi", "f1")
    ],
    {
        "node2vec": "61.78±0.30 44.47±0.21 62.65±0.26 39.58±0.37 24.23±0.27 37.54±0.39 "
        "43.29±0.58 37.39±0.52 36.35±0.51",
        "dgi": "71.81±1.01 54.90±0.66 69.88±0.90 68.60±0.47 43.75±0.50 64.64±0.41 "
        "44.37±0.92 42.20±0.90 40.16±0.72",
        "agc": "68.93±0.02 53.72±0.04 65.62±0.01 68.37±0.02 42.44±0.03 63.73±0.02 "
        "49.54±0.07 47.02±0.09 42.16±0.11",
        "gmi": "63.44±3.18 50.33±1.48 62.21±3.46 63.75±1.05 38.14±0.84 60.23±0.79 "
        "42.81±0.40 41.53±0.20 38.52±0.22",
        "lc": "70.04±2.04 55.08±0.75 67.36±2.17 67.90±0.74 43.63±0.57 64.21±0.60 "
        "50.12±0.96 49.70±0.49 43.74±0.97",
        "ml": "71.59±1.07 56.01±0.64 68.11±1.32 69.17±0.43 44.47±0.46 64.74±0.41 "
        "53.13±1.01 51.81±0.57 46.11±0.93",
    },
)
_TABLE_5 = _table(
    [(graph, "auc") for graph in ("cora", "citeseer", "pubmed", "wiki")],
    {
        "gcn-neg": "92.40±0.51 92.27±0.90 97.24±0.19 93.27±0.31",
        "node2vec": "86.33±0.87 79.60±1.58 81.74±0.57 92.41±0.35",
        "dgi": "93.62±0.98 95.03±1.73 97.24±0.13 95.55±0.35",
        "gmi": "91.31±0.88 92.23±0.80 95.14±0.25 95.30±0.29",
        "lc": "94.61±0.64 95.63±0.88 97.26±0.15 96.28±0.21",
    },
)
_TABLE_2_LARGE = _table(
    [("reddit", "accuracy")],
    {
        "ml-no-reg": "94.33±0.07",
        "lc-no-reg": "94.42±0.03",
        "co-no-reg": "93.85±0.03",
        "co": "93.92±0.05",
    },
)
_TABLE_3_LARGE = _table(
    [(graph, "accuracy") for graph in ("ogbn-arxiv", "ogbn-products", "reddit")],
    {"lc": "69.94±0.11 76.96±0.34 94.43±0.03", "ml": "70.05±0.09 76.27±0.20 94.38±0.04"},
)
_TABLE_6 = _table(
    [(graph, "fine-tuned") for graph in ("reddit", "ogbn-products")],
    {
        "untrained": "90.44±1.62 84.69±0.79",
        "ml": "92.18±0.97 86.28±0.20",
        "lc": "92.52±0.55 86.45±0.13",
    },
)
_QUOTED = _TABLE_2 | _TABLE_2_LARGE | _TABLE_3 | _TABLE_3_LARGE | _TABLE_4 | _TABLE_5 | _TABLE_6


def quoted_figure(method: str, graph: str, metric: str) -> Figure | None:
    """Table 4 has one figure a cell, the better of those with and without PCA."""
    return _QUOTED.get((method, graph, metric.removesuffix("_pca")))
