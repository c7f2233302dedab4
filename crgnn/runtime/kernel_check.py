"""Whether a device's kernels give the values and gradients of their reference implementations.

`python -m crgnn.runtime.kernel_check DEVICE` prints the verdict as JSON.
"""

import json
import re
import sys
from typing import NamedTuple

import torch
from torch import Tensor

from crgnn.ops import cuda
from crgnn.ops.samples import (
    Call,
    calls,
    kernel,
    long_calls,
    reference,
    results_and_gradients,
    sampler_calls,
)
from crgnn.runtime.generators import seeded

# The largest relative error that rounding explains. Integers must be equal.
TOLERANCES = {torch.float64: 1e-11, torch.float32: 1e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}
_SLACK_FOR_LONG_SUMS = 30  # Rounding grows with their length. One lost row is still far more.
_TRAINED_IN = (torch.float32, torch.bfloat16)
# Rows that are not aligned and rows that are; then rows that span several tiles of columns.
_TYPES_BY_WIDTH = {19: tuple(TOLERANCES), 136: tuple(TOLERANCES), 67: _TRAINED_IN, 520: _TRAINED_IN}
# CUDA's words for a kernel's own fault. A full or busy device fails in too many ways to list.
_CRASH = re.compile("illegal|misaligned|launch failure|invalid configuration|device-side assert")


class Sample(NamedTuple):
    call: Call
    tolerance: float


class Verdict(NamedTuple):
    ops: dict[str, list[str]]  # For each op, the samples on which it differs from the reference.
    obstacle: str | None = None  # Why the check did not reach its end.
    lasting: bool = True  # Whether it tells of the kernels, and not of the moment.

    @property
    def failures(self) -> list[str]:
        return [failure for failures in self.ops.values() for failure in failures]

    @property
    def passed(self) -> bool:
        return not self.obstacle and not self.failures


def check_kernels(device: torch.device) -> Verdict:
    """In this process. For a GPU, `gpu_verdicts` runs it in another."""
    if device.type == "cuda" and (obstacle := cuda.obstacle(device)):
        return Verdict({}, obstacle, lasting=False)
    samples = labelled_samples(device)
    ops: dict[str, list[str]] = {call.op: [] for call, _ in samples.values()}
    for label, (call, tolerance) in samples.items():
        try:
            if difference := _difference(call, tolerance, device):
                ops[call.op].append(f"{label}: {difference}")
        except (IndexError, ValueError) as error:
            ops[call.op].append(f"{label}: {error}")
        except RuntimeError as error:  # After a kernel has crashed, every call on its card fails.
            cause = str(error).partition("\n")[0]
            lasting = bool(_CRASH.search(cause))
            return Verdict({}, f"the check of the kernels stopped at {label}: {cause}", lasting)
    return Verdict(ops)


def labelled_samples(device: torch.device) -> dict[str, Sample]:
    with seeded(0):
        samples = {name: Sample(call, 0) for name, call in sampler_calls().items()}
        for width, dtypes in _TYPES_BY_WIDTH.items():
            samples |= _in_types(calls(40, 45, width, hubs=1), f"width {width}", *dtypes)
        # Many blocks, hubs that are split, and more terms than one block sorts.
        samples |= _in_types(calls(700, 750, 40, density=0.02, hubs=2), "large", torch.float32)
        long = _in_types(long_calls(device), "long", torch.float32, slack=_SLACK_FOR_LONG_SUMS)
    return samples | long


def _in_types(
    named: dict[str, Call], size: str, *dtypes: torch.dtype, slack: float = 1
) -> dict[str, Sample]:
    return {
        f"{name}, {size}, {dtype}": Sample(_stored_as(call, dtype), slack * TOLERANCES[dtype])
        for name, call in named.items()
        for dtype in dtypes
    }


def _stored_as(call: Call, dtype: torch.dtype) -> Call:
    return call.map(lambda tensor: tensor.to(dtype))


def _difference(call: Call, tolerance: float, device: torch.device) -> str | None:
    expected = results_and_gradients(call.map(Tensor.double), reference)
    ours = [result.cpu() for result in results_and_gradients(call.to(device), kernel)]
    for result, wanted in zip(ours, expected, strict=True):
        error_norm = (result.double() - wanted).norm()
        allowed = tolerance * wanted.norm() if wanted.is_floating_point() else 0
        if not error_norm <= allowed:
            return f"off by a relative {(error_norm / wanted.double().norm()).item():.2g}"
    return None


def main() -> None:
    verdict = check_kernels(torch.device(sys.argv[1]))
    print(json.dumps(verdict._asdict()), flush=True)
    sys.exit(0 if verdict.passed else 1)


if __name__ == "__main__":
    main()
