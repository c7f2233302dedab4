"""Launching the CUDA kernels: the device, its current stream, scratch memory and index errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from crgnn.ops._arguments import convert
from crgnn.ops._extension import _C
from crgnn.ops._workspace import Workspace
from crgnn.ops.scope import current_scope, scope_with
from crgnn.wording import option

kernels: Any = getattr(_C, "cuda", None)
COMPILED_MODULE = Path(_C.__file__)
OLDEST_ARCHITECTURE = 75  # As in setup.py.

_REBUILD = "reinstall it with `pip install --force-reinstall --no-deps --no-cache-dir SOURCE`"
NOT_BUILT = (
    "this build of crgnn has no CUDA kernels: put nvcc on PATH, unset CRGNN_CUDA_ARCHS, and "
    + _REBUILD
)

# Words of the CUDA errors that another build would cure, unlike a busy or full card.
_BUILD_MISMATCHES = ("kernel image", "device function", "symbol", "driver version", "PTX")


def architectures() -> list[int]:
    return kernels.architectures() if kernels else []


def evident_obstacle(device: torch.device) -> str | None:
    """As `obstacle`, as far as that shows without a CUDA context."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = (device.index or 0) < count
    # First what no other build of crgnn would cure.
    if torch.version.hip:
        return "crgnn has kernels for NVIDIA's cards, and this torch is for AMD's"
    try:
        if present and (own := _architecture(device)) < OLDEST_ARCHITECTURE:
            return (
                f"this card is sm_{own}, and crgnn's kernels need sm_{OLDEST_ARCHITECTURE} "
                f"or later: choose a newer card, or {option('device', 'cpu')}"
            )
    except RuntimeError as error:  # As in the fork of a process that has used CUDA.
        return str(error)
    if kernels is None:
        return NOT_BUILT
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA: install a CUDA build of torch"
    if not present:
        return f"torch finds {count or 'no'} CUDA device{'' if count == 1 else 's'}"
    return None


def obstacle(device: torch.device) -> str | None:
    """Why the kernels cannot run on a CUDA device, if they cannot."""
    if evident := evident_obstacle(device):
        return evident
    try:
        _call(torch.empty(0, device=device).device, "probe")
    except RuntimeError as error:
        if not any(word in str(error) for word in _BUILD_MISMATCHES):
            return str(error)
        own = _architecture(device)
        return (
            f"crgnn was compiled for {architectures()} and this card is {own} ({error}): "
            f"use an nvcc no newer than the driver, set CRGNN_CUDA_ARCHS={own}, and " + _REBUILD
        )
    return None


def _architecture(device: torch.device) -> int:
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


def launch(device: torch.device, kernel: str, arguments: tuple[Any, ...], check: bool) -> None:
    if kernels is None:
        raise RuntimeError(NOT_BUILT)
    _call(device, kernel, *arguments)
    if (unchecked := current_scope().unchecked) is not None:
        unchecked.add(device)
    elif check:
        _raise_fault(device)


@contextmanager
def defer_checks() -> Iterator[None]:
    """Lets the ops run on a GPU without waiting for it. Put it around a training loop.

    An op that is given indices otherwise waits for its kernel, to raise an error for a bad one.
    Here the error comes when the block ends. No kernel follows a bad index either way.
    """
    if current_scope().unchecked is not None:
        yield
        return
    devices: set[torch.device] = set()
    try:
        with scope_with(unchecked=devices):
            yield
    finally:
        for device in devices:
            _raise_fault(device)


def _raise_fault(device: torch.device) -> None:
    with torch.cuda.device(device):
        # A capture may not wait. The fault stays on the device for the next check.
        if not torch.cuda.is_current_stream_capturing():
            _call(device, "raise_fault")


def _call(device: torch.device, function: str, *arguments: Any) -> None:
    with torch.cuda.device(device):
        stream = torch.cuda.current_stream().cuda_stream
        space = Workspace(device, stream, arguments)
        context = torch.cuda.current_device(), stream, space.allocate, space.recall, space.multiply
        getattr(kernels, function)(context, *convert(arguments, space.alive))
        # A capture only records the work, which has then filled nothing.
        if space.to_keep and not torch.cuda.is_current_stream_capturing():
            space.keep()
