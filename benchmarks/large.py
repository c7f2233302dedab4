"""From files to embeddings at the sizes of ogbn-products and Reddit: time, memory and accuracy."""

import json
from pathlib import Path

import numpy as np

from benchmarks.peaks import watched_python
from benchmarks.planted import Probe, planted, write_ogb, write_reddit
from benchmarks.report import Report, add_scale, new_parser

_WRITERS = {"products": write_ogb, "reddit": write_reddit}


def main() -> None:
    parser = new_parser(__doc__, list(_WRITERS))
    add_scale(parser)
    parser.add_argument("--folder", type=Path, default=Path("build/large"), help="20 GB of room")
    parser.add_argument("--flags", default="", help="for crgnn embed, as in --flags='--model lc'")
    parser.add_argument("--no-baselines", action="store_true")
    options = parser.parse_args()
    report, options.folder = Report(options), options.folder.resolve()
    runs: dict[str, list[str]] = {"trained": []}
    if not options.no_baselines:
        runs["untrained"] = ["--epochs", "0"]
    for name in options.graphs:
        folder, output = options.folder / f"{name}-{options.scale:g}", options.folder / "z.npy"
        if not (folder / Probe.FILE).exists():
            graph = planted(name, options.scale)
            _WRITERS[name](folder, graph)
            Probe.save(
                folder, graph.split, graph.features[np.concatenate(graph.split)], graph.labels
            )
            del graph
        probe = Probe(folder)
        command = ["embed", folder, "-o", output, "--device", report.device, *options.flags.split()]
        command += ["--repeated", "max"]  # The generator draws some edges twice.
        for label, flags in runs.items():
            words = ["-m", "crgnn", *command, *flags, "--json"]
            printed, seconds, peak = watched_python(*words)
            size = "{nodes:,} nodes, {edges:,} edges".format(**json.loads(printed))
            scores = probe.scores(np.load(output, mmap_mode="r")[probe.nodes])
            report.add(graph=size, vectors=label, seconds=seconds, peak_gb=peak / 1e9, **scores)
            output.unlink()
        report.add(graph="", vectors="raw", seconds="", peak_gb="", **probe.scores(probe.features))


if __name__ == "__main__":
    main()
