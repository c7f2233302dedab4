"""A fitted classifier, which can label another graph and be saved with a model."""

import json
import logging
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from crgnn.embedder import Embedder
from crgnn.features.node_table import encoded_for
from crgnn.features.table_encoder import TableEncoder
from crgnn.graph import Graph, chosen_nodes
from crgnn.io.model_file import as_json, tensors_under
from crgnn.tables.ids import as_text, places_in
from crgnn.tables.table import TEXT
from crgnn.tasks.boosted_trees import BoostedTrees
from crgnn.tasks.classification.label_propagation import LabelPropagation
from crgnn.tasks.classification.logistic_regression import (
    LogisticRegression,
    as_logits,
    as_probabilities,
)
from crgnn.tasks.saved_tasks import load_task, save_task
from crgnn.tasks.task_nodes import task_inputs

# Each method's place among the weights. The prior is the classes' frequencies.
PRIOR, VECTORS, PROPAGATION, TREES, METHODS = 0, 1, [2, 3], 4, 5
NEGLIGIBLE = 0.01

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Classifier:
    """What `classify` learned. Get one as its result's `classifier`, or with `saved_with`.

    Attributes:
        classes: the class of each column of the probabilities.
        several: whether a node may have several labels.
        type: the type of node that it labels, if it was given one.
    """

    classes: np.ndarray
    several: bool
    type: str | None
    regression: LogisticRegression
    weights: Tensor  # Of the methods: a row with label propagation, and one without.
    known: pa.Array  # The ids of the nodes that it learned from,
    labels: sp.csr_array  # their labels,
    fit: float  # and the share of them whose label the vectors alone give.
    trees: BoostedTrees | None = None
    columns: list[int] | None = None
    table_encoder: TableEncoder | None = None

    def probabilities(self, z: Any, graph: Graph) -> np.ndarray:
        """Labels a graph that needs no labels of its own.

        Args:
            z: its vectors, from the same fitted embedder as those that the classifier learned from.
            graph: the graph. Nodes that were labelled in training are found in it by their ids.

        Returns:
            Nodes × classes, with a row for each node of the classifier's type, or for every node.
        """
        z, nodes = task_inputs(z, graph, self.type, scored=False)
        if z.shape[1] != (width := len(self.regression.weights)):
            raise ValueError(f"the classifier reads vectors of width {width}")
        by_vectors = self.regression.logits(nodes.rows(z))
        places = places_in(self.known, qualified_ids(graph, nodes.numbers))
        known, labels = places[places >= 0], self.labels[places >= 0]
        if len(known) and self.weights[0, PROPAGATION].sum() > NEGLIGIBLE:
            shares = self.labels.mean(axis=0)
            by_chance = shares @ shares / shares.sum()
            if accuracy_of(by_vectors[known], labels) >= (self.fit + by_chance) / 2:
                return self.given(by_vectors, graph, known, labels)
            _log.warning("the labelled ids stand for other nodes here, so their labels are unused")
        return self.given(by_vectors, graph, known[:0], labels[:0])

    def given(
        self, by_vectors: Tensor, graph: Graph | None, known: np.ndarray, truth: Any
    ) -> np.ndarray:
        """Mixes the classifier's methods. `probabilities` is the usual way to call this.

        Args:
            by_vectors: the logits of the regression on the vectors, nodes × classes.
            graph: the graph whose edges and columns to use, if any.
            known: the rows whose labels are passed along the edges.
            truth: their labels, as a sparse matrix with a column for each class.

        Returns:
            The probabilities, nodes × classes.
        """
        weights = self.weights[0 if len(known) else 1]
        prior = as_logits(weights.new_tensor(self.labels.mean(axis=0)), self.several)
        logits = by_vectors.mul(weights[VECTORS]).add_(weights[PRIOR] * prior)
        if graph and weights[PROPAGATION].any():
            propagation = LabelPropagation(graph, chosen_nodes(graph, self.type))
            y, every = dense_labels(truth), np.arange(len(logits))
            votes = propagation.logits(known, y, every, self.several)
            for weight, own in zip(weights[PROPAGATION].tolist(), votes, strict=True):
                logits.add_(own, alpha=weight)
        if graph and self.trees:
            x: Any = encoded_for(
                graph.node_data.of(self.type), self.table_encoder, graph.run
            ).features
            x = rows_of_type(x[:, self.columns], graph, self.type)
            logits.add_(tree_logits(self.trees, x, self.several), alpha=weights[TREES].item())
        return as_probabilities(logits, self.several)

    def save_with(self, embedder: Embedder) -> None:
        """Adds the classifier to an embedder, so that `embedder.save` writes it too.

        The file then holds the labelled nodes' ids and their labels.

        Args:
            embedder: the fitted embedder whose vectors the classifier learned from.
        """
        fields = {n: getattr(self, n) for n in ("classes", "several", "type", "fit", "columns")}
        fields["table"] = self.table_encoder and self.table_encoder.describe()
        parts = self.regression._asdict() | {
            "mixture": self.weights,
            "labels": torch.from_numpy(np.stack(self.labels.nonzero()).astype(np.int64)),
            "description": as_json(fields | {"known": self.known.to_pylist()}),
        }
        parts |= {f"trees.{n}": t for n, t in self.trees._asdict().items()} if self.trees else {}
        save_task(embedder, "classify", parts)

    @classmethod
    def saved_with(cls, embedder: Embedder) -> Self | None:
        """Gets back the classifier that `save_with` put into an embedder or its file.

        Args:
            embedder: a fitted or loaded embedder.

        Returns:
            The classifier, or None if there is none.
        """
        return load_task(embedder, "classify", "classifier", cls._from_parts)

    @classmethod
    def _from_parts(cls, parts: dict[str, Any]) -> Self:
        fields = json.loads(parts["description"])
        classes, known = np.array(fields.pop("classes")), pa.array(fields.pop("known"), TEXT)
        pairs, table = tuple(parts["labels"].numpy()), fields.pop("table")
        if (parts["weights"].shape[1], *parts["mixture"].shape) != (len(classes), 2, METHODS):
            raise ValueError("its tensors do not fit each other")
        return cls(
            **fields,
            classes=classes.astype(object) if classes.dtype.kind == "U" else classes,
            regression=LogisticRegression(parts["weights"], parts["bias"]),
            weights=parts["mixture"],
            known=known,
            labels=sp.csr_array((np.ones(len(pairs[0]), bool), pairs), (len(known), len(classes))),
            trees=BoostedTrees(**tensors_under("trees", parts)) if fields["columns"] else None,
            table_encoder=table and TableEncoder.from_description(table),
        )


def qualified_ids(graph: Graph, nodes: np.ndarray) -> pa.Array:
    return graph.node_types.take(nodes).qualified(as_text(graph.ids[nodes]))


def rows_of_type(x: Any, graph: Graph, type_name: str | None) -> Any:
    """Of `graph.node_data.of(type_name)`, which the two sets of a bipartite graph share."""
    return x if type_name is None or graph.node_types.several else x[graph.nodes_of_type(type_name)]


def tree_logits(trees: BoostedTrees, x: Any, multilabel: bool) -> Tensor:
    """Each class has its own trees, except that two exclusive classes share theirs."""
    sums = trees.predict(x)
    if multilabel:
        return sums
    return logsigmoid(torch.cat([-sums, sums], dim=1) if len(trees.roots) == 1 else sums)


def dense_labels(labels: sp.csr_array) -> Tensor:
    return torch.from_numpy(labels.astype(np.float32).toarray())


def accuracy_of(logits: Tensor, labels: sp.csr_array) -> float:
    return float(np.mean(labels[np.arange(len(logits)), logits.numpy().argmax(axis=1)]))
