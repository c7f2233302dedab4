"""Candidates and pair features from short walks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn import ops
from crgnn.ops import SparseMatrix
from crgnn.ops.buffers import empty
from crgnn.ops.sparse import identity_matrix
from crgnn.runtime.memory import require_memory
from crgnn.tasks.linking.device_rows import (
    best_reached,
    counting_to,
    from_lists,
    overlaps,
    revalued,
    row_sums,
    rows_of,
    scaled,
    stacked,
    thinned,
    transposed_of,
)
from crgnn.tasks.linking.link_edges import Edges

_MOST_NEAREST, _FEWEST_NEAREST, _NEAREST_IN_ALL = 100, 16, 1 << 26
_ROWS_A_BLOCK = 1 << 15
_BYTES_AN_ENTRY = 20
_MOST_REACHED = 200  # Walks of five steps go on from the best endpoints of those of three.
_SHARPNESS = 3
_VERY_NEAREST = 32  # In brief walks. The others' sharpened votes are nearly zero.
_OWN_MEMORY, _SHARED_MEMORY = 10, 0.15  # In a source's edges, and as a share of all edges.
_TRAITS = "degree", "neighbours' degree", "nearest", "very nearest", "linked nearest"


def nearest_neighbours(
    rows: SparseMatrix, transposed: SparseMatrix, counts: Sequence[int] = (_MOST_NEAREST,)
) -> list[SparseMatrix]:
    """A matrix for each count. By the cosine of two rows, in which a hub counts for less."""
    count, roots = rows.shape[0], _degrees(rows) ** -0.5
    most = int(np.clip(_NEAREST_IN_ALL // count, _FEWEST_NEAREST, _MOST_NEAREST))
    if rows.device.type == "cpu":  # A card's allocator refuses for itself.
        require_memory("finding each node's nearest neighbours", _BYTES_AN_ENTRY * most * count)
    back = scaled(thinned(transposed), _degrees(transposed) ** -0.5, roots)
    selves, parts = identity_matrix(count, rows.device), []
    for nodes in counting_to(count, rows).split(_ROWS_A_BLOCK):
        left = scaled(rows_of(rows, nodes), roots[nodes])
        columns, cosines = ops.sparse_product_topk(left, back, most, exclude=rows_of(selves, nodes))
        parts.append([from_lists(columns[:, :n], cosines[:, :n], count) for n in counts])
    return [stacked(own) for own in zip(*parts, strict=True)]


def _degrees(rows: SparseMatrix) -> Tensor:
    return row_sums(rows).clamp(min=1)


def _discounts(degrees: Tensor) -> Tensor:
    """What a common neighbour counts: 1, 1 / √degree, Adamic-Adar's and 1 / degree."""
    d = degrees
    return torch.column_stack([d**0, d**-0.5, 1 / d.log1p(), 1 / d])


@dataclass(frozen=True, eq=False)
class Endpoints:
    """The sources or the targets of some edges: a row for each."""

    rows: SparseMatrix
    votes: SparseMatrix  # Its nearest neighbours.
    very_nearest: SparseMatrix  # The same, or the first few. Only the first weigh much.
    traits: Tensor

    @classmethod
    def of(cls, rows: SparseMatrix, transposed: SparseMatrix, brief: bool) -> Self:
        counts = (_MOST_NEAREST, _VERY_NEAREST) if brief else (_MOST_NEAREST,)
        nearest, selves = (
            nearest_neighbours(rows, transposed, counts),
            counting_to(rows.shape[0], rows),
        )
        votes, few = nearest[0], nearest[-1]
        sharp = revalued(few, torch.pow(few.values, _SHARPNESS, out=empty(few.values, [few.nnz])))
        sums = row_sums(rows), row_sums(rows, row_sums(transposed)) / _degrees(rows)
        linked = overlaps(votes, rows, selves[:, None], rows.values.new_ones(len(selves), 1))[0]
        traits = torch.column_stack([*sums, row_sums(votes), row_sums(sharp), linked])
        return cls(rows, votes, sharp, traits)

    def take(self, nodes: Tensor) -> Self:
        matrices = self.rows, self.votes, self.very_nearest
        rows, votes, very_nearest = (rows_of(own, nodes) for own in matrices)
        return type(self)(rows, votes, very_nearest, self.traits[nodes])


