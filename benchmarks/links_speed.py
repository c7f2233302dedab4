"""The time and memory of crgnn links, from file to file.

gowalla   against implicit's ALS, whose time is its fit and its recommendations alone
scale     on generated graphs of the sizes in --nodes, with and without features
index     the index's recall and speed against the exact search, on such graphs' vectors
"""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch

import crgnn
from benchmarks import links_quality
from benchmarks.peaks import watched_command
from benchmarks.report import Report, new_parser
from crgnn import ops
from crgnn.tasks.linking.candidates import CANDIDATES
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.nearest import Nearest

_GROUP, _GROUPS_A_REGION, _EDGES_A_NODE, _COLUMNS = 50, 40, 5, 32
_QUERIES = 10_000


def generated(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Edges and features. Groups lie in regions, and a fifth of the edges follow a power law."""
    rng = np.random.default_rng(0)
    sources = rng.integers(count, size=_EDGES_A_NODE * count)
    reach = rng.choice([_GROUP, _GROUP * _GROUPS_A_REGION, 0], len(sources), p=[0.6, 0.2, 0.2])
    near = sources - sources % reach.clip(min=1) + (reach * rng.random(len(sources))).astype(int)
    hubs = rng.permutation(count)[(count * rng.random(len(sources)) ** 3).astype(int)]
    edges = np.stack([sources, np.where(reach > 0, near % count, hubs)])
    x = rng.standard_normal((count, _COLUMNS), np.float32)
    for size in (_GROUP, _GROUP * _GROUPS_A_REGION):
        x += rng.standard_normal((count // size + 1, _COLUMNS), np.float32)[
            np.arange(count) // size
        ]
    numbers = rng.permutation(count)  # Or neighbours would lie side by side in memory.
    return numbers[edges], x[numbers.argsort()]


class Timed(NamedTuple):
    result: Any
    seconds: float
    cpu_seconds: float  # Of all threads and child processes. Other jobs change it less.


def timed(run: Callable[..., Any], *arguments: Any, **keywords: Any) -> Timed:
    start, cpu_start = time.perf_counter(), sum(os.times()[:4])
    result = run(*arguments, **keywords)
    return Timed(result, time.perf_counter() - start, sum(os.times()[:4]) - cpu_start)


def time_gowalla(report: Report, folder: Path) -> None:
    graph, _ = links_quality.gowalla()
    peers = {"ALS": {}, "ALS, tuned": links_quality.TUNED_ALS["gowalla"]}
    times = {name: timed(links_quality.als(graph, 20, **s)) for name, s in peers.items()}
    files = [links_quality.data_folder() / "gowalla" / name for name in ("train.txt", "valid.txt")]
    command = ["links", *files, "--format", "adjlist", "--types", "user,place", "-k", 20]
    command += ["-o", folder / "links.csv"]
    for flag in ("--no-evaluate", "--evaluate"):
        times[f"crgnn links {flag}"] = timed(watched_command, *command, flag, quiet=True)
    wall = min(times[name].seconds for name in peers)
    cpu = min(times[name].cpu_seconds for name in peers)
    for name, (_, seconds, cpu_seconds) in times.items():
        row = {"seconds": seconds, "times_als": seconds / wall}
        report.add(contender=name, **row, cpu_seconds=cpu_seconds, cpu_times_als=cpu_seconds / cpu)


def time_scale(report: Report, folder: Path, sizes: list[int], flags: list[str]) -> None:
    for count in sizes:
        edges, x = generated(count)
        pyarrow.csv.write_csv(pa.table(list(edges), ["source", "target"]), folder / "edges.csv")
        np.save(folder / "edges.npy", edges)
        np.save(folder / "x.npy", x)
        del edges, x
        inputs: dict[str, list[object]] = {
            "no": [folder / "edges.csv"],
            "yes": [folder / "edges.npy", "--features", folder / "x.npy"],
        }
        for features, source in inputs.items():
            command = ["links", *source, "-o", folder / "links.csv", *flags]
            run, seconds, cpu_seconds = timed(watched_command, *command, quiet=True)
            row = {"seconds": seconds, "cpu_seconds": cpu_seconds, "peak_gb": run.peak_bytes / 1e9}
            report.add(nodes=count, features=features, **row)


def time_index(report: Report, sizes: list[int]) -> None:
    rng = np.random.default_rng(0)
    for count in sizes:
        graph = crgnn.Graph(*generated(count), repeated="max")
        edges, vectors = Edges.of(graph), crgnn.Embedder(random_state=0).fit_transform(graph)
        z = torch.nn.functional.normalize(torch.from_numpy(vectors))
        nearest, chosen = Nearest(z, edges.targets), rng.choice(count, _QUERIES, replace=False)
        taken, nodes = edges.operand(edges.taken(chosen)), torch.from_numpy(chosen)
        nearest.search(nodes, taken, 1, count)  # It builds the index.
        for k in (10, CANDIDATES):
            (rough, _), _, ours = timed(nearest.search, nodes, taken, k, count)
            search = partial(ops.dense_product_topk, exclude=taken)
            (exact, _), _, theirs = timed(search, z[nodes], z, k)
            recall = (rough[:, :, None] == exact[:, None]).any(dim=1).float().mean().item()
            report.add(nodes=count, k=k, recall=100 * recall, cpu_times_as_fast=theirs / ours)


def main() -> None:
    parser = new_parser(__doc__, ["gowalla", "scale", "index"])
    parser.add_argument("--nodes", type=int, nargs="+", default=[30_000, 300_000])
    parser.add_argument("--flags", default="--no-evaluate", help="for crgnn links at scale")
    options = parser.parse_args()
    if options.device != "cpu" or not {*options.graphs} <= {"gowalla", "scale", "index"}:
        parser.error("this runs gowalla, scale or index, on the CPU")
    with tempfile.TemporaryDirectory() as place:
        if "gowalla" in options.graphs:
            time_gowalla(Report(options, "implicit"), Path(place))
        if "scale" in options.graphs:
            time_scale(Report(options), Path(place), options.nodes, options.flags.split())
        if "index" in options.graphs:
            time_index(Report(options, "faiss-cpu"), options.nodes)


if __name__ == "__main__":
    main()
