"""From what a graph knows of its nodes to what the encoder reads, by rules that a model keeps."""

import logging
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from crgnn.features.components import Components
from crgnn.features.node_table import NodeTable
from crgnn.features.structural import are_uninformative, structural_features
from crgnn.features.table_encoder import TableEncoder
from crgnn.graph import Graph, changed, fingerprints, with_features
from crgnn.recipe import Recipe
from crgnn.tables.ids import as_text, natural_order
from crgnn.tables.lists import vector_name
from crgnn.tables.table import folded
from crgnn.wording import option, quoted

_log = logging.getLogger(__name__)
_PARTS = ("bounds", "weights", "basis", "offset")


@dataclass(frozen=True, eq=False)
class FeaturePipeline:
    """`encode`, then `reduce`. The defaults describe a model that was saved with none of this."""

    table_encoder: TableEncoder | None = None
    directed: bool | None = None
    weighted: bool | None = None
    # Kept, not made again: the signs of principal components differ between machines. The rows
    # are sorted by id, so that a node table may list the nodes in any order.
    structural: np.ndarray | None = None
    fingerprint: str | None = None  # Of the graph that they belong to.
    components: Components | None = None

    @classmethod
    def fit(cls, graph: Graph, recipe: Recipe, seed: int) -> Self:
        x, self = graph.features, cls(None, graph.directed, graph.weighted)
        if are_uninformative(x):
            lack = "has no features" if x is None else "has the same features on every node"
            _log.warning("the graph %s, so structural features are made from its edges", lack)
            x, order = structural_features(graph.topology.undirected, seed), _by_id(graph)
            fingerprint = fingerprints.of_edges_and_ids(graph, order)
            self = replace(self, structural=x[order], fingerprint=fingerprint)
        elif table := _table_of(graph):
            self = replace(self, table_encoder=table.encoded.encoder)
        if not recipe.components:
            return self
        most = max(recipe.components, recipe.own_features)
        return replace(self, components=Components.fit(x, most, seed))

    def encode(self, graph: Graph) -> Graph:
        """The graph with the features that the training graph had, column for column."""
        if self.structural is not None:
            order = _by_id(graph)
            if fingerprints.of_edges_and_ids(graph, order) != self.fingerprint:
                raise ValueError(
                    "the model was trained on structural features, which hold for its own graph "
                    "alone, and this one has other nodes or edges: train on it afresh"
                )
            return with_features(graph, self.structural[np.argsort(order)])
        for difference in self._differences(graph):
            warnings.warn(difference, RuntimeWarning, stacklevel=6)
        encoded = graph
        if table := _table_of(graph):
            encoded = changed(graph, node_data=table.encoded_by(self.table_encoder))
        elif self.table_encoder:
            self.table_encoder.check_has_columns(None)
        if encoded.features is None:
            has = "no node features" if graph.features is None else "a node table in its place"
            raise ValueError(f"the model reads a matrix of features, and the graph has {has}")
        return encoded

    def reduce(self, encoded: Graph) -> Graph:
        """With the principal components as its features, if the model has them."""
        if self.components is None:
            return encoded
        return with_features(encoded, self.components.apply(encoded.features))

    @property
    def column_names(self) -> set[str]:
        """Folded: those that it reads in a node table."""
        names = [column.name for column in self.table_encoder.columns] if self.table_encoder else []
        return {folded(name) for name in (*names, *map(vector_name, names))}

    def _differences(self, graph: Graph) -> Iterator[str]:
        if self.directed not in (None, graph.directed):
            was, flag = "directed" if self.directed else "undirected", option("directed", True)
            yield f"the model's graph was {was}, and this one is not: see {flag}"
        if self.weighted and not graph.weighted and graph.num_edges:
            yield f"the model's graph had weights, and this has none: see {option('weight_column')}"
        if self.weighted is False and graph.weighted:
            yield f"the model's graph had no weights, and this has: see {option('weights', False)}"
        table, label = _table_of(graph), graph.label_column or ""
        reads_label = folded(label) in self.column_names
        # The user may have named it as a feature of this very table.
        if table and reads_label and table.encoded.encoder != self.table_encoder:
            yield f"the model reads {quoted(label)}, so scores on it are not fair"

    def describe(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """As tensors and JSON."""
        tensors = {}
        if self.structural is not None:
            tensors["structural"] = torch.from_numpy(self.structural)
        if self.components:
            tensors |= {f"components.{name}": getattr(self.components, name) for name in _PARTS}
        return tensors, {
            "components_of_counts": self.components and self.components.are_counts,
            "preparation": self.table_encoder and self.table_encoder.describe(),
            "directed": self.directed,
            "weighted": self.weighted,
            "fingerprint": self.fingerprint,
        }

    @classmethod
    def from_description(cls, tensors: dict[str, Tensor], description: dict[str, Any]) -> Self:
        fields = dict(description)
        if columns := fields.pop("preparation", None):
            fields["table_encoder"] = TableEncoder.from_description(columns)
        if (are_counts := fields.pop("components_of_counts", None)) is not None:
            parts = (tensors[f"components.{name}"] for name in _PARTS)
            fields["components"] = Components(are_counts, *parts)
        structural = tensors["structural"].numpy() if "structural" in tensors else None
        return cls(**fields, structural=structural)


def _table_of(graph: Graph) -> NodeTable | None:
    return graph.node_data if isinstance(graph.node_data, NodeTable) else None


def _by_id(graph: Graph) -> np.ndarray:
    return natural_order(as_text(graph.ids)).astype(np.int64)
