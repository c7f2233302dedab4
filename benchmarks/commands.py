"""Times whole commands, from the start of Python to the written file."""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from benchmarks.graphs import load_graph
from benchmarks.peaks import watched_python
from benchmarks.report import Report, add_scale, new_parser, print_table

_FORMATS = ("npy", "parquet", "csv")


def main() -> None:
    parser = new_parser(__doc__, ["cora", "arxiv"])
    add_scale(parser)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    report = Report(options)
    with tempfile.TemporaryDirectory() as place:
        commands: dict[str, list[object]] = {"crgnn --help": ["-m", "crgnn", "--help"]}
        commands["import torch"] = ["-c", "import torch"]
        for name in options.graphs:
            label, graph = load_graph(name, options.scale)
            edges, x = Path(place, f"{name}.npy"), Path(place, f"{name}-x.npz")
            np.save(edges, graph.edge_index)
            if sp.issparse(graph.features):
                sp.save_npz(x, graph.features, compressed=False)
            else:
                np.savez(x, np.asarray(graph.features))
            embed = ["-m", "crgnn", "embed", edges, "--features", x, "--device", report.device]
            for suffix in _FORMATS:
                commands[f"embed {label} to .{suffix}"] = [*embed, "-o", f"{place}/z.{suffix}"]
        turns = [
            [watched_python(*command, quiet=True) for command in commands.values()]
            for _ in range(options.rounds)
        ]
    for command, runs in zip(commands, zip(*turns, strict=True), strict=True):
        seconds = [run.seconds for run in runs]
        report.add(
            command=command,
            median_s=statistics.median(seconds),
            least_s=min(seconds),
            most_s=max(seconds),
            peak_mb=max(run.peak_bytes for run in runs) / 1e6,
        )
    cells = "{command}", "{median_s:.2f} ({least_s:.2f}–{most_s:.2f})", "{peak_mb:,.0f}"
    lines = [[cell.format(**row) for cell in cells] for row in report.rows]
    print_table(["Command", "Time, s", "Memory, MB"], lines)


if __name__ == "__main__":
    main()
