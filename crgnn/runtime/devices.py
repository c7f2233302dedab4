"""Where a run happens."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from crgnn.ops import cuda, reuse_buffers


def choose_device(requested: str | torch.device, inputs_on: torch.device) -> torch.device:
    """The device that was asked for, if it works. "auto" leaves inputs that are on a GPU there."""
    name = str(requested).lower()
    if name == "auto":
        if inputs_on.type == "cpu":
            return _gpu_or_cpu()
        name = str(inputs_on)
    kind, _, number = name.partition(":")
    if name == "cpu":
        return torch.device("cpu")
    if name != "cuda" and not (kind == "cuda" and number.isdecimal() and int(number) < 128):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {name!r}")
    device = torch.device(f"cuda:{int(number)}" if number else "cuda")
    if obstacle := cuda.obstacle(device):
        raise ValueError(f"cannot use {name}: {obstacle}")
    return device


def _gpu_or_cpu() -> torch.device:
    if torch.cuda.is_available():
        obstacle = cuda.obstacle(torch.device("cuda"))
        if obstacle is None:
            return torch.device("cuda")
        warnings.warn(f"using the CPU, not the GPU: {obstacle}", RuntimeWarning, stacklevel=5)
    return torch.device("cpu")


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
def running_on(device: torch.device) -> Iterator[None]:
    # A caller's autocast would keep its cast of the first weights for the whole run.
    with torch.autocast(device.type, enabled=False), reuse_buffers():
        yield
