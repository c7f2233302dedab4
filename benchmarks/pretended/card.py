"""The pretended card: which storages lie on it, and what has been counted."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import torch
from torch import Tensor

import crgnn
from benchmarks.pretended.ledger import Ledger

PACKAGE = f"{Path(crgnn.__file__).parent}/"
_GRANULE = 512  # Bytes, to which torch's allocator rounds up.


class PlacementError(RuntimeError):
    """What CUDA would refuse."""


class PerThread(threading.local):
    def __init__(self, ledgers: list[Ledger]) -> None:
        self.ledger = Ledger()
        ledgers.append(self.ledger)
        # Inside torch every tensor is on the CPU, so the call from Python says where new ones go:
        self.ambient = False  # whether those made from no other tensor are on the card,
        self.target: bool | None = None  # and whether all are, if it named a device.
        self.capture: list[Callable[[], object]] | None = None


class Card:
    """An RTX 2080 Ti by default. The counters are keyed by the line of crgnn that is the cause."""

    def __init__(self, capacity: int = 11 << 30, index: int = 0) -> None:
        self.capacity, self.device = capacity, torch.device("cuda", index)
        self.allocated = self.peak = 0  # Bytes of tensors, without the CUDA kernels' scratch.
        self.peak_at = ""
        self.uploaded, self.downloaded = Counter[str](), Counter[str]()  # Bytes.
        self.waits = Counter[str]()
        self.unrepeatable = Counter[str]()  # Sums that CUDA makes with floating-point atomics.
        self.kernels = Counter[str]()  # Launches of crgnn's own, by name.
        self.replays = 0  # Of CUDA graphs.
        self.ledgers: list[Ledger] = []
        self.local = PerThread(self.ledgers)
        self.generator = CardGenerator()

    def place(self, x: Tensor) -> Tensor:
        """Tags x's storage, or notes that it has grown."""
        storage = storage_of(x)
        size = -(-storage.nbytes() // _GRANULE) * _GRANULE
        if (block := getattr(storage, "block", None)) is None:
            block = storage.block = _Block(self)
        # A capture keeps every tensor here, where CUDA reuses their memory as an eager step does.
        if size > block.size and self.local.capture is None:
            if self.allocated + size - block.size > self.capacity:
                raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes")
            self.allocated += size - block.size
            block.size = size
            if self.allocated > self.peak:
                self.peak, self.peak_at = self.allocated, caller()
        return x

    def wait(self) -> None:
        if self.local.capture is not None:
            raise PlacementError("operation not permitted when stream is capturing")
        self.waits[caller()] += 1

    def transfer(self, size: int, up: bool, blocking: bool = True) -> None:
        if size:
            (self.uploaded if up else self.downloaded)[caller()] += size
            if blocking:
                self.wait()


class _Block:
    """The tag. It ends with its storage."""

    def __init__(self, card: Card) -> None:
        self.card, self.size = card, 0

    def __del__(self) -> None:
        self.card.allocated -= self.size


class CardGenerator(torch.Generator):
    device: Any = torch.device("cuda")
    # By their addresses, since an op gets another Python object for the same generator.
    alive: ClassVar[WeakValueDictionary[int, "CardGenerator"]] = WeakValueDictionary()

    def __init__(self: Any) -> None:
        self.alive[self._cdata] = self


def storage_of(x: Tensor) -> Any:
    """Of a sparse tensor, that of its values."""
    with torch._C.DisableTorchFunction():
        if x.layout is torch.strided:
            return x.untyped_storage()
        with torch._C._DisableTorchDispatch():
            return (x._values() if x.is_sparse else x.detach().values()).untyped_storage()


def is_on_card(x: Tensor) -> bool:
    return hasattr(storage_of(x), "block")


def is_pinned(x: Tensor) -> bool:
    return hasattr(storage_of(x), "pinned")


def tensors_in(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from tensors_in(value)


def caller(frame: FrameType | None = None) -> str:
    """The innermost line of crgnn outside its ops, or else inside them."""
    frame, found = frame or sys._getframe(), "outside crgnn"
    while frame:
        if (file := frame.f_code.co_filename).startswith(PACKAGE):
            found = f"{file.removeprefix(PACKAGE)}:{frame.f_lineno} {frame.f_code.co_name}"
            if not found.startswith("ops/"):
                break
        frame = frame.f_back
    return found
