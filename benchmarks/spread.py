"""Workers in network namespaces, each with only its own shards, against one worker.

It measures their memory, their vectors, the bytes between them, and how a lost worker ends the job.
"""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

import crgnn
from benchmarks.hop import WIDTH
from benchmarks.namespaces import Ended, Machines, machines
from benchmarks.on_disk import planted_files
from benchmarks.planted import Probe
from benchmarks.report import Report, new_parser, print_table
from crgnn.io.prepared.manifest import MANIFEST, Manifest, shard_name, shards_of
from crgnn.io.vector_files import read_vectors
from crgnn.tasks import linear_probe

_EMBED = ("crgnn", "embed", "graph", "--device", "cpu", "-o", "z.parquet")
_HOPS = 4


class Job:
    """One prepared graph on so many machines."""

    def __init__(self, network: Machines, graph: Path, count: int) -> None:
        self.network, shards = network, len(Manifest.read(graph).bounds) - 1
        self.folders = [graph.with_name(f"{graph.name}-{rank}-of-{count}") for rank in range(count)]
        for rank, folder in enumerate(self.folders):
            shutil.rmtree(folder, ignore_errors=True)
            for name in map(shard_name, shards_of(rank, count, shards)):
                shutil.copytree(graph / name, folder / "graph" / name, copy_function=os.link)
            shutil.copy(graph / MANIFEST, folder / "graph")

    def run(self, *words: object) -> list[Ended]:
        ended = self.network.run(self.folders, *words)
        if any(own.status for own in ended):
            raise RuntimeError("\n".join((own / "log.txt").read_text() for own in self.folders))
        return ended

    @property
    def output(self) -> Path:
        """With every worker's part copied to the first."""
        first, *others = (folder / "z.parquet" for folder in self.folders)
        for other in others:
            shutil.copytree(other, first, dirs_exist_ok=True)
        return first

    def received(self, *words: object) -> float:
        """The bytes that a worker gets in a run, on average."""
        before = self.network.received_bytes()
        self.run(*words)
        return float(sum(self.network.received_bytes()) - sum(before)) / len(self.folders)


def memory_and_traffic(report: Report, network: Machines, files: Path, featureless: bool) -> None:
    """Memory is counted above that of the same command on a graph of a few thousand nodes."""
    count, graph, tiny = len(network.names), files / "prepared", files / "tiny"
    unused = [f"x{at}" for at in range(Probe(files).features.shape[1] * featureless)]
    tables = files / "edges", graph, files / "nodes"
    nodes = crgnn.prepare(*tables, ignore_columns=unused, repeated="max").num_nodes
    crgnn.prepare("generated", tiny)
    alone, together = (Job(network, graph, workers) for workers in (1, count))
    peaks = []
    for job in (alone, together):
        idle = Job(network, tiny, len(job.folders)).run(*_EMBED, "--dim", 128)
        before = sum(network.received_bytes())
        ended = job.run(*_EMBED, "--dim", 128)
        peaks.append((np.array(ended) - np.array(idle))[:, 2:].max(axis=0))
        z = read_vectors(job.output).values[(probe := Probe(files)).nodes]
        report.add(
            workers=len(job.folders),
            seconds=max(own.seconds for own in ended),
            idle_gb=max(own.peak_bytes for own in idle) / 1e9,
            peak_gb=peaks[-1][0] / 1e9,
            share=peaks[-1][0] / peaks[0][0],
            resident_gb=peaks[-1][1] / 1e9,
            resident_share=peaks[-1][1] / peaks[0][1],
            received_bytes_a_node=(sum(network.received_bytes()) - before) / count / nodes,
            **probe.scores(z),
        )
    lines = [
        [name, f"{one / 1e9:.2f}", f"{most / 1e9:.2f}", f"{most / one:.0%}"]
        for name, one, most in zip(("Private", "With mapped files"), *peaks, strict=True)
    ]
    print_table(["Memory, GB", "One worker", f"The largest of {count}", "Share"], lines)
    print()
    few, more = (together.received("benchmarks.hop", "graph", hops) for hops in (1, 1 + _HOPS))
    each = (more - few) / _HOPS / nodes
    report.note(
        f"a worker receives {each:.1f} bytes for each node and hop, at width {WIDTH} in float16"
    )


def accuracy(report: Report, network: Machines, folder: Path, seeds: int) -> None:
    graph = crgnn.prepare("pubmed", folder / "pubmed")
    alone, together = (Job(network, folder / "pubmed", n) for n in (1, len(network.names)))
    model = (folder / "m.safetensors").resolve()
    for job, flags in (alone, ["--save-model", model]), (together, []):
        scores = []
        for seed in range(seeds):
            job.run(*_EMBED, "--seed", seed, *flags)
            scores.append(100 * linear_probe(read_vectors(job.output).values, graph).test)
        report.note(f"Pubmed on {len(job.folders)}: {np.mean(scores):.2f} ± {np.std(scores):.2f}")
    together.run(*_EMBED, "--from-model", model)
    difference = np.abs(read_vectors(alone.output).values - read_vectors(together.output).values)
    report.note(f"one model's vectors differ by {difference.max():.2g} at most")


def faults(report: Report, network: Machines, folder: Path) -> None:
    crgnn.prepare("pubmed", folder / "pubmed")
    job, last = Job(network, folder / "pubmed", len(network.names)), len(network.names) - 1
    command = (*_EMBED, "--dim", 64, "--epochs", 60, "--steps-per-epoch", 1, "--batch-size", 128)
    job.run(*command)
    wanted = read_vectors(job.output).values
    blows: dict[str, Callable[[list[psutil.Process]], None]] = {
        "a killed worker": lambda workers: workers[last].kill(),
        "a cut network": lambda workers: network.set_link(last, up=False),
    }
    for name, blow in blows.items():
        job, struck = Job(network, folder / "pubmed", len(network.names)), list[float]()

        def strike(
            workers: list[psutil.Process],
            job: Job = job,
            blow: Callable[..., None] = blow,
            struck: list[float] = struck,
        ) -> None:
            if not struck and any(job.folders[0].glob("kept/checkpoint*")):
                struck.append(time.perf_counter())
                blow(workers)

        ended = network.run(job.folders, *command, "--checkpoint", "kept", meanwhile=strike)
        seconds = time.perf_counter() - struck[0]
        network.set_link(last, up=True)
        job.run(*command, "--checkpoint", "kept")
        resumed = "resuming" in (job.folders[0] / "log.txt").read_text()
        same = np.array_equal(read_vectors(job.output).values, wanted)
        report.note(
            f"after {name}, {sum(own.status != 0 for own in ended)} machines had failed within "
            f"{seconds:.0f} s; resumed: {resumed}; the same vectors: {same}"
        )


def main() -> None:
    parser = new_parser(__doc__, ["memory", "accuracy", "faults"])
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--scale", type=float, default=0.1, help="of 10 million nodes")
    parser.add_argument("--featureless", action="store_true", help="leave out the node columns")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--folder", type=Path, default=Path("build/large"), help="5 GB of room")
    options = parser.parse_args()
    report = Report(options, "duckdb")
    with machines(options.workers) as network:
        if "memory" in options.graphs:
            files = planted_files(options.folder, options.scale)
            memory_and_traffic(report, network, files, options.featureless)
        if "accuracy" in options.graphs:
            accuracy(report, network, options.folder, options.seeds)
        if "faults" in options.graphs:
            faults(report, network, options.folder)


if __name__ == "__main__":
    main()
