"""Stand-ins for torch.cuda, NCCL and crgnn's CUDA module, and the context that installs them."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from benchmarks.pretended.card import Card, CardGenerator, PlacementError, is_on_card
from benchmarks.pretended.dispatch import OpMode
from benchmarks.pretended.functions import FunctionMode, unseen
from benchmarks.pretended.ledger import CARD, OVERHEAD
from crgnn.ops import _cpu, _native, cuda
from crgnn.ops._extension import _C
from crgnn.runtime import devices

_NAME, _CAPABILITY, _MULTIPROCESSORS = "pretended RTX 2080 Ti", (7, 5), 68
_INDEXING = ("__getitem__", "__setitem__")


@contextmanager
def pretending(capacity: int = 11 << 30) -> Iterator[Card]:
    """Inside it, and in the threads that start there, torch and crgnn find a card.

    It is that of the worker's local rank. The check on a card's first use is left out.
    """
    card = Card(capacity, int(os.environ.get("LOCAL_RANK", 0)))
    modes = _Modes(card)
    replaced = [
        (torch.cuda, _torch_cuda(card)),
        (torch.backends.cuda, {"is_built": lambda: True}),
        (torch, {"Generator": _AnyGenerator}),
        (Tensor, {name: _by_tensors(getattr(Tensor, name)) for name in _INDEXING}),
        (Tensor, {"record_stream": lambda x, stream: None}),
        (cuda, {"kernels": _Kernels(card)}),
        (devices, {"_obstacle": cuda.obstacle}),
        *_carrying(modes),
        *_nccl(card, modes.ops),
    ]
    with ExitStack() as stack:
        for owner, names in replaced:
            stack.enter_context(patch.multiple(owner, **names))
        stack.enter_context(patch.dict(_native.LAUNCHERS, cuda=partial(_launch, card)))
        stack.enter_context(modes.active())
        yield card


class _Modes:
    def __init__(self, card: Card) -> None:
        self.card, self.functions, self.ops = card, FunctionMode(card), OpMode(card, self.active)

    @contextmanager
    def active(self) -> Iterator[None]:
        """In this thread. torch takes a mode off its stack for as long as that handles a call."""
        with ExitStack() as stack:
            stack.enter_context(torch._C._EnableTorchFunction())
            if not torch._C._len_torch_function_stack():
                torch._C._push_on_torch_function_stack(self.functions)
                stack.callback(torch._C._pop_torch_function_stack)
            if not torch._C._len_torch_dispatch_stack():
                torch._C._push_on_torch_dispatch_stack(self.ops)
                stack.callback(torch._C._pop_torch_dispatch_stack, None)
            yield


def _carrying(modes: _Modes) -> list[tuple[Any, dict[str, Any]]]:
    """Takes the modes into new threads and the backward pass, and a tensor's place into pickles."""
    card, start, reduce = modes.card, threading.Thread.start, Tensor.__reduce_ex__

    def start_with_modes(thread: Any) -> None:
        def run(own: Callable[[], None] = thread.run) -> None:
            ledger = card.local.ledger
            try:
                with modes.active():
                    own()
            finally:
                ledger.switch(OVERHEAD)
                del thread.run

        thread.run = run
        start(thread)

    def reduce_with_place(x: Tensor, protocol: Any) -> Any:
        if not is_on_card(x):
            return reduce(x, protocol)
        return _arrived, (x.detach().cpu(), card.device, x.requires_grad)

    backward = modes.active()(torch.autograd._engine_run_backward)
    return [
        (threading.Thread, {"start": start_with_modes}),
        (torch.autograd, {"_engine_run_backward": backward}),
        (Tensor, {"__reduce_ex__": reduce_with_place}),
    ]


def _by_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    """Under a mode torch looks at each number of an array of indices, at the host's expense."""

    def converted(index: Any) -> Any:
        if isinstance(index, tuple):
            return tuple(map(converted, index))
        is_array = isinstance(index, np.ndarray) and index.ndim and index.dtype in (int, "i4", bool)
        return torch.from_numpy(index.copy()) if is_array else index

    return lambda x, index, *value: method(x, converted(index), *value)


def _arrived(x: Tensor, device: torch.device, requires_grad: bool) -> Tensor:
    """A pickled tensor returns to the card that it came from, even in another worker."""
    return x.to(device).requires_grad_(requires_grad)


def _nccl(card: Card, ops: OpMode) -> list[tuple[Any, dict[str, Any]]]:
    """gloo, which then takes only tensors on the card."""
    start, c10d = dist.init_process_group, dist.distributed_c10d
    of_objects = c10d._get_object_coll_device

    def start_gloo(backend: str, **options: Any) -> None:
        ops.is_nccl = backend == "nccl"
        start("gloo", **options)

    def device_of_objects(group: Any = None) -> Any:
        return card.device if ops.is_nccl else of_objects(group)

    @contextmanager
    def making_buckets() -> Iterator[None]:
        before, card.local.ambient = card.local.ambient, True
        try:
            yield
        finally:
            card.local.ambient = before

    ddp = DistributedDataParallel
    methods = {name: making_buckets()(getattr(ddp, name)) for name in ("__init__", "_pre_forward")}
    return [
        (dist, {"init_process_group": start_gloo}),
        (c10d, {"_get_object_coll_device": device_of_objects}),
        (ddp, methods),
    ]


