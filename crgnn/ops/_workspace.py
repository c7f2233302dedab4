"""What a CUDA kernel asks of torch while it queues its work: memory, and cuBLAS's products."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

Dense = tuple[int, int, int, bool]  # An address, rows, columns and whether to transpose them.

# For each matrix's indptr: its version, and the memory that is kept by stream, tag and size.
_KEPT = WeakIdKeyDictionary()


class Workspace:
    """Serves one call of a kernel. Context in csrc/cuda/context.h is the other side."""

    # False once torch.compile has traced an op, since a call cannot tell if it is part of a graph.
    # There, a CUDA graph's pool allows no memory but the outputs to live on, and a tensor may be
    # reused for another indptr with no change of its version.
    keeps = True

    def __init__(self, device: torch.device, stream: int, arguments: tuple[Any, ...]) -> None:
        self._device, self._stream, self._arguments = device, stream, arguments
        # Freeing these once the work is queued is safe: torch reuses memory in the stream's order.
        self.alive: list[Tensor] = []
        self.to_keep: dict[tuple[int, ...], Tensor] = {}

    def allocate(self, size: int) -> int:
        self.alive.append(torch.empty(size, dtype=torch.uint8, device=self._device))
        return self.alive[-1].data_ptr()

    def recall(self, tag: int, size: int) -> tuple[int, bool]:
        """Memory that stays with the first argument, a matrix, and whether a call has filled it."""
        key = self._stream, tag, size  # Another stream could read it before it is written.
        if (kept := self._kept().get(key)) is not None:
            return kept.data_ptr(), True
        address = self.allocate(size)
        self.to_keep[key] = self.alive[-1]
        return address, False

    def keep(self) -> None:
        """For when the work that fills the memory of `recall` has been queued."""
        if self.keeps:
            self._kept().update(self.to_keep)

    def _kept(self) -> dict[tuple[int, ...], Tensor]:
        indptr = self._arguments[0][0]
        if indptr.is_inference():  # Such a tensor does not count the writes to it.
            return {}
        version, entry = indptr._version, _KEPT.get(indptr)  # noqa: SLF001
        if entry is None or entry[0] != version:
            entry = _KEPT[indptr] = version, {}
        return entry[1]

    def multiply(self, a: Dense, b: Dense, out: Dense, wide: bool, accumulate: bool) -> None:
        dtype = torch.float64 if wide else torch.float32
        left, right, result = (self._matrix(*part, dtype) for part in (a, b, out))
        # Autocast changes neither form, since each is given its output.
        if accumulate:
            result.addmm_(left, right)
        else:
            torch.mm(left, right, out=result)

    def _matrix(
        self, address: int, rows: int, cols: int, transposed: bool, dtype: torch.dtype
    ) -> Tensor:
        """A view of the argument or the scratch memory that holds the address."""
        if size := rows * cols * dtype.itemsize:
            owner = next(x for x in self.alive if 0 <= address - x.data_ptr() <= x.nbytes - size)
            flat = owner.detach().as_strided((owner.numel(),), (1,)).view(torch.uint8)
            matrix = flat.narrow(0, address - owner.data_ptr(), size).view(dtype).view(rows, cols)
        else:
            matrix = torch.empty((rows, cols), dtype=dtype, device=self._device)
        return matrix.T if transposed else matrix
