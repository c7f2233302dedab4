"""The context of a run: where it computes, with whom, and where its large matrices lie."""

import os
import tempfile
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from crgnn.ops.buffers import aligned
from crgnn.runtime import memory, threads
from crgnn.runtime.devices import running_on
from crgnn.runtime.disks import reserve, working_folder, writing
from crgnn.runtime.workers import Workers

LARGEST_IN_MEMORY = 1 << 28  # Bytes.
_FOR_TEMPORARIES = 1 << 28  # Bytes.
_MATRICES = 16  # That a run keeps at once, at most.
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Run:
    """A graph carries one, so every stage that gets the graph has it.

    Where a matrix lies changes no bit of it, so that may follow the free memory.
    """

    device: torch.device = _CPU
    workers: Workers = Workers(_CPU)  # noqa: RUF009
    scratch: Path | None = None  # For working files.
    budget: int | None = None  # No job may need more bytes than this, however many are free.
    verbose: bool = False  # Whether training and a text model show their progress.
    out_of_core: bool = False  # Whether the graph stays on disk, and so memory may be short.
    reserved: int | None = (
        None  # Bytes of a card that the work needs. Matrices may lie in the rest.
    )

    def alone(self) -> Self:
        """For work that this worker does without the others."""
        return replace(self, workers=Workers(self.workers.device))

    def computing(self) -> AbstractContextManager[None]:
        """Around the work of the ops."""
        return running_on(self.device, self._room_for_work if self.out_of_core else None)

    def require_memory(self, job: str, needed: float, advice: str = "") -> None:
        memory.require_memory(job, needed, advice, budget=self.budget)

    def window_bytes(self) -> int:
        """How much of a matrix a worker can keep in memory to gather from."""
        return self._free_for_one() // 3

    def spacious(
        self, rows: int, columns: int, dtype: type = np.float32, *, of_columns: int | None = None
    ) -> np.ndarray:
        """An uninitialised matrix: in a file, if it or the one that it is part of is large."""
        large = self.is_large(np.dtype(dtype).itemsize * rows * (of_columns or columns))
        return self.in_a_file(rows, columns, dtype) if large else np.empty((rows, columns), dtype)

    def resting(self, rows: int, columns: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """An uninitialised matrix on the host that is seldom read, and so makes way for others."""
        size = rows * columns * dtype.itemsize
        if not (self.out_of_core and self.is_large(size)):
            return torch.empty((rows, columns), dtype=dtype, device="cpu")
        return torch.frombuffer(self.in_a_file(size, 1, np.uint8), dtype=dtype).view(rows, columns)

    def in_a_file(self, rows: int, columns: int, dtype: type = np.float32) -> np.ndarray:
        """The file has no name, so it goes with the matrix, or with a killed process."""
        place = working_folder(self.scratch)
        size = np.dtype(dtype).itemsize * rows * columns
        what = f"a working file of {size / 1e9:,.2f} GB in {place}"
        with ExitStack() as stack:
            with writing(what, "set TMPDIR to another folder"):
                file = stack.enter_context(tempfile.TemporaryFile(dir=place))
                reserve(file, size)
            return np.memmap(file, dtype, "r+", shape=(rows, columns))

    def is_large(self, size: int) -> bool:
        copies = _MATRICES * self.workers.count if self.out_of_core else 1
        return size * copies > LARGEST_IN_MEMORY

    def _room_for_work(self, size: int) -> np.ndarray:
        """In memory, if that leaves room for a window as large."""
        fits = 2 * size <= self._free_for_one()
        return aligned(size) if fits else self.in_a_file(size, 1, np.uint8)

    def _free_for_one(self) -> int:
        workers_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return memory.available_bytes() // workers_here - _FOR_TEMPORARIES


PLAIN_RUN = Run()  # One quiet process on the CPU.
threads.set_up()
