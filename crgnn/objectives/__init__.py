"""Losses that `Embedder` can train with. Subclass `Objective` to write your own."""

from crgnn.objectives.encoder import Encoder
from crgnn.objectives.objective import Objective
from crgnn.sampling.batch import Batch

__all__ = ["Batch", "Encoder", "Objective"]
