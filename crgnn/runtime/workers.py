"""The processes that share a run. With one, none of this talks to anything."""

import atexit
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from crgnn.runtime.devices import cpu_instead

T = TypeVar("T")
# gloo's errors are plain RuntimeErrors.
_LOST = re.compile("by peer|Connection closed|Broken pipe|Timed out waiting|connectFullMesh")
_LONGEST_WAIT = timedelta(hours=6)  # Worker 0 fits the features alone, and writes alone.
_SECONDS_TO_LEAVE, _SECONDS_BETWEEN_LOOKS = 60, 0.01

_in_step = True  # Whether this worker came to the end of the last work that it shared.


@dataclass(frozen=True)
class Workers:
    """Every worker must make the same calls in the same order."""

    device: torch.device
    rank: int = 0
    count: int = 1

    def from_first(self, make: Callable[[], T]) -> T:
        """Worker 0 calls `make`, and all get its result or its error."""
        if self.count == 1:
            return make()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = make()
            except Exception as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, src=0, device=self.device)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def sum(self, values: Tensor) -> Tensor:
        if self.count > 1:
            values = values.to(self.device, copy=True)
            dist.all_reduce(values)
        return values

    def any(self, flag: bool) -> bool:
        return flag if self.count == 1 else bool(self.sum(torch.tensor(int(flag))))

    def check_same(self, value: object, complaint: str) -> None:
        if self.any(self.from_first(lambda: value) != value):
            raise ValueError(complaint)

    def share(self, values: Tensor, owner: int) -> None:
        """Overwrites everyone's values with the owner's."""
        if self.count > 1:
            on_device = values.to(self.device)
            dist.broadcast(on_device, owner)
            if self.rank != owner:
                values.copy_(on_device)

    def summing_gradients(self, module: torch.nn.Module) -> torch.nn.Module:
        if self.count == 1:
            return module
        wrapped = torch.nn.parallel.DistributedDataParallel(module)
        wrapped.register_comm_hook(self.count, _sum_in_order)
        return wrapped


def _sum_in_order(count: int, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """An all-reduce adds in an order that follows DDP's buckets, which change after its first step.

    A resumed run would then round otherwise than one that went on.
    """
    parts = [torch.empty_like(bucket.buffer()) for _ in range(count)]

    def add(gathered: torch.futures.Future[Any]) -> Tensor:
        gathered.value()  # Raises if a worker is gone.
        return sum(parts[1:], parts[0])

    return dist.all_gather(parts, bucket.buffer(), async_op=True).get_future().then(add)


def launched_count() -> int:
    """How many workers torchrun, or a launcher like it, has started."""
    return int(os.environ.get("WORLD_SIZE", 1))


def own_gpu() -> torch.device | None:
    """Each worker of a machine has one, if there are any."""
    local = os.environ.get("LOCAL_RANK")
    return torch.device(f"cuda:{local}") if local and torch.cuda.is_available() else None


@contextmanager
def joined(distributed: bool, device: torch.device, automatic: bool = False) -> Iterator[Workers]:
    """In torch's default process group. It is started if there is none, and then stays.

    If one worker is on the CPU, so are all whose choice of a device was `automatic`.
    """
    global _in_step
    if not distributed or not (dist.is_initialized() or launched_count() > 1):
        yield Workers(device)
        return
    try:
        workers = _join(device, automatic)
        yield workers
        workers.any(False)  # NCCL only queues its work, and no worker may leave before it is done.
        _in_step = True
    except BaseException as error:
        _in_step = False
        lost = isinstance(error, RuntimeError) and _LOST.search(str(error))
        if not lost and not isinstance(error, dist.DistError):
            raise
        raise ConnectionError(
            "lost contact with another worker, which may have been killed"
        ) from error


def _join(device: torch.device, automatic: bool) -> Workers:
    store, rank, count = _meeting_place()
    on_cpu = _ranks_that(device.type == "cpu", store, rank, count)
    if on_cpu and device.type == "cuda":
        if not automatic:
            raise ValueError(f"cannot use {device}: worker {on_cpu[0]} is on the CPU")
        device = cpu_instead(f"worker {on_cpu[0]} is on the CPU, and all must be alike")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    workers = Workers(device, rank, count)
    if not dist.is_initialized():
        _start_group(workers, store)
    elif on_cpu and "cpu:" not in (backends := dist.get_backend_config()):
        raise ValueError(f"worker {on_cpu[0]} is on the CPU, and the process group is {backends}")
    return workers


def _meeting_place() -> tuple[dist.Store, int, int]:
    """With this worker's rank and their number."""
    if (group := dist.group.WORLD) is not None:
        return group.get_group_store(), group.rank(), group.size()
    store, rank, count = next(dist.rendezvous("env://"))
    # torchrun keeps its store over a restart, with the dead workers' addresses. Machines may
    # count their restarts differently.
    if os.environ.get("LOCAL_WORLD_SIZE") == str(count):
        store = dist.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
    return store, rank, count


def _ranks_that(flag: bool, store: dist.Store, rank: int, count: int) -> list[int]:
    """Through the store, since the answer decides which kind of group can be started."""
    turn = store.add(f"crgnn/turns/{rank}", 1)
    keys = [f"crgnn/flags/{turn}/{other}" for other in range(count)]
    store.set(keys[rank], str(int(flag)))
    deadline = time.monotonic() + _LONGEST_WAIT.total_seconds()
    while not store.check(keys):  # Inside store.wait, Python would not handle torchrun's SIGTERM.
        if time.monotonic() > deadline:
            raise dist.DistStoreError("a worker did not arrive")
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    return [other for other, key in enumerate(keys) if int(store.get(key))]


def _start_group(workers: Workers, store: dist.Store) -> None:
    backend = "nccl" if workers.device.type == "cuda" else "gloo"
    with _printing_to_standard_error():
        dist.init_process_group(
            backend, timeout=_LONGEST_WAIT, world_size=workers.count, rank=workers.rank, store=store
        )
    if backend == "nccl":
        atexit.register(_leave_nccl)
    # The first worker may hold the store, so it must not fail before all have used it.
    workers.any(False)


@contextmanager
def _printing_to_standard_error() -> Iterator[None]:
    """torch 2.10's gloo announces its peers on standard output, where a command's JSON goes."""
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(output, 1)
        os.close(output)


def _leave_nccl() -> None:
    """NCCL's orderly end waits for every worker, and after an error the others wait for this one.

    The launcher stops them once this one is gone. torch aborts a group that was not destroyed,
    and even that may wait, so an alarm then ends the process.
    """
    if not dist.is_initialized():
        return
    if _in_step and not hasattr(sys, "last_value"):  # Python sets it for an uncaught exception.
        dist.destroy_process_group()
    else:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS_TO_LEAVE)
