"""Node embeddings for graphs with no labels, by contrastive regularisation."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crgnn import nn, objectives, ops, tasks
    from crgnn.embedder import Embedder
    from crgnn.graph import Graph
    from crgnn.ingest.loading import infer_schema, load
    from crgnn.ingest.prepare.preparation import prepare

__version__ = "0.2.0"
__all__ = [
    "Embedder",
    "Graph",
    "infer_schema",
    "load",
    "nn",
    "objectives",
    "ops",
    "prepare",
    "tasks",
]

_HOMES = {
    "Embedder": "embedder",
    "Graph": "graph",
    "infer_schema": "ingest.loading",
    "load": "ingest.loading",
    "prepare": "ingest.prepare.preparation",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `crgnn --help` does not wait for torch.
    if name in _HOMES:
        return getattr(importlib.import_module(f"crgnn.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"crgnn.{name}")
    raise AttributeError(f"module 'crgnn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
