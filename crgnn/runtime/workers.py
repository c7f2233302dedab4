"""The processes that share a run. With one, none of this talks to anything."""

import atexit
import functools
import math
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from crgnn.runtime.devices import cpu_instead

T = TypeVar("T")
# gloo's errors are plain RuntimeErrors.
_LOST = re.compile("by peer|Connection closed|Broken pipe|Timed out waiting|connectFullMesh")
_LONGEST_WAIT = timedelta(hours=6)  # Worker 0 fits the features alone, and writes alone.
_TIMEOUT_SECONDS = 120  # Where all work in step.
_SECONDS_TO_LEAVE, _SECONDS_BETWEEN_LOOKS = 60, 0.01

_finished = True  # Whether this worker came to the end of the last work that it shared.


@dataclass(frozen=True)
class Workers:
    """Every worker must make the same calls in the same order."""

    device: torch.device
    rank: int = 0
    count: int = 1
    group: Any = None  # torch's default one.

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
        dist.broadcast_object_list(outcome, src=0, group=self.group, device=self.device)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def each(self, work: Callable[[], object]) -> None:
        """Every worker does it, and if one is refused, all get the first one's error."""
        error = None
        try:
            work()
        except (OSError, ValueError) as found:
            error = found
        if first := next(filter(None, self.of_each(error)), None):
            raise error or first

    def of_each(self, value: T) -> list[T]:
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def sum(self, values: Tensor) -> Tensor:
        if self.count > 1:
            values = values.to(self.device, copy=True)
            dist.all_reduce(values, group=self.group)
        return values

    def exchange(self, x: Tensor, sent: np.ndarray, received: np.ndarray, out: Tensor) -> Tensor:
        """x has `sent` rows for each worker in turn, and `out` gets `received` rows from each."""
        room = out if out.device == self.device else torch.empty_like(out, device=self.device)
        # As bytes, since gloo and NCCL each lack some types.
        size = math.prod(x.shape[1:]) * x.dtype.itemsize
        target, source = (
            t.as_strided([t.numel()], [1]).view(torch.uint8)
            for t in (room, x.to(self.device).contiguous())
        )
        sizes = (size * received).tolist(), (size * sent).tolist()
        dist.all_to_all_single(target, source, *sizes, self.group)
        return out if room is out else out.copy_(room)

    def any(self, flag: bool) -> bool:
        return flag if self.count == 1 else bool(self.sum(torch.tensor(int(flag))))

    def check_same(self, value: object, complaint: str) -> None:
        if self.any(self.from_first(lambda: value) != value):
            raise ValueError(complaint)

    def broadcast(self, values: Tensor, owner: int) -> None:
        """Overwrites everyone's values with the owner's."""
        if self.count > 1:
            on_device = values.to(self.device)
            dist.broadcast(on_device, owner, self.group)
            if self.rank != owner:
                values.copy_(on_device)

    def summing_gradients(self, module: torch.nn.Module) -> torch.nn.Module:
        if self.count == 1:
            return module
        wrapped = torch.nn.parallel.DistributedDataParallel(module, process_group=self.group)
        wrapped.register_comm_hook(self.group, _sum_each_gradient)
        return wrapped


