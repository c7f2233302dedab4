"""The time and memory of crgnn links, from file to file.

gowalla   against implicit's ALS, whose time is its fit and its recommendations alone
scale     on generated graphs of the sizes in --nodes, with and without features
"""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import links_quality
from benchmarks.peaks import watched_command
from benchmarks.report import Report, new_parser

_GROUP, _GROUPS_A_REGION, _EDGES_A_NODE, _COLUMNS = 50, 40, 5, 32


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


def command_row(*arguments: object, evaluate: bool = False) -> tuple[str, float, str]:
    flags = [] if evaluate else ["--no-evaluate"]
    run = watched_command("links", *arguments, *flags, quiet=True)
    return f"`{' '.join(['crgnn links', *flags])}`", run.seconds, f"{run.peak_bytes / 1e9:.1f} GB"


def on_gowalla(folder: Path) -> Iterator[tuple[str, str, float, str]]:
    graph, _ = links_quality.gowalla()
    for name, own in {"default": {}, "tuned": links_quality.TUNED_ALS["gowalla"]}.items():
        yield "Gowalla", f"ALS, {name}", timed(links_quality.als(graph, 20, **own)).seconds, ""
    files = [links_quality.data_folder() / "gowalla" / name for name in ("train.txt", "valid.txt")]
    flags = ["--format", "adjlist", "--types", "user,place", "-k", 20, "-o", folder / "links.csv"]
    for evaluate in (False, True):
        yield "Gowalla", *command_row(*files, *flags, evaluate=evaluate)


def at_scale(folder: Path, sizes: list[int]) -> Iterator[tuple[str, str, float, str]]:
    output = "-o", folder / "links.csv"
    for count in sizes:
        edges, x = generated(count)
        pyarrow.csv.write_csv(pa.table(list(edges), ["source", "target"]), folder / "edges.csv")
        np.save(folder / "edges.npy", edges)
        np.save(folder / "x.npy", x)
        del edges, x
        yield f"{count:,} nodes", *command_row(folder / "edges.csv", *output)
        described = folder / "edges.npy", "--features", folder / "x.npy"
        yield f"{count:,} nodes, {_COLUMNS} features", *command_row(*described, *output)


def main() -> None:
    parser = new_parser(__doc__, ["gowalla", "scale"])
    parser.add_argument("--nodes", type=int, nargs="+", default=[20_000, 200_000])
    options = parser.parse_args()
    if options.device != "cpu" or not {*options.graphs} <= {"gowalla", "scale"}:
        parser.error("this runs gowalla or scale, on the CPU")
    report = Report(options, "implicit")
    with tempfile.TemporaryDirectory() as place:
        cases = {"gowalla": on_gowalla(Path(place)), "scale": at_scale(Path(place), options.nodes)}
        for name in options.graphs:
            for graph, method, seconds, peak in cases[name]:
                cells = {"Graph": graph, "Method": method, "Time": f"{seconds:.0f} s"}
                report.add(**cells, **{"Peak memory": peak})


if __name__ == "__main__":
    main()
