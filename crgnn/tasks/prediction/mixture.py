"""A weighted sum of methods' logits: what a classifier and a regressor both are."""

import json
import logging
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.features.node_table import encoder_of
from crgnn.features.row_summaries import RowSummaries
from crgnn.graph import Graph, chosen_nodes
from crgnn.graph.matrices import as_dense
from crgnn.io.model_file import as_json, tensors_under
from crgnn.runtime.row_blocks import sampled_rows
from crgnn.tables.ids import as_text, places_in
from crgnn.tables.table import TEXT
from crgnn.tasks.boosted_trees import BoostedTrees
from crgnn.tasks.prediction.cross_validation import (
    METHODS,
    NEGLIGIBLE,
    PRIOR,
    PROPAGATION,
    TREES,
    VECTORS,
    CrossValidation,
    Folds,
    HeldOut,
)
from crgnn.tasks.prediction.label_propagation import LabelPropagation
from crgnn.tasks.prediction.linear_model import LinearModel
from crgnn.tasks.prediction.reasons import Feature, explained_outputs, features_of, reasons
from crgnn.tasks.prediction.targets import Scale, Target, dense_labels
from crgnn.tasks.prediction.tree_columns import TreeColumns, fullest, rows_of_type, summary_features
from crgnn.tasks.task_nodes import TaskNodes, placed, task_inputs

_MOST_CLASSES, _FEWEST_LABELS = 12, 30  # Trees take part within these limits.
_TRACED_COLUMNS, _TRACED_ROWS = 1000, 20_000
_NEIGHBOURS, SIMILAR = "labelled neighbours", "similar nodes in the graph"

_log = logging.getLogger(__name__)


class Inputs(NamedTuple):
    """What a mixture reads of some nodes."""

    by_vectors: Tensor  # The linear model's logits.
    graph: Graph | None
    known: np.ndarray  # The rows whose labels are passed along the edges,
    labels: sp.csr_array  # and those labels.


