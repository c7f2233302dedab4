"""Times a training epoch of ML with Contrast-Reg, in float32, against the same model in PyG."""

import argparse
import contextvars
import sys
import warnings
from collections.abc import Callable
from functools import partial

import torch

import crgnn
from benchmarks.harness import describe_machine, race
from benchmarks.pyg_model import PygML, check_agreement, fused_ml
from crgnn.training.loop import train

LEARNING_RATE = 3e-3
# Rounding flips a few PReLU signs, and each flip moves a gradient by more than rounding does.
TOLERANCE = 2e-3
PEERS = {
    "PyG": {},
    "PyG, sparse X": {"sparse_features": True},
    "PyG, one X W": {"share_product": True},
    "PyG, one sparse X W": {"sparse_features": True, "share_product": True},
}


def crgnn_epoch(graph: crgnn.Graph, dim: int) -> Callable[[], object]:
    """An epoch of the loop that Embedder runs, with the paper preset's copy of the best weights."""
    epochs = train(fused_ml(graph, dim), sys.maxsize, LEARNING_RATE, patience=sys.maxsize)
    return partial(next, epochs)


def pyg_epoch(peer: PygML) -> Callable[[], object]:
    optimizer = torch.optim.Adam(peer.parameters(), LEARNING_RATE, fused=True)

    def epoch() -> float:
        optimizer.zero_grad()
        loss = peer(*peer.draw())
        loss.backward()
        optimizer.step()
        return loss.item()

    return epoch


def compare(name: str, dim: int, rounds: int, compiled: bool) -> None:
    graph = crgnn.load(name)
    peers = {label: PygML(graph, dim, **options) for label, options in PEERS.items()}
    if compiled:
        for label, options in PEERS.items():
            peers[f"{label}, compiled"] = peer = PygML(graph, dim, **options)
            peer.compile()
    for peer in peers.values():
        check_agreement(fused_ml(graph, dim), peer, TOLERANCE)
    contenders: dict[str, Callable[[], object]] = {
        "crgnn": crgnn_epoch(graph, dim),
        # An empty context does not see the pool.
        "crgnn, no buffer reuse": partial(contextvars.Context().run, crgnn_epoch(graph, dim)),
        **{label: pyg_epoch(peer) for label, peer in peers.items()},
    }
    with crgnn.ops.reuse_buffers():
        timings = race(contenders, rounds)
    for label, (median, low, high) in timings.items():
        ratio = median / timings["crgnn"].median
        print(
            f"| {name} | {label} | {median:.1f} | {low:.1f} to {high:.1f} | {ratio:.1f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=["cora", "pubmed"])
    parser.add_argument("--dim", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=7, help="turns of each contender")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse")
    torch.manual_seed(0)
    print(describe_machine("torch-geometric"), end="\n\n")
    print("| Graph | Contender | Median, ms | Quartiles | Times crgnn's |\n|---|---|---|---|---|")
    for name in options.graphs:
        compare(name, options.dim, options.rounds, compiled=not options.no_compile)


if __name__ == "__main__":
    main()
