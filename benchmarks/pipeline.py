"""Times `Embedder().fit_transform`, from a graph on the host to its vectors there."""

import time

import torch

import crgnn
from benchmarks.graphs import GRAPHS, load_graph
from benchmarks.report import Report, add_scale, new_parser


def timed_fit(name: str, scale: float, device: torch.device, **arguments: int) -> dict[str, object]:
    label, graph = load_graph(name, scale)  # Afresh, since a graph keeps what a fit derives.
    embedder = crgnn.Embedder(random_state=0, device=device).set_params(**arguments)
    start = time.perf_counter()
    embedder.fit_transform(graph)
    seconds = time.perf_counter() - start
    return {"graph": label, "batch_size": embedder.settings_.batch_size, "seconds": seconds}


def main() -> None:
    parser = new_parser(__doc__, GRAPHS)
    add_scale(parser)
    options = parser.parse_args()
    report = Report(options)
    device = report.device
    runs: dict[str, tuple[torch.device, dict[str, int]]] = {
        "default": (device, {}),
        "untrained": (device, {"epochs": 0}),  # The preparation and the inference alone.
        "mini-batches": (device, {"batch_size": 1024}),
        "on the CPU": (torch.device("cpu"), {}),
    }
    for on in {device, torch.device("cpu")}:  # The first fit loads libraries and kernels.
        timed_fit("cora", options.scale, on, epochs=3)
    for name in options.graphs:
        for run, (on, arguments) in runs.items():
            report.add(run=run, **timed_fit(name, options.scale, on, **arguments))


if __name__ == "__main__":
    main()
