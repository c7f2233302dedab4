"""Pair features from low ratings, which are evidence and never edges."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from crgnn.ops import SparseMatrix
from crgnn.tasks.linking.device_rows import numbered, overlaps, row_sums, rows_of, transposed_of
from crgnn.tasks.linking.walks import Walks


@dataclass(frozen=True, eq=False)
class Dislikes:
    given: SparseMatrix  # Row u holds what u dislikes,
    received: SparseMatrix  # and who dislikes u.
    counts: Tensor  # Of both, for each node.
    likes: Walks

    @classmethod
    def of(cls, given: SparseMatrix, likes: Walks) -> Self:
        received = transposed_of(given)
        return cls(
            given, received, torch.column_stack([row_sums(given), row_sums(received)]), likes
        )

    def candidates(self, nodes: Tensor, taken: SparseMatrix, count: int) -> list[Tensor]:
        return []

    def pair_features(self, nodes: Tensor, candidates: Tensor) -> dict[str, Tensor]:
        likes, ones = self.likes, self.likes.weights["ones"]
        nearest, given = rows_of(likes.source.votes, nodes), rows_of(self.given, nodes)
        return numbered(
            {
                "own": self.counts[nodes, None].expand(*candidates.shape, -1).unbind(2),
                "its": self.counts[candidates].unbind(2),
                "by its nearest": overlaps(nearest, self.received, candidates, ones),
                "of its like": overlaps(given, likes.target.votes, candidates, ones),
            }
        )
