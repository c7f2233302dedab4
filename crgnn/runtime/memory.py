"""Refusing a job that cannot fit, before it starts."""

from pathlib import Path

import psutil

# A container's limit and its statistics, under cgroups 2 and 1. psutil sees the host's memory.
_CGROUPS = (
    ("/sys/fs/cgroup", "memory.max", "anon"),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
)
ALWAYS_FITS = 1 << 24


def available_bytes() -> int:
    room = [psutil.virtual_memory().available]
    for folder, limit, used in _CGROUPS:
        try:
            statistics = dict(map(str.split, Path(folder, "memory.stat").read_text().splitlines()))
            room.append(int(Path(folder, limit).read_text()) - int(statistics[used]))
        except (OSError, ValueError, KeyError):  # No such group, or a limit of "max".
            continue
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
