"""Pair features from low ratings, which are evidence and never edges."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.ops import SparseMatrix
from crgnn.tasks.linking.sparse_rows import operand, overlaps, row_sums, rows_of
from crgnn.tasks.linking.walks import Starts, Walks


class OwnDislikes(NamedTuple):
    given: SparseMatrix
    counts: Tensor
    votes: SparseMatrix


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

    def known(self, nodes: np.ndarray) -> OwnDislikes:
        votes = rows_of(self.likes.source.votes, nodes)
        return OwnDislikes(rows_of(self.given, nodes), self.counts[torch.from_numpy(nodes)], votes)

    def newcomers(self, partners: SparseMatrix, plain: Starts) -> OwnDislikes:
        nothing = operand(sp.csr_array(partners.shape))
        return OwnDislikes(nothing, self.counts.new_zeros(partners.shape[0], 2), plain.source.votes)

    def candidates(self, own: OwnDislikes, taken: SparseMatrix, count: int) -> list[Tensor]:
        return []

    def pair_features(self, own: OwnDislikes, candidates: Tensor) -> dict[str, Tensor]:
        ones, target = self.likes.weights["ones"], self.likes.target
        found = {
            "own": own.counts[:, None].expand(*candidates.shape, -1).unbind(2),
            "its": self.counts[candidates].unbind(2),
            "by its nearest": overlaps(own.votes, self.received, candidates, ones),
            "of its like": overlaps(own.given, target.votes, candidates, ones),
        }
        return {
            f"{name} {at}": x for name, several in found.items() for at, x in enumerate(several)
        }
