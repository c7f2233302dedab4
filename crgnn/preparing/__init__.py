"""From tables of any size to a prepared graph's folder. `preparation.py` is the place to start."""

from crgnn.preparing.preparation import prepare

__all__ = ["prepare"]
