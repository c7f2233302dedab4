"""The most memory that a call or a command takes."""

import ctypes
import gc
import math
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil
import torch


def peak_bytes(run: Callable[[], object], device: torch.device) -> float:
    """Above what was in use before the call. For a CPU it needs Linux, and is NaN elsewhere."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return torch.cuda.max_memory_allocated(device) - before
    if sys.platform != "linux":
        run()
        return math.nan
    gc.collect(1)
    ctypes.CDLL(None).malloc_trim(0)  # Or the call would live on memory that others have freed.
    Path("/proc/self/clear_refs").write_text("5")  # Lowers the high-water mark to the present.
    before = _high_water_mark()
    run()
    return _high_water_mark() - before


def _high_water_mark() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


class Watched(NamedTuple):
    output: bytes
    seconds: float
    peak_bytes: int  # That no file backs, sampled every 20 ms.


def watched_command(*arguments: object, quiet: bool = False) -> Watched:
    return watched_python("-m", "crgnn", *arguments, quiet=quiet)


def watched_python(*arguments: object, quiet: bool = False) -> Watched:
    start, peak = time.perf_counter(), 0
    command = [sys.executable, *map(str, arguments)]
    progress = subprocess.DEVNULL if quiet else None
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=progress) as process:
        while process.poll() is None:
            memory = process.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.02)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return Watched(process.stdout.read(), time.perf_counter() - start, peak)
