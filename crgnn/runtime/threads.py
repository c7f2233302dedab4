"""The libraries' pools of threads: how large they are, and what a fork does to them."""

import ctypes
import os
import re
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import torch

from crgnn.runtime import cgroups

_OMP_PAUSE_SOFT = 1


def set_up() -> None:
    _keep_to_quota()
    os.register_at_fork(before=_end_openmp_threads)


def _keep_to_quota() -> None:
    """The libraries count the host's cores, and threads beyond a quota wait for each other."""
    cores = min(cgroups.cores_under_limits(), default=0)
    if cores and os.environ.keys().isdisjoint(("OMP_NUM_THREADS", "MKL_NUM_THREADS")):
        torch.set_num_threads(min(cores, torch.get_num_threads()))
        pa.set_cpu_count(min(cores, pa.cpu_count()))


def _end_openmp_threads() -> None:
    """A fork would wait for ever for GNU's, which it lacks. Both sides start new ones at need.

    Only the calling thread's team ends. Each wheel may bring its own copy of the library.
    """
    with suppress(OSError):  # Not Linux. LLVM's OpenMP minds forks itself.
        mapped = os.fsdecode(Path("/proc/self/maps").read_bytes())
        for library in set(re.findall(r" (/.*/libgomp[^/\n]*)$", mapped, re.MULTILINE)):
            with suppress(OSError, AttributeError):  # Before GCC 9, it has no such function.
                ctypes.CDLL(library, os.RTLD_NOLOAD).omp_pause_resource_all(_OMP_PAUSE_SOFT)
