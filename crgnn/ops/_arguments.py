"""A kernel's arguments as the plain tuples that csrc/arguments.h reads."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

# In the order of DType in csrc/array.h, where 0 is an absent array.
_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int32, torch.int64)
_CODES = {dtype: code for code, dtype in enumerate(_DTYPES, start=1)}
_NUMPY_CODES = {np.dtype(str(dtype)[6:]): _CODES[dtype] for dtype in _DTYPES if dtype.itemsize > 2}
_ABSENT = (0, 0, 0, 0, 0)


class Csr(NamedTuple):
    """A sparse matrix as one argument of a kernel."""

    indptr: Tensor
    indices: Tensor
    values: Tensor | None
    cols: int


class Window(NamedTuple):
    """Some columns of a contiguous matrix, for a kernel that takes them where they lie."""

    columns: Tensor


def shapes_only(x: Tensor) -> bool:
    """Whether x has no values, as a meta tensor and torch.compile's fake tensors have none."""
    return x.is_meta or (type(x) is not Tensor and x.untyped_storage().device.type == "meta")


def common_device(arguments: Iterable[Any]) -> torch.device | None:
    """None where the tensors have no values."""
    tensors = []
    for argument in arguments:
        if isinstance(argument, tuple):
            tensors += [part for part in argument if isinstance(part, Tensor)]
        elif argument is not None and isinstance(argument, Tensor):
            tensors.append(argument)
    devices = {x.device for x in tensors}
    if len(devices) > 1:
        names = " and ".join(sorted(map(str, devices)))
        raise ValueError(f"the inputs are on different devices: {names}")
    return None if shapes_only(tensors[-1]) else devices.pop()


def convert(arguments: tuple[Any, ...], alive: list[Tensor]) -> list[Any]:
    """Turns tensors into addresses. Those keep no contiguous copy alive, so `alive` has to."""
    converted = list(arguments)
    for at, argument in enumerate(arguments):
        if argument is None:
            converted[at] = _ABSENT
        elif type(argument) is Window:
            x = argument.columns
            gap = x.stride(0) - x.shape[1] if len(x) > 1 and x.shape[1] else 0
            converted[at] = x.data_ptr(), *x.shape, _CODES[x.dtype], gap
        elif isinstance(argument, tuple):
            converted[at] = convert(argument, alive)
        elif isinstance(argument, Tensor):
            alive.append(x := argument.contiguous())
            rows, cols = (*x.shape, 1, 1)[:2]
            converted[at] = x.data_ptr(), rows, cols, _CODES[x.dtype], 0
        elif isinstance(argument, np.ndarray):  # A list in a mapped file, which torch would refuse.
            assert argument.strides == (argument.itemsize,) or not len(argument)
            converted[at] = argument.ctypes.data, len(argument), 1, _NUMPY_CODES[argument.dtype], 0
    return converted
