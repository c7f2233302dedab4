"""The default, less one of its parts."""

from dataclasses import replace
from typing import Any, ClassVar

from crgnn.embedder import Embedder
from crgnn.graph import Graph
from crgnn.nn import ContrastModel
from crgnn.training.settings import Settings


class _Changed(Embedder):
    changes: ClassVar[dict[str, Any]]

    def _resolve_settings(self, model: ContrastModel, batched: bool) -> Settings:
        return replace(super()._resolve_settings(model, batched), **self.changes)


class Unsmoothed(_Changed):
    changes: ClassVar = {"smoothing": (1,), "own_smoothing": (1,)}


class NoOwnFeatures(_Changed):
    changes: ClassVar = {"own_features": 0}


class NoComponents(_Changed):
    changes: ClassVar = {"components": 0, "own_features": 0}


class Unadapted(Embedder):
    def _adapt(self, settings: Settings, reduced: Graph) -> Settings:
        fitted = super()._adapt(settings, reduced)
        return replace(fitted, own_trust=settings.own_trust, own_weight=settings.own_weight)


class Unweighted(Embedder):
    def _on_device(self, graph: Graph) -> Graph:
        """Negated features hold the same facts, and are not taken for counts."""
        assert graph.features is not None
        return super()._on_device(graph._with_features(-graph.features))
