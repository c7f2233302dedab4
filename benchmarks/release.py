"""Runs `crgnn embed` in this checkout and in a release: are the vectors the same, and the times?

The exit status is 1 if any output differs by more than rounding.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.report import Report, new_parser

ROOT = Path(__file__).parents[1]
RELEASED = "947ccd6"
_ROUNDING = 1e-5  # As a share of the largest value.
TWO_WORKERS = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d"
TWO_WORKERS += " --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
# Python's flags, and the command's.
WAYS = {
    "v1": ("", "--preset v1"),
    "v1, mini-batches": ("", "--preset v1 --batch-size 1024"),
    "v1, two workers": (TWO_WORKERS, "--preset v1"),
    "paper, ML": ("", "--preset paper --epochs 60 --patience 40"),
    "paper, LC": ("", "--preset paper --epochs 60 --patience 40 --model lc"),
    "paper, CO": ("", "--preset paper --epochs 60 --patience 40 --model co"),
    "paper, mini-batches": ("", "--preset paper --epochs 5 --steps-per-epoch 4 --model lc"),
}


class Outcome(NamedTuple):
    vectors: np.ndarray
    command_seconds: float
    work_seconds: float  # Of training and inference: without imports, reading and writing.


def check_out(revision: str, folder: Path, cuda: bool) -> None:
    """With its own kernels, unless this checkout's are from the same source."""
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, folder], check=True)
    subprocess.run(["git", "checkout", "--quiet", revision], cwd=folder, check=True)
    difference = ["git", "diff", "--quiet", revision, "--", "csrc", "CMakeLists.txt"]
    if subprocess.run(difference, cwd=ROOT).returncode:
        install = ["-m", "pip", "install", "--no-deps", "--target", f"{folder}/built", str(folder)]
        environment = os.environ | {"CRGNN_CUDA_ARCHS": "" if cuda else "off"}
        subprocess.run([sys.executable, *install, "--quiet"], env=environment, check=True)
    shutil.copy(next(folder.glob("built/crgnn/_C*"), None) or _own_kernels(), folder / "crgnn")
    for tree in (folder, ROOT):  # Neither should pay for its bytecode in a timed run.
        subprocess.run([sys.executable, "-m", "compileall", "-q", tree / "crgnn"], check=True)


def _own_kernels() -> Path:
    return next(ROOT.glob("crgnn/_C*"))


def has_preset_v1(tree: Path) -> bool:
    presets = tree / "crgnn/presets.py"  # Release 947ccd6 has no such file.
    return presets.exists() and '"v1"' in presets.read_text()


def embed(tree: Path, launcher: str, arguments: list[str], scratch: Path) -> Outcome:
    output = scratch / "z.npy"
    output.unlink(missing_ok=True)
    if not has_preset_v1(tree):  # It is the default there.
        arguments = ["default" if word == "v1" else word for word in arguments]
    command = [sys.executable, *launcher.split(), "-m", "crgnn", "embed", *arguments]
    start = time.perf_counter()
    # `-m` puts the working folder first on the path, so each tree runs its own code.
    done = subprocess.run([*command, "-o", output, "--json"], cwd=tree, capture_output=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr.decode())
    return Outcome(np.load(output), seconds, json.loads(done.stdout)["seconds"])


def main() -> None:
    parser = new_parser(__doc__, ["cora", "pubmed", "computers"])
    parser.add_argument("--revision", default=RELEASED)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--rounds", type=int, default=3, help="turns of each checkout")
    parser.add_argument("--flags", default="", help="for every command; give absolute paths")
    options = parser.parse_args()
    if data := os.environ.get("CRGNN_DATA"):
        os.environ["CRGNN_DATA"] = str(Path(data).resolve())
    report, all_same = Report(options), True
    with tempfile.TemporaryDirectory() as place:
        scratch = Path(place)
        check_out(options.revision, scratch / "release", cuda=report.device.type == "cuda")
        for graph in options.graphs:
            for way in options.ways:
                launcher, flags = WAYS[way]
                arguments = [graph, "--device", options.device, *f"{flags} {options.flags}".split()]
                turns = [
                    [embed(t, launcher, arguments, scratch) for t in (ROOT, scratch / "release")]
                    for _ in range(options.rounds)
                ]
                vectors = np.stack([outcome.vectors for turn in turns for outcome in turn])
                difference = float(np.ptp(vectors, axis=0).max() / np.abs(vectors).max())
                all_same &= difference <= _ROUNDING
                times: dict[str, float] = {}
                for name in Outcome._fields[1:]:
                    ours, theirs = (
                        statistics.median(getattr(outcome, name) for outcome in outcomes)
                        for outcomes in zip(*turns, strict=True)
                    )
                    times |= {name: ours, f"release_over_{name}": theirs / ours}
                report.add(graph=graph, way=way, difference=difference, **times)
    sys.exit(not all_same)


if __name__ == "__main__":
    main()
