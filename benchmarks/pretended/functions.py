"""Above autograd: what Python sees of a tensor's device, and the calls that name a device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from benchmarks.pretended.card import (
    Card,
    PlacementError,
    is_on_card,
    is_pinned,
    storage_of,
    tensors_in,
)
from benchmarks.pretended.ledger import CARD, HOST, OVERHEAD

_CPU = torch.device("cpu")
_BASE: Any = torch._C.TensorBase
# These are most of the calls, and need nothing.
_PLAIN = {
    *(getattr(_BASE, name).__get__ for name in ("shape", "dtype", "ndim", "layout", "is_meta")),
    *(_BASE.size, _BASE.stride, _BASE.numel, _BASE.dim, _BASE.is_contiguous, _BASE.data_ptr),
    *(Tensor.__len__, torch.device, torch._C._nn._parse_to),
}


@contextmanager
def unseen() -> Iterator[None]:
    """For the pretence's own work on tensors."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


class FunctionMode(TorchFunctionMode):
    def __init__(self, card: Card) -> None:
        super().__init__()
        self._card = card
        self._special: dict[Any, Callable[..., Any]] = {
            _BASE.device.__get__: lambda _, x: card.device if is_on_card(x) else x.device,
            _BASE.is_cuda.__get__: lambda _, x: is_on_card(x),
            _BASE.is_cpu.__get__: lambda _, x: x.is_cpu and not is_on_card(x),
            _BASE.get_device: lambda _, x: card.device.index if is_on_card(x) else -1,
            _BASE.is_pinned: lambda _, x: is_pinned(x),
            _BASE.to: self._to,
            _BASE.cpu: lambda _, x: self._to(_, x, "cpu"),
            _BASE.cuda: lambda _, x, device="cuda", **how: self._to(_, x, device, **how),
            _BASE.type_as: self._to,
            _BASE.pin_memory: self._pinned,
            _BASE.tolist: self._tolist,
            Tensor.__deepcopy__: self._deepcopy,
            **dict.fromkeys((_BASE.numpy, Tensor.__array__, Tensor.__dlpack__), self._to_numpy),
            **dict.fromkeys((torch.tensor, torch.as_tensor, torch.asarray), self._from_data),
            _BASE.new_tensor: self._new_tensor,
        }

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        ledger = self._card.local.ledger
        before = ledger.switch(OVERHEAD)
        ledger.functions += 1
        try:
            if call in _PLAIN:
                return call(*args, **kwargs or {})
            if special := self._special.get(call):
                return special(call, *args, **kwargs or {})
            return self._call(call, args, kwargs or {})
        finally:
            ledger.switch(before)

    def _call(self, call: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        local, target = self._card.local, None
        if kwargs.get("device") is not None and self._is_ours(kwargs["device"]):
            target, kwargs = self._names_card(kwargs["device"]), kwargs | {"device": _CPU}
        if pinned := kwargs.get("pin_memory"):
            kwargs = kwargs | {"pin_memory": False}
        outer = local.ambient, local.target
        inputs = tensors_in((*args, *kwargs.values()))
        local.ambient, local.target = any(map(is_on_card, inputs)), target
        try:
            result = local.ledger.charge(HOST, call, args, kwargs)
        finally:
            local.ambient, local.target = outer
        return _pin(result) if pinned else result

    @staticmethod
    def _is_ours(device: Any) -> bool:
        return isinstance(device, int) or torch.device(device).type in ("cpu", "cuda")

    def _names_card(self, device: Any) -> bool:
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        if device.type == "cuda" and device.index not in (None, self._card.device.index):
            raise PlacementError(f"this process has {self._card.device}, and uses {device}")
        return device.type == "cuda"

    def _to(self, _: Any, x: Tensor, *args: Any, copy: bool = False, **kwargs: Any) -> Tensor:
        if args and isinstance(like := args[0], Tensor):
            args = (self._card.device if is_on_card(like) else like.device, like.dtype, *args[1:])
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        how: Any = {"dtype": dtype, "copy": copy} | ({"memory_format": layout} if layout else {})
        if device is not None and not self._is_ours(device):
            return x.to(device, **how)
        if device is None or (up := self._names_card(device)) == is_on_card(x):
            return self._call(_BASE.to, (x,), how)
        # From pageable memory the driver makes a copy first. To the host, torch pins the result.
        queued = non_blocking and (is_pinned(x) or not up)
        if dtype not in (None, x.dtype) and not non_blocking and up:  # torch converts on the host.
            x = self._call(_BASE.to, (x, dtype), {})
        moved = _Transfer.apply(x, self._card, up, not queued)
        return self._call(_BASE.to, (moved,), how | {"copy": False})

    def _from_data(self, call: Any, data: Any, *args: Any, **kwargs: Any) -> Tensor:
        device = kwargs.pop("device", None)
        if isinstance(data, Tensor):
            made = self._call(call, (data, *args), kwargs)
        else:  # Not through `_call`, which would look at each number of a list.
            pinned = kwargs.pop("pin_memory", False)
            made = self._card.local.ledger.charge(HOST, call, (data, *args), kwargs)
            made = _pin(made) if pinned else made
        if device is None:
            return made
        if made.is_leaf and made.requires_grad:
            return self._to(None, made.detach(), device).requires_grad_()
        return self._to(None, made, device)

    def _new_tensor(self, _: Any, like: Tensor, data: Any, **kwargs: Any) -> Tensor:
        own = {"dtype": like.dtype, "device": self._card.device if is_on_card(like) else _CPU}
        return self._from_data(torch.tensor, data, **own | kwargs)

    def _to_numpy(self, call: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("force"):
            x = self._to(None, x.detach(), _CPU)
        if is_on_card(x):
            raise TypeError(
                f"can't convert {self._card.device} device type tensor to numpy. "
                "Use Tensor.cpu() to copy the tensor to host memory first."
            )
        return self._call(call, (x, *args), kwargs)

    def _tolist(self, call: Any, x: Tensor) -> Any:
        if is_on_card(x):
            self._card.transfer(x.nbytes, up=False)
        with unseen():
            return self._card.local.ledger.charge(HOST, call, (x,), {})

    def _pinned(self, _: Any, x: Tensor) -> Tensor:
        if is_on_card(x) or is_pinned(x):
            return _pin(x)
        return _pin(self._call(_BASE.clone, (x,), {}))

    def _deepcopy(self, call: Any, x: Tensor, memo: Any) -> Tensor:
        with unseen():
            copy = self._card.local.ledger.charge(
                CARD if is_on_card(x) else HOST, call, (x, memo), {}
            )
        if is_on_card(x):
            for part in tensors_in([copy, copy.grad]):
                self._card.place(part)
        return copy


def _pin(x: Tensor) -> Tensor:
    if is_on_card(x):
        raise PlacementError("only dense CPU tensors can be pinned")
    storage_of(x).pinned = True
    return x


class _Transfer(torch.autograd.Function):
    """The copy stands for the bus. Its time counts for neither side, and its bytes are counted."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, card: Card, up: bool, blocking: bool) -> Tensor:
        ctx.way_back = card, not up, True
        with unseen():
            if x.layout is torch.strided and _has_gaps(x):  # torch packs it first, where it lies.
                x = card.local.ledger.charge(HOST if up else CARD, x.contiguous, (), {})
            copy = x.clone()
        card.transfer(storage_of(copy).nbytes(), up, blocking)
        return card.place(copy) if up else copy

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _Transfer.apply(grad, *ctx.way_back), None, None, None


def _has_gaps(x: Tensor) -> bool:
    return not (x.is_contiguous() or (x.ndim > 1 and x.mT.is_contiguous()))
