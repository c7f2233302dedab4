"""A run on a graph that is larger than memory: its matrices go to files when memory is short."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

from crgnn.ops import buffers
from crgnn.runtime import memory, scratch
from crgnn.runtime.workers import Workers

_SMALLEST_WINDOW, _FOR_TEMPORARIES = 1 << 25, 1 << 28  # Bytes.
_MATRICES = 16  # That a run keeps at once, at most.

_active = ContextVar("active", default=False)


@contextmanager
def within_memory(workers: Workers) -> Iterator[None]:
    """Where a matrix lies changes no bit of it, so this may follow the free memory."""
    token = _active.set(True)
    try:
        with (
            scratch.sparing_memory(_MATRICES * workers.count),
            buffers.reuse_buffers(allocate=_room_for_work),
        ):
            yield
    finally:
        _active.reset(token)


def resting(rows: int, columns: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """An uninitialised matrix on the host that is seldom read, and so makes way for others."""
    size = rows * columns * dtype.itemsize
    if not _active.get() or not scratch.is_large(size):
        return torch.empty((rows, columns), dtype=dtype, device="cpu")
    return torch.frombuffer(_in_a_file(size), dtype=dtype).view(rows, columns)


def window_bytes(workers: Workers) -> int:
    """How much of a matrix every worker can keep in memory to gather rows from. A power of two."""
    size = max(_SMALLEST_WINDOW, _free_for_one() // 3)
    return min(workers.of_each(1 << (size.bit_length() - 1)))


def _room_for_work(size: int) -> np.ndarray:
    """In memory, if that leaves room for a window as large."""
    return buffers.aligned(size) if 2 * size <= _free_for_one() else _in_a_file(size)


def _in_a_file(size: int) -> np.ndarray:
    return scratch.in_a_file(size, 1, np.uint8)


def _free_for_one() -> int:
    return memory.available_bytes() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - _FOR_TEMPORARIES
