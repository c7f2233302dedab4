"""The labels that the tasks take."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.graph import Graph, NodeData, Split, Topology, part_of
from crgnn.graph.indices import places_by_text
from crgnn.io.labels import Labels, labels_of_array
from crgnn.optional import is_instance
from crgnn.tables.sources import is_frame
from crgnn.tasks.frames import in_node_order
from crgnn.wording import counted, quoted


def labelled_type(graph: Graph) -> str | None:
    """The only type that has labels, among several."""
    types, labels = graph.node_types, numbered_labels(graph, graph.num_nodes)
    if not types.several or labels is None:
        return None
    found = np.unique(types.numbers[labels.matrix.nonzero()[0]])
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
        rows, numbers = Labels(part.labels, graph.classes, None, part.label_sets).matrix.nonzero()
        present, numbers = np.unique(numbers, return_inverse=True)
        own = Labels.of_pairs(rows, numbers, len(nodes), graph.classes[present], None)
        part.labels, part.classes, part.label_sets = own.numbers, own.classes, own.sets
    return part


def rows_of_type(z: Any, labels: Any, name: str | None) -> tuple[Any, Any]:
    """The vectors and the labels that a task sees: matched by id, and of one type if it has one."""
    labels = _as_series(labels) if is_frame(labels) else labels
    if is_frame(z) and is_instance(labels, "pandas", "Series"):
        labels = _for_rows(labels, z.index)
    z = in_node_order(z, labels)
    if name is None:
        return z, labels
    if not isinstance(labels, Graph):
        raise TypeError("type=... needs the graph in place of the labels")
    return z[labels.nodes_of_type(name)], of_type(labels, name)


def _as_series(labels: Any) -> Any:
    """From a frame with one column of labels, or with a column of 0 and 1 for each class."""
    if labels.shape[1] == 1:
        return labels.iloc[:, 0]
    if not labels.isin([0, 1]).all(axis=None):
        raise ValueError("a frame of labels must have one column, or one of 0 and 1 for each class")
    return labels.astype(bool).apply(lambda row: list(labels.columns[row]), axis=1)


def _for_rows(labels: Any, index: Any) -> list[Any]:
    rows = places_by_text(index, labels.index)
    if (rows < 0).any():
        raise ValueError(
            f"the labels' index has {counted(int((rows < 0).sum()), 'id')} that z lacks, such as "
            f"{quoted(labels.index[rows.argmin()])}"
        )
    sets: list[list[Any]] = [[] for _ in index]  # An id may come several times.
    for row, own in zip(rows, labels.astype(object).where(labels.notna(), None), strict=True):
        sets[row] += list(own) if isinstance(own, list | tuple | set | np.ndarray) else [own]
    return sets if max(map(len, sets)) > 1 else [own[0] if own else None for own in sets]


def numbered_labels(labels: Any, num_nodes: int) -> Labels | None:
    """From a Graph, or from a label for each node with −1, None or NaN for none."""
    if isinstance(labels, Graph):
        if labels.num_nodes != num_nodes:
            raise ValueError(f"z has {num_nodes} rows, but the graph has {labels.num_nodes} nodes")
        if labels.classes is not None and labels.labels is not None:
            found = Labels(labels.labels, labels.classes, None, labels.label_sets)
            return found if len(labels.classes) else None
        labels = labels.labels
    if labels is None:
        return None
    if is_instance(labels, "pandas", "Series") and list(labels.index) != list(range(len(labels))):
        raise ValueError(
            "the labels' index is not 0, 1, 2, …: pass z as a frame indexed by id too, or "
            "labels.reindex(graph.ids).to_numpy(), or labels.to_numpy() if they are in node order"
        )
    given = labels_of_array(labels, num_nodes)
    if given is None:
        raise ValueError(f"labels must hold one label for each of the {num_nodes} nodes")
    return given if len(given.classes) else None
