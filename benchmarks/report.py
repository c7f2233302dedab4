"""What every benchmark's command shares: its flags, and a table of results."""

import argparse
import json
import platform
import warnings
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

import crgnn
from benchmarks.harness import Timing
from crgnn.runtime.devices import choose_device
from crgnn.wording import markdown


def new_parser(description: str | None, graphs: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("graphs", nargs="*", default=graphs)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--json", type=Path, help="write the rows to this file too")
    return parser


def add_scale(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scale", type=float, default=1, help="generate graphs of this share")


def print_table(headings: list[str], lines: list[list[str]]) -> None:
    """A table of the manual, after the rows from which it was made."""
    if lines:
        print(f"\n{markdown(headings, lines)}")


def print_grid(corner: str, cells: Iterable[tuple[str, str, str]]) -> None:
    """Each cell comes with its row's and its column's headings, which keep their order."""
    texts = {(row, column): text for row, column, text in cells}
    rows = dict.fromkeys(row for row, _ in texts)
    columns = dict.fromkeys(column for _, column in texts)
    lines = [[row, *(texts.get((row, column), "") for column in columns)] for row in rows]
    print_table([corner, *columns], lines)


class Report:
    """Prints rows as Markdown, and saves after each, so that a run cut short keeps its results."""

    def __init__(self, options: argparse.Namespace, *packages: str) -> None:
        self.device = choose_device(options.device, torch.device("cpu"))
        if self.device.index is not None:
            torch.cuda.set_device(self.device)
        self._path, self._machine = options.json, _describe_machine(self.device, packages)
        self.rows: list[dict[str, Any]] = []
        warnings.filterwarnings("ignore", "Sparse")
        torch.manual_seed(0)
        print(self._machine, end="\n\n")

    def add(self, **row: Any) -> None:
        if not self.rows:
            print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
        cells = (
            f"{value:.4g}" if isinstance(value, float) else str(value) for value in row.values()
        )
        print(f"| {' | '.join(cells)} |", flush=True)
        self.rows.append(row)
        if self._path:
            self._path.write_text(json.dumps({"machine": self._machine, "rows": self.rows}))

    def note(self, line: str) -> None:
        self._machine += f"; {line}"
        print(line, end="\n\n")

    def add_timings(
        self,
        timings: dict[str, Timing],
        peaks: dict[str, float] | None = None,
        least_ms: float | None = None,
        absent: dict[str, str] | None = None,
        **case: Any,
    ) -> None:
        """A row for each contender of one race, with its ratio to the one named crgnn."""
        for contender, (median, low, high) in timings.items():
            row = {"median_ms": median, "q1_ms": low, "q3_ms": high}
            row["times_crgnns"] = median / timings["crgnn"].median
            row |= {"peak_mb": peaks[contender] / 1e6} if peaks else {}
            row |= {"share_of_limit": least_ms / median} if least_ms else {}
            self.add(**case, contender=contender, **row)
        for contender, why in (absent or {}).items():
            self.add(**case, contender=contender, left_out=why)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "missing"


def _describe_machine(device: torch.device, packages: tuple[str, ...]) -> str:
    versions = ", ".join(f"{name} {_version(name)}" for name in ("torch", *packages))
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, CUDA {torch.version.cuda}; {versions}"
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    cpu = names[0] if names else platform.machine()
    return f"{cpu}, {torch.get_num_threads()} threads, {crgnn.ops.instruction_set()}; {versions}"
