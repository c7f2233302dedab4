"""Launching the CUDA kernels: the device, its current stream, scratch memory and index errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from crgnn.ops._arguments import convert
from crgnn.ops._extension import _C

kernels: Any = getattr(_C, "cuda", None)

_REBUILD = "reinstall it with `pip install --force-reinstall --no-deps --no-cache-dir SOURCE`"
NOT_BUILT = (
    "this build of crgnn has no CUDA kernels: put nvcc on PATH, unset CRGNN_CUDA_ARCHS, and "
    + _REBUILD
)

# Words of the CUDA errors that another build would cure, unlike a busy or full card.
_BUILD_MISMATCHES = ("kernel image", "device function", "symbol", "driver version", "PTX")

# Inside defer_checks: the devices to ask for errors when it ends.
_unchecked: ContextVar[set[torch.device] | None] = ContextVar("unchecked", default=None)


def architectures() -> list[int]:
    return kernels.architectures() if kernels else []


def obstacle(device: torch.device) -> str | None:
    """Why the kernels cannot run on a CUDA device, if they cannot."""
    if kernels is None:
        return NOT_BUILT
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA: install a CUDA build of torch"
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (device.index or 0) >= count:
        return f"torch finds {count or 'no'} CUDA device{'' if count == 1 else 's'}"
    try:
        _call(torch.empty(0, device=device).device, "probe")
    except RuntimeError as error:
        if not any(word in str(error) for word in _BUILD_MISMATCHES):
            return str(error)
        major, minor = torch.cuda.get_device_capability(device)
        return (
            f"crgnn was compiled for {architectures()} and this card is {major}{minor} ({error}): "
            f"use an nvcc no newer than the driver, set CRGNN_CUDA_ARCHS={major}{minor}, and "
            + _REBUILD
        )
    return None


def launch(device: torch.device, kernel: str, arguments: tuple[Any, ...], check: bool) -> None:
    if kernels is None:
        raise RuntimeError(NOT_BUILT)
    _call(device, kernel, *arguments)
    if (unchecked := _unchecked.get()) is not None:
        unchecked.add(device)
    elif check:
        _raise_fault(device)


@contextmanager
def defer_checks() -> Iterator[None]:
    """Lets the ops run on a GPU without waiting for it. Put it around a training loop.

    An op that is given indices otherwise waits for its kernel, to raise an error for a bad one.
    Here the error comes when the block ends. No kernel follows a bad index either way.
    """
    if _unchecked.get() is not None:
        yield
        return
    devices: set[torch.device] = set()
    token = _unchecked.set(devices)
    try:
        yield
    finally:
        _unchecked.reset(token)
        for device in devices:
            _raise_fault(device)


def _raise_fault(device: torch.device) -> None:
    with torch.cuda.device(device):
        # A capture may not wait. The fault stays on the device for the next check.
        if not torch.cuda.is_current_stream_capturing():
            _call(device, "raise_fault")


def _call(device: torch.device, function: str, *arguments: Any) -> None:
    # Freeing these once the work is queued is safe: torch reuses memory in the stream's order.
    alive: list[Tensor] = []

    def allocate(size: int) -> int:
        alive.append(torch.empty(size, dtype=torch.uint8, device=device))
        return alive[-1].data_ptr()

    with torch.cuda.device(device):
        context = (torch.cuda.current_device(), torch.cuda.current_stream().cuda_stream, allocate)
        getattr(kernels, function)(context, *convert(arguments, alive))
