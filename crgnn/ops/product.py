"""X W for a dense or a sparse X."""

from typing import Any

import torch
from torch import Tensor

from crgnn.ops.buffers import empty, is_pooled
from crgnn.ops.sparse import SparseMatrix
from crgnn.ops.spmm import spmm


def times(x: Tensor | SparseMatrix, weight: Tensor) -> Tensor:
    """Under autocast it has autocast's type, whichever x is."""
    kind = weight.device.type
    if (
        kind in ("cpu", "cuda")
        and torch.is_autocast_enabled(kind)
        and weight.dtype != torch.float64
    ):
        weight = weight.to(torch.get_autocast_dtype(kind))
        x = x.to(weight.dtype) if isinstance(x, Tensor) else x
    if isinstance(x, SparseMatrix):
        return spmm(x, weight)
    plain = torch.compiler.is_compiling() or not is_pooled(x) or x.layout != torch.strided
    return x @ weight if plain else _Pooled.apply(x, weight)


class _Pooled(torch.autograd.Function):
    """torch's product, into the memory of `reuse_buffers`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return torch.mm(x, weight, out=empty(x, (len(x), weight.shape[1])))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (x, weight), (of_x, of_weight) = ctx.saved_tensors, ctx.needs_input_grad
        return times(grad, weight.T) if of_x else None, x.T @ grad if of_weight else None
