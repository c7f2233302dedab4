"""Data frames in and out. pandas is imported only where a frame is asked for."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.graph import Graph
from crgnn.graph.checks import from_torch
from crgnn.graph.indices import index_of, rows_in
from crgnn.tables.sources import is_frame


def in_node_order(z: Any, graph: Any = None) -> Any:
    """Vectors in float32, with a row for each node. A frame is matched by its index."""
    if is_frame(z):
        z = z.to_numpy()[rows_in(z.index, graph) if isinstance(graph, Graph) else slice(None)]
    z = from_torch(z)
    z = sp.csr_array(z, dtype=np.float32) if sp.issparse(z) else np.asarray(z, np.float32)
    if z.ndim != 2:
        raise ValueError(f"z must have a row for each node, not the shape {z.shape}")
    if isinstance(graph, Graph) and z.shape[0] != graph.num_nodes:
        raise ValueError(f"z has {z.shape[0]} rows, but the graph has {graph.num_nodes} nodes")
    return z


class ByNode:
    """A result with a row for each node, which knows the nodes' ids if its task was given them."""

    _nodes: Any = None

    def of_nodes(self, z: Any, graph: Any, type_name: str | None) -> Any:
        if isinstance(graph, Graph):
            self._nodes = graph, type_name
        elif is_frame(z):
            self._nodes = z.index
        return self

    def _frame(self, columns: dict[str, Any]) -> Any:
        import pandas as pd

        index = index_of(*self._nodes) if isinstance(self._nodes, tuple) else self._nodes
        return pd.DataFrame(columns, index=index)
