"""The check with which fitted objects keep their tensors consistent, also when read from a file."""

import torch
from torch import Tensor


def check_shape(
    name: str, tensor: Tensor, *shape: int | None, dtype: torch.dtype = torch.float32
) -> None:
    """A length of None may be any."""
    pairs = zip(shape, tensor.shape, strict=False)
    fits = tensor.ndim == len(shape) and all(wanted in (None, found) for wanted, found in pairs)
    if not fits or tensor.dtype != dtype:
        found = f"{tensor.dtype} of shape {tuple(tensor.shape)}"
        raise ValueError(f"the tensor {name!r} is {found}, not {dtype} of shape {shape}")