class _OfAnyDevice(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch._C.Generator)

    def __call__(cls, device: Any = "cpu") -> Any:
        return CardGenerator() if torch.device(device).type == "cuda" else torch._C.Generator()


class _AnyGenerator(metaclass=_OfAnyDevice):
    pass


def _launch(card: Card, device: Any, kernel: str, arguments: tuple[Any, ...], check: bool) -> None:
    if any(isinstance(argument, np.ndarray) for argument in arguments):
        raise PlacementError(f"the CUDA kernel {kernel} would read an array of the host")
    cuda.launch(device, kernel, arguments, check)
    if card.local.capture is not None:  # In place of the addresses, which hold no tensor alive.
        card.local.capture.append(partial(_run_kernel, card, kernel, arguments))


def _run_kernel(card: Card, kernel: str, arguments: tuple[Any, ...]) -> None:

    card.local.ledger.charge(CARD, _cpu.launch, (None, kernel, arguments, False), {})


class _Kernels:
    """crgnn's CUDA module, with the CPU's kernels. Those raise an index's error at once."""

    def __init__(self, card: Card) -> None:
        self._card = card

    def architectures(self) -> list[int]:
        return [10 * _CAPABILITY[0] + _CAPABILITY[1]]

    def probe(self, context: Any) -> None:
        pass

    def raise_fault(self, context: Any) -> None:
        self._card.wait()

    def __getattr__(self, name: str) -> Callable[..., None]:
        kernel, card = getattr(getattr(_C, _cpu.instruction_set()), name), self._card

        def launch(context: Any, *arguments: Any) -> None:
            card.kernels[name] += 1
            card.local.ledger.launches += 1
            card.local.ledger.charge(CARD, kernel, arguments, {})

        return launch


def _torch_cuda(card: Card) -> dict[str, Any]:
    """Work is done when it is asked for, so a missing wait between streams does not show."""

    class Stream:
        cuda_stream, device = 0, card.device

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            pass

        wait_stream = wait_event = wait = record = __init__  # It serves as an event too.

        def record_event(self, event: Any = None) -> Any:
            return event or Stream()

        def synchronize(self) -> None:
            card.wait()

        def query(self) -> bool:
            return True

    def reset_peak(device: Any = None) -> None:
        card.peak = card.allocated

    def constant(value: Any) -> Callable[..., Any]:
        return lambda *args, **kwargs: value

    properties = SimpleNamespace(
        name=_NAME,
        uuid=_NAME,
        major=_CAPABILITY[0],
        minor=_CAPABILITY[1],
        total_memory=card.capacity,
        multi_processor_count=_MULTIPROCESSORS,
    )
    functions: dict[str, Callable[..., Any]] = {
        "is_available": constant(True),
        "device_count": constant(card.device.index + 1),
        "current_device": constant(card.device.index),
        "get_device_name": constant(_NAME),
        "get_device_capability": constant(_CAPABILITY),
        "get_device_properties": constant(properties),
        "is_bf16_supported": constant(False),
        **dict.fromkeys(("set_device", "empty_cache", "init"), constant(None)),
        **dict.fromkeys(("device", "stream"), constant(nullcontext())),
        **dict.fromkeys(("current_stream", "default_stream"), Stream),
        "synchronize": lambda device=None: card.wait(),
        "mem_get_info": lambda device=None: (card.capacity - card.allocated, card.capacity),
        **dict.fromkeys(("memory_allocated", "memory_reserved"), lambda _=None: card.allocated),
        **dict.fromkeys(("max_memory_allocated", "max_memory_reserved"), lambda _=None: card.peak),
        "reset_peak_memory_stats": reset_peak,
        **dict.fromkeys(("manual_seed", "manual_seed_all"), card.generator.manual_seed),
        "graph": lambda graph, **options: graph.capturing(),
        "is_current_stream_capturing": lambda: card.local.capture is not None,
    }
    # torch's compiler refuses to load if two names have one object.
    return {name: partial(function) for name, function in functions.items()} | {
        **{name: type(name, (Stream,), {}) for name in ("Stream", "Event")},
        "CUDAGraph": type("CUDAGraph", (_Graph,), {"_card": card}),
        "default_generators": (card.generator,) * (card.device.index + 1),
    }


class _Graph:
    """Repeats the captured ops and kernels, and none of the Python between them."""

    _card: Card

    def __init__(self) -> None:
        self._steps, self._is_ahead = list[Callable[[], object]](), False

    @contextmanager
    def capturing(self) -> Iterator[None]:
        self._card.wait()
        self._card.local.capture, self._is_ahead = self._steps, True
        try:
            yield
        finally:
            self._card.local.capture = None

    def replay(self) -> None:
        self._card.replays += 1
        if self._is_ahead:  # Unlike CUDA's, the capture did the work, for the first replay.
            self._is_ahead = False
            return
        ledger = self._card.local.ledger
        before = ledger.switch(OVERHEAD)
        with unseen(), torch.no_grad():
            for step in self._steps:
                step()
        ledger.switch(before)
