"""The peak memory of full-batch training and read-out: torch's on a GPU, the process's on a CPU."""

import resource
import sys

import torch

import crgnn
from benchmarks.graphs import load_graph
from benchmarks.report import Report, add_scale, new_parser


def peak_so_far(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def main() -> None:
    parser = new_parser(__doc__, ["arxiv"])
    add_scale(parser)
    parser.add_argument("--dim", type=int, default=512)
    options = parser.parse_args()
    report = Report(options)
    for name in options.graphs:
        label, graph = load_graph(name, options.scale)
        for model in ("ml", "lc", "co"):
            embedder = crgnn.Embedder(model, dim=options.dim, epochs=5, device=report.device)
            embedder.fit_transform(graph)
            report.add(graph=label, model=model, peak_so_far_gb=peak_so_far(report.device) / 1e9)


if __name__ == "__main__":
    main()
