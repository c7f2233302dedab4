"""Uses of embeddings."""

from crgnn.tasks.probe import ProbeScores, linear_probe

__all__ = ["ProbeScores", "linear_probe"]
