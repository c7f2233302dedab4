"""Launching the CPU kernels: the choice of instruction set, and torch's threads."""

import ctypes
import functools
import os
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from crgnn.ops._arguments import convert
from crgnn.ops._extension import _C

SUPPORTED_SETS = [name for name in ("avx512", "avx2", "portable") if hasattr(_C, name)]


@functools.cache
def instruction_set() -> str:
    """Names the CPU kernels in use: the widest that this CPU runs, or those of `CRGNN_ISA`.

    Returns:
        "avx512", "avx2" or "portable".

    Raises:
        ValueError: if `CRGNN_ISA` names a set that this CPU does not run.
    """
    name = os.environ.get("CRGNN_ISA", "").lower() or SUPPORTED_SETS[0]
    if name not in SUPPORTED_SETS:
        raise ValueError(f"CRGNN_ISA is {name!r}, but this CPU runs {', '.join(SUPPORTED_SETS)}")
    return name


def launch(device: torch.device, kernel: str, arguments: tuple[Any, ...], check: bool) -> None:
    """A CPU kernel always checks its indices."""
    alive: list[Tensor] = []
    getattr(getattr(_C, instruction_set()), kernel)(*convert(arguments, alive))


def _share_torch_threads() -> None:
    name = "libtorch_cpu.dylib" if sys.platform == "darwin" else "libtorch_cpu.so"
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / name))
    functions = (library.torch_parallel_for, library.torch_get_num_threads)
    _C.use_thread_pool(*(ctypes.cast(function, ctypes.c_void_p).value for function in functions))


_share_torch_threads()
