"""Times Â · H in float32 against torch's CSR product: cuSPARSE on a GPU, MKL on a CPU."""

from functools import partial

import torch

from benchmarks.graphs import load_adjacency
from benchmarks.harness import Run, kernel_clock, race, wall_clock
from benchmarks.report import Report, add_scale, new_parser
from crgnn import ops

TOLERANCE = 1e-5


def contenders(matrix: ops.SparseMatrix, width: int) -> dict[str, Run]:
    x = torch.randn(matrix.shape[1], width, device=matrix.device)
    # 32-bit indices are the libraries' faster form.
    parts = (matrix.indptr.int(), matrix.indices, matrix.values, matrix.shape)
    csr = torch.sparse_csr_tensor(*parts, check_invariants=False)
    ours, theirs = partial(ops.spmm, matrix, x), partial(torch.sparse.mm, csr, x)
    expected = theirs()
    error = ((ours() - expected).norm() / expected.norm()).item()
    if not error <= TOLERANCE:
        raise AssertionError(f"crgnn and torch differ by a relative {error:.2g}")
    return {"crgnn": ours, "torch": theirs}


def main() -> None:
    parser = new_parser(__doc__, ["pubmed", "computers", "arxiv", "reddit"])
    add_scale(parser)
    parser.add_argument("--widths", type=int, nargs="+", default=[64, 128, 512])
    parser.add_argument("--rounds", type=int, default=2, help="turns of each contender")
    options = parser.parse_args()
    report = Report(options)
    for name in options.graphs:
        label, matrix = load_adjacency(name, options.scale, report.device)
        clocks = {"call": wall_clock(report.device)}
        if report.device.type == "cuda":
            clocks["kernel"] = kernel_clock
        for width in options.widths:
            runs = contenders(matrix, width)
            for timed, clock in clocks.items():
                timings = race(runs, options.rounds, clock)
                for contender, timing in timings.items():
                    case = {"graph": label, "width": width, "timed": timed, "contender": contender}
                    ratio = timing.median / timings["crgnn"].median
                    report.add(**case, **timing.columns(), times_crgnns=ratio)


if __name__ == "__main__":
    main()
