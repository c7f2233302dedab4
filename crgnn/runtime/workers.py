"""The processes that share a run. With one, none of this talks to anything."""

import atexit
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")
# gloo's errors are plain RuntimeErrors.
_LOST = re.compile("by peer|Connection closed|Broken pipe|Timed out waiting|connectFullMesh")
_LONGEST_WAIT = timedelta(hours=6)  # Worker 0 fits the features alone, and writes alone.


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


def own_device(requested: str | torch.device) -> str | torch.device:
    """A GPU of its own for each worker of a machine, unless one is named."""
    local = os.environ.get("LOCAL_RANK")
    wants_one = str(requested).lower() in ("auto", "cuda") and torch.cuda.is_available()
    return f"cuda:{local}" if wants_one and local is not None else requested


@contextmanager
def joined(distributed: bool, device: torch.device) -> Iterator[Workers]:
    """In torch's default process group. It is started if there is none, and then stays."""
    if not distributed or not (dist.is_initialized() or launched_count() > 1):
        yield Workers(device)
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    try:
        if not dist.is_initialized():
            _start_group(device)
        workers = Workers(device, dist.get_rank(), dist.get_world_size())
        yield workers
        workers.any(False)  # NCCL only queues its work, and no worker may leave before it is done.
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and not _LOST.search(str(error)):
            raise
        raise ConnectionError(
            "lost contact with another worker, which may have been killed"
        ) from error


def _start_group(device: torch.device) -> None:
    store, rank, count = next(dist.rendezvous("env://"))
    # torchrun keeps its store over a restart, with the dead workers' addresses. Machines may
    # count their restarts differently.
    if os.environ.get("LOCAL_WORLD_SIZE") == str(count):
        store = dist.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(
        backend, timeout=_LONGEST_WAIT, world_size=count, rank=rank, store=store
    )
    # The first worker may hold the store, so it must not fail before all have used it.
    Workers(device, rank, count).any(False)
    if device.type == "cuda":
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
