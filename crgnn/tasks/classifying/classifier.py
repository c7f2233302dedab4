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

from crgnn.embedder import Embedder
from crgnn.features.node_table import encoded_for
from crgnn.features.table_encoder import TableEncoder
from crgnn.graph import Graph, NodeData, chosen_nodes
from crgnn.io.model_file import as_json, tensors_under
from crgnn.tables.ids import as_text, places_in
from crgnn.tables.table import TEXT
from crgnn.tasks.classifying.linear import Linear, as_logits
from crgnn.tasks.classifying.spreading import REACHES, Spreading
from crgnn.tasks.classifying.trees import Trees
from crgnn.tasks.frames import in_node_order

_GROUP = "classify"
SPREAD = slice(
    2, 2 + len(REACHES)
)  # The members are the frequencies, the vectors, these, the trees.
NEGLIGIBLE = 0.01

_log = logging.getLogger(__name__)


def keys_of(graph: Graph, nodes: np.ndarray) -> pa.Array:
    return graph.node_types.take(nodes).qualified(as_text(graph.ids[nodes]))


def data_of(graph: Graph, type_name: str | None) -> tuple[NodeData, Any]:
    """The raw columns that a type has, and which of their rows are its nodes'."""
    is_set = type_name is not None and not graph.node_data.types.several
    return graph.node_data.of(type_name), chosen_nodes(graph, type_name) if is_set else slice(None)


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
    linear: Linear
    weights: Tensor  # Of the members: a row with the known labels' neighbourhoods, and one without.
    known: pa.Array  # The nodes that it learned from,
    truth: sp.csr_array  # their labels,
    fit: float  # and the share of them whose label the vectors alone give.
    trees: Trees | None = None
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
        z, nodes = in_node_order(z, graph), chosen_nodes(graph, self.type)
        if z.shape[1] != len(self.linear.weights):
            raise ValueError(f"the classifier reads vectors of width {len(self.linear.weights)}")
        by_vectors = self.linear.logits(z[nodes])
        places = places_in(self.known, keys_of(graph, nodes))
        found = places >= 0
        if found.any() and self.weights[0, SPREAD].sum() > NEGLIGIBLE:
            if fit_of(by_vectors[places[found]], self.truth[found]) >= self._least_fit:
                return self.given(by_vectors, graph, places[found], self.truth[found])
            _log.warning(
                "the labelled ids stand for other nodes here, so their labels are not used"
            )
        return self.given(by_vectors, graph, places[:0], self.truth[:0])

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
        usual = as_logits(torch.tensor(self.truth.mean(axis=0), dtype=torch.float32), self.several)
        logits = by_vectors.mul(weights[1]).add_(weights[0] * usual)
        if graph is not None and weights[SPREAD].any():
            spreading, every = (
                Spreading(graph, chosen_nodes(graph, self.type)),
                np.arange(len(logits)),
            )
            spread = spreading.logits(known, dense_truth(truth), every, self.several)
            for weight, own in zip(weights[SPREAD].tolist(), spread, strict=True):
                logits.add_(own, alpha=weight)
        if graph is not None and self.trees:
            data, rows = data_of(graph, self.type)
            x: Any = encoded_for(data, self.table_encoder).features
            logits.add_(
                self.trees.logits(x[:, self.columns][rows], self.several), alpha=weights[-1].item()
            )
        return (logits.sigmoid_() if self.several else logits.softmax(dim=1)).numpy()

    @property
    def _least_fit(self) -> float:
        """Halfway to what strangers would have."""
        return (
            self.fit
            + float(np.square(self.truth.mean(axis=0)).sum() / self.truth.mean(axis=0).sum())
        ) / 2

    def save_with(self, embedder: Embedder) -> None:
        """Adds the classifier to an embedder, so that `embedder.save` writes it too.

        The file then holds the labelled nodes' ids and their labels.

        Args:
            embedder: the fitted embedder whose vectors the classifier learned from.
        """
        fields = {
            name: getattr(self, name) for name in ("classes", "several", "type", "fit", "columns")
        }
        fields["table"] = self.table_encoder and self.table_encoder.describe()
        text = as_json(fields | {"known": self.known.to_pylist()})
        tensors = self.linear._asdict() | {
            "mixture": self.weights,
            "labels": torch.from_numpy(np.stack(self.truth.nonzero()).astype(np.int64)),
            "description": torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8),
        }
        tensors |= {f"trees.{n}": t for n, t in self.trees._asdict().items()} if self.trees else {}
        kept = embedder.fitted_model_.task_tensors
        for name in tensors_under(_GROUP, kept):
            del kept[f"{_GROUP}.{name}"]
        kept |= {f"{_GROUP}.{name}": tensor for name, tensor in tensors.items()}

    @classmethod
    def saved_with(cls, embedder: Embedder) -> Self | None:
        """Gets back the classifier that `save_with` put into an embedder or its file.

        Args:
            embedder: a fitted or loaded embedder.

        Returns:
            The classifier, or None if there is none.
        """
        if not (tensors := tensors_under(_GROUP, embedder.fitted_model_.task_tensors)):
            return None
        try:
            fields = json.loads(tensors["description"].numpy().tobytes())
            classes, known = np.array(fields.pop("classes")), pa.array(fields.pop("known"), TEXT)
            labels, table = tuple(tensors["labels"].numpy()), fields.pop("table")
            truth = sp.csr_array(
                (np.ones(len(labels[0]), bool), labels), (len(known), len(classes))
            )
            linear = Linear(*(tensors[name] for name in Linear._fields))
            if (linear.weights.shape[1], *tensors["mixture"].shape) != (
                len(classes),
                2,
                SPREAD.stop + 1,
            ):
                raise ValueError("its tensors do not fit each other")
            return cls(
                **fields,
                classes=classes.astype(object) if classes.dtype.kind == "U" else classes,
                linear=linear,
                weights=tensors["mixture"],
                known=known,
                truth=truth,
                trees=Trees(**tensors_under("trees", tensors)) if fields["columns"] else None,
                table_encoder=table and TableEncoder.from_description(table),
            )
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(f"the model's classifier is damaged: {error}") from None


def dense_truth(truth: sp.csr_array) -> Tensor:
    return torch.from_numpy(truth.astype(np.float32).toarray())


def fit_of(logits: Tensor, truth: sp.csr_array) -> float:
    return float(np.mean(truth[np.arange(len(logits)), logits.numpy().argmax(axis=1)]))
