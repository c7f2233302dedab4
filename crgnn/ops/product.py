"""X W for a dense or a sparse X."""

from typing import Any

import torch
from torch import Tensor

from crgnn.ops import _cpu
from crgnn.ops._arguments import Window, shapes_only
from crgnn.ops._native import register
from crgnn.ops.buffers import empty
from crgnn.ops.sparse import SparseMatrix
from crgnn.ops.spmm import spmm

_NARROW_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_LEAST_ROWS_FOR_A_COPY = 2048


def times(x: Tensor | SparseMatrix, weight: Tensor) -> Tensor:
    """Under autocast it has autocast's type, whichever x is."""
    weight = as_autocast(weight)
    return spmm(x, weight) if isinstance(x, SparseMatrix) else dense_times(as_autocast(x), weight)


def dense_times(x: Tensor, weight: Tensor) -> Tensor:
    fits = x.layout == torch.strided and x.ndim == 2 and x.shape[1] == weight.shape[0]
    plain = torch.compiler.is_compiling() or not (fits and x.is_cpu and x.dtype == weight.dtype)
    return x @ weight if plain else _Product.apply(x, weight)


def as_autocast(x: Tensor) -> Tensor:
    kind = x.device.type
    if kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind) and x.dtype != torch.float64:
        return x.to(torch.get_autocast_dtype(kind))
    return x


def float32_product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b with no gradient, where either may be stored in 16 bits.

    A CPU converts them as it goes, and computes only half of a Gram matrix `x.T @ x`.
    """
    out = empty(a, (a.shape[0], b.shape[1]), torch.float32)
    return _run_kernel(a, b, out) if _suits_kernel(a, b) else multiply(a.float(), b.float(), out)


def multiply(a: Tensor, b: Tensor, out: Tensor, accumulate: bool = False) -> Tensor:
    """Writes or adds a @ b to `out`, which is contiguous and, to be added to, may be wider."""
    if a.dtype == torch.float32 and _suits_kernel(a, b):
        return _run_kernel(a, b, out, accumulate)
    if not accumulate:
        return torch.mm(a, b, out=out)
    return out.add_(torch.mm(a, b, out=empty(a, out.shape)))


def _suits_kernel(a: Tensor, b: Tensor) -> bool:
    """MKL leaves AVX-512 unused on AMD's CPUs. With AVX2 it is only a little slower than ours."""
    if not (a.is_cpu and b.is_cpu and a.dtype in _NARROW_TYPES and b.dtype in _NARROW_TYPES):
        return False
    if _cpu.instruction_set() == "avx2":
        return _lies_in_rows(b) or len(a) >= _LEAST_ROWS_FOR_A_COPY
    return _cpu.instruction_set() == "avx512"


def _run_kernel(a: Tensor, b: Tensor, out: Tensor, accumulate: bool = False) -> Tensor:
    transposed = not _lies_in_rows(a) and _lies_in_rows(a.T)
    left, right = (Window(x) if _lies_in_rows(x) else x for x in (a.T if transposed else a, b))
    _cpu.launch(out.device, "dense_product", (left, transposed, right, accumulate, out), False)
    return out


def _lies_in_rows(x: Tensor) -> bool:
    return x.stride(1) == 1 and x.stride(0) >= x.shape[1]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (x, weight), (of_x, of_weight) = ctx.saved_tensors, ctx.needs_input_grad
        grad_x = dense_times(grad, weight.T) if of_x else None
        return grad_x, dense_times(x.T, grad) if of_weight else None


@register
def _product(a: Tensor, b: Tensor) -> Tensor:
    out = empty(a, (a.shape[0], b.shape[1]))
    return out if shapes_only(a) else multiply(a, b, out)
