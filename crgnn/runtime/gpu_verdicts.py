"""Checks a card and a build once, and remembers the verdict.

The check has a process of its own. A kernel that crashes spoils its process's CUDA context for
good, one that hangs can only be killed, and the check needs settings that are not the user's.
"""

import functools
import hashlib
import json
import logging
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import torch

from crgnn.ops import cuda
from crgnn.runtime.kernel_check import Verdict

_CHECK = ("-m", "crgnn.diagnosis")
_LONGEST_CHECK_SECONDS = 180  # A driver may first have to compile the kernels for a newer card.
# TF32 rounds the factors of torch's own products to 10 bits, which is no fault of a kernel.
# With the first variable cuBLAS uses none, whatever it is asked for.
WITHOUT_TF32 = {"NVIDIA_TF32_OVERRIDE": "0", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0"}
UNCHECKED = "CRGNN_SKIP_GPU_CHECK"  # If this variable is 1, a card is used whatever its verdict.
_MAPPED_FILES = Path("/proc/self/maps")

_log = logging.getLogger(__name__)
_known: dict[Path, Verdict] = {}  # So that a process checks once even if it cannot write the cache.


def verdict_on(device: torch.device, *, refresh: bool = False) -> Verdict:
    """Of a card with no evident obstacle.

    It makes no CUDA context here, so that a card that takes one process at a time is free.
    """
    if os.environ.get(UNCHECKED) == "1" and not refresh:
        return Verdict({})
    # The current device of the other process is 0.
    device = torch.device("cuda", torch.cuda.current_device()) if device.index is None else device
    file = cache_folder() / f"{_key(device)}.json"
    with suppress(OSError):
        if refresh:
            _known.pop(file, None)
            file.unlink()
        elif kept := _known.get(file) or _parsed(file.read_text("latin-1")):
            return kept
    _log.info("checking the kernels on %s", device)
    try:
        verdict = _check_apart(device)
    except subprocess.TimeoutExpired:  # A process waits that long only once.
        obstacle = f"the check of the kernels took over {_LONGEST_CHECK_SECONDS} seconds"
        return _known.setdefault(file, Verdict({}, obstacle, lasting=False))
    except OSError as error:
        return Verdict({}, f"the check of the kernels did not finish: {error}", lasting=False)
    if verdict.lasting:
        _known[file] = verdict
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(verdict._asdict()))  # Half a file reads as no verdict.
        except OSError as error:
            _log.warning("the next run will check the kernels again: %s", error)
    return verdict


def _check_apart(device: torch.device) -> Verdict:
    # "" is the working folder, which may have changed since crgnn was imported from it.
    path = os.pathsep.join(str(folder or Path(__file__).parents[2]) for folder in sys.path)
    done = subprocess.run(
        [sys.executable, "-P", *_CHECK, str(device)],
        env=os.environ | WITHOUT_TF32 | {"PYTHONPATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=_LONGEST_CHECK_SECONDS,
    )
    if verdict := next(filter(None, map(_parsed, done.stdout.splitlines())), None):
        return verdict
    last_words = done.stderr.strip().splitlines()[-1:]
    raise OSError(": ".join([f"its process ended with status {done.returncode}", *last_words]))


def cache_folder() -> Path:
    """Beside the downloads. CUDA means Linux, and a run that fetches nothing needs no more."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(caches, "crgnn", "gpu-verdicts")


def _key(device: torch.device) -> str:
    card, driver = torch.cuda.get_device_properties(device), []
    with suppress(OSError):  # Its library's name ends in its whole version, which CUDA never gives.
        driver = sorted(set(re.findall(r"/\S*libcuda\.so\S*", _MAPPED_FILES.read_text("latin-1"))))
    parts = card.name, str(card.uuid), driver, torch.__version__, torch.version.cuda, _build()
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@functools.cache
def _build() -> list[str]:
    """The content of the compiled module and of the Python, since the check runs whole fits."""
    files = [cuda.COMPILED_MODULE, *sorted(Path(__file__).parents[1].rglob("*.py"))]
    return [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]


def _parsed(text: str) -> Verdict | None:
    """None for anything but a whole verdict. One that names no op and no obstacle is not."""
    with suppress(ValueError, TypeError, AttributeError):
        verdict = Verdict(**json.loads(text))
        if all(isinstance(failures, list) for failures in (verdict.ops | verdict.fits).values()):
            return verdict if verdict.ops or verdict.obstacle else None
    return None