@dataclass(frozen=True, eq=False)
class Mixture:
    target: Target
    type: str | None
    regression: LinearModel
    weights: Tensor  # Of the methods: a row with label propagation, and one without.
    known: pa.Array  # The ids of the nodes that it learned from,
    labels: sp.csr_array  # their labels,
    fit: float  # and how well the vectors alone give those.
    trees: BoostedTrees | None
    columns: TreeColumns | None

    @classmethod
    def learned(
        cls,
        z: Any,
        nodes: TaskNodes,
        y: sp.csr_array,
        target: Target,
        folds: Folds,
        vectors_only: bool,
        seed: int,
        device: torch.device,
    ) -> tuple["Mixture", Inputs, HeldOut]:
        graph, known, columns = None if vectors_only else nodes.graph, folds.known, None
        if graph and y.shape[1] <= _MOST_CLASSES and len(known) >= _FEWEST_LABELS:
            columns = TreeColumns.fit(graph, nodes.type)
        raw = columns.of(graph, nodes.type) if graph and columns else None
        propagation = LabelPropagation(graph, nodes.numbers) if graph and graph.num_edges else None
        validation = CrossValidation(z, raw, propagation, y, target, folds, seed, device)
        held_out = validation.held_out()
        regression, weights, trees = validation.refit()
        inputs = Inputs(regression.logits(z, device), graph, known, y[known])
        ids = qualified_ids(graph, nodes.numbers[known]) if graph else as_text(known)
        fit = _agreement(inputs.by_vectors[known], inputs.labels, target)
        columns = columns if trees else None
        self = cls(target, nodes.type, regression, weights, ids, y[known], fit, trees, columns)
        return self, inputs, held_out

    def inputs(self, z: Any, graph: Graph, device: str | torch.device) -> Inputs:
        """Of another graph, in which the labelled nodes are found by their ids."""
        graph, device = placed(graph, device)
        z, nodes = task_inputs(z, graph, self.type, scored=False)
        if z.shape[1] != (width := len(self.regression.weights)):
            noun = "regressor" if self.target is Target.NUMBER else "classifier"
            raise ValueError(f"the {noun} reads vectors of width {width}")
        by_vectors = self.regression.logits(nodes.rows(z), device)
        places = places_in(self.known, qualified_ids(graph, nodes.numbers))
        known, labels = places[places >= 0], self.labels[places >= 0]
        if len(known) and self.weights[0, PROPAGATION].sum() > NEGLIGIBLE:
            shares = self.labels.mean(axis=0)
            by_chance = 0 if self.target is Target.NUMBER else shares @ shares / shares.sum()
            if _agreement(by_vectors[known], labels, self.target) >= (self.fit + by_chance) / 2:
                return Inputs(by_vectors, graph, known, labels)
            _log.warning("the labelled ids stand for other nodes here, so their labels are unused")
        return Inputs(by_vectors, graph, known[:0], labels[:0])

    def logits(self, inputs: Inputs) -> Tensor:
        weights = self._weights_for(inputs)
        logits = inputs.by_vectors.mul(weights[VECTORS]).add_(weights[PRIOR] * self._prior)
        for weight, votes in zip(weights[PROPAGATION].tolist(), self._votes(inputs), strict=False):
            logits.add_(votes, alpha=weight)
        if inputs.graph and self.trees and self.columns:
            raw = self.columns.of(inputs.graph, self.type)
            by_trees = self.target.tree_logits(self.trees, raw, inputs.graph.device)
            logits.add_(by_trees, alpha=weights[TREES].item())
        return logits

    def reasons(
        self, inputs: Inputs, meaning: np.ndarray | Scale, wanted: np.ndarray | None = None
    ) -> np.ndarray:
        """The vectors' part goes to the columns as far as a linear fit traces it to them."""
        if self.trees and not self.trees.values[self.trees.roots].any():
            raise ValueError(
                "the saved trees are too old to give reasons: learn from the labels again"
            )
        target, graph, weights = self.target, inputs.graph, self._weights_for(inputs).numpy()
        outputs = explained_outputs(
            target, target.means(self.logits(inputs)), np.ravel(self.labels.mean(axis=0))
        )

        def chosen(logits: Tensor) -> np.ndarray:
            return np.take_along_axis(target.contrasts(logits), outputs[:, None], axis=1)[:, 0]

        by_vectors = (inputs.by_vectors - inputs.by_vectors.mean(dim=0)) * weights[VECTORS]
        votes = zip(weights[PROPAGATION], self._votes(inputs), strict=False)
        by_votes = chosen(sum(((v - self._prior) * w for w, v in votes), 0 * by_vectors))
        traced, untraced = _Traced(graph, self.type, by_vectors), chosen(by_vectors)
        features, slopes = [*traced.features], target.contrasts(traced.slopes).T
        raw = self.columns.of(graph, self.type) if graph and self.columns else None
        features += self.columns.features if self.columns and graph else []
        features += [Feature(name, name, "note") for name in (_NEIGHBOURS, SIMILAR)]

        def block(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            shown, centred = traced.at(rows)
            values, effects = [shown], [centred * slopes[outputs[rows]]]
            if raw is not None and self.trees:
                values.append(raw[rows])
                by_trees = target.tree_effects(self.trees, raw[rows], outputs[rows])
                effects.append(weights[TREES] * by_trees)
            notes = np.c_[by_votes[rows], untraced[rows] - effects[0].sum(axis=1)]
            return np.hstack([*values, notes]), np.hstack([*effects, notes])

        return reasons(features, block, outputs, meaning, wanted)

    @property
    def _prior(self) -> Tensor:
        return self.target.logits(self.weights.new_tensor(self.labels.mean(axis=0)))

    def _weights_for(self, inputs: Inputs) -> Tensor:
        return self.weights[0 if len(inputs.known) else 1]

    def _votes(self, inputs: Inputs) -> list[Tensor]:
        if not inputs.graph or not self._weights_for(inputs)[PROPAGATION].any():
            return []
        propagation = LabelPropagation(inputs.graph, chosen_nodes(inputs.graph, self.type))
        every = np.arange(len(inputs.by_vectors))
        return propagation.logits(inputs.known, dense_labels(inputs.labels), every, self.target)

    def parts(self, **others: Any) -> dict[str, Any]:
        """For a model's file, with the `others` in its description."""
        fields = others | {"type": self.type, "fit": self.fit, "known": self.known.to_pylist()}
        fields |= self.columns.describe() if self.columns else {"columns": None, "table": None}
        pairs = torch.from_numpy(np.stack(self.labels.nonzero()).astype(np.int64))
        parts = self.regression._asdict() | {
            "mixture": self.weights,
            "labels": dense_labels(self.labels) if self.target is Target.NUMBER else pairs,
            "description": as_json(fields),
        }
        trees = self.trees._asdict() if self.trees else {}
        return parts | {f"trees.{name}": tensor for name, tensor in trees.items()}

    @classmethod
    def from_parts(cls, parts: dict[str, Any], target: Target, outputs: int) -> "Mixture":
        fields, labels = json.loads(parts["description"]), parts["labels"].numpy()
        known, has_trees = pa.array(fields["known"], TEXT), fields["columns"] is not None
        if (parts["weights"].shape[1], *parts["mixture"].shape) != (outputs, 2, METHODS):
            raise ValueError("its tensors do not fit each other")
        if target is not Target.NUMBER:
            labels = np.ones(labels.shape[1], bool), tuple(labels)
        return cls(
            target,
            fields["type"],
            LinearModel(parts["weights"], parts["bias"]),
            parts["mixture"],
            known,
            sp.csr_array(labels, (len(known), outputs)),
            fields["fit"],
            BoostedTrees(**tensors_under("trees", parts)) if has_trees else None,
            TreeColumns.from_description(fields) if has_trees else None,
        )


def qualified_ids(graph: Graph, nodes: np.ndarray) -> pa.Array:
    return graph.node_types.take(nodes).qualified(as_text(graph.ids[nodes]))


def _agreement(logits: Tensor, labels: sp.csr_array, target: Target) -> float:
    """The accuracy, or the cosine of the numbers."""
    if target is Target.NUMBER:
        return torch.cosine_similarity(logits, dense_labels(labels), dim=0).item()
    return float(np.mean(labels[np.arange(len(logits)), logits.numpy().argmax(axis=1)]))


class _Traced:
    """A ridge regression for the vectors' logits, on the columns and rows that went into them."""

    def __init__(self, graph: Graph | None, type_name: str | None, logits: Tensor) -> None:
        self._x = self._summaries = np.zeros((len(logits), 0))
        self.features: list[Feature] = []
        if graph and (data := graph.node_data.of(type_name)).features is not None:
            columns = fullest(data.features, _TRACED_COLUMNS)
            self._x = rows_of_type(data.features[:, columns], graph, type_name)
            self.features += features_of(encoder_of(data), columns)
        if graph and (summaries := RowSummaries.fit(graph, type_name)):
            self._summaries = summaries.at(graph, chosen_nodes(graph, type_name))
            self.features += summary_features(summaries)
        rows = sampled_rows(len(logits), _TRACED_ROWS)
        self._ranked = np.sort(self._summaries[rows], axis=0).T
        sample = self._inputs(rows)
        self._centre = sample.mean(axis=0)
        sample -= self._centre
        gram = sample.T @ sample
        gram += np.diag(np.diag(gram) * len(gram) / len(sample) + 1e-9)
        self.slopes = torch.from_numpy(np.linalg.solve(gram, sample.T @ logits[rows].numpy()))

    def at(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values to show, and the centred inputs."""
        shown = np.c_[as_dense(self._x[rows]), self._summaries[rows]]
        return shown, self._inputs(rows) - self._centre

    def _inputs(self, rows: np.ndarray) -> np.ndarray:
        """Summaries have long tails, so their ranks stand for them."""
        ranks = [
            own.searchsorted(c)
            for own, c in zip(self._ranked, self._summaries[rows].T, strict=True)
        ]
        return np.column_stack([as_dense(self._x[rows]), *ranks]).astype(float)
