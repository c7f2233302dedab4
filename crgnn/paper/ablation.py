"""The default, less one of its parts."""

from dataclasses import replace
from typing import Any

import numpy as np

from crgnn.arguments import Arguments
from crgnn.graph import Graph, with_features
from crgnn.pipeline import Pipeline
from crgnn.runtime.workers import Workers


def changed_default(graph: Graph, seed: int, **overrides: Any) -> np.ndarray:
    """Any field of the recipe may be overridden, not only those that `Embedder` takes."""
    arguments = Arguments(overrides=overrides, random_state=seed)
    _, infer = Pipeline(graph, arguments, Workers(graph.device)).run()
    return infer().whole()


def unadapted(graph: Graph, seed: int) -> np.ndarray:
    model, _ = Pipeline(graph, Arguments(random_state=seed), Workers(graph.device)).run()
    read_out = replace(model.read_out, own_trust=(1,), own_weight=model.recipe.own_weight)
    return replace(model, read_out=read_out).vectors(graph, Workers(graph.device)).whole()


def unweighted(graph: Graph, seed: int) -> np.ndarray:
    """Negated features hold the same facts, and are not taken for counts."""
    assert graph.features is not None
    return changed_default(with_features(graph, -graph.features), seed)
