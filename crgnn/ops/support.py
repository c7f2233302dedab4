"""What the rest of crgnn may ask about the CUDA build."""

from crgnn.ops._cuda import architectures, obstacle

__all__ = ["architectures", "obstacle"]
