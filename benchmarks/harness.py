"""Timing that is fair to every contender: warmed up, interleaved, and reported with its spread."""

import contextvars
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from crgnn import ops
from crgnn.training.loop import STEPS_BETWEEN_READS

# A GPU works behind the host, so a sample there is many calls and then one wait: as many as the
# training loop queues at once.
GPU_CALLS = STEPS_BETWEEN_READS
_SAMPLE_MS, _LONGEST_BURST = 50, 20
_OUTLASTS_THE_CACHES_MS = 400

Run = Callable[[], object]
Clock = Callable[[Run], float]  # The milliseconds of one call.


class Timing(NamedTuple):
    """Milliseconds: the median and the quartiles."""

    median: float
    low: float
    high: float


def check_close(ours: Any, wanted: Any, tolerance: float, names: str) -> None:
    """Of two tensors, or two tuples of them."""
    for mine, theirs in zip(
        *(t if isinstance(t, tuple) else [t] for t in (ours, wanted)), strict=True
    ):
        error = (torch.dist(mine, theirs) / theirs.norm()).item()
        if not error <= tolerance:
            raise AssertionError(f"{names} differ by a relative {error:.2g}")


def pooled(run: Run) -> Run:
    """Inside a `reuse_buffers` of its own, which lasts from call to call."""
    with ops.reuse_buffers():
        return partial(contextvars.copy_context().run, run)


def on_one_thread(run: Run) -> Run:
    def limited() -> None:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        run()
        torch.set_num_threads(threads)

    return limited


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
    contenders: dict[str, Run], rounds: int, clock: Clock, burst: int = 3, warm: bool = False
) -> dict[str, Timing]:
    """Times the contenders in turn, so that a noisy neighbour slows them all alike.

    Each turn is one discarded sample, which refills the caches as a training loop would, then a
    burst of kept ones. If each has run before, so that it is `warm`, a call that takes far longer
    than that refill is a turn by itself.
    """
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            first = clock(run)
            alone = warm and first > _OUTLASTS_THE_CACHES_MS
            # A short call needs several before the threads are awake.
            count = max(burst, min(_LONGEST_BURST, int(_SAMPLE_MS / first)))
            samples[name] += [first] if alone else [clock(run) for _ in range(count)]
    quartiles = {
        name: np.quantile(times, [0.25, 0.5, 0.75]).tolist() for name, times in samples.items()
    }
    return {name: Timing(median, low, high) for name, (low, median, high) in quartiles.items()}
