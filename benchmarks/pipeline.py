"""Times `Embedder().fit_transform`, from a graph on the host to its vectors there."""

import pickle
import time
from pathlib import Path
from typing import Any

import torch

import crgnn
from benchmarks.graphs import GRAPHS, load_graph
from benchmarks.planted import planted
from benchmarks.report import Report, add_scale, new_parser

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
        edges, features, *_ = planted(name, scale)
        folder.mkdir(parents=True, exist_ok=True)
        with (partial := path.with_suffix(".partial")).open("wb") as file:
            pickle.dump(crgnn.Graph(edges, features, repeated="max"), file, 5)
        partial.replace(path)
    with path.open("rb") as file:
        return "generated, ogbn-products' size" + f" × {scale:g}" * (scale != 1), pickle.load(file)


def timed_fit(label: str, graph: crgnn.Graph, **arguments: Any) -> dict[str, object]:
    embedder = crgnn.Embedder(random_state=0, **arguments)
    start = time.perf_counter()
    embedder.fit_transform(graph)
    seconds = time.perf_counter() - start
    return {"graph": label, "batch_size": embedder.settings_.batch_size, "seconds": seconds}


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
        for run in options.runs or [None]:  # With none, it only generates the graph.
            label, graph = fresh_graph(name, options.scale, options.folder)
            if run:
                arguments = {"device": report.device} | RUNS[run]
                report.add(run=run, **timed_fit(label, graph, **arguments))


if __name__ == "__main__":
    main()
