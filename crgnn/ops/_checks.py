"""Argument checks that the ops share. The values of indices are checked inside the kernels."""

import torch
from torch import Tensor

STORAGE_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def sum_dtype(x: Tensor) -> torch.dtype:
    """The type in which x's values are summed, and in which losses are returned."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def check_matrix(name: str, x: Tensor, rows: int | None = None, width: int | None = None) -> None:
    if not isinstance(x, Tensor) or x.layout != torch.strided or x.dtype not in STORAGE_DTYPES:
        raise TypeError(f"{name} must be a dense floating-point tensor")
    if x.ndim != 2:
        raise ValueError(f"{name} must have two dimensions, not {x.ndim}")
    if rows is not None and x.shape[0] != rows:
        raise ValueError(f"{name} must have {rows} rows, not {x.shape[0]}")
    if width is not None and x.shape[1] != width:
        raise ValueError(f"{name} must have {width} columns, not {x.shape[1]}")


def per_channel(name: str, vector: Tensor, x: Tensor) -> Tensor:
    """A vector with one value for each column of x, in the type of x's sums."""
    if vector.shape != x.shape[1:]:
        raise ValueError(f"{name} must have shape ({x.shape[1]},), not {tuple(vector.shape)}")
    return vector.to(sum_dtype(x))


def index_list(name: str, ids: Tensor, length: int | None = None, ndim: int = 1) -> Tensor:
    if not isinstance(ids, Tensor) or ids.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must be an int32 or int64 tensor")
    if ids.ndim != ndim:
        raise ValueError(f"{name} must have {ndim} dimension(s), not {ids.ndim}")
    if length is not None and ids.shape[0] != length:
        raise ValueError(f"{name} must have length {length}, not {ids.shape[0]}")
    return ids.long()


def check_at_least(name: str, value: int, least: int) -> None:
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
