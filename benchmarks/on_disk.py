"""From Parquet files to vectors through `crgnn prepare`: time, memory, disk and accuracy.

Run it under a memory cap, as in `systemd-run --scope -p MemoryMax=8G python -m benchmarks.on_disk`.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow.parquet

from benchmarks.peaks import watched_command
from benchmarks.planted import Probe, write_parquet
from benchmarks.report import Report, new_parser, print_table
from crgnn.runtime.memory import available_bytes
from crgnn.runtime.progress import repeating


def planted_files(folder: Path, scale: float) -> Path:
    if not ((files := folder / f"large-{scale:g}") / Probe.FILE).exists():
        write_parquet(files, "large", scale)
    return files


def rows_of(path: Path, nodes: np.ndarray) -> np.ndarray:
    """Of a file of vectors, without reading it whole."""
    file, first = pyarrow.parquet.ParquetFile(path), 0
    z = np.empty((len(nodes), file.metadata.num_columns - 1), np.float32)
    for group in map(file.read_row_group, range(file.num_row_groups)):
        inside = (first <= nodes) & (nodes < first + len(group))
        z[inside] = np.stack(group.take(nodes[inside] - first).columns[1:], axis=1)
        first += len(group)
    return z


@contextmanager
def watching_disk(folder: Path) -> Iterator[list[int]]:
    """The list gets the bytes in use above those at the start, twice a second."""
    before, used = shutil.disk_usage(folder).used, [0]
    with repeating(lambda: used.append(shutil.disk_usage(folder).used - before), seconds=0.5):
        yield used


def main() -> None:
    parser = new_parser(__doc__, ["large"])
    parser.add_argument("--scales", type=float, nargs="+", default=[0.1, 1])
    parser.add_argument("--folder", type=Path, default=Path("build/large"), help="50 GB of room")
    parser.add_argument("--memory", default="5GB", help="for crgnn prepare")
    parser.add_argument("--featureless", action="store_true", help="leave out the node columns")
    parser.add_argument("--flags", default="", help="for crgnn embed, as in --flags='--model ml'")
    options = parser.parse_args()
    report = Report(options, "duckdb")
    report.note(f"free memory: {available_bytes() / 1e9:.1f} GB")
    for scale in options.scales:
        files = planted_files(options.folder, scale)
        graph, output, probe = files / "prepared", files / "z.parquet", Probe(files)
        unused = ",".join(f"x{at}" for at in range(probe.features.shape[1]))
        tables = [files / "edges", "--nodes", files / "nodes", "--repeated", "max"]
        tables += ["--ignore-columns", unused] * options.featureless
        commands = {
            "prepare": [*tables, "--memory", options.memory, "-o", graph],
            "embed": [graph, "--dim", 128, "--device", report.device, "-o", output],
        }
        commands["embed"] += options.flags.split()
        shutil.rmtree(graph, ignore_errors=True)
        for command, words in commands.items():
            with watching_disk(files) as used:
                printed, seconds, peak = watched_command(command, *words, "--json")
            result, written = (
                json.loads(printed),
                [*graph.rglob("*.*")] if command == "prepare" else [output],
            )
            report.add(
                graph="{nodes:,} nodes, {edges:,} edges".format(**result),
                command=command,
                seconds=seconds,
                ns_an_edge=1e9 * seconds / result["edges"],
                peak_gb=peak / 1e9,
                peak_disk_gb=max(used) / 1e9,
                written_gb=sum(path.stat().st_size for path in written) / 1e9,
            )
        for name, z in (
            ("vectors", rows_of(output, probe.nodes)),
            ("raw features", probe.features),
        ):
            report.note(f"{name}: {probe.scores(z)}")
        output.unlink()
    headings = ["Graph and command", "Time, s", "Time per edge, ns", "Memory, GB"]
    lines = [
        [
            f"{row['graph']}, `{row['command']}`",
            *(f"{row[name]:,.0f}" for name in ("seconds", "ns_an_edge")),
            *(f"{row[name]:.1f}" for name in ("peak_gb", "peak_disk_gb", "written_gb")),
        ]
        for row in report.rows
    ]
    print_table([*headings, "Most disk in use, GB", "Written, GB"], lines)


if __name__ == "__main__":
    main()
