"""The processes that share a run. With one, none of this talks to anything."""

import atexit
import json
import math
import os
import re
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from ipaddress import ip_address
from typing import Any, TypeVar, cast

import numpy as np
import psutil
import torch
import torch.distributed as dist
from torch import Tensor

from crgnn.runtime.devices import cpu_instead

T = TypeVar("T")
# gloo's errors are plain RuntimeErrors.
_LOST = re.compile("by peer|Connection closed|Broken pipe|Timed out waiting|connectFullMesh")
_LONGEST_WAIT = 6 * 3600  # Seconds. Worker 0 fits the features alone, and writes alone.
_TIMEOUT_SECONDS = 120  # At the start, and where all work in step.
# NCCL aborts the process when its own time runs out, so crgnn's limits must come first.
_LIMIT_OF_TORCH = timedelta(days=7)
_SECONDS_TO_LEAVE, _SECONDS_BETWEEN_LOOKS = 60, 0.01
_CPU = torch.device("cpu")

_finished = True  # Whether this worker came to the end of the last work that it shared.


@dataclass(frozen=True)
class Workers:
    """Every worker must make the same calls in the same order."""

    device: torch.device
    rank: int = 0
    count: int = 1
    patience: float = _LONGEST_WAIT  # Seconds, in each collective of torch's default group.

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
        self.awaited(partial(dist.broadcast_object_list, outcome, src=0, device=self.device))
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def each(self, work: Callable[[], T]) -> T:
        """Every worker does it, and if one is refused, all get the first one's error."""
        try:
            result = work()
        except (OSError, ValueError) as error:
            self.of_each(error)
            raise
        if first := next(filter(None, self.of_each(cast(Exception | None, None))), None):
            raise first
        return result

    def of_each(self, value: T) -> list[T]:
        values = [value] * self.count
        if self.count > 1:
            self.awaited(partial(dist.all_gather_object, values, value))
        return values

    def sum(self, values: Tensor) -> Tensor:
        if self.count > 1:
            values = values.to(self.device, copy=True)
            self.finish(dist.all_reduce(values, async_op=True))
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
        self.finish(dist.all_to_all_single(target, source, *sizes, async_op=True))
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
            self.finish(dist.broadcast(on_device, owner, async_op=True))
            if self.rank != owner:
                values.copy_(on_device)

    def summing_gradients(self, module: torch.nn.Module) -> torch.nn.Module:
        if self.count == 1:
            return module
        wrapped = torch.nn.parallel.DistributedDataParallel(module)
        wrapped.register_comm_hook(self, _sum_each_gradient)
        return wrapped

    def finish(self, *collectives: Any) -> None:
        """Waits for some that have begun."""
        if self.device.type == "cuda":  # There, `wait` only makes the stream wait.
            for collective in collectives:
                collective.wait()
            self.awaited(torch.cuda.current_stream(self.device).synchronize)
        else:
            self.awaited(lambda: [collective.wait() for collective in collectives])

    def awaited(self, call: Callable[[], T]) -> T:
        """Calls it in another thread. Inside torch, this one would heed no signal and no clock."""
        outcome: Future[T] = Future()

        def run(_kept: object) -> None:
            """It keeps the group, whose end at Python's exit would wait for an abandoned call."""
            try:
                if self.device.index is not None:  # Each thread has its own current card.
                    torch.cuda.set_device(self.device)
                outcome.set_result(call())
            except BaseException as error:
                outcome.set_exception(error)

        (thread := threading.Thread(target=run, args=[dist.group.WORLD], daemon=True)).start()
        thread.join(self.patience)
        if not outcome.done():
            raise dist.DistError(f"Timed out waiting {self.patience:.0f} seconds")
        return outcome.result()


