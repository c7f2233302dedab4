"""A .npy file that is written a few rows at a time."""

from pathlib import Path
from typing import Self

import numpy as np


class GrowingArray:
    def __init__(self, path: Path) -> None:
        self.path, self._rows, self._like = path, 0, np.empty(0)

    def __enter__(self) -> Self:
        self._file = self.path.open("wb")
        return self

    def append(self, values: np.ndarray) -> None:
        if not self._file.tell():
            self._like = values[:0].copy()
            self._write_header()
            self._start = self._file.tell()
        self._file.write(np.ascontiguousarray(values, self._like.dtype).reshape(-1).data)
        self._rows += len(values)

    def __exit__(self, error: type | None, *_: object) -> None:
        with self._file:
            if error is None:
                self._file.seek(0)
                self._write_header()  # NumPy leaves room there for a longer first axis.

    def _write_header(self) -> None:
        header = np.lib.format.header_data_from_array_1_0(self._like)
        header |= {"shape": (self._rows, *self._like.shape[1:]), "fortran_order": False}
        np.lib.format.write_array_header_1_0(self._file, header)

    def copy_rows(self, first: int, last: int, path: Path, chunk_bytes: int) -> None:
        """Of a list, once it is closed."""
        kind = self._like.dtype
        step = max(chunk_bytes // kind.itemsize, 1)
        with GrowingArray(path) as part, self.path.open("rb") as file:
            part.append(self._like)
            file.seek(self._start + int(first) * kind.itemsize)
            for start in range(first, last, step):
                part.append(np.fromfile(file, kind, min(step, last - start)))
