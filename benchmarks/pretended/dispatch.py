"""Below autograd: every op is checked and timed, and its results lie where its inputs do."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.pretended import rules
from benchmarks.pretended.card import (
    Card,
    CardGenerator,
    PlacementError,
    is_on_card,
    is_pinned,
    storage_of,
    tensors_in,
)
from benchmarks.pretended.ledger import CARD, CARD_FLOAT64, HOST, OVERHEAD

_BELOW_MODES = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_ALLOCATING = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}


class _Traits(NamedTuple):
    name: str  # Without the mark of an op in place.
    library: str
    computes: bool
    in_place: bool
    is_random: bool


@functools.cache
def _traits(op: Any) -> _Traits:
    library, name = op._schema.name.split("::")
    converts = name in ("to", "contiguous", "reshape")  # Views only if they can be.
    idle = (op.is_view and not converts) or name in _ALLOCATING or torch.Tag.inplace_view in op.tags
    random = torch.Tag.nondeterministic_seeded in op.tags
    return _Traits(name.removesuffix("_"), library, not idle, name.endswith("_"), random)


class OpMode(TorchDispatchMode):
    def __init__(self, card: Card, with_modes: Callable[[], Any]) -> None:
        super().__init__()
        self._card, self._with_modes = card, with_modes
        self.is_nccl = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch imports its compiler.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        ledger = self._card.local.ledger
        before = ledger.switch(OVERHEAD)
        ledger.ops += 1
        try:
            if (traits := _traits(op)).library == "crgnn":  # Its body is Python of the product.
                with self._with_modes():
                    return ledger.charge(HOST, op.redispatch, (_BELOW_MODES, *args), kwargs or {})
            with torch._C.DisableTorchFunction():
                return self._run(op, traits, args, kwargs or {})
        finally:
            ledger.switch(before)

    def _run(self, op: Any, traits: _Traits, args: Any, kwargs: Any) -> Any:
        card, local = self._card, self._card.local
        inputs = list(tensors_in((*args, *kwargs.values())))
        on_host = [x for x in inputs if not is_on_card(x)]
        on_card = len(on_host) < len(inputs) if inputs else local.ambient
        if traits.library == "c10d":
            if self.is_nccl and on_host and traits.name != "barrier":
                raise PlacementError(f"No backend type associated with device type cpu: {op}")
        elif traits.name == "copy" and len(on_host) == 1:
            return self._transfer(op, *args, **kwargs)
        elif on_card and traits.name != "set":
            written = kwargs.get("out", args[0] if traits.in_place else None)
            if any(x is written for x in on_host):
                raise PlacementError(f"{op} would write from {card.device} to a tensor on the cpu")
            rules.check(card, traits.name, args, kwargs, on_host)
        if local.target is not None and traits.name != "lift_fresh":
            on_card = local.target
        if traits.is_random:
            op = self._with_generator(op, on_card, (*args, *kwargs.values()))
        if not on_card:
            return local.ledger.charge(HOST, op, args, kwargs)
        account = _account_of(inputs) if traits.computes else HOST
        local.ledger.launches += traits.computes
        result = local.ledger.charge(account, op, args, kwargs)
        foreign = [storage_of(x) for x in on_host]
        for x in tensors_in([result]):
            if not any(storage_of(x) is storage for storage in foreign):
                card.place(x)
        if local.capture is not None and traits.computes:
            local.capture.append(_repeater(card, account, op, args, kwargs, result))
        return result

    def _transfer(self, op: Any, target: Tensor, source: Tensor, queued: bool = False) -> Tensor:
        """The copy stands for the bus, unless the host must first pack or convert its side."""
        card, up = self._card, is_on_card(target)
        hosts = source if up else target
        card.transfer(target.nbytes, up, blocking=not (queued and is_pinned(hosts)))
        works = not hosts.is_contiguous() or (up and source.dtype != target.dtype)
        if card.local.capture is not None:
            card.local.capture.append(functools.partial(op, target.detach(), source.detach()))
        return card.local.ledger.charge(HOST if works else OVERHEAD, op, (target, source), {})

    def _with_generator(self, op: Any, on_card: bool, arguments: tuple[Any, ...]) -> Any:
        given: Any = next((a for a in arguments if isinstance(a, torch._C.Generator)), None)
        if given is not None and (given._cdata in CardGenerator.alive) != on_card:
            wanted, found = ("cuda", "cpu") if on_card else ("cpu", "cuda")
            raise PlacementError(
                f"Expected a '{wanted}' device type for generator but found '{found}'"
            )
        if given is not None or not on_card:
            return op

        def from_the_cards_own(*args: Any, **kwargs: Any) -> Any:
            own, hosts = self._card.generator, torch.default_generator
            state = hosts.get_state()
            hosts.set_state(own.get_state())
            try:
                return op(*args, **kwargs)
            finally:
                own.set_state(hosts.get_state())
                hosts.set_state(state)

        return from_the_cards_own


def _account_of(inputs: list[Tensor]) -> int:
    return CARD_FLOAT64 if any(x.dtype == torch.float64 and x.ndim for x in inputs) else CARD


def _repeater(
    card: Card, account: int, op: Any, args: Any, kwargs: Any, result: Any
) -> Callable[[], None]:
    """As a CUDA graph repeats an op: on the same memory, and with the host's values of today."""

    def frozen(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.detach() if is_on_card(value) else value.clone()
        return [frozen(each) for each in value] if isinstance(value, (list, tuple)) else value

    args, kwargs = frozen(args), {name: frozen(value) for name, value in kwargs.items()}
    outputs = frozen(list(tensors_in([result])))

    def repeat() -> None:
        again = card.local.ledger.charge(account, op, args, kwargs)
        for output, new in zip(outputs, tensors_in([again]), strict=True):
            if storage_of(output) is not storage_of(new):
                output.copy_(new)

    return repeat
