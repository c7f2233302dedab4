"""Argument checks that the ops share. The values of indices are checked inside the kernels."""

from numbers import Integral

import torch
from torch import Tensor
from torch.autograd import forward_ad

STORAGE_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def sum_dtype(x: Tensor) -> torch.dtype:
    """The type in which x's values are summed, and in which losses are returned."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def as_type(x: Tensor, dtype: torch.dtype) -> Tensor:
    """As `to`, which takes a microsecond even where it has nothing to do."""
    return x if x.dtype == dtype else x.to(dtype)


def check_no_tangent(x: Tensor) -> None:
    """torch would drop the tangent without a word, which reads as a derivative of zero."""
    if not torch.compiler.is_compiling() and forward_ad.unpack_dual(x).tangent is not None:
        raise RuntimeError("crgnn's ops have no forward-mode derivative; use crgnn.ops.reference")


def check_matrix(name: str, x: Tensor, rows: int | None = None, width: int | None = None) -> None:
    if not isinstance(x, Tensor) or x.layout != torch.strided or x.dtype not in STORAGE_DTYPES:
        raise TypeError(f"{name} must be a dense floating-point tensor")
    if x.ndim != 2:
        raise ValueError(f"{name} must have two dimensions, not {x.ndim}")
    if rows is not None and x.shape[0] != rows:
        raise ValueError(f"{name} must have {rows} rows, not {x.shape[0]}")
    if width is not None and x.shape[1] != width:
        raise ValueError(f"{name} must have {width} columns, not {x.shape[1]}")
    check_no_tangent(x)


def per_channel(name: str, vector: Tensor, x: Tensor) -> Tensor:
    """A vector with one value for each column of x, in the type of x's sums."""
    if not isinstance(vector, Tensor):
        raise TypeError(f"{name} must be a tensor with one value a column, not {vector!r}")
    check_no_tangent(vector)
    if vector.shape != x.shape[1:]:
        raise ValueError(f"{name} must have shape ({x.shape[1]},), not {tuple(vector.shape)}")
    return as_type(vector, sum_dtype(x))


def index_list(name: str, ids: Tensor, length: int | None = None, ndim: int = 1) -> Tensor:
    if not isinstance(ids, Tensor) or ids.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must be an int32 or int64 tensor")
    if ids.ndim != ndim:
        raise ValueError(f"{name} must have {ndim} dimension(s), not {ids.ndim}")
    if length is not None and ids.shape[0] != length:
        raise ValueError(f"{name} must have length {length}, not {ids.shape[0]}")
    return ids.long()


def check_at_least(name: str, value: int, least: int) -> None:
    if not isinstance(value, (Integral, torch.SymInt)):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
