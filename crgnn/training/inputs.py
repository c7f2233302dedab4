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
from crgnn.features.preparation import Preparation
from crgnn.features.structural import are_uninformative, structural_features
from crgnn.graph import Graph

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Inputs:
    """The defaults describe a model that was saved with none of this."""

    preparation: Preparation | None = None
    directed: bool | None = None
    weighted: bool | None = None
    # Kept, not made again: the signs of principal components differ between machines.
    structural: np.ndarray | None = None
    fingerprint: str | None = None  # Of the graph that they belong to.

    @classmethod
    def fit(cls, graph: Graph, seed: int) -> Self:
        if not are_uninformative(graph.features):
            return cls(graph._preparation, graph.directed, graph.weighted)
        lack = (
            "has no features" if graph.features is None else "has the same features on every node"
        )
        _log.warning("the graph %s, so structural features are made from its edges", lack)
        features = structural_features(graph._undirected, seed)
        return cls(None, graph.directed, graph.weighted, features, _fingerprint(graph))

    def apply(self, graph: Graph) -> Graph:
        if self.structural is not None:
            if _fingerprint(graph) != self.fingerprint:
                raise ValueError(
                    "the model was trained on structural features, which hold for its own graph "
                    "alone, and this one has other nodes or edges: train on it afresh"
                )
            return graph._with_features(self.structural)
        if self.directed not in (None, graph.directed):
            was = "directed" if self.directed else "undirected"
            _warn(
                f"the model's graph was {was}, and this one is not: see {option('directed', True)}"
            )
        if self.weighted and not graph.weighted and graph.num_edges:
            _warn(
                f"the model's graph had weights, and this has none: see {option('weight_column')}"
            )
        prepared = graph._prepared_by(self.preparation, [])
        if prepared.features is None:
            has = "no node features" if graph.features is None else "a node table in its place"
            raise ValueError(f"the model reads a matrix of features, and the graph has {has}")
        return prepared

    def describe(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """As tensors and JSON."""
        tensors = {} if self.structural is None else {"structural": torch.tensor(self.structural)}
        return tensors, {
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
        structural = tensors["structural"].numpy() if "structural" in tensors else None
        return cls(**fields, structural=structural)


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=5)


def _fingerprint(graph: Graph) -> str:
    edges, digest = graph._incoming, hashlib.sha256()
    for part, layout in ((edges.indptr, "<i8"), (edges.indices, "<i4"), (edges.data, "<f4")):
        digest.update(np.ascontiguousarray(part, layout).data)
    digest.update("\n".join(map(str, graph.ids)).encode(errors="backslashreplace"))
    return digest.hexdigest()
