"""A kernel's arguments as the plain tuples that csrc/arguments.h reads."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

# In the order of DType in csrc/array.h, where 0 is an absent array.
_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int32, torch.int64)
_CODES = {dtype: code for code, dtype in enumerate(_DTYPES, start=1)}
_ABSENT = (0, 0, 0, 0)


class Csr(NamedTuple):
    """A sparse matrix as one argument of a kernel."""

    indptr: Tensor
    indices: Tensor
    values: Tensor | None
    cols: int


def common_device(arguments: Iterable[Any]) -> torch.device:
    devices = {
        part.device
        for argument in arguments
        for part in (argument if isinstance(argument, tuple) else (argument,))
        if isinstance(part, Tensor)
    }
    if len(devices) > 1:
        names = " and ".join(sorted(map(str, devices)))
        raise ValueError(f"the inputs are on different devices: {names}")
    return devices.pop()


def convert(argument: Any, alive: list[Tensor]) -> Any:
    """Turns tensors into addresses. Those keep no contiguous copy alive, so `alive` has to."""
    if isinstance(argument, Tensor):
        tensor = argument.contiguous()
        alive.append(tensor)
        rows, cols = (*tensor.shape, 1, 1)[:2]
        return tensor.data_ptr(), rows, cols, _CODES[tensor.dtype]
    if isinstance(argument, tuple):
        return tuple([convert(part, alive) for part in argument])
    return _ABSENT if argument is None else argument
