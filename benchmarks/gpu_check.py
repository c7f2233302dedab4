"""Builds crgnn for this GPU, tests, times and tunes it, and writes a result. Fetches nothing."""

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

# crgnn is not imported here: it may not be built yet.
import psutil
import torch

from benchmarks.gpu_figures import best_sizes, figures, summary
from benchmarks.gpu_steps import NO_FAULT, Result, Steps

ROOT = Path(__file__).parents[1]
SOURCES = ["benchmarks", "crgnn", "csrc", "tests"]
BUILD_FILES = ["CMakeLists.txt", "README.md", "pyproject.toml", "setup.py"]
CMAKE_FOLDER, VARIANTS_FOLDER = "build/cmake", "build/variants"  # In the copy of the tree.
MINUTES = 9.5
COMMANDS = ("embed", "links", "classify", "prepare", "cluster", "regress", "similar")
_BYTES_FOR_PRODUCTS = 16e9

# The most telling come first. The steps of a tuple run at once, and none of them is timed.
FIRST = ("doctor", "commands", "products-graph")
TIMED = ["kernels", "epoch", "products", "link_kernels", "row_summaries"]
THOROUGH = ("op-tests", "memcheck", "racecheck", "accuracy", "variants")
LAST = ["memory", "pipeline", "epoch-compiled", "tuning"]
_SERVES = {"products-graph": "products", "variants": "tuning"}
# They need a card, or would repeat another step's code.
_NOT_REHEARSED = ("memcheck", "racecheck", *_SERVES, "pipeline", "epoch-compiled")


