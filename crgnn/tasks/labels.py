"""The labels that the tasks take."""

from typing import Any

import numpy as np

from crgnn.graph import Graph
from crgnn.io.labels import Labels, labels_of_array
from crgnn.optional import is_instance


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