def _sum_each_gradient(workers: Any, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """An all-reduce adds in an order that follows a value's place, and DDP's buckets change after
    its first step. A resumed run would then round otherwise than one that went on.
    """
    workers.finish(*(dist.all_reduce(own, async_op=True) for own in bucket.gradients()))
    summed = torch.futures.Future[Tensor]()
    summed.set_result(bucket.buffer())
    return summed


def timeout_seconds() -> float:
    text = os.environ.get("CRGNN_TIMEOUT") or str(_TIMEOUT_SECONDS)
    if not text.isdecimal() or not int(text):
        raise ValueError(f"CRGNN_TIMEOUT must be a whole number of seconds, not {text!r}")
    return int(text)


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
        workers = _join(device, automatic, timeout_seconds() if in_step else _LONGEST_WAIT)
        yield workers
        workers.any(False)  # No worker may leave before all are done.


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
        # gloo starts with a place in its source, and ends with advice of its own.
        cause, advice = re.sub(r"(?s)^\[/.*?\] |(\n|\. This ).*", "", str(error)), "see its log"
        if "timed out" in cause.lower() or not _LOST.search(cause):
            advice += (
                " and check the network, or if it is only slow, "
                f"raise CRGNN_TIMEOUT from {timeout_seconds()} seconds"
            )
        raise ConnectionError(f"lost contact with another worker ({cause}): {advice}") from error


def _join(device: torch.device, automatic: bool, patience: float) -> Workers:
    if is_new := not dist.is_initialized():
        # Each has read its input by now, which may take another as long again.
        arrival = timeout_seconds() + time.time() - psutil.Process().create_time()
        store, rank, count = Workers(_CPU, patience=timeout_seconds()).awaited(_meeting_place)
    else:
        group: Any = dist.group.WORLD
        arrival, store, rank, count = patience, group.get_group_store(), group.rank(), group.size()
    address = _address_towards(os.environ["MASTER_ADDR"]) if is_new else ""
    kinds, addresses = zip(*_meet([device.type, address], store, rank, count, arrival), strict=True)
    on_cpu = [other for other, kind in enumerate(kinds) if kind == "cpu"]
    if on_cpu and device.type == "cuda":
        if not automatic:
            raise ValueError(f"cannot use {device}: worker {on_cpu[0]} is on the CPU")
        device = cpu_instead(f"worker {on_cpu[0]} is on the CPU, and all must be alike")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if is_new:
        _choose_interface(address, addresses)
        _start_group(Workers(device, rank, count, timeout_seconds()), store)
    elif on_cpu and "cpu:" not in (backends := dist.get_backend_config()):
        raise ValueError(f"worker {on_cpu[0]} is on the CPU, and the process group is {backends}")
    return Workers(device, rank, count, patience)


def _meeting_place() -> tuple[dist.Store, int, int]:
    """With this worker's rank and their number."""
    store, rank, count = next(dist.rendezvous("env://", timeout=_LIMIT_OF_TORCH))
    # torchrun keeps its store over a restart, with the dead workers' addresses. Machines may
    # count their restarts differently.
    if os.environ.get("LOCAL_WORLD_SIZE") == str(count):
        store = dist.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
    return store, rank, count


def _meet(news: list[str], store: dist.Store, rank: int, count: int, seconds: float) -> list[Any]:
    """Every worker's news. Through the store, since they decide how a group can be started."""
    awaited = Workers(_CPU, patience=timeout_seconds()).awaited
    turn = awaited(partial(store.add, f"crgnn/turns/{rank}", 1))
    keys = [f"crgnn/news/{turn}/{other}" for other in range(count)]
    store.set(keys[rank], json.dumps(news))
    deadline = time.monotonic() + seconds
    while not awaited(partial(store.check, keys)):
        if time.monotonic() > deadline:
            late = next((at for at, key in enumerate(keys) if not store.check([key])), rank)
            raise ConnectionError(
                f"lost contact with worker {late}, which did not arrive in time: "
                "see its log, or if it is only slow, raise CRGNN_TIMEOUT"
            )
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    return [json.loads(store.get(key)) for key in keys]


def _choose_interface(own: str, addresses: Iterable[str]) -> None:
    """gloo would listen where the host's name resolves, which on Debian is loopback.

    The first machine may reach even itself through loopback, so it looks towards another.
    """
    outside = [other for other in addresses if other and not ip_address(other).is_loopback]
    if outside and own not in outside:
        own = _address_towards(outside[0])
    for name, found in psutil.net_if_addrs().items():
        if own and any(own == each.address for each in found):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)


def _address_towards(host: str) -> str:
    """This machine's, on the route there, or "" if there is none. Nothing is sent."""
    for family in (socket.AF_INET, socket.AF_INET6):
        with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((host, 1))
            return str(probe.getsockname()[0])
    return ""


def _start_group(workers: Workers, store: dist.Store) -> None:
    backend = "nccl" if workers.device.type == "cuda" else "gloo"
    place: Any = {"world_size": workers.count, "rank": workers.rank, "store": store}
    atexit.register(_leave, backend)
    with _printing_to_standard_error():
        workers.awaited(partial(dist.init_process_group, backend, timeout=_LIMIT_OF_TORCH, **place))
    # NCCL connects only now. And the first worker may hold the store, so it must not fail before
    # all have used it.
    workers.awaited(partial(workers.any, False))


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


def _leave(backend: str) -> None:
    """NCCL's orderly end waits for every worker, and after an error the others wait for this one.

    The launcher stops them once this one is gone. torch aborts a group that was not destroyed,
    and even that may wait, so an alarm then ends the process.
    """
    if not _finished or hasattr(sys, "last_value"):  # Python sets it for an uncaught exception.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS_TO_LEAVE)
    elif backend == "nccl" and dist.is_initialized():
        dist.destroy_process_group()
