"""Where a run happens."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from crgnn.ops import cuda, reuse_buffers
from crgnn.ops.scope import Allocator
from crgnn.runtime.gpu_verdicts import verdict_on


def choose_device(requested: str | torch.device, preferred: torch.device) -> torch.device:
    """The device that was asked for, if it works. "auto" tries `preferred`, if that is a GPU."""
    if automatic := (name := str(requested).lower()) == "auto":
        name = "cuda" if preferred.type == "cpu" and torch.cuda.is_available() else str(preferred)
    if name == "cpu":
        return torch.device("cpu")
    if not (parts := re.fullmatch(r"cuda(?::(\d+))?", name)) or int(parts[1] or 0) >= 128:
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {name!r}")
    device = torch.device(f"cuda:{int(parts[1])}" if parts[1] else "cuda")
    if not (obstacle := _obstacle(device)):
        return device
    if not automatic:
        raise ValueError(f"cannot use {name}: {obstacle}")
    return cpu_instead(obstacle)


def cpu_instead(reason: str) -> torch.device:
    warnings.warn(f"using the CPU, not the GPU: {reason}", RuntimeWarning, stacklevel=5)
    return torch.device("cpu")


def _obstacle(device: torch.device) -> str | None:
    if evident := cuda.evident_obstacle(device):
        return evident
    verdict = verdict_on(device)
    if verdict.passed:
        return cuda.obstacle(device)  # It may be full or busy now.
    cause = verdict.obstacle or f"crgnn's kernels are wrong on this card ({verdict.failures[0]})"
    return f"{cause}; `crgnn doctor` checks again"


def has_bfloat16(device: torch.device) -> bool:
    """Whether it multiplies bfloat16 matrices in hardware."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    flags = Path("/proc/cpuinfo")
    return flags.exists() and "bf16" in flags.read_text()


def check_bfloat16(device: torch.device) -> None:
    if has_bfloat16(device):
        return
    if device.type == "cuda":
        raise ValueError(f"{device} has no bfloat16, which needs sm_80 or later: use float32")
    message = "this CPU is not known to multiply bfloat16 matrices, so float32 may be faster"
    warnings.warn(message, RuntimeWarning, stacklevel=5)


@contextmanager
def running_on(device: torch.device, allocate: Allocator | None = None) -> Iterator[None]:
    # A caller's autocast would keep its cast of the first weights for the whole run.
    with without_autocast(device), reuse_buffers(allocate):
        yield


@contextmanager
def without_autocast(device: torch.device) -> Iterator[None]:
    with torch.autocast("cpu", enabled=False), torch.autocast(device.type, enabled=False):
        yield
