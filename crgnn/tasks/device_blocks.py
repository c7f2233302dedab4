"""Blocks of rows that a solver passes over many times, in bounded memory on a card."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from crgnn.ops import SparseMatrix

_RESIDENT_BYTES = 4 << 30


class DeviceBlocks:
    """The first 4 GB stay on the device, and the rest are sent again in each pass.

    A block is a few matrices on the host. Where it waits changes no result.
    """

    def __init__(
        self, blocks: Iterable[tuple[Tensor | SparseMatrix, ...]], device: torch.device
    ) -> None:
        self.device, self._blocks, size = device, list[tuple[Any, ...]](), 0
        for block in blocks:
            size += sum(
                p.nbytes if isinstance(p, Tensor) else 8 * (p.nnz + p.shape[0]) for p in block
            )
            self._blocks.append(self._sent(block) if size <= _RESIDENT_BYTES else block)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return map(self._sent, self._blocks)

    def _sent(self, block: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(part.to(self.device) for part in block)
