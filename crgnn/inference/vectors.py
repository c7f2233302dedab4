"""The result, put together a slice of rows at a time, so that it can stream to a file."""

import weakref
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from crgnn.inference.column_blocks import ByRows, ColumnBlocks
from crgnn.inference.origins import Origin, remember
from crgnn.runtime import memory
from crgnn.runtime.devices import running_on
from crgnn.runtime.progress import counting
from crgnn.runtime.row_blocks import row_blocks
from crgnn.runtime.row_partition import RowPartition
from crgnn.runtime.workers import in_contact

_SHORTEST = 1e-12  # A shorter row is taken for zeros.

_ids_of_arrays: dict[int, np.ndarray] = {}


def with_ids(z: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Keeps them for as long as the array lives, so that bare labels can be checked for leaks."""
    _ids_of_arrays[id(z)] = ids
    weakref.finalize(z, _ids_of_arrays.pop, id(z), None)
    return z


def ids_of(z: object) -> np.ndarray | None:
    return _ids_of_arrays.get(id(z))


class Part(NamedTuple):
    matrix: ByRows | ColumnBlocks
    length: float | None = None  # That each row is scaled to.


@dataclass
class Vectors:
    """The parts side by side. With `unit`, each row is then scaled to length 1.

    Its rows are those of this worker's `partition`.
    """

    parts: list[Part]
    unit: bool
    device: torch.device
    partition: RowPartition
    origins: list[Origin | None] = field(default_factory=lambda: [None])

    @property
    def shape(self) -> tuple[int, int]:
        return self.parts[0].matrix.nodes, sum(part.matrix.width for part in self.parts)

    def __getitem__(self, rows: slice) -> np.ndarray:
        out = np.empty((len(range(self.shape[0])[rows]), self.shape[1]), np.float32)
        self._fill(out, rows)
        return out

    def whole(self) -> np.ndarray:
        """Every worker's rows. In a nameless file, if they would take half of the free memory."""
        run, size = self.partition.run, 4 * self.shape[0] * self.shape[1]
        fits = not run.is_large(size) or 2 * size <= memory.available_bytes()
        z = np.empty(self.shape, np.float32) if fits else run.in_a_file(*self.shape)
        for rows in counting("gathering the vectors", list(row_blocks(*self.shape))):
            self._fill(z[rows], rows)
        with in_contact():
            return remember(self.partition.whole(z), self.origins)

    def _fill(self, out: np.ndarray, rows: slice) -> None:
        """All the scales are found first, so that each value is multiplied and stored once."""
        with running_on(self.device):
            chunks = [[p.float() for p in part.matrix.chunks(rows)] for part in self.parts]
            lengths = torch.stack([_lengths(own) for own in chunks])
            scales = torch.ones_like(lengths)
            for at, part in enumerate(self.parts):
                if part.length is not None:
                    scales[at] = part.length / lengths[at].clamp(min=_SHORTEST)
            if self.unit and self.shape[1] > 1:  # One column would keep only its sign.
                scales /= (scales * lengths).square_().sum(dim=0).sqrt_().clamp_(min=_SHORTEST)
            on_host, start = torch.from_numpy(out), 0
            z = on_host if scales.is_cpu else scales.new_empty(out.shape)
            for own, scale in zip(chunks, scales, strict=True):
                for chunk in own:
                    torch.mul(chunk, scale[:, None], out=z[:, start : start + chunk.shape[1]])
                    start += chunk.shape[1]
            on_host.copy_(z)


def _lengths(chunks: list[Tensor]) -> Tensor:
    squares = [torch.linalg.vector_norm(chunk, dim=1).square_() for chunk in chunks]
    return torch.stack(squares).sum(dim=0).sqrt_()
