"""A pretended CUDA device, on which the unchanged product takes its GPU branches.

Its tensors are CPU tensors whose storages carry a tag, and the CPU's kernels do the arithmetic.
It shows where work and data are placed. It says nothing of the CUDA kernels or of a card's speed.
"""

from benchmarks.pretended.card import Card, PlacementError
from benchmarks.pretended.stand_ins import pretending

__all__ = ["Card", "PlacementError", "pretending"]