class Check:
    """What each step runs."""

    def __init__(self, steps: Steps, rehearsal: bool, scratch: Path) -> None:
        self.steps, self.rehearsal, self._scratch = steps, rehearsal, scratch
        self.device = "cpu" if rehearsal else "cuda"
        self._small = ["--scale", "0.003"] * rehearsal

    def build(self) -> bool:
        """In a copy, so that the checkout keeps its own build."""
        tree = self.steps.folder = ROOT / "build/gpu-check-tree"
        shutil.rmtree(tree, ignore_errors=True)
        for folder in SOURCES:
            stale = shutil.ignore_patterns("*.so", "__pycache__")
            shutil.copytree(ROOT / folder, tree / folder, ignore=stale)
        for file in BUILD_FILES:
            shutil.copy(ROOT / file, tree)
        cards = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
        architectures = "off" if self.rehearsal else ",".join(f"{a}{b}" for a, b in cards)
        command = [sys.executable, "setup.py", "build_ext", "--inplace"]
        command += ["--build-temp", CMAKE_FOLDER]
        result = self.steps.run("build", command, False, CRGNN_CUDA_ARCHS=architectures)
        # No step can do without it, so it has no excuse.
        status = "passed" if result["status"] == "passed" else "failed"
        return self.steps.record("build", result | {"status": status})

    def run(self, only: list[str] | None) -> None:
        def at_once(*names: str) -> None:
            names = tuple(n for n in names if not only or _SERVES.get(n, n) in only)
            with ThreadPoolExecutor() as pool:
                try:
                    list(pool.map(self.step, filter(self._applies, names)))
                except KeyboardInterrupt:  # The steps have sessions of their own, and missed it.
                    self.steps.deadline = 0
                    raise

        at_once(*FIRST)
        # With a wrong result, its cause tells more than any speed.
        is_right = self.steps.results.get("doctor", {"status": "passed"})["status"] == "passed"
        timed = [(name,) for name in TIMED]
        for names in [*timed, THOROUGH] if is_right else [THOROUGH, *timed]:
            at_once(*names)
        for name in LAST:
            at_once(name)

    def _applies(self, name: str) -> bool:
        if name == "variants" and "build" not in self.steps.results:
            return False
        return not (self.rehearsal and name in _NOT_REHEARSED)

    def step(self, name: str) -> None:
        if name == "commands":
            return self._commands()
        spmm = ["pubmed", "computers", "arxiv", "reddit", "--kernels", "spmm", "--rounds", "2"]
        graphs = ["pubmed"] if self.rehearsal else ["cora", "pubmed"]
        log = ["shuffled", "--rounds", "1", "--rows", "2000" if self.rehearsal else "2000000"]
        links = ["enron", *["photo"] * (not self.rehearsal), "--k", "10", "--rounds", "1"]
        variants = [sys.executable, "-m", "benchmarks.variants", CMAKE_FOLDER, VARIANTS_FOLDER]
        benchmark = partial(partial, self._benchmark, name)
        steps: dict[str, Callable[[], Result]] = {
            "doctor": partial(self.steps.run, name, [sys.executable, "-m", "crgnn", "doctor"]),
            "products-graph": partial(self._products, name),
            "kernels": benchmark(*spmm, "--peers", "torch CSR", *self._small),
            "epoch": benchmark(*graphs, "--models", "ml", "--no-compile", *self._small),
            "products": partial(self._products, name, "default", "on the CPU"),
            "link_kernels": benchmark(*links, *self._small),
            "row_summaries": benchmark(*log),
            "op-tests": self._op_tests,
            "memcheck": partial(self._sanitize, name),
            "racecheck": partial(self._sanitize, name),
            "accuracy": self._train,
            "variants": partial(self.steps.run, name, variants),
            "memory": benchmark(*self._small),
            "pipeline": benchmark("cora", "pubmed", "arxiv"),
            "epoch-compiled": benchmark(*graphs, "--models", "ml", module="epoch"),
            "tuning": self._tune,
        }
        self.steps.record(name, steps[name]())

    def _benchmark(self, name: str, *flags: Any, module: str = "", **environment: str) -> Result:
        command = [sys.executable, "-m", f"benchmarks.{module or name}", *flags]
        command += ["--device", self.device, "--json", self.steps.data_file(name)]
        return self.steps.run(name, command, **environment)

    def _commands(self) -> None:
        """On a card each has a process, since a crash there would fail all that follow."""

        def run(commands: tuple[str, ...]) -> None:
            name, flags = "-".join(["crgnn", *commands]), [*commands, *self._small]
            result = self._benchmark(name, *flags, module="both_devices", OMP_NUM_THREADS="2")
            rows = {row.pop("command"): row for row in result.pop("rows", [])}
            for command in commands:
                self.steps.record(f"crgnn {command}", rows.get(command, result))

        with ThreadPoolExecutor(len(COMMANDS)) as pool:
            list(pool.map(run, [COMMANDS] if self.rehearsal else [(c,) for c in COMMANDS]))

    def _products(self, name: str, *runs: str) -> Result:
        """With no runs, it only generates the graph."""
        if not self.rehearsal and psutil.virtual_memory().available < _BYTES_FOR_PRODUCTS:
            return _skipped(f"{_BYTES_FOR_PRODUCTS / 1e9:g} GB of free memory on the host")
        flags = ["--folder", self._scratch, "--runs", *runs, *["--scale", "1e-4"] * self.rehearsal]
        return self._benchmark(name, "products", *flags, module="pipeline")

    def _op_tests(self) -> Result:
        if lacking := [n for n in ("pytest", "hypothesis") if not importlib.util.find_spec(n)]:
            return _skipped(" and ".join(lacking))
        tests = ["tests/ops", "tests/test_devices.py", "tests/test_footprint.py"]
        tests += ["tests/test_uploads.py", "tests/large/test_mini_batches.py"]
        tests += ["-k", "cuda", "--require-gpu"]
        tests = ["tests/ops/test_on_devices.py", "-k", "cpu"] if self.rehearsal else tests
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *tests]
        return self.steps.run("op-tests", command)

    def _sanitize(self, tool: str) -> Result:
        home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
        places = "compute-sanitizer", f"{home}/bin/compute-sanitizer"
        if not (sanitizer := next(filter(None, map(shutil.which, places)), None)):
            return _skipped("compute-sanitizer")
        usage = subprocess.run([sanitizer, "--help"], capture_output=True, text=True).stdout
        only = "--kernel-name" if "--kernel-name" in usage else "--kernel-regex"  # Before 12.3.
        flags = ["--tool", tool, "--error-exitcode", "1", only, "kns=crgnn"]
        # Importing torch can outlast the default wait, and torch clears some errors on purpose.
        flags += ["--launch-timeout", "0", "--report-api-errors", "no"]
        # Inside torch's cached blocks, a stray access would look legal. Without them no CUDA graph
        # can be captured, so the fits are left out.
        command = [sanitizer, *flags, sys.executable, "-m", "crgnn.diagnosis", "cuda", "--kernels"]
        return self.steps.run(tool, command, PYTORCH_NO_CUDA_MEMORY_CACHING="1")

    def _train(self) -> Result:
        """The default scores too well untrained to show whether training works."""
        flags = ["generated", "--epochs", "120", "--seeds", "1"]
        result = self._benchmark("accuracy", *flags, *["--models", "ml"] * self.rehearsal)
        if result["status"] == "passed":
            untrained, *rows = result["rows"]
            if any(row["mean"] <= untrained["mean"] for row in rows if row["reg_weight"]):
                result |= {"status": "failed", "note": "it is no better than untrained"}
        return result

    def _tune(self) -> Result:
        flags = ["pubmed", "--rounds", "1", *self._small] * self.rehearsal
        flags += ["--variants", VARIANTS_FOLDER] * ("variants" in self.steps.results)
        return self._benchmark("tuning", *flags)


