"""From a loaded graph to vectors: crgnn's default against PyG's DGI, trained to convergence.

DGI is as in PyG's example (width 512, rate 0.001, features as they are), and stops after 20 epochs
without a lower loss. It runs once, in whichever configuration is fastest over a few epochs; finding
that, and compiling, are not timed. Both get the probe whose C is chosen on validation nodes.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn import DeepGraphInfomax

import crgnn
from benchmarks.harness import race, wall_clock
from benchmarks.pyg_model import PygModel
from benchmarks.report import Report, new_parser
from crgnn.graph import Topology, changed
from crgnn.paper.baselines.descent import descend
from crgnn.paper.baselines.dgi import DIM, RATE, summary
from crgnn.paper.graphs import paper_graph
from crgnn.paper.node_scores import tuned_probe

_MOST_EPOCHS, _PATIENCE, _OUR_RUNS = 10_000, 20, 3


class PygDGI(torch.nn.Module):
    """PyG's loss on the encoder of the epoch benchmark, in one of its configurations."""

    def __init__(self, graph: crgnn.Graph, sparse: bool, shared: bool, compiled: bool) -> None:
        super().__init__()
        self.gcn = PygModel(graph, DIM, sparse_features=sparse, order="one X W" * shared)
        self.dgi = DeepGraphInfomax(DIM, torch.nn.Identity(), summary, corruption=None)
        self.loss_of = torch.compile(self._loss_of) if compiled else self._loss_of
        self.to(graph.device)

    def _loss_of(self, *views: Tensor) -> Tensor:
        z, corrupted = map(self.gcn.prelu, views)
        return self.dgi.loss(z, corrupted, summary(z))

    def _views(self) -> list[Tensor]:
        return self.gcn.convolve(torch.randperm(self.gcn.x.shape[0], device=self.gcn.x.device))

    def loss(self) -> Tensor:
        return self.loss_of(*self._views())

    def step(self) -> None:
        self.loss().backward()

    @torch.no_grad()
    def embed(self) -> np.ndarray:
        return self.gcn.prelu(self._views()[0]).cpu().numpy()


def fastest_dgi(graph: crgnn.Graph) -> tuple[str, PygDGI]:
    def fastest(models: dict[str, PygDGI]) -> str:
        steps: dict[str, Any] = {name: model.step for name, model in models.items()}
        timings = race(steps, 1, wall_clock(graph.device))
        return min(timings, key=lambda name: timings[name].median)

    forms = {
        "dense X": (False, False),
        "sparse X": (True, False),
        "one X W": (False, True),
        "one sparse X W": (True, True),
    }
    form = fastest({name: PygDGI(graph, *flags, False) for name, flags in forms.items()})
    models = {form + ", compiled" * c: PygDGI(graph, *forms[form], c) for c in (False, True)}
    name = fastest(models)
    return name, models[name]


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def main() -> None:
    options = new_parser(__doc__, ["cora", "citeseer", "pubmed", "photo"]).parse_args()
    report, ratios = Report(options, "torch_geometric"), []

    def accuracy(z: np.ndarray) -> float:
        return statistics.mean(tuned_probe(z, graph)["tuned"])

    for name in options.graphs:
        graph, ours = paper_graph(name), []
        for seed in range(_OUR_RUNS):
            embedder = crgnn.Embedder(random_state=seed, device=report.device)
            uncached = changed(graph, topology=Topology(graph.topology.incoming, graph.directed))
            ours.append(timed(partial(embedder.fit_transform, uncached)))
        configuration, peer = fastest_dgi(graph.to(report.device))
        seconds, epochs = timed(partial(descend, peer, peer.loss, RATE, _MOST_EPOCHS, _PATIENCE))
        our_seconds = statistics.median(taken for taken, _ in ours)
        ratios.append(seconds / our_seconds)
        report.add(
            graph=name,
            crgnn_seconds=our_seconds,
            crgnn_accuracy=statistics.mean(accuracy(z) for _, z in ours),
            dgi_configuration=configuration,
            dgi_epochs=epochs,
            dgi_seconds=seconds,
            dgi_accuracy=accuracy(peer.embed()),
            ratio=ratios[-1],
        )
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.3g}")


if __name__ == "__main__":
    main()
