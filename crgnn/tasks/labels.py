"""The labels that the tasks take."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.graph import Graph, NodeData, Split, Topology, part_of
from crgnn.io.labels import Labels, labels_of_array
from crgnn.optional import is_instance


def labelled_type(graph: Graph) -> str | None:
    """The only type that has labels, where the types are distinct."""
    types, labels = graph.distinct_types, graph.labels
    if types is None or labels is None:
        return None
    found = np.unique(types.numbers[labels != -1])
    return types.names[found[0]] if len(found) == 1 else None


def of_type(graph: Graph, name: str | None) -> Graph:
    """That type's nodes, with their labels and their share of the split, and nothing else."""
    if name is None:
        return graph
    nodes = graph.nodes_of_type(name)
    no_edges = Topology(sp.csr_array((len(nodes), len(nodes)), dtype=np.float32), directed=False)
    part = part_of(graph, nodes, no_edges, NodeData(None))
    if graph.split:
        part.split = Split(*(np.flatnonzero(np.isin(nodes, own)) for own in graph.split))
    if graph.classes is not None and part.labels is not None:  # Another type may have others.
        present = np.unique(part.labels[part.labels >= 0])
        part.classes = graph.classes[present]
        part.labels = np.where(part.labels >= 0, np.searchsorted(present, part.labels), -1)
    return part


def rows_of_type(z: Any, graph: Any, name: str | None) -> tuple[Any, Any]:
    """The vectors and the graph that a task sees, if it was given a type."""
    if name is None:
        return z, graph
    if not isinstance(graph, Graph):
        raise TypeError("type=... needs the graph in place of the labels")
    if z.shape[0] != graph.num_nodes:
        raise ValueError(f"z has {z.shape[0]} rows, but the graph has {graph.num_nodes} nodes")
    return z[graph.nodes_of_type(name)], of_type(graph, name)


def numbered_labels(labels: Any, num_nodes: int) -> Labels | None:
    """From a Graph, or from a label for each node with −1, None or NaN for none."""
    if isinstance(labels, Graph):
        if labels.num_nodes != num_nodes:
            raise ValueError(f"z has {num_nodes} rows, but the graph has {labels.num_nodes} nodes")
        if labels.classes is not None and labels.labels is not None:
            return Labels(labels.labels, labels.classes) if len(labels.classes) else None
        labels = labels.labels
    if labels is None:
        return None
    if is_instance(labels, "pandas", "Series") and list(labels.index) != list(range(len(labels))):
        raise ValueError(
            "the labels' index is not 0, 1, 2, …: pass labels.reindex(graph.ids).to_numpy() if it "
            "holds ids, or labels.to_numpy() if they are in node order"
        )
    found = labels_of_array(labels, num_nodes)
    if found is None:
        raise ValueError(f"labels must hold one label for each of the {num_nodes} nodes")
    return found if np.any(found.numbers >= 0) else None
