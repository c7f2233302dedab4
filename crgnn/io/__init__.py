"""Reading graphs, and writing embeddings and models."""

from crgnn.io.loading import load

__all__ = ["load"]
