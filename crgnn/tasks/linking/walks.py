"""Candidates and pair features from short walks."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn import ops
from crgnn.runtime.memory import require_memory
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.sparse_rows import (
    blocks,
    from_lists,
    operand,
    scaled,
    thinned,
    with_values,
)

_MOST_NEAREST, _FEWEST_NEAREST, _NEAREST_IN_ALL = 100, 16, 1 << 26
_ROWS_A_BLOCK = 1 << 15
_BYTES_AN_ENTRY = 20
_MOST_REACHED = 200  # Walks of five steps go on from the best endpoints of those of three.
_SHARPNESS = 3
_OWN_MEMORY, _SHARED_MEMORY = 10, 0.15  # In a source's edges, and as a share of all edges.


class Endpoints:
    """The sources or the targets of some edges, and each one's nearest neighbours by their rows."""

    def __init__(self, rows: sp.csr_array, transposed: sp.csr_array) -> None:
        self.rows, self._transposed = rows, transposed
        self.degrees = _sums(rows).clip(min=1)
        self.operand = operand(rows)

    @cached_property
    def nearest(self) -> sp.csr_array:
        """By the cosine of two rows, in which a busy neighbour counts for less."""
        count, roots = len(self.degrees), self.degrees**-0.5
        most = int(np.clip(_NEAREST_IN_ALL // count, _FEWEST_NEAREST, _MOST_NEAREST))
        require_memory("finding each node's nearest neighbours", _BYTES_AN_ENTRY * most * count)
        back = scaled(thinned(self._transposed), _sums(self._transposed).clip(min=1) ** -0.5, roots)
        right, selves, parts = operand(back), sp.eye_array(count, format="csr"), []
        for at in blocks(count, _ROWS_A_BLOCK):
            left = operand(scaled(self.rows[at], roots[at]))
            best = ops.sparse_product_topk(left, right, most, exclude=operand(selves[at]))
            parts.append(from_lists(*best, count))
        return sp.csr_array(sp.vstack(parts, format="csr"))

    @cached_property
    def votes(self) -> ops.SparseMatrix:
        return operand(self.nearest)

    @cached_property
    def sharp_votes(self) -> ops.SparseMatrix:
        """The very nearest decide these."""
        return operand(with_values(self.nearest, self.nearest.data**_SHARPNESS))

    @cached_property
    def discounts(self) -> Tensor:
        """What a common neighbour counts: 1, 1 / √degree, Adamic-Adar's and 1 / degree."""
        d = self.degrees
        return torch.from_numpy(np.stack([d**0, d**-0.5, 1 / np.log1p(d), 1 / d], axis=1))

    @cached_property
    def traits(self) -> dict[str, Tensor]:
        nodes, others = torch.arange(len(self.degrees)).expand(2, -1), _sums(self._transposed)
        linked = ops.pair_overlaps(self.votes, self.operand, nodes, self.discounts[:, :1])
        traits = {
            "degree": _sums(self.rows),
            "neighbours' degree": self.rows @ others / self.degrees,
            "nearest": _sums(self.nearest),
            "very nearest": _sums(with_values(self.nearest, self.sharp_votes.values.numpy())),
            "linked nearest": linked[:, 0],
        }
        return {name: torch.as_tensor(values) for name, values in traits.items()}


class Walks:
    """Along one matrix of edges, whose row u holds the edges from u.

    Attributes:
        closed: whether a source and a target can have a neighbour in common.
        wider: whether the matrix has edges besides those of the relation.
    """

    def __init__(self, matrix: sp.csr_array, edges: Edges, wider: bool = False) -> None:
        symmetric = wider or edges.undirected
        transposed = matrix if symmetric else sp.csr_array(matrix.T)
        self.source = Endpoints(matrix, transposed)
        self.target = self.source if symmetric else Endpoints(transposed, matrix)
        self.closed, self.wider = wider or not edges.bipartite, wider
        self._is_target = edges.is_target

    @cached_property
    def _last_steps(self) -> dict[str, ops.SparseMatrix]:
        """They end at targets: the other columns are zero."""
        step, wanted = thinned(self.source.rows), self._is_target
        out, into = self.source.degrees, self.target.degrees
        steps = {
            "nearest's partners": scaled(step, out**-0.25, wanted * into**-0.1),
            "partners' nearest": scaled(self.target.nearest, None, wanted * into**0.25),
        }
        if self.closed:
            steps["partners' partners"] = scaled(step, 1 / out, wanted)
        if self.wider:
            steps["neighbours"] = scaled(sp.eye_array(len(out), format="csr"), None, wanted)
        return {name: operand(matrix) for name, matrix in steps.items()}

    @cached_property
    def _onward(self) -> ops.SparseMatrix:
        return operand(scaled(thinned(self.source.rows), self.source.degrees**-0.5))

    def candidates(self, nodes: np.ndarray, taken: ops.SparseMatrix, count: int) -> list[Tensor]:
        """Several lists for each node, best first and padded with −1."""
        partners, nearest = operand(self.source.rows[nodes]), operand(self.source.nearest[nodes])
        lists = []
        for name, step in self._last_steps.items():
            first = nearest if name == "nearest's partners" else partners
            columns, values = ops.sparse_product_topk(first, step, count, exclude=taken)
            lists.append(columns.masked_fill_(values <= 0, -1))
        return lists

    def pair_features(self, nodes: np.ndarray, candidates: Tensor) -> dict[str, Tensor]:
        """Each has the candidates' shape, and none is negative."""
        source, target, shape = self.source, self.target, candidates.shape
        own = torch.from_numpy(nodes)[:, None].expand(shape)
        pairs = torch.stack([own, candidates]).flatten(1)
        by_row = torch.stack([torch.arange(len(nodes))[:, None].expand(shape), candidates])
        found = {f"own {name}": values[own] for name, values in source.traits.items()}
        found |= {f"its {name}": values[candidates] for name, values in target.traits.items()}

        def add(name: str, left: Any, right: Any, weights: Tensor, pairs: Tensor = pairs) -> None:
            sums = ops.pair_overlaps(left, right, pairs, weights)
            found.update({f"{name} {at}": x.view(shape) for at, x in enumerate(sums.unbind(1))})

        ones, of_sources, of_targets = self._weights
        add("nearest's partners", source.votes, target.operand, of_sources)
        add("partners' nearest", source.operand, target.votes, of_targets)
        add("very nearest's partners", source.sharp_votes, target.operand, ones)
        add("partners' very nearest", source.operand, target.sharp_votes, ones)
        best = ops.sparse_product_topk(operand(source.nearest[nodes]), self._onward, _MOST_REACHED)
        reached = from_lists(*best, len(ones))
        add("five steps", operand(reached), target.votes, ones, by_row.flatten(1))
        if self.closed:
            add("two steps", source.operand, target.operand, source.discounts)
            add("four steps", source.votes, target.votes, ones)
        if self.closed and source is not target:
            add("both lead to", source.operand, source.operand, target.discounts)
            add("both are led to", target.operand, target.operand, source.discounts)
            add("two steps back", target.operand, source.operand, source.discounts)
        if self.wider:
            add("one step", source.operand, self._last_steps["neighbours"], ones)
        return found

    @cached_property
    def _weights(self) -> tuple[Tensor, Tensor, Tensor]:
        """Ones; and the first two discounts, of the sources and of the targets."""
        source, target = self.source.discounts, self.target.discounts
        return source[:, :1].contiguous(), source[:, :2].contiguous(), target[:, :2].contiguous()


def matrices_of(edges: Edges) -> dict[str, sp.csr_array]:
    """The relation, and each other way to read the graph. The scorer learns what each is worth."""
    found = {"plain": edges.partners}
    if edges.others is not None or not (edges.undirected or edges.bipartite):
        found["all"] = edges.neighbours
    if edges.weights is not None:
        # Roots, in units of the median: a few large payments must not drown the other edges.
        unit = np.median(edges.weights) if len(edges) else 1
        roots = np.sqrt(edges.weights.astype(float) / unit).clip(1e-3, 1e3)
        found["weighted"] = edges.matrix_of(edges.pairs, roots)
    if edges.times is not None:
        own = np.exp(-edges.ages(by_source=True) / _OWN_MEMORY) if edges.bipartite else 0
        shared = np.exp(-edges.ages(by_source=False) / (_SHARED_MEMORY * max(len(edges), 1)))
        found["recent"] = edges.matrix_of(edges.pairs, 2 * own + shared)
    return found


def _sums(matrix: sp.csr_array) -> np.ndarray:
    return matrix @ np.ones(matrix.shape[1], np.float32)
