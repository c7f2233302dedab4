"""From files to embeddings at the sizes of ogbn-products and Reddit: time, memory and accuracy."""

import json
from pathlib import Path

import numpy as np

from benchmarks.peaks import watched_python
from benchmarks.planted import Probe, planted, write_ogb, write_reddit
from benchmarks.report import Report, add_scale, new_parser, print_table

_WRITERS = {"products": write_ogb, "reddit": write_reddit}


def main() -> None:
    parser = new_parser(__doc__, list(_WRITERS))
    add_scale(parser)
    parser.add_argument("--folder", type=Path, default=Path("build/large"), help="20 GB of room")
    parser.add_argument("--flags", default="", help="for crgnn embed, as in --flags='--model lc'")
    options = parser.parse_args()
    report, options.folder = Report(options), options.folder.resolve()
    lines = []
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
        printed, seconds, peak = watched_python("-m", "crgnn", *command, "--json")
        sizes = json.loads(printed)
        ours = probe.scores(np.load(output, mmap_mode="r")[probe.nodes])
        output.unlink()
        report.add(graph=name, seconds=seconds, peak_gb=peak / 1e9, **ours)
        line = [name, f"{sizes['nodes']:,}", f"{sizes['edges']:,}", f"{seconds:.0f}"]
        accuracies = ours["test"], probe.scores(probe.features)["test"]
        lines.append([*line, *(f"{value:.1f}" for value in (peak / 1e9, *accuracies))])
    headings = ["The size of", "Nodes", "Edges", "Time, s", "Memory, GB", "Accuracy, %"]
    print_table([*headings, "Raw features, %"], lines)


if __name__ == "__main__":
    main()
