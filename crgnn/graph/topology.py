"""The adjacency protocol: what a fit needs of a graph's edges, in memory or on disk."""

from collections.abc import Callable
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor

from crgnn.ops import SparseMatrix
from crgnn.runtime.row_partition import RowPartition
from crgnn.runtime.run import Run

Edges: TypeAlias = Any  # A `csr_array`, or `StoredEdges`, whose arrays read alike.
Operator: TypeAlias = Any  # For `ops.series`: a `SparseMatrix`, or a `StoredMatrix`.

_FEWEST_ENTRIES = 1 << 19  # With fewer, the products take a fraction of a second.
_HIGHEST_HALVED_DEGREE = 1e7


class Topology(Protocol):
    """`MemoryTopology` and `DiskTopology` implement it."""

    directed: bool
    run: Run
    is_stored: bool  # Whether the edges stay in files, and a worker has only its own rows.

    @property
    def partition(self) -> RowPartition:
        """The nodes whose rows this worker holds: of features, of operands and of products."""

    @property
    def incoming(self) -> Edges:
        """Row v holds the edges into v: canonical CSR on the host, with no loops or zeros."""

    @property
    def undirected(self) -> Edges:
        """The same in both directions, with the larger weight."""

    @property
    def entries(self) -> int:
        """Of `incoming`."""

    @property
    def weighted(self) -> bool: ...

    def on(self, run: Run) -> Self:
        """A copy whose operators are on that run's device."""

    def without_directions(self) -> "Topology": ...

    def with_weights(self, change: Callable[[np.ndarray], np.ndarray]) -> "Topology":
        """`change` must keep their order."""

    def typical_weights(self) -> np.ndarray:
        """All of them, or enough for their median."""

    def degrees(self) -> np.ndarray:
        """Every node's sum of incoming weights, in float64."""

    def operator(self) -> Operator:
        """A, as it is."""

    def scaled(self, scales: np.ndarray) -> Operator:
        """S A S, where S has a scale for every node on its diagonal."""

    def layer_matrix(self, mean: bool = False) -> Operator:
        """Â, or with `mean` D^-1 (A + I). In memory, it is kept."""

    def with_median_loops(self) -> tuple[Operator, np.ndarray]:
        """Â of the undirected edges, and the degrees that it was normalised by.

        Self-loops keep a walk from swinging between the sets of a bipartite graph. Their weight is
        the median, so that the unit of the weights does not matter.
        """

    def sample(
        self, nodes: Tensor, fanout: int, seed: int, mean: bool = False
    ) -> tuple[SparseMatrix, Tensor]:
        """`ops.blocks.sample_block` of `layer_matrix`. Both implementations draw the same."""

    @property
    def device(self) -> torch.device:
        return self.run.device

    @property
    def num_nodes(self) -> int:
        return self.partition.total

    @property
    def is_large(self) -> bool:
        return self.entries >= _FEWEST_ENTRIES

    @property
    def gains_from_float16(self) -> bool:
        """Memory sets the pace of a large product. It can grow a value by the root of a degree."""
        return self.is_large and self.fits_float16

    @property
    def fits_float16(self) -> bool:
        degrees = self.degrees() if self.weighted else np.diff(self.incoming.indptr)
        return bool(degrees.max(initial=0) <= _HIGHEST_HALVED_DEGREE)
