"""Features that were given as a matrix. A .npy file can be read in chunks, whatever its type."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from crgnn.graph.array_checks import checked_features, from_torch
from crgnn.ingest.adapters.array_files import read_features
from crgnn.ingest.sources import NodeSource, naming
from crgnn.tables.file_sets import is_path
from crgnn.wording import option


class FeatureMatrix:
    def __init__(
        self,
        given: Any,
        name: str = "the feature matrix",
        is_checked: bool = False,
        budget: int | None = None,
    ) -> None:
        self.name = str(given) if is_path(given) else name
        x = read_features(Path(given).expanduser(), budget) if is_path(given) else from_torch(given)
        is_mapped = isinstance(x, np.memmap) and x.ndim == 2 and x.size > 0
        self._x = x if is_mapped or is_checked else self._checked(x, 0)
        self._is_checked = is_checked or not is_mapped
        (self.rows, self.columns), self.is_sparse = self._x.shape, sp.issparse(x)

    @classmethod
    def of(cls, source: NodeSource, budget: int | None) -> Self | None:
        """The schema's, or else that of the graph's own file."""
        section, own = source.section, source.numbered and source.numbered.features
        if section.features is None:
            return None if own is None else cls(own, "the graph's features")
        if section.unknown_nodes == "add" and section.table is not None:
            raise ValueError(
                f"{option('unknown_nodes', 'add')} would add nodes that have no row in "
                f"{option('features')}: list them in the node table"
            )
        matrix = cls(section.features, budget=budget)
        source.notes += [f"ignored the graph's own features for {matrix.name}"] * (own is not None)
        return matrix

    def whole(self) -> Any:
        return self._x if self._is_checked else self._checked(self._x, 0)

    def take(self, start: int, stop: int) -> Any:
        rows = self._x[start:stop]
        return rows if self._is_checked else self._checked(rows, start)

    def _checked(self, x: Any, first_row: int) -> Any:
        with naming(self.name):
            return checked_features(x, first_row)
