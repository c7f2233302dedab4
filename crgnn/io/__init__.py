"""Reading graphs, and writing embeddings and models."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crgnn.io.loading import load

__all__ = ["load"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that reading a vectors file does not wait for torch.
    if name != "load":
        raise AttributeError(f"module 'crgnn.io' has no attribute {name!r}")
    from crgnn.io.loading import load

    return load
