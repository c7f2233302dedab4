"""A nodes × width matrix as panels of columns, which may lie in files.

A sparse product treats each column alone, so it needs one panel in memory at a time, and workers
can take a panel each without talking. Dense products and norms go through blocks of rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from crgnn.runtime import scratch
from crgnn.runtime.footprint import CACHE_LINE, panel_width
from crgnn.runtime.workers import Workers

_VALUES_A_BLOCK = 1 << 21


def row_blocks(nodes: int, width: int) -> Iterator[slice]:
    """At least one, so that a matrix without rows still has its columns."""
    step = max(256, _VALUES_A_BLOCK // width)
    return (slice(start, min(start + step, nodes)) for start in range(0, max(nodes, 1), step))


@dataclass
class Panels:
    """With `workers`, the panels are narrow and on the host. Without, one is the whole matrix."""

    parts: list[Tensor]
    device: torch.device
    workers: Workers | None = None

    def like(self, width: int, compute: Callable[[slice], Tensor]) -> "Panels":
        """Another matrix, from a function that gives some of its columns."""
        if self.workers is None:
            return Panels([compute(slice(0, width))], self.device)
        return build(self.nodes, width, compute, self.workers)

    def update(self, compute: Callable[[Tensor], Tensor]) -> None:
        """Replaces each panel, which `compute` gets on the device and must not change."""
        if self.workers is None:
            self.parts = [compute(self.parts[0])]
        else:
            _fill(self.parts, lambda at: compute(self.parts[at].to(self.device)), self.workers)

    @property
    def nodes(self) -> int:
        return len(self.parts[0])

    @property
    def width(self) -> int:
        return sum(part.shape[1] for part in self.parts)

    def rows(self, rows: slice) -> Tensor:
        parts = [part[rows] for part in self.parts]
        return (torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]).to(self.device)

    def blocks(self) -> Iterator[Tensor]:
        return map(self.rows, row_blocks(self.nodes, self.width))

    def norms(self) -> Tensor:
        return torch.cat([torch.linalg.vector_norm(block, dim=1) for block in self.blocks()])


def build(nodes: int, width: int, compute: Callable[[slice], Tensor], workers: Workers) -> Panels:
    step = min(panel_width(nodes), -(-width // (workers.count * CACHE_LINE)) * CACHE_LINE)
    columns = [slice(start, min(start + step, width)) for start in range(0, width, step)]
    arrays = [scratch.spacious(nodes, at.stop - at.start, of_columns=width) for at in columns]
    parts = [torch.from_numpy(array) for array in arrays]
    _fill(parts, lambda at: compute(columns[at]), workers)
    return Panels(parts, workers.device, workers)


def _fill(parts: list[Tensor], compute: Callable[[int], Tensor], workers: Workers) -> None:
    for at in range(workers.rank, len(parts), workers.count):
        parts[at].copy_(compute(at))
    for at, part in enumerate(parts):
        workers.share(part, owner=at % workers.count)