def _sum_each_gradient(group: Any, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """An all-reduce adds in an order that follows a value's place, and DDP's buckets change after
    its first step. A resumed run would then round otherwise than one that went on.
    """
    for work in [dist.all_reduce(own, group=group, async_op=True) for own in bucket.gradients()]:
        work.wait()
    summed = torch.futures.Future[Tensor]()
    summed.set_result(bucket.buffer())
    return summed


def timeout_seconds() -> float:
    text = os.environ.get("CRGNN_TIMEOUT") or str(_TIMEOUT_SECONDS)
    if not text.isdecimal() or not int(text):
        raise ValueError(f"CRGNN_TIMEOUT must be a whole number of seconds, not {text!r}")
    return int(text)


@functools.cache
def _timed_group(world: dist.ProcessGroup, wait: timedelta) -> Any:
    """One for each default group, which a script may have started anew."""
    with _printing_to_standard_error():
        return dist.new_group(timeout=wait)


def launched_count() -> int:
    """How many workers torchrun, or a launcher like it, has started."""
    return int(os.environ.get("WORLD_SIZE", 1))


def own_gpu() -> torch.device | None:
    """Each worker of a machine has one, if there are any."""
    local = os.environ.get("LOCAL_RANK")
    return torch.device(f"cuda:{local}") if local and torch.cuda.is_available() else None


@contextmanager
def joined(
    distributed: bool, device: torch.device, automatic: bool = False, in_step: bool = False
) -> Iterator[Workers]:
    """In torch's default process group. It is started if there is none, and then stays.

    If one worker is on the CPU, so are all whose choice of a device was `automatic`. Where they
    work `in_step`, none waits long for another, so a long silence means a lost worker.
    """
    if not distributed or not (dist.is_initialized() or launched_count() > 1):
        yield Workers(device)
        return
    with in_contact():
        wait = timedelta(seconds=timeout_seconds()) if in_step else _LONGEST_WAIT
        workers = _join(device, automatic, wait)
        if in_step:
            workers = replace(workers, group=_timed_group(dist.group.WORLD, wait))
        yield workers
        workers.any(False)  # NCCL only queues its work, and no worker may leave before it is done.


@contextmanager
def in_contact() -> Iterator[None]:
    """Around work that the workers share. A failed collective becomes a ConnectionError."""
    global _finished
    try:
        yield
        _finished = True
    except BaseException as error:
        _finished = False
        lost = isinstance(error, RuntimeError) and _LOST.search(str(error))
        if not lost and not isinstance(error, dist.DistError):
            raise
        cause = "which may have been killed"
        if "Timed out" in str(error):
            cause = (
                "which was silent for too long: check the network, or if it is only slow, "
                f"raise CRGNN_TIMEOUT from {timeout_seconds()} seconds"
            )
        raise ConnectionError(f"lost contact with another worker, {cause}") from error


def _join(device: torch.device, automatic: bool, wait: timedelta) -> Workers:
    store, rank, count = _meeting_place(wait)
    on_cpu = _ranks_that(device.type == "cpu", store, rank, count, wait)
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


def _meeting_place(wait: timedelta) -> tuple[dist.Store, int, int]:
    """With this worker's rank and their number."""
    if (group := dist.group.WORLD) is not None:
        return group.get_group_store(), group.rank(), group.size()
    store, rank, count = next(dist.rendezvous("env://", timeout=min(wait, dist.default_pg_timeout)))
    # torchrun keeps its store over a restart, with the dead workers' addresses. Machines may
    # count their restarts differently.
    if os.environ.get("LOCAL_WORLD_SIZE") == str(count):
        store = dist.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
    return store, rank, count


def _ranks_that(flag: bool, store: dist.Store, rank: int, count: int, wait: timedelta) -> list[int]:
    """Through the store, since the answer decides which kind of group can be started."""
    turn = store.add(f"crgnn/turns/{rank}", 1)
    keys = [f"crgnn/flags/{turn}/{other}" for other in range(count)]
    store.set(keys[rank], str(int(flag)))
    deadline = time.monotonic() + wait.total_seconds()
    while not store.check(keys):  # Inside store.wait, Python would not handle torchrun's SIGTERM.
        if time.monotonic() > deadline:
            late = next((at for at, key in enumerate(keys) if not store.check([key])), rank)
            raise ConnectionError(
                f"lost contact with worker {late}, which did not arrive in time: "
                "see its log, or if it is only slow, raise CRGNN_TIMEOUT"
            )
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
    if _finished and not hasattr(sys, "last_value"):  # Python sets it for an uncaught exception.
        dist.destroy_process_group()
    else:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS_TO_LEAVE)
