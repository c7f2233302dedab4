"""Timing that is fair to every contender: warmed up, interleaved, and reported with its spread."""

import platform
import statistics
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import torch

import crgnn


class Timing(NamedTuple):
    """Milliseconds: the median and the quartiles."""

    median: float
    low: float
    high: float


def race(
    contenders: dict[str, Callable[[], object]], rounds: int, burst: int = 3
) -> dict[str, Timing]:
    """Times the contenders in turn, so that a noisy neighbour slows them all alike.

    Each turn is one untimed call, which refills the caches as a training loop would, then a burst
    of timed ones.
    """
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            run()
            for _ in range(burst):
                start = time.perf_counter()
                run()
                samples[name].append(1e3 * (time.perf_counter() - start))
    quartiles = {name: statistics.quantiles(times, n=4) for name, times in samples.items()}
    return {name: Timing(median, low, high) for name, (low, median, high) in quartiles.items()}


def describe_machine(*packages: str) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("torch", *packages))
    cpu = names[0] if names else platform.machine()
    return f"{cpu}, {torch.get_num_threads()} threads, {crgnn.ops.instruction_set()}; {versions}"
