"""The default, less one of its parts."""

from typing import Any
from unittest import mock

import numpy as np

from crgnn.arguments import Arguments
from crgnn.features import evidence
from crgnn.graph import Graph, with_features
from crgnn.pipeline import Pipeline
from crgnn.runtime.workers import Workers


def changed_default(
    graph: Graph, seed: int, preset: str = "default", **overrides: Any
) -> np.ndarray:
    """Any field of the recipe may be overridden, not only those that `Embedder` takes."""
    arguments = Arguments(preset=preset, overrides=overrides, random_state=seed)
    _, infer = Pipeline(graph, arguments, Workers(graph.device)).run()
    return infer().whole()


def unadapted(graph: Graph, seed: int) -> np.ndarray:
    """The same parts, as if the evidence for each were the same on every graph."""

    def constant(*arguments: Any) -> evidence.ColumnEvidence:
        found = measure(*arguments)
        return found._replace(
            trust=np.ones_like(found.trust), agreement=0.25, certainty=1, redundancy=0, breadth=0.5
        )

    measure = evidence.of_columns
    with (
        mock.patch.object(evidence, "of_columns", constant),
        mock.patch.object(evidence, "cohesion", return_value=1),
    ):
        return changed_default(graph, seed)


def unweighted(graph: Graph, seed: int) -> np.ndarray:
    """Negated features hold the same facts, and are not taken for counts."""
    return changed_default(
        graph if graph.features is None else with_features(graph, -graph.features), seed
    )
