"""What a fitted model must know to give another graph the features that it was trained on."""

import hashlib
import logging
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from crgnn._options import option
from crgnn._wording import quoted
from crgnn.features.components import Components
from crgnn.features.preparation import Preparation
from crgnn.features.structural import are_uninformative, structural_features
from crgnn.graph import Graph
from crgnn.io.ids import as_text, natural_order
from crgnn.tables.table import folded

_log = logging.getLogger(__name__)
_PARTS = ("bounds", "weights", "basis", "offset")


@dataclass(frozen=True, eq=False)
class Inputs:
    """The defaults describe a model that was saved with none of this."""

    preparation: Preparation | None = None
    directed: bool | None = None
    weighted: bool | None = None
    # Kept, not made again: the signs of principal components differ between machines. The rows
    # are sorted by id, so that a node table may list the nodes in any order.
    structural: np.ndarray | None = None
    fingerprint: str | None = None  # Of the graph that they belong to.
    components: Components | None = None

    @classmethod
    def fit(cls, graph: Graph, seed: int) -> Self:
        if not are_uninformative(graph.features):
            return cls(graph._preparation, graph.directed, graph.weighted)
        lack = (
            "has no features" if graph.features is None else "has the same features on every node"
        )
        _log.warning("the graph %s, so structural features are made from its edges", lack)
        features = structural_features(graph._undirected, seed)
        order = _by_id(graph)
        return cls(
            None, graph.directed, graph.weighted, features[order], _fingerprint(graph, order)
        )

    def apply(self, graph: Graph) -> Graph:
        if self.structural is not None:
            order = _by_id(graph)
            if _fingerprint(graph, order) != self.fingerprint:
                raise ValueError(
                    "the model was trained on structural features, which hold for its own graph "
                    "alone, and this one has other nodes or edges: train on it afresh"
                )
            return graph._with_features(self.structural[np.argsort(order)])
        if self.directed not in (None, graph.directed):
            was = "directed" if self.directed else "undirected"
            _warn(
                f"the model's graph was {was}, and this one is not: see {option('directed', True)}"
            )
        if self.weighted and not graph.weighted and graph.num_edges:
            _warn(
                f"the model's graph had weights, and this has none: see {option('weight_column')}"
            )
        if self.weighted is False and graph.weighted:
            _warn(f"the model's graph had no weights, and this has: see {option('weights', False)}")
        read = {folded(c.name) for c in self.preparation.columns} if self.preparation else set()
        if (
            graph._label_column
            and graph._preparation != self.preparation
            and folded(graph._label_column) in read
        ):
            _warn(f"the model reads {quoted(graph._label_column)}, so scores on it are not fair")
        prepared = graph._prepared_by(self.preparation, [])
        if prepared.features is None:
            has = "no node features" if graph.features is None else "a node table in its place"
            raise ValueError(f"the model reads a matrix of features, and the graph has {has}")
        return prepared

    def reduce(self, prepared: Graph) -> Graph:
        """With the principal components as its features, if the model has them."""
        if self.components is None:
            return prepared
        return prepared._with_features(self.components.apply(prepared.features))

    def describe(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """As tensors and JSON."""
        tensors = {} if self.structural is None else {"structural": torch.tensor(self.structural)}
        if self.components:
            tensors |= {f"components.{name}": getattr(self.components, name) for name in _PARTS}
        return tensors, {
            "components_of_counts": self.components and self.components.are_counts,
            "preparation": self.preparation and self.preparation.describe(),
            "directed": self.directed,
            "weighted": self.weighted,
            "fingerprint": self.fingerprint,
        }

    @classmethod
    def from_description(cls, tensors: dict[str, Tensor], description: dict[str, Any]) -> Self:
        fields = dict(description)
        if fields.get("preparation"):
            fields["preparation"] = Preparation.from_description(fields["preparation"])
        if (are_counts := fields.pop("components_of_counts", None)) is not None:
            parts = (tensors[f"components.{name}"] for name in _PARTS)
            fields["components"] = Components(are_counts, *parts)
        structural = tensors["structural"].numpy() if "structural" in tensors else None
        return cls(**fields, structural=structural)


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=5)


def _by_id(graph: Graph) -> np.ndarray:
    return natural_order(as_text(graph.ids)).astype(np.int64)


def _fingerprint(graph: Graph, order: np.ndarray) -> str:
    edges, digest = graph._incoming, hashlib.sha256()
    if (np.diff(order) < 0).any():
        edges = edges[order][:, order].sorted_indices()
    for part, layout in ((edges.indptr, "<i8"), (edges.indices, "<i4"), (edges.data, "<f4")):
        digest.update(np.ascontiguousarray(part, layout).data)
    digest.update("\n".join(map(str, graph.ids[order])).encode(errors="backslashreplace"))
    return digest.hexdigest()
