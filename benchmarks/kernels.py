"""Times each kernel in float32 against stock operations, and against the machine's limit.

It ends with each kernel's ratio to the fastest peer of each case, as a geometric mean over graphs.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks import stock
from benchmarks.graphs import GRAPHS, load_adjacency
from benchmarks.harness import calls_a_sample, check_close, kernel_clock, pooled, race, wall_clock
from benchmarks.limits import Limits
from benchmarks.peaks import peak_bytes
from benchmarks.report import Report, add_scale, new_parser
from crgnn import ops
from crgnn.ops import SparseMatrix

# Rounding flips a few PReLU signs, and each flip moves a gradient by more than rounding does.
TOLERANCE = 2e-3
_MOST_NODES_FOR_ENTROPY = 20_000  # The peer's time is quadratic.


class Case(NamedTuple):
    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any] | str]  # Or why one is left out.
    matrices: int  # Of nodes × width: each input read, and each output written, once a pass.
    sparse_passes: int = 0
    flops: float = 0


def _leaves(like: SparseMatrix, *shapes: tuple[int, ...], scale: float = 1) -> list[Tensor]:
    return [(scale * torch.randn(shape, device=like.device)).requires_grad_() for shape in shapes]


def _both_ways(forward: Callable[[], Tensor], leaves: list[Tensor], grad: Any = None) -> Any:
    result = forward()
    return result.detach(), *torch.autograd.grad(result, leaves, grad)


def spmm(matrix: SparseMatrix, width: int) -> Case:
    x = torch.randn(matrix.shape[1], width, device=matrix.device)
    products = stock.products(matrix, width)
    peers = {name: p if isinstance(p, str) else partial(p, x) for name, p in products.items()}
    return Case(partial(ops.spmm, matrix, x), peers, 2, 1)


def layer(matrix: SparseMatrix, width: int) -> Case:
    leaves = _leaves(matrix, (matrix.shape[1], width), (width,), (width,))
    timed = partial(_both_ways, leaves=leaves, grad=torch.randn_like(leaves[0]))
    products = stock.products(matrix, width)
    peers = {
        name: p
        if isinstance(p := products[name], str)
        else partial(timed, partial(stock.layer, p, *leaves))
        for name in ("torch CSR", "embedding_bag")  # The others are slower products.
    }
    return Case(partial(timed, partial(ops.spmm, matrix, *leaves)), peers, 5, 2)


def nce(matrix: SparseMatrix, width: int) -> Case:
    (z,) = leaves = _leaves(matrix, (matrix.shape[0], width), scale=width**-0.25)
    anchors = torch.arange(len(z), device=z.device)
    others = ops.sample_neighbours(matrix, 1)[0][:, 0], torch.randint_like(anchors, len(z))
    ours, theirs = partial(ops.nce_loss, z, anchors, *others), partial(stock.nce_loss, z, *others)
    return Case(
        partial(_both_ways, ours, leaves), {"eager": partial(_both_ways, theirs, leaves)}, 3
    )


def contrast_reg(matrix: SparseMatrix, width: int) -> Case:
    shape = (matrix.shape[0], width)
    leaves = _leaves(matrix, shape, shape, (width,), scale=width**-0.25)
    ours, theirs = (partial(f, *leaves) for f in (ops.contrast_reg_loss, stock.contrast_reg_loss))
    return Case(
        partial(_both_ways, ours, leaves), {"eager": partial(_both_ways, theirs, leaves)}, 4
    )


def entropy(matrix: SparseMatrix, width: int) -> Case | None:
    if (nodes := matrix.shape[0]) > _MOST_NODES_FOR_ENTROPY:
        return None
    z = torch.randn(nodes, width, device=matrix.device)
    peers = {f"chunks of {n}": partial(stock.similarity_entropy, z, n) for n in (128, 384)}
    return Case(partial(ops.similarity_entropy, z), peers, 1, flops=nodes**2 * width)


KERNELS: dict[str, Callable[[SparseMatrix, int], Case | None]] = {
    kernel.__name__: kernel for kernel in (spmm, layer, nce, contrast_reg, entropy)
}


def time_case(report: Report, case: Case, least_ms: float, rounds: int, **names: Any) -> float:
    """Returns the fastest peer's time for a call over crgnn's, or NaN if there is no peer."""
    device, wanted = report.device, case.ours()
    runs = {"crgnn": pooled(case.ours)}
    if device.type == "cpu":
        runs["crgnn, no buffer reuse"] = case.ours
    runs |= {name: peer for name, peer in case.peers.items() if not isinstance(peer, str)}
    peaks, results = {}, list[Any]()
    for name, run in runs.items():
        peaks[name] = peak_bytes(lambda run=run: results.append(run()), device)  # type: ignore[misc]
        check_close(results.pop(), wanted, TOLERANCE, f"crgnn and {name}")
    clocks = {"call": wall_clock(device)}
    if device.type == "cuda":
        calls = calls_a_sample(runs.values(), device)
        clocks = {"call": wall_clock(device, calls), "kernel": partial(kernel_clock, calls=calls)}
    absent = {name: why for name, why in case.peers.items() if isinstance(why, str)}
    races = {timed: race(runs, rounds, clock, warm=True) for timed, clock in clocks.items()}
    for timed, timings in races.items():
        report.add_timings(timings, peaks, least_ms, absent, **names, timed=timed)
    peers = (timing.median for name, timing in races["call"].items() if name in case.peers)
    return min(peers, default=math.nan) / races["call"]["crgnn"].median


def main() -> None:
    parser = new_parser(__doc__, GRAPHS)
    add_scale(parser)
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=KERNELS)
    parser.add_argument("--widths", type=int, nargs="+", default=[64, 128, 512])
    parser.add_argument("--peers", nargs="+", default=[""], help="those whose names start so")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each contender")
    options = parser.parse_args()
    report = Report(options, "torch-sparse", "torch-scatter")
    limits = Limits.measure(report.device, *[1 << 20, 256] * (options.scale < 1))
    report.note(f"limits: {limits}")
    wanted, ratios = tuple(options.peers), defaultdict[tuple[str, int], list[float]](list)
    for name in options.graphs:
        label, matrix = load_adjacency(name, options.scale, report.device)
        for kernel, width in itertools.product(options.kernels, options.widths):
            if case := KERNELS[kernel](matrix, width):
                chosen = {n: p for n, p in case.peers.items() if n.startswith(wanted)}
                moved = (
                    4 * case.matrices * matrix.shape[0] * width
                    + 8 * case.sparse_passes * matrix.nnz
                )
                least = limits.least_ms(
                    moved, case.flops + 2 * case.sparse_passes * matrix.nnz * width
                )
                names = {"kernel": kernel, "graph": label, "width": width}
                case = case._replace(peers=chosen)
                ratios[kernel, width] += [time_case(report, case, least, options.rounds, **names)]
    print("\n| kernel | width | against the fastest peer | on each graph |\n|---|---|---|---|")
    for (kernel, width), found in ratios.items():
        each = ", ".join(f"{ratio:.2f}" for ratio in found)
        print(f"| {kernel} | {width} | {geometric_mean(found):.2f} | {each} |")


if __name__ == "__main__":
    main()
