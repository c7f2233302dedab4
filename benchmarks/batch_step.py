"""Times a mini-batch step of ML with its sampling: against PyG, and on a tenth of the graph."""

import gc
import importlib.util
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from sklearn.preprocessing import normalize

from benchmarks.harness import Run, race, wall_clock
from benchmarks.planted import planted
from benchmarks.report import Report, add_scale, new_parser
from benchmarks.training import new_learner
from crgnn import Graph, ops, presets
from crgnn.inference.passes import Layerwise
from crgnn.nn import ML
from crgnn.recipe import Recipe
from crgnn.runtime.plan import Plan
from crgnn.sampling.mini_batches import MiniBatches
from crgnn.training.loop import train


def encoder_input(name: str, scale: float) -> Graph:
    """Unit rows stand in for the default's components."""
    made = planted(name, scale)
    return Graph(made.edges, normalize(made.features), repeated="max")


def crgnn_step(graph: Graph, recipe: Recipe, plan: Plan, device: torch.device) -> Run:
    learner, graph = new_learner(graph, ML(), recipe, device), graph.to(device)
    sampler = MiniBatches(
        graph, recipe, replace(plan, steps_per_epoch=1), graph.run, ML.partners, 0
    )
    embed = Layerwise(learner.encoder, graph, recipe).embed
    return partial(next, train(learner, sampler, embed, replace(recipe, epochs=sys.maxsize)))


def pyg_steps(graph: Graph, recipe: Recipe, plan: Plan, small: Graph) -> dict[str, Run]:
    from benchmarks.pyg_batches import PygBatchML, check_agreement

    check_agreement(small, recipe, plan)
    peer = PygBatchML(graph, recipe, plan)
    optimizer = torch.optim.Adam(peer.parameters(), recipe.lr, fused=True)

    def step(batches: Iterator[object]) -> None:
        optimizer.zero_grad()
        peer(next(batches)).backward()
        optimizer.step()

    return {f"PyG, {n} loader workers": partial(step, peer.loader(n)) for n in (0, 1)}


def main() -> None:
    parser = new_parser(__doc__, ["products"])
    add_scale(parser)
    parser.add_argument("--preset", choices=["default", "paper"], default="default")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each contender")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    report = Report(options, "torch-geometric")
    has_peer = importlib.util.find_spec("torch_sparse") and report.device.type == "cpu"
    if not has_peer:
        print("PyG is missing: it is timed on a CPU, and samples with torch-sparse.\n")
    for name in options.graphs:
        large, tenth = (encoder_input(name, options.scale * s) for s in (1, 0.1))
        recipe, plan = presets.resolve(options.preset, "ml", batched=True)
        if recipe.components:
            own = min(recipe.own_features, large.num_features)
            recipe = replace(recipe, components=large.num_features, own_features=own)
        runs = {
            "crgnn": crgnn_step(large, recipe, plan, report.device),
            "crgnn, a tenth of the graph": crgnn_step(tenth, recipe, plan, report.device),
        }
        if has_peer and not options.no_peer:
            runs |= pyg_steps(large, recipe, plan, tenth.subgraph(range(5000)))
        with ops.reuse_buffers():
            burst = 3 if recipe.layers > 1 else 30
            timings = race(runs, options.rounds, wall_clock(report.device), burst)
        report.add_timings(timings, graph=f"{large.num_nodes:,} nodes", preset=options.preset)
        del runs
        gc.collect()  # The loaders' workers hold gigabytes.


if __name__ == "__main__":
    main()
