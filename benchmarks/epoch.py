"""Times a training epoch of ML with Contrast-Reg, in float32, against the same model in PyG."""

import contextvars
import sys
from collections.abc import Callable
from functools import partial

import torch

import crgnn
from benchmarks.graphs import load_graph
from benchmarks.harness import Run, race, wall_clock
from benchmarks.pyg_model import PygEdgeListML, PygML, check_agreement, fused_ml
from benchmarks.report import Report, add_scale, new_parser
from crgnn.training.loop import train
from crgnn.training.objective import Objective

LEARNING_RATE = 3e-3
# Rounding flips a few PReLU signs, and each flip moves a gradient by more than rounding does.
TOLERANCE = 2e-3
PEERS: dict[str, Callable[[crgnn.Graph, int], PygML]] = {
    "PyG": PygML,
    "PyG, sparse X": partial(PygML, sparse_features=True),
    "PyG, one X W": partial(PygML, share_product=True),
    "PyG, one sparse X W": partial(PygML, sparse_features=True, share_product=True),
    "PyG, edge list, one X W": PygEdgeListML,
}


def crgnn_epoch(objective: Objective) -> Run:
    """An epoch of the loop that Embedder runs, with the paper preset's copy of the best weights."""
    epochs = train(objective, sys.maxsize, LEARNING_RATE, patience=sys.maxsize)
    return partial(next, epochs)


def pyg_epoch(peer: PygML) -> Run:
    optimizer = torch.optim.Adam(peer.parameters(), LEARNING_RATE, fused=True)

    def epoch() -> None:
        optimizer.zero_grad()
        loss = peer(*peer.draw())
        loss.backward()
        optimizer.step()

    return epoch


def contenders(graph: crgnn.Graph, dim: int, compiled: bool) -> dict[str, Run]:
    peers = {label: new_peer(graph, dim) for label, new_peer in PEERS.items()}
    if compiled:
        for label, new_peer in PEERS.items():
            peers[f"{label}, compiled"] = peer = new_peer(graph, dim)
            peer.compile()
    for peer in peers.values():
        check_agreement(fused_ml(graph, dim), peer, TOLERANCE)
    if graph.device.type == "cuda":
        eager = fused_ml(graph, dim)
        eager.worth_replaying = False
        plainer = {"crgnn, no CUDA graph": crgnn_epoch(eager)}
    else:
        unpooled = crgnn_epoch(fused_ml(graph, dim))
        # An empty context does not see the pool.
        plainer = {"crgnn, no buffer reuse": partial(contextvars.Context().run, unpooled)}
    theirs = {label: pyg_epoch(peer) for label, peer in peers.items()}
    return {"crgnn": crgnn_epoch(fused_ml(graph, dim)), **plainer, **theirs}


def main() -> None:
    parser = new_parser(__doc__, ["cora", "pubmed"])
    add_scale(parser)
    parser.add_argument("--dim", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=7, help="turns of each contender")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    options = parser.parse_args()
    report = Report(options, "torch-geometric")
    for name in options.graphs:
        label, graph = load_graph(name, options.scale)
        runs = contenders(graph.to(report.device), options.dim, compiled=not options.no_compile)
        with crgnn.ops.reuse_buffers():
            timings = race(runs, options.rounds, wall_clock(report.device))
        report.add_timings(timings, graph=label)


if __name__ == "__main__":
    main()
