"""Tries other values of each block size and threshold that is an estimate, one size at a time."""

import functools
import importlib.util
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from unittest import mock

import torch

from benchmarks.harness import calls_a_sample, check_close, kernel_clock, wall_clock
from benchmarks.kernels import TOLERANCE
from benchmarks.report import Report, add_scale, new_parser
from benchmarks.variants import COMPILED, folder_of
from benchmarks.workloads import Bench, Workload
from crgnn import ops
from crgnn.ops import cuda

Setting = Callable[[], AbstractContextManager[Any]]


class Size(NamedTuple):
    name: str
    now: float
    others: dict[float, Setting]
    workloads: list[Workload]


def _on(kind: str, *graphs: str, widths: tuple[int, ...] = (512,)) -> list[Workload]:
    return [Workload(kind, graph, width) for graph in graphs for width in widths]


_PRODUCTS = _on("spmm", "pubmed", "arxiv", widths=(64, 512)) + _on("spmm", "reddit", widths=(64,))
_SUMS = _on("fused", "pubmed", "arxiv")
_PAIRS = _on("nce", "pubmed", "arxiv")
_EVERY_ENGINE = _PRODUCTS + _SUMS + _PAIRS
_FEATURES = _on("training", "cora", "pubmed", "computers")

# The other values of each size, and the work that it bears on.
IN_KERNELS = {
    "shortest_segment": ((4, 8, 32, 64), _PRODUCTS),
    "hub_divisor": ((4, 8, 64), _PRODUCTS),
    "most_piece_values": ((2**22, 2**26), _PRODUCTS),
    "most_group_blocks": ((1024, 2**14, 2**16), _SUMS + _PAIRS),
    "least_rows_per_thread": ((2, 4, 16, 32), _SUMS),
    "most_column_blocks": ((256, 1024, 8192), _SUMS),
    "most_table_slots": ((2**10, 2**12, 2**16), _on("sparse-topk", "arxiv", widths=(50,))),
    "tile_side": (
        (1024, 2048, 8192),
        _on("dense-topk", "pubmed", widths=(128,)) + _on("softmax", "arxiv", widths=(128,)),
    ),
}
IN_PYTHON = {
    "ops.linear_contrast_reg._GPU_BLOCK": ((2**21, 2**23, 2**27), _on("linear", "pubmed", "arxiv")),
    "ops.nce._MOST_VALUES_A_BLOCK": ((2**21, 2**25, 2**27), _PAIRS),
    "ops.entropy._GPU_TILE": ((1024, 2048, 8192), _on("entropy", "pubmed")),
    "graph.matrices._SPARSE_ON_GPU": ((0.005, 0.2, 0.5), _FEATURES),
    "nn.gcn._GATHER_COST": ((3, 48, 192), _on("training", "arxiv", "computers")),
    "training.loop.LARGEST_REPLAYED": (
        (2**20, 2**22, 2**25, 2**27),
        _on("training", "cora", "pubmed") + _on("training", "arxiv", widths=(128, 512)),
    ),
}


def sizes_in_python(device: torch.device) -> Iterator[Size]:
    """A rehearsal takes the CPU's counterparts."""
    for path, (values, workloads) in IN_PYTHON.items():
        path = path.replace("GPU", "CPU") if device.type == "cpu" else path
        place, _, name = path.rpartition(".")
        module = importlib.import_module(f"crgnn.{place}")
        others: Any = {v: functools.partial(mock.patch.object, module, name, v) for v in values}
        yield Size(path, getattr(module, name), others, workloads)


def sizes_in_kernels() -> Iterator[Size]:
    for name, (values, workloads) in IN_KERNELS.items():
        others: Any = {value: functools.partial(adjusted, name, value) for value in values}
        yield Size(name, cuda.kernels.tuning()[name], others, workloads)


@contextmanager
def adjusted(name: str, value: int) -> Iterator[None]:
    before = cuda.kernels.tuning()[name]
    cuda.kernels.adjust(name, value)
    try:
        yield
    finally:
        cuda.kernels.adjust(name, before)


def compiled_sizes(kernels_with: Callable[[str, int], ModuleType | None]) -> Iterator[Size]:
    for name, values in COMPILED.items():
        others: dict[float, Setting] = {}
        for value in values:
            if (kernels := kernels_with(name, value)) is None:
                print(f"there is no build for {name}={value}", file=sys.stderr)
                continue
            if kernels.tuning() != cuda.kernels.tuning() | {name: value}:
                raise ValueError(f"the build for {name}={value} has {kernels.tuning()}")
            others[value] = functools.partial(mock.patch.object, cuda, "kernels", kernels)
        if others:
            yield Size(name, cuda.kernels.tuning()[name], others, _EVERY_ENGINE)


def load_variant(variants: Path, name: str, value: int) -> ModuleType | None:
    """Under a name of its own, or the builds would share their submodules."""
    if (path := next(folder_of(variants, name, value).glob("_C.*"), None)) is None:
        return None
    spec: Any = importlib.util.spec_from_file_location(f"{name}_{value}._C", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.cuda


def sweep(size: Size, workload: Workload, bench: Bench, rounds: int) -> Iterator[dict[str, Any]]:
    """A row for each value. The present one runs twice, and its second row shows the noise."""
    present: tuple[float, Setting] = size.now, nullcontext
    settings = [present, *size.others.items(), present]
    start, works, faults, wanted = bench.prepare(workload), [], list[str | None](), None
    for value, setting in settings:
        with setting():
            works.append(start())
            results = works[-1]()
        wanted = wanted or results
        try:
            check_close(results, wanted, TOLERANCE, f"the results at {value} and {size.now}")
            faults.append(None)
        except AssertionError as error:
            faults.append(str(error))
    del results, wanted
    clock = wall_clock(bench.device, 1)
    if bench.device.type == "cuda" and workload.kind != "training":
        with ops.defer_checks():
            clock = functools.partial(kernel_clock, calls=calls_a_sample(works[:1], bench.device))
    samples: list[list[float]] = [[] for _ in settings]
    for _ in range(rounds):
        for (_, setting), work, times in zip(settings, works, samples, strict=True):
            with setting(), nullcontext() if workload.kind == "training" else ops.defer_checks():
                times.append(clock(work))
    first, *rest = map(statistics.median, samples)
    for (value, _), median, fault in zip(settings[1:], rest, faults[1:], strict=True):
        row = {"size": size.name, "now": size.now, "value": value, "workload": str(workload)}
        yield row | {"median_ms": median, "speed_up": first / median, "fault": fault}


def main() -> None:
    parser = new_parser(__doc__, ["cora", "pubmed", "computers", "arxiv", "reddit"])
    add_scale(parser)
    parser.add_argument("--variants", type=Path, help="the modules of benchmarks.variants")
    parser.add_argument("--rounds", type=int, default=5, help="turns of each value")
    options = parser.parse_args()
    report, sizes = Report(options), list[Size]()
    if options.variants:
        sizes += compiled_sizes(functools.partial(load_variant, options.variants))
    if report.device.type == "cuda":
        sizes += sizes_in_kernels()
    bench, faults = Bench(report.device, options.scale), []
    for size in (*sizes, *sizes_in_python(report.device)):
        for workload in (w for w in size.workloads if w.graph in options.graphs):
            for row in sweep(size, workload, bench, options.rounds):
                report.add(**row)
                faults += [f"{size.name}, {workload}: {row['fault']}"] if row["fault"] else []
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
