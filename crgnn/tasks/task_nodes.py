"""What every task starts from: its nodes, their vectors and their labels, matched by id."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from crgnn.graph import Graph, Split, changed, chosen_nodes
from crgnn.graph.array_checks import from_torch
from crgnn.graph.indices import index_of, places_by_text, rows_in
from crgnn.inference.origins import Origin, origins_of
from crgnn.inference.vectors import ids_of
from crgnn.ingest.labels import Labels, labels_of_array
from crgnn.io.outputs import key_columns
from crgnn.optional import is_instance
from crgnn.runtime.devices import choose_device
from crgnn.tables.readers import is_frame
from crgnn.tasks import leaks
from crgnn.wording import counted, quoted


@dataclass(frozen=True, eq=False)
class TaskNodes:
    """All the nodes, or those of one type. The labels and the split number them from 0."""

    graph: Graph | None
    type: str | None
    numbers: np.ndarray  # In the whole graph.
    given_labels: Any = None  # If there is no graph.
    frame_index: Any = None  # Likewise.
    ids: Any = None  # Of the vectors' rows, if they are known and were not matched with a graph's.
    caveats: list[str] = field(default_factory=list)  # Of scores on their labels.

    @classmethod
    def of(cls, graph: Graph, type_name: str | None = None) -> "TaskNodes":
        return cls(graph, type_name, chosen_nodes(graph, type_name))

    def rows(self, x: Any) -> Any:
        return x if self.type is None else x[self.numbers]

    @cached_property
    def labels(self) -> Labels | None:
        """With only the classes that these nodes have. It is None if they have none."""
        graph, count = self.graph, len(self.numbers)
        if (given := graph.labels if graph else self.given_labels) is None:
            return None
        if not graph or graph.classes is None:
            if (found := labels_of_array(self.rows(given), count)) is None:
                raise ValueError(f"labels must hold one label for each of the {count} nodes")
        else:
            found = Labels(given, graph.classes, graph.label_column, graph.label_sets)
            if self.type is not None:
                rows, numbers = self.rows(found.matrix).nonzero()
                present, numbers = np.unique(numbers, return_inverse=True)
                found = Labels.of_pairs(rows, numbers, count, graph.classes[present], found.column)
        return found if len(found.classes) else None

    def check(self, made_from: list[Origin | None], reads_columns: bool = False) -> None:
        """Raises if vectors of that origin are of another graph, or would give the labels away."""
        if self.graph:
            labels = (self.numbers, self.labels.matrix) if self.labels else None
            self.caveats[:] = leaks.check(
                made_from, self.graph, labels, None, reads_columns, self.ids
            )
        elif self.labels:
            self.caveats[:] = leaks.check_by_id(made_from, self.ids, self.labels.matrix)

    @property
    def split(self) -> Split | None:
        split = self.graph.split if self.graph else None
        if split is None or self.type is None:
            return split
        return Split(*(np.flatnonzero(np.isin(self.numbers, part)) for part in split))

    def keys(self) -> dict[str, np.ndarray]:
        """The columns that tell the rows of a result apart."""
        if not self.graph:
            return {"id": self.numbers if self.ids is None else np.asarray(self.ids)}
        return key_columns(self.graph.ids[self.numbers], self.graph.node_types.take(self.numbers))

    def frame(self, columns: dict[str, Any]) -> Any:
        import pandas as pd

        index = index_of(self.graph, self.type) if self.graph else self.frame_index
        return pd.DataFrame(columns, index=index)


def task_inputs(
    z: Any,
    labels: Any,
    type_name: str | None = None,
    scored: bool = True,
    reads_columns: bool = False,
) -> tuple[Any, TaskNodes]:
    """Every node's vector in float32, and the task's nodes. `labels` may be a graph.

    The vectors must be that graph's, and fair to its labels if the task is `scored` on them.
    """
    made_from, (z, nodes) = origins_of(z), _matched(z, labels, type_name)
    if scored:
        nodes.check(made_from, reads_columns)
    elif nodes.graph:
        leaks.check(made_from, nodes.graph, ids=nodes.ids)
    return z, nodes


def placed(labels: Any, device: str | torch.device) -> tuple[Any, torch.device]:
    """The labels, which are moved if they are a graph, and the device that their task runs on."""
    if not isinstance(labels, Graph):
        return labels, choose_device(device, torch.device("cpu"))
    graph = labels.to(choose_device(device, labels.device))
    return graph, graph.device


def _matched(z: Any, labels: Any, type_name: str | None) -> tuple[Any, TaskNodes]:
    graph, ids = labels if isinstance(labels, Graph) else None, ids_of(z)
    if (index := z.index if is_frame(z) else None) is not None:
        z = z.to_numpy()[rows_in(index, graph) if graph else slice(None)]
        ids = None if graph else index.get_level_values(-1)
    z = from_torch(z)
    # SciPy sorts indices in place, so they must not be shared with a matrix of other values.
    z = sp.csr_array(z.astype(np.float32)) if sp.issparse(z) else np.asarray(z, np.float32)
    if z.ndim != 2 or not z.shape[1] or not np.isfinite(z.sum(dtype=float)):
        raise ValueError("z must be a matrix of finite numbers, with a row for each node")
    if graph:
        if z.shape[0] != graph.num_nodes:
            raise ValueError(f"z has {z.shape[0]} rows, but the graph has {graph.num_nodes} nodes")
        return z, replace(TaskNodes.of(graph, type_name), ids=ids)
    if type_name is not None:
        raise TypeError("type=... needs the graph in place of the labels")
    labels = _as_series(labels) if is_frame(labels) else labels
    if is_instance(labels, "pandas", "Series"):
        labels = _in_row_order(labels, index)
    return z, TaskNodes(None, None, np.arange(z.shape[0]), labels, index, ids)


def labelled_type(graph: Graph) -> str | None:
    """The only type that has labels, among several."""
    types = graph.node_types
    if not types.several or (labels := TaskNodes.of(graph).labels) is None:
        return None
    found = np.unique(types.numbers[labels.matrix.nonzero()[0]])
    return types.names[found[0]] if len(found) == 1 else None


def without_labels(graph: Graph) -> Graph:
    return changed(graph, labels=None, classes=None, label_sets=None, label_column=None)


def _as_series(labels: Any) -> Any:
    """From a frame with one column of labels, or with a column of 0 and 1 for each class."""
    if labels.shape[1] == 1:
        return labels.iloc[:, 0]
    if not labels.isin([0, 1]).all(axis=None):
        raise ValueError("a frame of labels must have one column, or one of 0 and 1 for each class")
    return labels.astype(bool).apply(lambda row: list(labels.columns[row]), axis=1)


def _in_row_order(labels: Any, index: Any) -> Any:
    if index is None:
        if list(labels.index) == list(range(len(labels))):
            return labels
        raise ValueError(
            "the labels' index is not 0, 1, 2, …: pass z as a frame indexed by id too, or "
            "labels.reindex(graph.ids).to_numpy(), or labels.to_numpy() if they are in node order"
        )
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