def _skipped(lacking: str) -> Result:
    return {"status": "skipped", "note": f"it needs {lacking}"}


def write_result(output: Path, rehearsal: bool, steps: dict[str, Result]) -> Result:
    result: Result = {
        "device": "A rehearsal on the CPU" if rehearsal else torch.cuda.get_device_name(),
        "rehearsal": rehearsal,
        "ok": all(step["status"] in NO_FAULT for step in steps.values()),
        "figures": [row | {"met": None} if rehearsal else row for row in figures(steps)],
        "tuning": best_sizes(steps.get("tuning", {}).get("rows", [])),
        "steps": steps,
    }
    for name, text in (
        ("result.json", json.dumps(result, indent=1)),
        ("summary.md", summary(result)),
    ):
        (output / f"{name}.new").write_text(f"{text}\n")
        (output / f"{name}.new").replace(output / name)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "build/gpu-check")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, with tiny graphs")
    parser.add_argument("--no-build", action="store_true", help="use the checkout's own build")
    parser.add_argument("--minutes", type=float, default=MINUTES, help="the limit of the run")
    names = [name for name in (*FIRST, *TIMED, *THOROUGH, *LAST) if name not in _SERVES]
    parser.add_argument("--only", nargs="+", choices=names, help="these steps, after the build")
    options = parser.parse_args()
    if not (options.rehearse or torch.cuda.is_available()):
        sys.exit("torch finds no GPU; `make gpu-check FLAGS=--rehearse` rehearses on the CPU")
    cards = [] if options.rehearse else range(torch.cuda.device_count())
    if old := [card for card in cards if torch.cuda.get_device_capability(card) < (7, 5)]:
        sys.exit(f"cuda:{old[0]} is older than sm_75: choose a card with CUDA_VISIBLE_DEVICES")
    if data := os.environ.get("CRGNN_DATA"):  # The steps run in another folder.
        os.environ["CRGNN_DATA"] = str(Path(data).expanduser().resolve())
    (output := options.output.resolve()).mkdir(parents=True, exist_ok=True)

    write = partial(write_result, output, options.rehearse)
    steps = Steps(ROOT, output, options.minutes, write)
    with tempfile.TemporaryDirectory() as scratch:
        check = Check(steps, options.rehearse, Path(scratch))
        if options.no_build or check.build():
            check.run(options.only)
    result = write(steps.results)
    print(f"\n{summary(result)}\n\nThe full result and each step's log are in {output}")
    sys.exit(0 if result["ok"] else 1)


if __name__ == "__main__":
    main()
