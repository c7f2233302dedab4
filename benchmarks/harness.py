"""Timing that is fair to every contender: warmed up, interleaved, and reported with its spread."""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch

from crgnn.training.loop import STEPS_BETWEEN_READS

# A GPU works behind the host, so a sample there is many calls and then one wait: as many as the
# training loop queues at once.
GPU_CALLS = STEPS_BETWEEN_READS
_SAMPLE_MS = 50

Run = Callable[[], object]
Clock = Callable[[Run], float]  # The milliseconds of one call.


class Timing(NamedTuple):
    """Milliseconds: the median and the quartiles."""

    median: float
    low: float
    high: float


def check_close(ours: torch.Tensor, wanted: torch.Tensor, tolerance: float, names: str) -> None:
    error = ((ours - wanted).norm() / wanted.norm()).item()
    if not error <= tolerance:
        raise AssertionError(f"{names} differ by a relative {error:.2g}")


def wall_clock(device: torch.device, gpu_calls: int = GPU_CALLS) -> Clock:
    on_gpu = device.type == "cuda"
    calls = gpu_calls if on_gpu else 1

    def clock(run: Run) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            run()
        if on_gpu:
            torch.cuda.synchronize(device)
        return 1e3 * (time.perf_counter() - start) / calls

    return clock


def calls_a_sample(runs: Iterable[Run], device: torch.device) -> int:
    """Fewer calls where they are slow, so that a large graph on a small card ends in time."""
    slowest = max(map(wall_clock(device, 1), runs))
    return max(1, min(GPU_CALLS, int(_SAMPLE_MS / slowest)))


def kernel_clock(run: Run, calls: int) -> float:
    """The GPU's time alone: it idles first, while the host queues the calls."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(20_000_000)  # Cycles.
    start.record()
    for _ in range(calls):
        run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / calls


def race(
    contenders: dict[str, Run], rounds: int, clock: Clock, burst: int = 3
) -> dict[str, Timing]:
    """Times the contenders in turn, so that a noisy neighbour slows them all alike.

    Each turn is one discarded sample, which refills the caches as a training loop would, then a
    burst of kept ones.
    """
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            clock(run)
            samples[name] += [clock(run) for _ in range(burst)]
    quartiles = {name: statistics.quantiles(times, n=4) for name, times in samples.items()}
    return {name: Timing(median, low, high) for name, (low, median, high) in quartiles.items()}
