"""Refusing a job that cannot fit, before it starts."""

import psutil

from crgnn.runtime import cgroups

ALWAYS_FITS = 1 << 24


def available_bytes() -> int:
    # psutil sees the whole host, whatever limits this process.
    room = [psutil.virtual_memory().available, *cgroups.free_under_limits()]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        addresses, _ = process.rlimit(psutil.RLIMIT_AS)
        if addresses != psutil.RLIM_INFINITY:
            room.append(addresses - process.memory_info().vms)
    return max(0, min(room))


def require_memory(
    job: str, needed: float, advice: str = "", free: int | None = None, budget: int | None = None
) -> None:
    """Raises MemoryError unless `needed` bytes are `free` (on the host) and within `budget`."""
    if needed < ALWAYS_FITS:
        return
    free = available_bytes() if free is None else free
    if needed > (free := free if budget is None else max(0, min(free, budget))):
        sizes = f"about {needed / 1e9:,.2f} GB of memory, and {free / 1e9:,.2f} GB is free"
        raise MemoryError(f"{job} needs {sizes}" + (f": {advice}" if advice else ""))
