"""The default, less one of its parts."""

from dataclasses import replace
from typing import Any

import numpy as np

from crgnn.arguments import Arguments
from crgnn.embedder import Embedder, on_device
from crgnn.graph import Graph, with_features
from crgnn.pipeline import Pipeline
from crgnn.runtime.workers import Workers


def with_recipe(embedder: Embedder, graph: Graph, **changes: Any) -> np.ndarray:
    """With fields of the recipe that are no arguments of the estimator."""
    graph = on_device(embedder, graph)
    arguments = Arguments(overrides=changes, random_state=embedder.random_state)
    _, infer = Pipeline(graph, arguments, Workers(graph.device)).run()
    return infer().whole()


def unadapted(embedder: Embedder, graph: Graph) -> np.ndarray:
    model = embedder.fit(graph).fitted_model_
    read_out = replace(model.read_out, own_trust=(1,), own_weight=model.recipe.own_weight)
    embedder.fitted_model_ = replace(model, read_out=read_out)
    return embedder.transform(graph)


def unweighted(embedder: Embedder, graph: Graph) -> np.ndarray:
    """Negated features hold the same facts, and are not taken for counts."""
    assert graph.features is not None
    return embedder.fit_transform(with_features(graph, -graph.features))
