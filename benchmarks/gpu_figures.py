"""What `make gpu-check` makes of its steps' results: the targets, the best sizes and a summary."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.gpu_steps import Result

Figure = tuple[str, float, str, bool]


def figures(steps: dict[str, Result]) -> list[Result]:
    """The headline figures beside their targets, from the benchmarks that ran to their end."""
    rows = defaultdict(
        list,
        {name: step.get("rows", []) for name, step in steps.items() if step["status"] == "passed"},
    )
    found = [
        *_fits(rows["products"], 10),
        *_epochs(rows["epoch"], "the fastest eager PyG"),
        *_epochs(rows["epoch-compiled"], "the fastest PyG, compiled or not"),
        *_spmm(rows["kernels"]),
        *_fits(rows["pipeline"], 1),
    ]
    for row in rows["memory"][-1:]:
        peak = row["peak_so_far_gb"]
        found.append((f"Peak GB at width 512 ({row['graph']})", peak, "≤ 6", peak <= 6))
    return [dict(zip(("figure", "measured", "target", "met"), row, strict=True)) for row in found]


def _at_least(name: str, ratio: float, target: float) -> Figure:
    return name, ratio, f"≥ {target}", ratio >= target


def _fits(rows: list[Result], target: float) -> Iterator[Figure]:
    fits = {(row["graph"], row["run"]): row["seconds"] for row in rows}
    for graph in dict.fromkeys(graph for graph, _ in fits):
        seconds = fits[graph, "default"]
        name = f"Embedding against the CPU ({graph}, {seconds:.2f} s)"
        yield _at_least(name, fits[graph, "on the CPU"] / seconds, target)


def _epochs(rows: list[Result], peer: str) -> Iterator[Figure]:
    peers = [row for row in rows if row["contender"].startswith("PyG")]
    for graph in dict.fromkeys(row["graph"] for row in peers):
        ratio = min(row["times_crgnns"] for row in peers if row["graph"] == graph)
        yield _at_least(f"Epoch against {peer} ({graph})", ratio, 5)


def _spmm(rows: list[Result]) -> Iterator[Figure]:
    """A kernel's time is compared without torch's filling of a new output."""
    for timed, peer in (("kernel", "torch CSR, output reused"), ("call", "torch CSR")):
        if peers := [row for row in rows if (row["contender"], row["timed"]) == (peer, timed)]:
            ratio = statistics.geometric_mean(row["times_crgnns"] for row in peers)
            yield _at_least(f"SpMM against torch's CSR, {timed} time", ratio, 1.3)


def best_sizes(rows: list[Result]) -> list[Result]:
    """For each size, the right value that is fastest as a geometric mean over its workloads.

    The present value stays unless another gains more than it differs from itself.
    """
    found = []
    for (size, now), of_size in itertools.groupby(rows, lambda row: (row["size"], row["now"])):
        by_value = defaultdict(list)
        for row in of_size:
            by_value[row["value"]].append(row)
        if not (repeats := by_value.pop(now, None)):  # The sweep was stopped here.
            continue
        noise = max(abs(row["speed_up"] - 1) for row in repeats)
        gains = {
            value: statistics.geometric_mean(row["speed_up"] for row in tried)
            for value, tried in by_value.items()
            if not any(row["fault"] for row in tried)
        }
        gains = {value: gain for value, gain in gains.items() if gain > 1 + noise} or {now: 1}
        best = max(gains, key=lambda value: gains[value])
        row = {"size": size, "now": now, "best": best, "speed_up": gains[best], "noise": noise}
        found.append(row | {"workloads": len({r["workload"] for r in repeats})})
    return found


def summary(result: Result) -> str:
    """In Markdown."""
    lines = [result["device"], "", "| Step | Result | Seconds | Note |", "|---|---|---|---|"]
    for name, step in result["steps"].items():
        lines.append(f"| {name} | {step['status']} | {step['seconds']} | {step['note']} |")
    lines += ["", "| Figure | Measured | Target on a GPU | Met |", "|---|---|---|---|"]
    for row in result["figures"]:
        met = {True: "yes", False: "no", None: "not a GPU"}[row["met"]]
        lines.append(f"| {row['figure']} | {row['measured']:.2f} | {row['target']} | {met} |")
    if result["tuning"]:
        lines += ["", "| Size | Now | Best | Speed-up | Noise | Workloads |", "|---" * 6 + "|"]
    line = "| {size} | {now} | {best} | {speed_up:.2f} | {noise:.0%} | {workloads} |"
    return "\n".join([*lines, *(line.format(**row) for row in result["tuning"])])
