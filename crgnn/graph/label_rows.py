"""Labels with dates. A node may have many, and a row without a label asks for a prediction."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp


@dataclass(frozen=True, eq=False)
class LabelRows:
    """In the order of their table."""

    type: str
    nodes: np.ndarray  # The whole graph's numbers.
    times: np.ndarray  # In the unit of the edges' times.
    dates: np.ndarray  # The times as the table has them.
    has_dates: bool  # Whether the times are seconds since 1970.
    labels: sp.csr_array  # Rows × classes.
    classes: np.ndarray
    column: str | None

    def __len__(self) -> int:
        return len(self.nodes)

    @property
    def is_labelled(self) -> np.ndarray:
        return np.diff(self.labels.indptr) > 0

    def take(self, rows: np.ndarray) -> Self:
        """With only the classes that those rows have."""
        own = {name: getattr(self, name)[rows] for name in ("nodes", "times", "dates", "labels")}
        present = np.unique(own["labels"].indices)
        own |= {"labels": own["labels"][:, present], "classes": self.classes[present]}
        return replace(self, **own)
