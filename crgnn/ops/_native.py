"""The bridge to the compiled kernels: instruction sets, op registration and launches."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

try:
    import crgnn._C as _C
except ModuleNotFoundError as error:
    raise ImportError(
        f"crgnn's kernels are not built in {Path(__file__).parents[1]}. To work in a checkout, run "
        "`pip install -e .` there; to use an installed crgnn, start Python in another folder."
    ) from error

SUPPORTED_SETS = [name for name in ("avx512", "avx2", "portable") if hasattr(_C, name)]

_DTYPES = {
    getattr(torch, name): getattr(_C.DType, name)
    for name in ("float32", "float64", "float16", "bfloat16", "int32", "int64")
}
_LIBRARY = torch.library.Library("crgnn", "DEF")
_ABSENT = _C.Array(0, 0, 0, _C.DType.absent)
_shapes_only = ContextVar("shapes_only", default=False)

Op = Any  # An overload in torch.ops, whose class is private.


class Csr(NamedTuple):
    """A sparse matrix as one argument of a kernel."""

    indptr: Tensor
    indices: Tensor
    values: Tensor | None
    cols: int


@functools.cache
def instruction_set() -> str:
    """The CPU kernels in use: the widest that this CPU runs, or those that CRGNN_ISA names."""
    name = os.environ.get("CRGNN_ISA", "").lower() or SUPPORTED_SETS[0]
    if name not in SUPPORTED_SETS:
        raise ValueError(f"CRGNN_ISA is {name!r}, but this CPU runs {', '.join(SUPPORTED_SETS)}")
    return name


def launch(kernel: str, *arguments: Any) -> None:
    """Runs a kernel of csrc/kernels.h. Inputs may have any strides; outputs must be contiguous."""
    if _shapes_only.get():
        _common_device(arguments)
        return
    alive: list[Tensor] = []  # The kernel sees addresses, which do not keep a copy alive.
    converted = [_convert(argument, alive) for argument in arguments]
    if not all(tensor.is_cpu for tensor in alive):
        device = _common_device(arguments)
        raise ValueError(f"crgnn has kernels for the CPU only, but the inputs are on {device}")
    getattr(getattr(_C, instruction_set()), kernel)(*converted)


def _common_device(arguments: tuple[Any, ...]) -> str:
    devices = {
        str(part.device)
        for argument in arguments
        for part in (argument if isinstance(argument, Csr) else (argument,))
        if isinstance(part, Tensor)
    }
    if len(devices) > 1:
        raise ValueError(f"the inputs are on different devices: {' and '.join(sorted(devices))}")
    return devices.pop()


def _convert(argument: Any, alive: list[Tensor]) -> Any:
    if argument is None:
        return _ABSENT
    if isinstance(argument, Csr):
        return _C.Csr(*(_convert(part, alive) for part in argument))
    if not isinstance(argument, Tensor):
        return argument
    tensor = argument.contiguous()
    alive.append(tensor)
    rows, cols = (*tensor.shape, 1, 1)[:2]
    return _C.Array(tensor.data_ptr(), rows, cols, _DTYPES[tensor.dtype])


def register(function: Callable[..., Any]) -> Op:
    """Makes `_name` the op torch.ops.crgnn.name.

    The function allocates its outputs and launches kernels. With the launches skipped it is its own
    fake kernel, so the shapes that torch.compile sees cannot drift from the real ones.
    """
    name = function.__name__.lstrip("_")
    # Not torch.library.custom_op: its Python wrappers cost a tenth of an epoch on a small graph.
    schema = torch.library.infer_schema(function, mutates_args=(), op_name=name)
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
    return op


def shapes_only() -> bool:
    """Whether the calling op is running as its own fake kernel."""
    return _shapes_only.get()


def register_gradient(
    op: Op,
    save: Callable[[tuple[Any, ...], Any], tuple[Tensor | None, ...]],
    backward: Callable[..., dict[int, Tensor | None]],
    results: int = 1,
) -> None:
    """Makes an op differentiable once.

    The op's first `results` outputs have gradients; the rest are by-products for the backward pass.
    `save(inputs, outputs)` picks tensors, and `backward(needed, *grads, *saved)` returns gradients
    by the position of their input.
    """

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        outputs = output if isinstance(output, tuple) else (output,)
        ctx.save_for_backward(*save(inputs, output))
        ctx.mark_non_differentiable(*outputs[results:])
        # Or autograd would fill a matrix with zeros for every by-product.
        ctx.set_materialize_grads(False)

    def run_backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("crgnn's ops have no second derivative; use crgnn.ops.reference")
        needed = ctx.needs_input_grad
        grads = grads[:results]
        unused = all(grad is None for grad in grads)
        found = {} if unused else backward(needed, *grads, *ctx.saved_tensors)
        return tuple(found.get(at) if wanted else None for at, wanted in enumerate(needed))

    torch.library.register_autograd(op, run_backward, setup_context=setup_context, lib=_LIBRARY)


def _share_torch_threads() -> None:
    name = "libtorch_cpu.dylib" if sys.platform == "darwin" else "libtorch_cpu.so"
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / name))
    functions = (library.torch_parallel_for, library.torch_get_num_threads)
    _C.use_thread_pool(*(ctypes.cast(function, ctypes.c_void_p).value for function in functions))


_share_torch_threads()
