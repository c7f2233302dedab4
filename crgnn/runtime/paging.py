"""Arrays that lie in files: reading scattered rows, and several files as one matrix."""

import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

_SCATTERED = 8  # With fewer pages than this for each row, the system's read-ahead does as well.


def fetched(x: Any, rows: np.ndarray) -> Any:
    """x[rows]. From a mapped file, all their pages are asked for at once.

    A page fault would wait for the disk each time, and read hundreds of pages around its own.
    """
    if isinstance(x, np.ndarray) and len(rows) and (file := _mapping_of(x)) is not None:
        size, row_bytes = len(x) * x.strides[0], x[:1].nbytes
        if len(rows) * _SCATTERED * mmap.PAGESIZE < size:
            first = x.ctypes.data - np.frombuffer(file, np.uint8).ctypes.data
            starts = first + np.sort(rows).astype(np.int64) * x.strides[0]
            for start, inside in zip(
                starts.tolist(), (starts % mmap.PAGESIZE).tolist(), strict=True
            ):
                file.madvise(mmap.MADV_WILLNEED, start - inside, inside + row_bytes)
    return x[rows]


def read_in(values: np.ndarray) -> None:
    """Touches every page. In a thread, that lets the disk work while the cores compute."""
    values[:: mmap.PAGESIZE // values.itemsize].sum()


def _mapping_of(x: Any) -> mmap.mmap | None:
    while isinstance(x, np.ndarray):
        x = x.base
    return x if isinstance(x, mmap.mmap) else None


class Stacked:
    """Arrays or sparse matrices below each other. Its rows are read by a slice or by numbers."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self.parts = parts
        self._starts = np.cumsum([0, *(part.shape[0] for part in parts)])
        self.shape: tuple[int, ...] = (int(self._starts[-1]), *parts[0].shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> Any:
        places = list(zip(self.parts, self._starts.tolist(), strict=False))
        if isinstance(rows, slice):
            first, last, _ = rows.indices(len(self))
            found = [
                part[max(first - start, 0) : last - start]
                for part, start in places
                if start < last and first < start + part.shape[0]
            ]
            return joined(found or [self.parts[0][:0]])
        order = np.argsort(rows, kind="stable")
        by_part = np.split(rows[order], np.searchsorted(rows[order], self._starts[1:-1]))
        found = [
            fetched(part, own - start) for (part, start), own in zip(places, by_part, strict=True)
        ]
        return joined(found)[inverse_of(order)]


def joined(parts: Sequence[Any]) -> Any:
    """In memory, and sparse if any of them is."""
    if any(map(sp.issparse, parts)):
        return sp.csr_array(sp.vstack(list(map(sp.csr_array, parts)), format="csr"))
    return np.concatenate(parts)


def inverse_of(order: np.ndarray) -> np.ndarray:
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return inverse