@dataclass(frozen=True, eq=False)
class Walks:
    """Along one matrix of edges, whose row u holds the edges from u."""

    source: Endpoints
    target: Endpoints
    closed: bool  # Whether a source and a target can have a neighbour in common.
    directed: bool  # Whether they can in several ways.
    last_steps: dict[str, SparseMatrix]  # They end at targets: the other columns are zero.
    onward: SparseMatrix
    brief: bool  # Whether the longer walks go only through the very nearest.
    weights: dict[str, Tensor]  # Of each node, as a common neighbour.

    @classmethod
    def of(cls, matrix: SparseMatrix, edges: Edges, wider: bool, brief: bool) -> Self:
        """A `wider` matrix has edges besides those of the relation."""
        symmetric, closed = wider or edges.undirected, wider or not edges.bipartite
        transposed = matrix if symmetric else transposed_of(matrix)
        out, into = _degrees(matrix), _degrees(transposed)
        weights = {"sources": _discounts(out), "targets": _discounts(into)}
        weights |= {f"{side}, two": x[:, :2].contiguous() for side, x in weights.items()}
        weights["ones"] = weights["sources"][:, :1].contiguous()
        source = Endpoints.of(matrix, transposed, brief)
        target = source if symmetric else Endpoints.of(transposed, matrix, brief)
        step, wanted = thinned(matrix), edges.tensor(edges.is_target)
        steps = {
            "nearest's partners": scaled(step, out**-0.25, wanted * into**-0.1),
            "partners' nearest": scaled(target.votes, None, wanted * into**0.25),
        }
        if closed:
            steps["partners' partners"] = scaled(step, 1 / out, wanted)
        if wider:
            steps["neighbours"] = scaled(identity_matrix(len(out), out.device), None, wanted)
        directed, onward = closed and not symmetric, scaled(step, out**-0.5)
        return cls(source, target, closed, directed, steps, onward, brief, weights)

    def candidates(self, nodes: Tensor, taken: SparseMatrix, count: int) -> list[Tensor]:
        partners, nearest = rows_of(self.source.rows, nodes), rows_of(self.source.votes, nodes)
        return [
            best_reached(nearest if name == "nearest's partners" else partners, step, count, taken)
            for name, step in self.last_steps.items()
        ]

    def pair_features(self, nodes: Tensor, candidates: Tensor) -> dict[str, Tensor]:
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
        width = self.onward.shape[1]
        if self.brief:
            # From the source's side, since a popular candidate has far more edges than these few.
            selves = identity_matrix(width, candidates.device)
            sums = overlaps(
                source.very_nearest, selves, candidates, self.weights["ones"], self.onward
            )
            found["very nearest's partners"] = sums[0]
            add("partners' very nearest", source.rows, target.very_nearest, "targets, two")
            # The candidates are the best endpoints of three steps. A list's padding repeats node 0.
            padding = (candidates == 0).cumsum(dim=1).gt(1) & (candidates == 0)
            reached = candidates.masked_fill(padding, -1), found["nearest's partners 1"]
            add("five steps", from_lists(*reached, width), target.very_nearest, "targets, two")
        else:
            add("very nearest's partners", source.very_nearest, target.rows)
            add("partners' very nearest", source.rows, target.very_nearest)
            best = ops.sparse_product_topk(source.votes, self.onward, _MOST_REACHED)
            add("five steps", from_lists(*best, width), target.votes)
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


@ops.reuse_buffers()  # For their huge pages: the kernels read these rows at random.
def walks_of(edges: Edges, brief: bool) -> dict[str, Walks]:
    views = _matrices_of(edges).items()
    return {name: Walks.of(edges.operand(m), edges, name == "all", brief) for name, m in views}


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
