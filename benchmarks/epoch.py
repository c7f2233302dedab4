"""Times a training epoch of the paper's models, in float32, against the same models in PyG."""

import time
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

import crgnn
from benchmarks.graphs import GRAPHS, load_graph
from benchmarks.harness import Run, on_one_thread, pooled, race, wall_clock
from benchmarks.peaks import peak_bytes
from benchmarks.pyg_model import LEARNING_RATE, PygModel, check_agreement, fused
from benchmarks.report import Report, add_scale, new_parser
from benchmarks.training import OnWholeGraph
from crgnn.model import workload_of
from crgnn.runtime.devices import has_bfloat16
from crgnn.sampling import locality

# Rounding flips a few PReLU signs and a few of LC's choices, which moves a gradient by far more.
TOLERANCE = 1e-2
_DENSEST_SPARSE = 0.05  # Above it, torch's sparse X W is slower than its dense one.
# LC and CO gain least on these graphs, and their peers take minutes on arxiv.
_MODELS = dict.fromkeys(["cora", "computers"], ("ml", "lc", "co"))


def crgnn_epoch(ours: OnWholeGraph, may_replay: bool = True) -> Run:
    return partial(next, ours.epochs(may_replay=may_replay))


def pyg_epoch(peer: Any) -> Run:
    optimizer = torch.optim.Adam(peer.parameters(), LEARNING_RATE, fused=True)

    def epoch() -> None:
        optimizer.zero_grad()
        peer(peer.draw()).backward()
        optimizer.step()

    return epoch


def tuned_peers(graph: crgnn.Graph, dim: int, model: str, compiled: bool) -> dict[str, PygModel]:
    """With the order of products and the form of X that suit the graph."""
    x: Any = graph.features
    density = (x.nnz if sp.issparse(x) else np.count_nonzero(x)) / np.prod(x.shape)
    sparse = density < _DENSEST_SPARSE
    order = "Â X first" if 2 * graph.num_features <= dim and not sparse else "one X W"
    tuned = partial(PygModel, graph, dim, model, sparse_features=sparse, order=order)
    name = f"PyG, {'sparse X, ' * int(sparse)}{order}"
    found = {name: tuned()}
    if compiled:
        torch.compiler.reset()  # Or the next graph would get slower code, for any shape.
        found[f"{name}, compiled"] = peer = tuned()
        peer.compile()
    return found


def contenders(
    given: crgnn.Graph, graph: crgnn.Graph, dim: int, model: str, compiled: bool
) -> dict[str, Run]:
    """`graph` is `given` as Embedder would number it. The tuned peers get it too."""
    ours = partial(fused, graph, dim, model)
    runs = {"crgnn": pooled(crgnn_epoch(ours()))}
    if graph.device.type == "cuda":
        runs["crgnn, no CUDA graph"] = crgnn_epoch(ours(), may_replay=False)
    else:
        runs["crgnn, no buffer reuse"] = crgnn_epoch(fused(given, dim, model))
        runs["crgnn, one thread"] = on_one_thread(pooled(crgnn_epoch(ours())))
    if model == "ml" and has_bfloat16(graph.device):
        runs["crgnn, bfloat16"] = pooled(crgnn_epoch(ours(bfloat16=True)))
    peers = {"PyG": PygModel(given, dim, model), **tuned_peers(graph, dim, model, compiled)}
    for name, peer in peers.items():
        check_agreement(fused(given, dim, model) if name == "PyG" else ours(), peer, TOLERANCE)
        runs[name] = pyg_epoch(peer)
    return runs


def main() -> None:
    parser = new_parser(__doc__, GRAPHS)
    add_scale(parser)
    parser.add_argument("--models", nargs="+", help="by default ML, and on two graphs LC and CO")
    parser.add_argument("--dim", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=3, help="turns of each contender")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    options = parser.parse_args()
    report = Report(options, "torch-geometric")
    for name in options.graphs:
        label, graph = load_graph(name, options.scale)
        graph = given = graph.to(report.device)
        if workload_of(given).gains_from_renumbering(options.dim):
            start, graph = time.perf_counter(), locality.renumbered(given)
            report.note(f"renumbering {label} took {time.perf_counter() - start:.2f} s")
        for model in options.models or _MODELS.get(name, ["ml"]):
            runs = contenders(given, graph, options.dim, model, not options.no_compile)
            peaks = {contender: peak_bytes(run, report.device) for contender, run in runs.items()}
            timings = race(runs, options.rounds, wall_clock(report.device), warm=True)
            report.add_timings(timings, peaks, model=model, graph=label)
            del runs


if __name__ == "__main__":
    main()
