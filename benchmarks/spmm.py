"""Times Â · H in float32 against torch's CSR product: cuSPARSE on a GPU, MKL on a CPU."""

from functools import partial

import torch

from benchmarks.graphs import load_adjacency
from benchmarks.harness import Run, calls_a_sample, check_close, kernel_clock, race, wall_clock
from benchmarks.report import Report, add_scale, new_parser
from crgnn import ops

TOLERANCE = 1e-5


def contenders(matrix: ops.SparseMatrix, width: int) -> tuple[dict[str, Run], dict[str, Run]]:
    """As users call them; and with torch's product alone, without its filling of a new output."""
    x = torch.randn(matrix.shape[1], width, device=matrix.device)
    # 32-bit indices are the libraries' faster form.
    parts = (matrix.indptr.int(), matrix.indices, matrix.values, matrix.shape)
    csr = torch.sparse_csr_tensor(*parts, check_invariants=False)
    ours, theirs = partial(ops.spmm, matrix, x), partial(torch.sparse.mm, csr, x)
    expected = theirs()
    out = torch.zeros_like(expected)
    bare = partial(torch.addmm, out, csr, x, beta=0, out=out)
    for run in (ours, bare):
        check_close(run(), expected, TOLERANCE, "the products")
    return {"crgnn": ours, "torch": theirs}, {"crgnn": ours, "torch": bare}


def main() -> None:
    parser = new_parser(__doc__, ["pubmed", "computers", "arxiv", "reddit"])
    add_scale(parser)
    parser.add_argument("--widths", type=int, nargs="+", default=[64, 128, 512])
    parser.add_argument("--rounds", type=int, default=2, help="turns of each contender")
    options = parser.parse_args()
    report = Report(options)
    for name in options.graphs:
        label, matrix = load_adjacency(name, options.scale, report.device)
        for width in options.widths:
            runs, in_place = contenders(matrix, width)
            calls = calls_a_sample(runs.values(), report.device)
            races = {"call": (runs, wall_clock(report.device, calls))}
            if report.device.type == "cuda":
                races["kernel"] = (in_place, partial(kernel_clock, calls=calls))
            for timed, (entrants, clock) in races.items():
                timings = race(entrants, options.rounds, clock)
                report.add_timings(timings, graph=label, width=width, timed=timed)


if __name__ == "__main__":
    main()
