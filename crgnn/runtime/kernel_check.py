"""Whether a device's kernels give the values and gradients of their reference implementations."""

import itertools
import re
from collections.abc import Iterator
from operator import methodcaller
from typing import NamedTuple

import torch

from crgnn.ops import cuda, samples
from crgnn.runtime.generators import seeded

# The largest relative error that rounding explains. Integers must be equal.
TOLERANCES = {torch.float64: 1e-11, torch.float32: 1e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}
_SLACK_FOR_LONG_SUMS = 30  # Rounding grows with their length. One lost row is still far more.
_TRAINED_IN = (torch.float32, torch.bfloat16)
# Rows that are not aligned and rows that are; then rows that span several tiles of columns.
_TYPES_AT = {19: tuple(TOLERANCES), 136: tuple(TOLERANCES), 67: _TRAINED_IN, 520: _TRAINED_IN}
# CUDA's words for a kernel's own fault. A full or busy device fails in too many ways to list.
_CRASH = "illegal|misaligned|launch failure|invalid configuration|device-side assert"
_LASTING = re.compile(f"{_CRASH}|captur|same device")  # With torch's for a fault of a fit.


class Verdict(NamedTuple):
    ops: dict[str, list[str]]  # For each op, the samples on which it differs from the reference.
    obstacle: str | None = None  # Why the check did not reach its end.
    lasting: bool = True  # Whether it tells of the kernels, and not of the moment.
    fits: dict[str, list[str]] = {}  # For each whole fit, how it differs from the CPU's.  # noqa: RUF012

    @property
    def failures(self) -> list[str]:
        return [failure for own in (*self.ops.values(), *self.fits.values()) for failure in own]

    @property
    def passed(self) -> bool:
        return not self.obstacle and not self.failures


def check_kernels(device: torch.device) -> Verdict:
    """In this process. For a GPU, `gpu_verdicts` runs it in another."""
    if device.type == "cuda" and (obstacle := cuda.obstacle(device)):
        return Verdict({}, obstacle, lasting=False)
    with seeded(0):
        labelled = list(_labelled_samples(device))
    ops: dict[str, list[str]] = {call.op: [] for _, call, _ in labelled}
    for label, call, tolerance in labelled:
        try:
            _compare(call, tolerance, device)
        except (IndexError, ValueError) as error:
            ops[call.op].append(f"{label}: {error}")
        except RuntimeError as error:  # After a kernel has crashed, every call on its card fails.
            return stopped_at(label, error)
    return Verdict(ops)


def stopped_at(label: str, error: Exception) -> Verdict:
    cause = str(error).partition("\n")[0]
    lasting = bool(_LASTING.search(cause))
    return Verdict({}, f"the check of the kernels stopped at {label}: {cause}", lasting)


def _labelled_samples(device: torch.device) -> Iterator[tuple[str, samples.Call, float]]:
    """With the tolerance of each."""
    yield from ((name, call, 0) for name, call in samples.sampler_calls().items())
    sizes = {f"width {w}": (samples.calls(40, 45, w, hubs=1), t) for w, t in _TYPES_AT.items()}
    # Many blocks, hubs that are split, and more terms than one block sorts.
    sizes["large"] = samples.calls(700, 750, 40, density=0.02, hubs=2), (torch.float32,)
    sizes["long"] = samples.long_calls(device), (torch.float32,)
    for size, (calls, dtypes) in sizes.items():
        for (name, call), dtype in itertools.product(calls.items(), dtypes):
            tolerance = TOLERANCES[dtype] * (_SLACK_FOR_LONG_SUMS if size == "long" else 1)
            yield f"{name}, {size}, {dtype}", call.map(methodcaller("to", dtype)), tolerance


def _compare(call: samples.Call, tolerance: float, device: torch.device) -> None:
    expected = samples.results_and_gradients(call.map(torch.Tensor.double), samples.reference)
    ours = samples.results_and_gradients(call.to(device), samples.kernel)
    for result, wanted in zip(ours, expected, strict=True):
        error, norm = (result.cpu().double() - wanted).norm(), wanted.double().norm()
        if not error <= (tolerance * norm if wanted.is_floating_point() else 0):
            raise ValueError(f"off by a relative {(error / norm).item():.2g}")
