"""Output memory for the ops.

The system allocator returns a large block to the operating system when it is freed, and the page
faults of touching a new one cost more than most kernels. Inside `reuse_buffers`, a block waits for
the next output of its size instead.
"""

import math
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

_SMALLEST_POOLED_BYTES = 1 << 18
_ALIGNMENT = 64


class _Pool:
    def __init__(self) -> None:
        self.idle: defaultdict[int, list[np.ndarray]] = defaultdict(list)

    def take(self, size: int) -> np.ndarray:
        """Bytes that come back to the pool when nothing refers to them any more."""
        # Eight sizes to each power of two, so that batches of similar sizes share blocks.
        step = 1 << (size.bit_length() - 4)
        capacity = -(-size // step) * step + _ALIGNMENT
        idle = self.idle[capacity]
        # NumPy asks Linux for huge pages, which also spares the gathers most TLB misses.
        block = idle.pop() if idle else np.empty(capacity, np.uint8)
        start = -block.ctypes.data % _ALIGNMENT
        lease = block[start : start + size]
        weakref.finalize(lease, _give_back, weakref.ref(self), block)
        return lease


def _give_back(pool_ref: "weakref.ref[_Pool]", block: np.ndarray) -> None:
    if pool := pool_ref():
        pool.idle[block.size].append(block)


_pool: ContextVar[_Pool | None] = ContextVar("pool", default=None)


@contextmanager
def reuse_buffers() -> Iterator[None]:
    """Lets the ops recycle the memory of their dead outputs. Put it around a training loop.

    Memory is reused only after the last tensor that shares it is gone, so results stay valid,
    inside the block and after it. Idle memory is freed when the block ends.
    """
    token = _pool.set(_pool.get() or _Pool())
    try:
        yield
    finally:
        _pool.reset(token)


def empty(like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    """An uninitialised contiguous tensor on like's device, by default of like's type."""
    dtype = dtype or like.dtype
    pool = _pool.get()
    # The type test leaves out the fake tensors that torch.compile traces with.
    if pool and like.is_cpu and type(like) in (Tensor, torch.nn.Parameter):
        size = math.prod(shape) * dtype.itemsize
        if size >= _SMALLEST_POOLED_BYTES:
            # resize_ sets the shape without making a view, which autograd would restrict.
            return torch.frombuffer(pool.take(size), dtype=dtype).resize_(shape)
    return like.new_empty(shape, dtype=dtype)
