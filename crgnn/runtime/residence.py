"""Where a matrix with a row for each node lies: on the card if it fits, and else on the host.

Its blocks of rows are computed on the run's device either way, so its place changes no bit of it.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from crgnn.runtime import memory
from crgnn.runtime.run import Run

NodeMatrix: TypeAlias = np.ndarray | Tensor  # On the host, perhaps in a file; or on the card.

_MARGIN = 1.25  # Times the work's estimate, which may be low, and which ignores fragmentation.


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return memory.available_bytes()
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def _fits_on_card(run: Run, size: int) -> bool:
    if run.reserved is None or run.device.type != "cuda":
        return False
    return size + _MARGIN * run.reserved <= free_bytes(run.device)


def node_matrix(
    run: Run, rows: int, columns: int, dtype: type = np.float32, *, of_columns: int | None = None
) -> NodeMatrix:
    """As `run.spacious`, unless it fits on the card."""
    like = torch.from_numpy(np.empty(0, dtype))
    if _fits_on_card(run, rows * columns * like.itemsize):
        return like.new_empty((rows, columns), device=run.device)
    return run.spacious(rows, columns, dtype, of_columns=of_columns)


def resting_matrix(run: Run, rows: int, columns: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """As `run.resting`, unless it fits on the card."""
    if _fits_on_card(run, rows * columns * dtype.itemsize):
        return torch.empty((rows, columns), dtype=dtype, device=run.device)
    return run.resting(rows, columns, dtype)


def settled(run: Run, x: Tensor) -> Tensor:
    """A result that is to be kept. It leaves the card if the work needs its room."""
    return x if _fits_on_card(run, 0) else x.cpu()


def tensor_of(x: Any) -> Tensor:
    """It shares x's memory, where `torch.as_tensor` would copy x to a caller's default device."""
    return x if isinstance(x, Tensor) else torch.from_numpy(x)


def rows_on(device: torch.device, x: Any, rows: slice | np.ndarray) -> Tensor:
    """Of a tensor, an array, or a partition's view. A slice may share x's memory."""
    if isinstance(x, Tensor) and not isinstance(rows, slice):
        return x.index_select(0, torch.as_tensor(rows, device=x.device)).to(device)
    return torch.as_tensor(x[rows], device=device)


def into(target: NodeMatrix, device: torch.device, op: Callable[..., Tensor], *given: Any) -> None:
    """Fills the target with an op's result on the device. If it lies there, nothing is copied."""
    if (target := tensor_of(target)).device.type == device.type:
        op(*given, out=target)
    else:
        target.copy_(op(*given))
