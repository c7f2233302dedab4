"""Reading graphs, and writing embeddings and models."""

from crgnn.io.named import load

__all__ = ["load"]
