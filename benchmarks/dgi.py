"""From a loaded graph to vectors: crgnn's default against PyG's DGI, trained to convergence.

Each has three seeds. DGI runs in whichever configuration is fastest over a few epochs; finding
that, and compiling, are not timed. Both get the probe whose C is chosen on validation nodes.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import crgnn
from benchmarks.harness import race, wall_clock
from benchmarks.pyg_dgi import PygDGI
from benchmarks.report import Report, new_parser, print_table
from crgnn.graph import MemoryTopology, changed
from crgnn.paper.graphs import paper_graph
from crgnn.paper.protocols import NODE_TASKS

_FORMS = {  # Whether X is sparse, and whether one product serves both views.
    "dense X": (False, False),
    "sparse X": (True, False),
    "one X W": (False, True),
    "one sparse X W": (True, True),
}


def fastest_dgi(graph: crgnn.Graph) -> tuple[str, Callable[[], PygDGI]]:
    def fastest(forms: dict[str, tuple[bool, ...]]) -> str:
        steps: dict[str, Any] = {name: PygDGI(graph, *form).step for name, form in forms.items()}
        timings = race(steps, 1, wall_clock(graph.device))
        return min(timings, key=lambda name: timings[name].median)

    form = fastest({name: (*flags, False) for name, flags in _FORMS.items()})
    forms: Any = {form + ", compiled" * c: (*_FORMS[form], c) for c in (False, True)}
    name = fastest(forms)
    return name, partial(PygDGI, graph, *forms[name])


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def _line(row: dict[str, Any]) -> list[str]:
    return [
        row["graph"].title(),
        *(f"{row[name]:.1f}" for name in ("crgnn_seconds", "dgi_seconds", "ratio", "dgi_accuracy")),
        f"{row['crgnn_accuracy'] - row['dgi_accuracy']:+.1f}",
        f"{row['dgi_epochs']}; {row['dgi_configuration']}",
    ]


def main() -> None:
    parser = new_parser(__doc__, ["cora", "citeseer", "photo"])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    report = Report(options, "torch_geometric")

    def accuracy(z: np.ndarray) -> float:
        return statistics.mean(NODE_TASKS["tuned-probe"](z, graph)["tuned"])

    for name in options.graphs:
        graph, ours, theirs, epochs = paper_graph(name), [], [], []
        torch.compiler.reset()  # Or this graph would get slower code, for any shape.
        configuration, new_peer = fastest_dgi(graph.to(report.device))
        for seed in range(options.seeds):
            embedder = crgnn.Embedder(random_state=seed, device=report.device)
            uncached = changed(
                graph, topology=MemoryTopology(graph.topology.incoming, graph.directed)
            )
            ours.append(timed(partial(embedder.fit_transform, uncached)))
            torch.manual_seed(seed)
            (peer := new_peer()).step()  # Any compiling happens here. No weight changes.
            seconds, count = timed(peer.converge)
            theirs.append((seconds, peer.embed()))
            epochs.append(count)
        our_seconds, seconds = (statistics.median(s for s, _ in runs) for runs in (ours, theirs))
        report.add(
            graph=name,
            crgnn_seconds=our_seconds,
            crgnn_accuracy=statistics.mean(accuracy(z) for _, z in ours),
            dgi_configuration=configuration,
            dgi_epochs=", ".join(map(str, epochs)),
            dgi_seconds=seconds,
            dgi_accuracy=statistics.mean(accuracy(z) for _, z in theirs),
            ratio=seconds / our_seconds,
        )
    headings = ["Graph", "crgnn, s", "DGI, s", "DGI, ×", "DGI's accuracy", "crgnn's lead, points"]
    print_table([*headings, "DGI's epochs and configuration"], list(map(_line, report.rows)))


if __name__ == "__main__":
    main()
