"""Candidates and pair features from short walks."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn import ops
from crgnn.ops import SparseMatrix
from crgnn.runtime.memory import require_memory
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.sparse_rows import (
    best_reached,
    blocks,
    from_lists,
    operand,
    overlaps,
    row_sums,
    rows_of,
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
_TRAITS = "degree", "neighbours' degree", "nearest", "very nearest", "linked nearest"


def nearest_neighbours(rows: sp.csr_array, transposed: sp.csr_array) -> sp.csr_array:
    """By the cosine of two rows, in which a busy neighbour counts for less."""
    count, roots = rows.shape[0], _degrees(rows) ** -0.5
    most = int(np.clip(_NEAREST_IN_ALL // count, _FEWEST_NEAREST, _MOST_NEAREST))
    require_memory("finding each node's nearest neighbours", _BYTES_AN_ENTRY * most * count)
    back = operand(scaled(thinned(transposed), _degrees(transposed) ** -0.5, roots))
    selves, parts = sp.eye_array(count, format="csr"), []
    for at in blocks(count, _ROWS_A_BLOCK):
        left = operand(scaled(rows[at], roots[at]))
        best = ops.sparse_product_topk(left, back, most, exclude=operand(selves[at]))
        parts.append(from_lists(*best, count))
    return sp.csr_array(sp.vstack(parts, format="csr"))


def _degrees(rows: sp.csr_array) -> np.ndarray:
    return row_sums(rows).clip(min=1)


def _discounts(degrees: np.ndarray) -> Tensor:
    """What a common neighbour counts: 1, 1 / √degree, Adamic-Adar's and 1 / degree."""
    d = degrees
    return torch.from_numpy(np.stack([d**0, d**-0.5, 1 / np.log1p(d), 1 / d], axis=1))


@dataclass(frozen=True, eq=False)
class Endpoints:
    """The sources or the targets of some edges: a row for each."""

    rows: SparseMatrix
    votes: SparseMatrix  # Its nearest neighbours.
    sharp_votes: SparseMatrix  # The very nearest decide these.
    traits: Tensor

    @classmethod
    def of(cls, rows: sp.csr_array, nearest: sp.csr_array, theirs: Tensor, ones: Tensor) -> Self:
        """`theirs` are the degrees of the nodes that the rows name."""
        own, votes, selves = operand(rows), operand(nearest), torch.arange(rows.shape[0])[:, None]
        sharp = with_values(nearest, nearest.data**_SHARPNESS)
        sums = row_sums(rows), rows @ theirs.numpy() / _degrees(rows)
        linked = overlaps(votes, own, selves, ones)[0].numpy()
        traits = np.column_stack([*sums, row_sums(nearest), row_sums(sharp), linked])
        sharp_votes = votes.with_values(torch.from_numpy(sharp.data))
        return cls(own, votes, sharp_votes, torch.from_numpy(traits))

    def take(self, nodes: np.ndarray) -> Self:
        rows, votes = rows_of(self.rows, nodes), rows_of(self.votes, nodes)
        sharp_votes = votes.with_values(torch.from_numpy(votes.values.numpy() ** _SHARPNESS))
        return type(self)(rows, votes, sharp_votes, self.traits[torch.from_numpy(nodes)])


@dataclass(frozen=True, eq=False)
class Walks:
    """Along one matrix of edges, whose row u holds the edges from u."""

    source: Endpoints
    target: Endpoints
    closed: bool  # Whether a source and a target can have a neighbour in common.
    directed: bool  # Whether they can in several ways.
    last_steps: dict[str, SparseMatrix]  # They end at targets: the other columns are zero.
    onward: SparseMatrix
    weights: dict[str, Tensor]  # Of each node, as a common neighbour.

    @classmethod
    def of(cls, matrix: sp.csr_array, edges: Edges, wider: bool) -> Self:
        """A `wider` matrix has edges besides those of the relation."""
        symmetric, closed = wider or edges.undirected, wider or not edges.bipartite
        transposed = matrix if symmetric else sp.csr_array(matrix.T)
        sums = [torch.from_numpy(row_sums(m)) for m in (matrix, transposed)]
        out, into = _degrees(matrix), _degrees(transposed)
        weights = {"sources": _discounts(out), "targets": _discounts(into)}
        weights |= {f"{side}, two": x[:, :2].contiguous() for side, x in weights.items()}
        ones = weights["ones"] = weights["sources"][:, :1].contiguous()
        nearest = nearest_neighbours(matrix, transposed)
        source = target = Endpoints.of(matrix, nearest, sums[1], ones)
        if not symmetric:
            nearest = nearest_neighbours(transposed, matrix)
            target = Endpoints.of(transposed, nearest, sums[0], ones)
        step, wanted = thinned(matrix), edges.is_target
        steps = {
            "nearest's partners": scaled(step, out**-0.25, wanted * into**-0.1),
            "partners' nearest": scaled(nearest, None, wanted * into**0.25),
        }
        if closed:
            steps["partners' partners"] = scaled(step, 1 / out, wanted)
        if wider:
            steps["neighbours"] = scaled(sp.eye_array(len(out), format="csr"), None, wanted)
        last_steps = {name: operand(own) for name, own in steps.items()}
        directed, onward = closed and not symmetric, operand(scaled(step, out**-0.5))
        return cls(source, target, closed, directed, last_steps, onward, weights)

    def candidates(self, nodes: np.ndarray, taken: SparseMatrix, count: int) -> list[Tensor]:
        partners, nearest = rows_of(self.source.rows, nodes), rows_of(self.source.votes, nodes)
        return [
            best_reached(nearest if name == "nearest's partners" else partners, step, count, taken)
            for name, step in self.last_steps.items()
        ]

    def pair_features(self, nodes: np.ndarray, candidates: Tensor) -> dict[str, Tensor]:
        source, target = self.source.take(nodes), self.target
        traits = {"own": source.traits[:, None].expand(*candidates.shape, -1)}
        traits["its"] = target.traits[candidates]
        found = {
            f"{whose} {name}": x
            for whose, table in traits.items()
            for name, x in zip(_TRAITS, table.unbind(2), strict=True)
        }

        def add(name: str, left: SparseMatrix, right: SparseMatrix, weights: str = "ones") -> None:
            sums = overlaps(left, right, candidates, self.weights[weights])
            found.update({f"{name} {at}": x for at, x in enumerate(sums)})

        add("nearest's partners", source.votes, target.rows, "sources, two")
        add("partners' nearest", source.rows, target.votes, "targets, two")
        add("very nearest's partners", source.sharp_votes, target.rows)
        add("partners' very nearest", source.rows, target.sharp_votes)
        best = ops.sparse_product_topk(source.votes, self.onward, _MOST_REACHED)
        add("five steps", operand(from_lists(*best, self.onward.shape[1])), target.votes)
        if self.closed:
            add("two steps", source.rows, target.rows, "sources")
            add("four steps", source.votes, target.votes)
        if self.directed:
            incoming = rows_of(target.rows, nodes)
            add("both lead to", source.rows, self.source.rows, "targets")
            add("both are led to", incoming, target.rows, "sources")
            add("two steps back", incoming, self.source.rows, "sources")
        if "neighbours" in self.last_steps:
            add("one step", source.rows, self.last_steps["neighbours"])
        return found


def walks_of(edges: Edges) -> dict[str, Walks]:
    return {name: Walks.of(m, edges, name == "all") for name, m in _matrices_of(edges).items()}


def _matrices_of(edges: Edges) -> dict[str, sp.csr_array]:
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
