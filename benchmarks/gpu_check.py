"""Builds crgnn for this GPU, tests, times and tunes it, and writes a result. Fetches nothing."""

import argparse
import itertools
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

# crgnn is not imported here: it may not be built yet.
import torch

ROOT = Path(__file__).parents[1]
SOURCES = ["benchmarks", "crgnn", "csrc", "tests"]
BUILD_FILES = ["CMakeLists.txt", "README.md", "pyproject.toml", "setup.py"]
CMAKE_FOLDER, VARIANTS_FOLDER = "build/cmake", "build/variants"  # In the copy of the tree.
MINUTES = 9.5
SHARE_OF_A_STEP = 0.35  # So that one step that hangs leaves time for the others.
# As in crgnn/runtime/gpu_verdicts.py. The benchmarks too compare results, and are of float32.
WITHOUT_TF32 = {"NVIDIA_TF32_OVERRIDE": "0", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0"}

DOCTOR = """
import json, sys
from crgnn.diagnosis import diagnose
report = diagnose()
json.dump(report, open(sys.argv[1], "w"))
sys.exit(0 if report["ok"] else str(report["devices"]))
"""

Result = dict[str, Any]


class Check:
    """Runs each step as a process of its own, with a log, within one deadline."""

    def __init__(self, output: Path, rehearsal: bool, minutes: float = MINUTES) -> None:
        self.output, self.rehearsal, self.tree = output, rehearsal, ROOT
        self.device = "cpu" if rehearsal else "cuda"
        self.deadline = time.monotonic() + 60 * minutes
        self.step_seconds = 60 * minutes * SHARE_OF_A_STEP
        self.steps: dict[str, Result] = {}

    def run(self, name: str, command: list[Any], **environment: str) -> bool:
        start, data = time.monotonic(), self.data_file(name)
        data.unlink(missing_ok=True)
        with (self.output / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                command,
                cwd=self.tree,
                env=os.environ | WITHOUT_TF32 | environment,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            try:
                code = process.wait(min(self.step_seconds, self.deadline - start))
                status = "passed" if code == 0 else "failed"
            except subprocess.TimeoutExpired:
                status = "timed out"
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
        self.steps[name] = {"status": status, "seconds": round(time.monotonic() - start, 1)}
        if data.exists():
            self.steps[name] |= json.loads(data.read_text() or "{}")
            data.unlink()
        print(f"{name}: {status}", file=sys.stderr, flush=True)
        return status == "passed"

    def data_file(self, name: str) -> Path:
        return self.output / f"{name}.part.json"

    def build(self) -> bool:
        """In a copy, so that the checkout keeps its own build."""
        self.tree = ROOT / "build/gpu-check-tree"
        shutil.rmtree(self.tree, ignore_errors=True)
        for folder in SOURCES:
            stale = shutil.ignore_patterns("*.so", "__pycache__")
            shutil.copytree(ROOT / folder, self.tree / folder, ignore=stale)
        for file in BUILD_FILES:
            shutil.copy(ROOT / file, self.tree)
        cards = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
        architectures = "off" if self.rehearsal else ",".join(f"{a}{b}" for a, b in cards)
        command = [
            sys.executable,
            "setup.py",
            "build_ext",
            "--inplace",
            "--build-temp",
            CMAKE_FOLDER,
        ]
        return self.run("build", command, CRGNN_CUDA_ARCHS=architectures)

    def doctor(self) -> None:
        self.run("doctor", [sys.executable, "-c", DOCTOR, self.data_file("doctor")])

    def op_tests(self) -> None:
        chosen = "test_on_devices and cpu" if self.rehearsal else "cuda"
        tests = [
            "tests/ops",
            "tests/test_devices.py",
            "tests/test_footprint.py",
            "tests/large/test_mini_batches.py",
            "-k",
            chosen,
        ]
        tests += [] if self.rehearsal else ["--require-gpu"]
        self.run("op-tests", [sys.executable, "-m", "pytest", "-q", "--tb=short", *tests])

    def sanitize(self, tool: str) -> None:
        command = [sys.executable, "-m", "crgnn.runtime.kernel_check", self.device]
        home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
        sanitizer = shutil.which("compute-sanitizer") or shutil.which(
            f"{home}/bin/compute-sanitizer"
        )
        if self.rehearsal:
            self.run(f"{tool}-workload", command)
        elif sanitizer is None:
            self.steps[tool] = {"status": "no compute-sanitizer", "seconds": 0}
        else:
            usage = subprocess.run([sanitizer, "--help"], capture_output=True, text=True).stdout
            only = "--kernel-name" if "--kernel-name" in usage else "--kernel-regex"  # Before 12.3.
            flags = ["--tool", tool, "--error-exitcode", "1", only, "kns=crgnn"]
            # Importing torch can outlast the default wait, and torch clears some errors on purpose.
            flags += ["--launch-timeout", "0", "--report-api-errors", "no"]
            # Inside torch's cached blocks, a stray access would look legal.
            self.run(tool, [sanitizer, *flags, *command], PYTORCH_NO_CUDA_MEMORY_CACHING="1")

    def benchmark(self, name: str, *flags: str) -> bool:
        shared = ["--device", self.device, "--json", self.data_file(name)]
        return self.run(name, [sys.executable, "-m", f"benchmarks.{name}", *flags, *shared])

    def train(self) -> None:
        # The default scores too well untrained to show whether training works.
        brief = ["--models", "ml"] * self.rehearsal
        if not self.benchmark("accuracy", "generated", "--epochs", "120", "--seeds", "1", *brief):
            return
        untrained, *rows = self.steps["accuracy"]["rows"]
        if any(row["mean"] <= untrained["mean"] for row in rows if row["reg_weight"]):
            self.steps["accuracy"]["status"] = "no better than untrained"

    def variants(self) -> None:
        command = [sys.executable, "-m", "benchmarks.variants", CMAKE_FOLDER, VARIANTS_FOLDER]
        self.run("variants", command)

    def everything_built(self) -> None:
        tools = ["memcheck"] if self.rehearsal else ["memcheck", "racecheck"]
        varied = "build" in self.steps and not self.rehearsal
        with ThreadPoolExecutor(8) as pool:  # Nothing here is timed.
            jobs = [pool.submit(self.variants)] if varied else []
            self.doctor()  # Alone on the card. The other steps use its verdict.
            jobs += [pool.submit(job) for job in (self.op_tests, self.train)]
            jobs += [pool.submit(self.sanitize, tool) for tool in tools]
            for job in jobs:
                job.result()
        small = ["--scale", "0.003"] if self.rehearsal else []
        self.benchmark("pipeline", "cora", *["pubmed", "arxiv"] * (not self.rehearsal), *small)
        self.benchmark("epoch", "cora", "pubmed", "--models", "ml", "--no-compile", *small)
        self.benchmark("memory", *small)
        products = ["pubmed", "computers", "arxiv", "reddit", "--kernels", "spmm", "--rounds", "2"]
        self.benchmark("kernels", *products, "--peers", "torch CSR", *small)
        brief = ["pubmed", "--rounds", "1", *small] if self.rehearsal else []
        self.benchmark("tuning", *brief, *["--variants", VARIANTS_FOLDER] * varied)


def figures(steps: dict[str, Result]) -> list[Result]:
    """The headline figures beside their targets, from the benchmarks that ran to their end."""
    rows = {
        name: step.get("rows", []) for name, step in steps.items() if step["status"] == "passed"
    }
    found = []
    # A kernel's time is compared without torch's filling of a new output.
    for timed, peer in (("kernel", "torch CSR, output reused"), ("call", "torch CSR")):
        peers = [
            r for r in rows.get("kernels", []) if (r["contender"], r["timed"]) == (peer, timed)
        ]
        if peers:
            ratio = statistics.geometric_mean(row["times_crgnns"] for row in peers)
            found.append((f"SpMM against torch's CSR, {timed} time", ratio, "≥ 1.3", ratio >= 1.3))
    peers = [row for row in rows.get("epoch", []) if row["contender"].startswith("PyG")]
    for graph in dict.fromkeys(row["graph"] for row in peers):
        ratio = min(row["times_crgnns"] for row in peers if row["graph"] == graph)
        found.append((f"Epoch against the fastest eager PyG ({graph})", ratio, "≥ 5", ratio >= 5))
    for row in rows.get("memory", [])[-1:]:
        peak = row["peak_so_far_gb"]
        found.append((f"Peak GB at width 512 ({row['graph']})", peak, "≤ 6", peak <= 6))
    fits = {(row["graph"], row["run"]): row["seconds"] for row in rows.get("pipeline", [])}
    for graph in dict.fromkeys(graph for graph, _ in fits):
        seconds = fits[graph, "default"]
        ratio = fits[graph, "on the CPU"] / seconds
        name = f"The default pipeline against the CPU ({graph}, {seconds:.2f} s)"
        found.append((name, ratio, "≥ 1", ratio >= 1))
    return [dict(zip(("figure", "measured", "target", "met"), row, strict=True)) for row in found]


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


def print_summary(result: Result) -> None:
    print(f"\n{result['device']}\n\n| Step | Result | Seconds |\n|---|---|---|")
    for name, step in result["steps"].items():
        print(f"| {name} | {step['status']} | {step['seconds']} |")
    print("\n| Figure | Measured | Target on a GPU | Met |\n|---|---|---|---|")
    for row in result["figures"]:
        met = {True: "yes", False: "no", None: "not a GPU"}[row["met"]]
        print(f"| {row['figure']} | {row['measured']:.2f} | {row['target']} | {met} |")
    print("\n| Size | Now | Best | Speed-up | Noise | Workloads |\n|---|---|---|---|---|---|")
    for row in result["tuning"]:
        print(
            "| {size} | {now} | {best} | {speed_up:.2f} | {noise:.0%} | {workloads} |".format(**row)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "build/gpu-check")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, with tiny graphs")
    parser.add_argument("--no-build", action="store_true", help="use the checkout's own build")
    parser.add_argument("--minutes", type=float, default=MINUTES, help="the limit of the run")
    options = parser.parse_args()
    if not (options.rehearse or torch.cuda.is_available()):
        sys.exit("torch finds no GPU; `make gpu-check FLAGS=--rehearse` rehearses on the CPU")
    cards = [] if options.rehearse else range(torch.cuda.device_count())
    if old := [card for card in cards if torch.cuda.get_device_capability(card) < (7, 5)]:
        sys.exit(f"cuda:{old[0]} is older than sm_75: choose a card with CUDA_VISIBLE_DEVICES")
    if data := os.environ.get("CRGNN_DATA"):  # The steps run in another folder.
        os.environ["CRGNN_DATA"] = str(Path(data).expanduser().resolve())
    options.output.mkdir(parents=True, exist_ok=True)

    check = Check(options.output.resolve(), options.rehearse, options.minutes)
    if options.no_build or check.build():
        check.everything_built()
    result: Result = {
        "device": "A rehearsal on the CPU" if options.rehearse else torch.cuda.get_device_name(),
        "rehearsal": options.rehearse,
        "ok": all(step["status"] == "passed" for step in check.steps.values()),
        "figures": [
            row | {"met": None} if options.rehearse else row for row in figures(check.steps)
        ],
        "tuning": best_sizes(check.steps.get("tuning", {}).get("rows", [])),
        "steps": check.steps,
    }
    (options.output / "result.json").write_text(json.dumps(result, indent=1))
    print_summary(result)
    print(f"\nThe full result and each step's log are in {options.output}")
    sys.exit(0 if result["ok"] else 1)


if __name__ == "__main__":
    main()
