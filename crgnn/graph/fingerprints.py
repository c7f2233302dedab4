"""Hashes that recognise a graph. Checkpoints and models store them, so they must never change."""

import hashlib
from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.graph import Graph
from crgnn.graph.csr import among

_VALUES_A_BLOCK = 1 << 24


def of_edges_and_features(graph: Graph) -> str:
    """Of all that training reads."""
    digest = hashlib.sha256(f"{graph.directed} {graph.num_nodes} {graph.num_features}".encode())
    for matrix in [graph.topology.incoming, *graph.node_data.matrices]:
        _add(digest, matrix)
    if (types := graph.node_types).several:
        digest.update(repr(types.names).encode() + types.numbers.astype("<i4").tobytes())
    for relation in graph.relations if types.several or len(graph.relations) > 1 else ():
        digest.update(repr(relation.key).encode())
        _add(digest, relation.edges.tocsr())
    return digest.hexdigest()


def of_edges_and_ids(graph: Graph, order: np.ndarray) -> str:
    """With the nodes in this order."""
    digest, edges = hashlib.sha256(), graph.topology.incoming
    _add(digest, among(edges, order) if (np.diff(order) < 0).any() else edges)
    digest.update("\n".join(map(str, graph.ids[order])).encode(errors="backslashreplace"))
    return digest.hexdigest()


def _add(digest: Any, matrix: Any) -> None:
    sparse = sp.issparse(matrix)
    parts = [(matrix.indptr, "<i8"), (matrix.indices, "<i4")] if sparse else []
    for values, layout in [*parts, (matrix.data if sparse else matrix, "<f4")]:
        for block in np.array_split(values, 1 + values.size // _VALUES_A_BLOCK):
            digest.update(np.ascontiguousarray(block, layout).reshape(-1).data)
