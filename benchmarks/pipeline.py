"""Times `Embedder().fit_transform`, from a graph on the host to its vectors there."""

import pickle
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

import crgnn
from benchmarks.graphs import GRAPHS, load_graph
from benchmarks.planted import planted
from benchmarks.report import Report, add_scale, new_parser
from crgnn.runtime.row_blocks import sampled_rows

_SCORED_NODES, _MOST_POINTS_LOST = 20_000, 3
RUNS: dict[str, dict[str, Any]] = {
    "default": {},
    "untrained": {"epochs": 0},  # The preparation and the inference alone.
    "mini-batches": {"batch_size": 1024},
    "on the CPU": {"device": "cpu"},
}


def fresh_graph(name: str, scale: float, folder: Path) -> tuple[str, crgnn.Graph]:
    """A graph keeps what a fit derives, so each fit needs its own."""
    if name != "products":
        return load_graph(name, scale)
    if not (path := folder / f"products-{scale:g}.pickle").exists():
        edges, features, labels, _ = planted(name, scale)
        folder.mkdir(parents=True, exist_ok=True)
        with (partial := path.with_suffix(".partial")).open("wb") as file:
            pickle.dump(crgnn.Graph(edges, features, labels=labels, repeated="max"), file, 5)
        partial.replace(path)
    with path.open("rb") as file:
        return "generated, ogbn-products' size" + f" × {scale:g}" * (scale != 1), pickle.load(file)


def accuracy(z: np.ndarray, labels: np.ndarray) -> float:
    """In %, of the nearest class mean on a sample. A quick run counts only if it is right."""
    nodes = sampled_rows(len(z), _SCORED_NODES)
    known, asked = nodes[::2], nodes[1::2]
    classes = np.unique(labels[known])
    means = np.stack([z[known[labels[known] == label]].mean(axis=0) for label in classes])
    nearest = (z[asked] @ means.T - (means**2).sum(axis=1) / 2).argmax(axis=1)
    return float(100 * (classes[nearest] == labels[asked]).mean())


def timed_fit(label: str, graph: crgnn.Graph, **arguments: Any) -> dict[str, Any]:
    embedder = crgnn.Embedder(random_state=0, **arguments)
    start = time.perf_counter()
    z = embedder.fit_transform(graph)
    seconds = time.perf_counter() - start
    row = {"graph": label, "batch_size": embedder.settings_.batch_size, "seconds": seconds}
    labels = graph.labels
    return row | {"accuracy": None if labels is None else accuracy(z, np.asarray(labels))}


def main() -> None:
    parser = new_parser(f"{__doc__} Beside the usual graphs it takes products.", GRAPHS)
    add_scale(parser)
    parser.add_argument("--runs", nargs="*", choices=RUNS, default=list(RUNS))
    parser.add_argument("--folder", type=Path, default=Path("build/large"), help="for products")
    options = parser.parse_args()
    report = Report(options)
    if options.runs:
        for on in {report.device, torch.device("cpu")}:  # The first loads libraries and kernels.
            timed_fit(*load_graph("cora", options.scale), device=on, epochs=3)
    for name in options.graphs:
        scores = {}
        for run in options.runs or [None]:  # With none, it only generates the graph.
            label, graph = fresh_graph(name, options.scale, options.folder)
            if run:
                arguments = {"device": report.device} | RUNS[run]
                row = timed_fit(label, graph, **arguments)
                report.add(run=run, **row)
                scores[run] = row["accuracy"]
        ours, wanted = scores.get("default"), scores.get("on the CPU")
        if ours is not None and wanted is not None and not ours >= wanted - _MOST_POINTS_LOST:
            sys.exit(f"on {label} the vectors score {ours:.1f}%, and the CPU's {wanted:.1f}%")


if __name__ == "__main__":
    main()
