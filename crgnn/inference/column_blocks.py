"""A nodes × width matrix as column blocks, which may lie in files.

A sparse product treats each column alone, so it needs one block in memory at a time, and workers
can take a block each without talking. Dense products and norms go through blocks of rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from crgnn.ops.buffers import empty
from crgnn.runtime.footprint import CACHE_LINE
from crgnn.runtime.residence import node_matrix, tensor_of
from crgnn.runtime.row_blocks import row_blocks
from crgnn.runtime.run import Run
from crgnn.runtime.workers import Workers

OfSlice = Callable[[slice], Tensor]


@dataclass
class ByRows:
    """A matrix that is never stored: its rows are computed when they are read."""

    nodes: int
    width: int
    rows: OfSlice

    def chunks(self, rows: slice) -> list[Tensor]:
        return [self.rows(rows)]


@dataclass
class ColumnBlocks:
    """With `workers`, the parts are narrow and may be on the host. Without, one is the whole."""

    parts: list[Tensor]
    device: torch.device
    workers: Workers | None = None

    def update(self, compute: Callable[[Tensor], Tensor]) -> None:
        """Replaces each part, which `compute` gets on the device and must not change."""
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

    def chunks(self, rows: slice) -> list[Tensor]:
        return [part[rows].to(self.device) for part in self.parts]

    def rows(self, rows: slice) -> Tensor:
        chunks = self.chunks(rows)
        return torch.cat(chunks, dim=1) if len(chunks) > 1 else chunks[0]

    def norms(self) -> Tensor:
        return torch.cat([torch.linalg.vector_norm(block, dim=1) for block in row_blocks_of(self)])


def row_blocks_of(matrix: ByRows | ColumnBlocks) -> Iterator[Tensor]:
    return map(matrix.rows, row_blocks(matrix.nodes, matrix.width))


def empty_column_block(like: Tensor, nodes: int, width: int, half: bool) -> Tensor:
    """In float16, columns of zeros fill up its last cache line, which makes a product quicker."""
    if not half:
        return empty(like, (nodes, width))
    block = empty(like, (nodes, width + -width % (2 * CACHE_LINE)), torch.float16)
    block[:, width:] = 0
    return block


def build(
    nodes: int, width: int, compute: OfSlice, run: Run, half: bool, most: int
) -> ColumnBlocks:
    """From a function that gives `most` of the columns, or with `half` twice as many in float16."""
    shared_out = -(-width // (run.workers.count * CACHE_LINE)) * CACHE_LINE
    step, dtype = min(most * (1 + half), shared_out), np.float16 if half else np.float32
    columns = [slice(start, min(start + step, width)) for start in range(0, width, step)]
    arrays = [
        node_matrix(run, nodes, at.stop - at.start, dtype, of_columns=width) for at in columns
    ]
    parts = [tensor_of(array) for array in arrays]
    _fill(parts, lambda at: compute(columns[at]), run.workers)
    return ColumnBlocks(parts, run.device, run.workers)


def _fill(parts: list[Tensor], compute: Callable[[int], Tensor], workers: Workers) -> None:
    for at in range(workers.rank, len(parts), workers.count):
        parts[at].copy_(compute(at))
    for at, part in enumerate(parts):
        workers.broadcast(part, owner=at % workers.count)
