"""Features that were given as a matrix. A .npy file is read in pieces, whatever its type."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.graph.checks import checked_features, from_torch
from crgnn.io import arrays
from crgnn.tables.file_sets import is_path


class GivenMatrix:
    def __init__(self, given: Any, piece_bytes: int) -> None:
        self.name = str(given) if is_path(given) else "the feature matrix"
        x = arrays.read_features(Path(given).expanduser()) if is_path(given) else from_torch(given)
        is_mapped = isinstance(x, np.memmap) and x.ndim == 2 and x.size
        self._x = x if is_mapped else self._checked(x, 0)
        (self.rows, self.columns), self.is_sparse = self._x.shape, sp.issparse(x)
        self.step = max(piece_bytes // (8 * (1 if self.is_sparse else self.columns)), 1)

    def take(self, start: int, stop: int) -> Any:
        return self._checked(self._x[start:stop], start)

    def pieces(self) -> Iterator[Any]:
        return (self.take(start, start + self.step) for start in range(0, self.rows, self.step))

    def numbers(self) -> Iterator[np.ndarray]:
        """Of its rows, in at least one piece."""
        starts = range(0, max(self.rows, 1), self.step)
        return (np.arange(start, min(start + self.step, self.rows)) for start in starts)

    def _checked(self, x: Any, first_row: int) -> Any:
        try:
            return checked_features(x, first_row)
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}") from None
