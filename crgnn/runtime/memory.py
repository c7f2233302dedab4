"""Refusing a job that cannot fit, before it starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import psutil

from crgnn.runtime import cgroups

ALWAYS_FITS = 1 << 24

_budget: ContextVar[int | None] = ContextVar("budget", default=None)


@contextmanager
def within(room: int) -> Iterator[None]:
    """No job may then need more than this, however much is free."""
    token = _budget.set(room)
    try:
        yield
    finally:
        _budget.reset(token)


def available_bytes() -> int:
    # psutil sees the whole host, whatever limits this process.
    room = [psutil.virtual_memory().available, *cgroups.free_under_limits()]
    if (budget := _budget.get()) is not None:
        room.append(budget)
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        addresses, _ = process.rlimit(psutil.RLIMIT_AS)
        if addresses != psutil.RLIM_INFINITY:
            room.append(addresses - process.memory_info().vms)
    return max(0, min(room))


def require_memory(job: str, needed: float, advice: str = "", available: int | None = None) -> None:
    """Raises MemoryError unless `needed` bytes are free: on the host, or of those `available`."""
    if needed < ALWAYS_FITS:
        return
    available = available_bytes() if available is None else available
    if needed > available:
        sizes = f"about {needed / 1e9:,.2f} GB of memory, and {available / 1e9:,.2f} GB is free"
        raise MemoryError(f"{job} needs {sizes}" + (f": {advice}" if advice else ""))
