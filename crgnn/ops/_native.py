"""The bridge from torch to the compiled kernels: launches, and the registration of ops."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from crgnn.ops import _cpu, cuda
from crgnn.ops._arguments import common_device
from crgnn.ops._workspace import Workspace

LAUNCHERS = {"cpu": _cpu.launch, "cuda": cuda.launch}

_LIBRARY = torch.library.Library("crgnn", "DEF")

Op = Any  # An overload in torch.ops.crgnn.


def launch(kernel: str, *arguments: Any, check: bool = False) -> None:
    """Runs a kernel of csrc/kernels.h. Inputs may have any strides; outputs must be contiguous.

    Set `check` where indices come straight from the user: a GPU is then asked if one was bad.
    """
    if (device := common_device(arguments)) is None:
        if any(isinstance(x, Tensor) and not x.is_meta for x in arguments):  # A tracer's fakes.
            Workspace.keeps = False
        return
    if (launcher := LAUNCHERS.get(device.type)) is None:
        raise ValueError(f"crgnn has kernels for the CPU and CUDA, but the inputs are on {device}")
    launcher(device, kernel, arguments, check)


def register(function: Callable[..., Any], mutates: tuple[str, ...] = ()) -> Op:
    """Makes `_name` the op torch.ops.crgnn.name.

    The function allocates its outputs and launches kernels. A launch on tensors without values is
    skipped, so it is its own fake kernel, whose shapes cannot drift from the real ones.
    """
    name = function.__name__.lstrip("_")
    # Not torch.library.custom_op: its Python wrappers cost a tenth of an epoch on a small graph.
    schema = torch.library.infer_schema(function, mutates_args=mutates, op_name=name)
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, function, "CompositeExplicitAutograd")
    op = getattr(torch.ops.crgnn, name).default
    torch.library.register_fake(op, function, lib=_LIBRARY)
    return op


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

    torch.library.register_autograd(op, run_backward, setup_context=setup_context, lib=_LIBRARY)
