"""Pair features from low ratings, which are evidence and never edges."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.ops import SparseMatrix
from crgnn.tasks.linking.sparse_rows import numbered, operand, overlaps, row_sums, rows_of
from crgnn.tasks.linking.walks import Walks


@dataclass(frozen=True, eq=False)
class Dislikes:
    given: SparseMatrix  # Row u holds what u dislikes,
    received: SparseMatrix  # and who dislikes u.
    counts: Tensor  # Of both, for each node.
    likes: Walks

    @classmethod
    def of(cls, disliked: sp.csr_array, likes: Walks) -> Self:
        both = disliked, sp.csr_array(disliked.T)
        counts = torch.from_numpy(np.column_stack([row_sums(own) for own in both]))
        return cls(operand(both[0]), operand(both[1]), counts, likes)

    def candidates(self, nodes: np.ndarray, taken: SparseMatrix, count: int) -> list[Tensor]:
        return []

    def pair_features(self, nodes: np.ndarray, candidates: Tensor) -> dict[str, Tensor]:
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
