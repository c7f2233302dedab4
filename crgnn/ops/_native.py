"""The bridge from torch to the compiled kernels: launches, and the registration of ops."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from crgnn.ops import _cpu, cuda
from crgnn.ops._arguments import common_device

LAUNCHERS = {"cpu": _cpu.launch, "cuda": cuda.launch}

_LIBRARY = torch.library.Library("crgnn", "DEF")
_shapes_only = ContextVar("shapes_only", default=False)

_active_keys = torch._C._dispatch_tls_local_include_set  # noqa: SLF001
_KEYS: Any = torch._C.DispatchKey  # noqa: SLF001
_USUAL_KEYS = torch._C.DispatchKeySet(_KEYS.BackendSelect).add(_KEYS.ADInplaceOrView)  # noqa: SLF001
_PLAIN = (Tensor, torch.nn.Parameter)

Op = Any  # A function that has its overload in torch.ops as the attribute `registered`.


def launch(kernel: str, *arguments: Any, check: bool = False) -> None:
    """Runs a kernel of csrc/kernels.h. Inputs may have any strides; outputs must be contiguous.

    Set `check` where indices come straight from the user: a GPU is then asked if one was bad.
    """
    device = common_device(arguments)
    if _shapes_only.get():
        return
    if (launcher := LAUNCHERS.get(device.type)) is None:
        raise ValueError(f"crgnn has kernels for the CPU and CUDA, but the inputs are on {device}")
    launcher(device, kernel, arguments, check)


def register(function: Callable[..., Any], mutates: tuple[str, ...] = ()) -> Op:
    """Makes `_name` the op torch.ops.crgnn.name.

    The function allocates its outputs and launches kernels. With the launches skipped it is its own
    fake kernel, so the shapes that torch.compile sees cannot drift from the real ones.
    """
    name = function.__name__.lstrip("_")
    # Not torch.library.custom_op: its Python wrappers cost a tenth of an epoch on a small graph.
    schema = torch.library.infer_schema(function, mutates_args=mutates, op_name=name)
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, function, "CompositeExplicitAutograd")

    def fake(*arguments: Any) -> Any:
        token = _shapes_only.set(True)
        try:
            return function(*arguments)
        finally:
            _shapes_only.reset(token)

    op = getattr(torch.ops.crgnn, name).default
    torch.library.register_fake(op, fake, lib=_LIBRARY)

    def call(*arguments: Any) -> Any:
        direct = not torch.compiler.is_compiling() and _needs_no_dispatch(arguments)
        return function(*arguments) if direct else op(*arguments)

    vars(call)["registered"] = op
    return call


def _needs_no_dispatch(arguments: tuple[Any, ...]) -> bool:
    """The dispatcher takes longer than a small kernel. Autograd, tracers and subclasses need it."""
    if _active_keys() != _USUAL_KEYS or torch.autograd.profiler._is_profiler_enabled:  # noqa: SLF001
        return False
    recording = torch.is_grad_enabled()
    for argument in arguments:
        if argument is None or not isinstance(argument, Tensor):
            continue
        if (
            type(argument) not in _PLAIN
            or argument.is_meta
            or (recording and argument.requires_grad)
        ):
            return False
    return True


def shapes_only() -> bool:
    """Whether the calling op is running as its own fake kernel."""
    return _shapes_only.get()


def check_first_derivative() -> None:
    """For a backward pass."""
    if torch.is_grad_enabled():
        raise RuntimeError("crgnn's ops have no second derivative; use crgnn.ops.reference")


def register_gradient(
    op: Op,
    save: Callable[[tuple[Any, ...], Any], tuple[Tensor | None, ...]],
    backward: Callable[..., dict[int, Tensor | None]],
    results: int = 1,
    constants: slice = slice(0),
) -> None:
    """Makes an op differentiable once.

    The op's first `results` outputs have gradients; the rest are by-products for the backward pass.
    `save(inputs, outputs)` picks tensors, and `backward(needed, *grads, *saved)` returns gradients
    by the position of their input. The inputs at `constants`, which are no tensors, follow `saved`.
    """

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        outputs = output if isinstance(output, tuple) else (output,)
        ctx.save_for_backward(*save(inputs, output))
        ctx.constants = inputs[constants]
        ctx.mark_non_differentiable(*outputs[results:])
        # Or autograd would fill a matrix with zeros for every by-product.
        ctx.set_materialize_grads(False)

    def run_backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        check_first_derivative()
        needed = ctx.needs_input_grad
        grads = grads[:results]
        unused = all(grad is None for grad in grads)
        found = {} if unused else backward(needed, *grads, *ctx.saved_tensors, *ctx.constants)
        return tuple(found.get(at) if wanted else None for at, wanted in enumerate(needed))

    torch.library.register_autograd(
        op.registered, run_backward, setup_context=setup_context, lib=_LIBRARY
    )
