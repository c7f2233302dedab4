"""Output memory for the ops.

The system allocator returns a large block to the operating system when it is freed, and the page
faults of touching a new one cost more than most kernels. Inside `reuse_buffers`, a block waits for
the next output of its size instead. Outside it, a large block comes in huge pages, which take far
fewer faults.
"""

import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from crgnn.ops.scope import Allocator, current_scope, scope_with

_SMALLEST_POOLED_BYTES = 1 << 18
_SMALLEST_LARGE_BYTES = 1 << 25
_ALIGNMENT = 64
# Times the most that was in use at once: outputs of varying sizes leave blocks idle.
_MOST_HELD = 2


class _Lease(weakref.ref):
    """Refers to the bytes that are lent out. `weakref.finalize` would cost several microseconds."""

    __slots__ = ("block", "pool")
    block: np.ndarray
    pool: "weakref.ref[_Pool]"

    def end(self) -> None:
        if pool := self.pool():
            del pool.leases[id(self)]
            pool.idle.append(self.block)


class _Pool:
    def __init__(self) -> None:
        self.idle: list[np.ndarray] = []  # The longest idle first.
        self.leases: dict[int, _Lease] = {}
        self._held_bytes = self._peak_bytes = 0

    def take(self, size: int) -> np.ndarray:
        """Bytes that come back to the pool when nothing refers to them any more."""
        # Eight sizes to each power of two, so that batches of similar sizes share blocks.
        step = 1 << (size.bit_length() - 4)
        block = self._block(-(-size // step) * step)
        lease = _Lease(lent := block[:size], _Lease.end)
        lease.block, lease.pool, self.leases[id(lease)] = block, weakref.ref(self), lease
        return lent

    def _block(self, capacity: int) -> np.ndarray:
        for at in reversed(range(len(self.idle))):
            if self.idle[at].size == capacity:
                return self.idle.pop(at)
        self._held_bytes += capacity
        in_use = self._held_bytes - sum(block.size for block in self.idle)
        self._peak_bytes = max(self._peak_bytes, in_use)
        while self._held_bytes > _MOST_HELD * self._peak_bytes:
            self._held_bytes -= self.idle.pop(0).size
        return aligned(capacity)


def aligned(size: int) -> np.ndarray:
    """New bytes. NumPy asks Linux for huge pages, which spares the gathers most TLB misses."""
    block = np.empty(size + _ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % _ALIGNMENT :][:size]


@contextmanager
def reuse_buffers(allocate: Allocator | None = None) -> Iterator[None]:
    """Lets the ops recycle the memory of their dead outputs. Put it around a training loop.

    Memory is reused only after the last tensor that shares it is gone, so results stay valid,
    inside the block and after it. It holds at most twice what the outputs needed at once, and
    frees idle memory when the block ends. The block applies to the calling thread alone.

    Args:
        allocate: takes a number of bytes and returns a uint8 array of that size, such as a mapped
            file. Outputs of 32 MB or more then come from it and are not recycled, in inner blocks
            too.
    """
    outer = current_scope()
    with scope_with(pooled=outer.pooled or _Pool().take, large=allocate or outer.large):
        yield


def empty(like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    """An uninitialised contiguous tensor on like's device, by default of like's type."""
    dtype, (pooled, large, _) = dtype or like.dtype, current_scope()
    # The type test leaves out the fake tensors that torch.compile traces with.
    if like.is_cpu and type(like) in (Tensor, torch.nn.Parameter):
        size = math.prod(shape) * dtype.itemsize
        take = pooled if size < _SMALLEST_LARGE_BYTES else large or pooled or aligned
        if take and size >= _SMALLEST_POOLED_BYTES:
            # resize_ sets the shape without making a view, which autograd would restrict.
            return torch.frombuffer(take(size), dtype=dtype).resize_(shape)
    return like.new_empty(shape, dtype=dtype)
