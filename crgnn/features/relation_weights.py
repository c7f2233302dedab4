"""A graph's relations as one matrix, in which each is normalised and weighed on its own."""

import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from crgnn.features.evidence import beyond_chance
from crgnn.graph import Graph, Relation, Topology
from crgnn.wording import abridged, listed, quoted

_SAMPLED_PAIRS = 1 << 13
_LEAST_WEIGHT = 0.2  # The columns may not show what a relation is good for.
_POWER = 1.0
_UNIT = 1.0
_HUB = 0.5


@dataclass(frozen=True)
class RelationWeights:
    keys: list[list[str]]  # Each relation's source type, name and target type.
    weights: list[float]  # Of all its edges at a typical node. The largest is 1.
    scales: list[float]  # What its normalised edges are multiplied by to that end.

    @classmethod
    def fit(cls, graph: Graph, components: dict[str, np.ndarray], rng: np.random.Generator) -> Self:
        """A relation counts for more if the nodes that it brings together have like columns.

        `components` has a row for every node of the graph, for each type that has columns.
        """
        relations = graph.relations
        likeness = np.array([_likeness(r, components, rng) for r in relations])
        best = np.nanmax([*likeness, 0])
        shares = np.nan_to_num(likeness / best, nan=1) if best else np.ones(len(relations))
        weights = np.maximum(shares**_POWER, _LEAST_WEIGHT)
        busy = Counter(end for relation in relations for end in {relation.source, relation.target})
        normalised = [_normalised(relation, graph.directed) for relation in relations]
        scales = [
            weight * _meeting_nodes(relation, busy) / (edges.sum() or 1)
            for relation, weight, edges in zip(relations, weights, normalised, strict=True)
        ]
        # A node's self-loop weighs 1, which is then as much as a typical edge.
        every = np.concatenate([e.data * s for e, s in zip(normalised, scales, strict=True)])
        unit = _UNIT * float(np.median(every)) if len(every) else 1.0
        keys = [list(relation.key) for relation in relations]
        return cls(keys, weights.tolist(), [float(scale / unit) for scale in scales])

    def topology_of(self, graph: Graph) -> Topology:
        """An edge between two types carries messages both ways, even in a directed graph."""
        scales = dict(zip(map(tuple, self.keys), self.scales, strict=True))
        scales = {key[::-1]: scale for key, scale in scales.items()} | scales
        if unknown := [str(r) for r in graph.relations if r.key not in scales]:
            if len(unknown) == len(graph.relations):
                raise ValueError(
                    f"the model knows the relations {listed(['-'.join(k) for k in self.keys])}, "
                    f"and this graph has {listed(unknown)}"
                )
            message = f"the model never saw the relations {listed(unknown)}, and leaves them out"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        known = [relation for relation in graph.relations if relation.key in scales]
        parts = [_normalised(relation, graph.directed) for relation in known]
        values = np.hstack([p.data * scales[r.key] for p, r in zip(parts, known, strict=True)])
        sources, targets = (np.hstack([getattr(p, end) for p in parts]) for end in ("row", "col"))
        weights = values.clip(1e-30, 1e30).astype(np.float32)
        incoming = sp.csr_array((weights, (targets, sources)), parts[0].shape)
        return Topology(incoming, graph.directed).to(graph.device)

    def findings(self, graph: Graph) -> list[str]:
        named = zip(graph.relations, self.weights, strict=True)
        weights = abridged([f"{quoted(relation)} {weight:.2f}" for relation, weight in named])
        return [f"weights of the relations: {weights}"] * (len(self.keys) > 1)


def _normalised(relation: Relation, directed: bool) -> sp.coo_array:
    """Roots of the weights, over the roots of both ends' degrees within the relation."""
    edges, count = relation.edges, relation.edges.shape[0]
    rows, cols, values = edges.row, edges.col, np.sqrt(edges.data, dtype=np.float64)
    degrees = np.bincount(rows, values, count) + np.bincount(cols, values, count)
    values /= np.sqrt(degrees[rows]) * degrees[cols] ** _HUB
    if not directed or relation.source != relation.target:
        rows, cols, values = np.hstack([rows, cols]), np.hstack([cols, rows]), np.tile(values, 2)
    return sp.coo_array((values, (rows, cols)), edges.shape)


def _meeting_nodes(relation: Relation, busy: Counter[str]) -> int:
    """How many it reaches of the type that has more relations, where they compete."""
    ends, count = (relation.edges.row, relation.edges.col), relation.edges.shape[0]
    if relation.source == relation.target:
        return int(np.count_nonzero(np.bincount(np.hstack(ends), minlength=count)))
    sizes = [int(np.count_nonzero(np.bincount(end, minlength=count))) for end in ends]
    return 2 * max(zip((busy[relation.source], busy[relation.target]), sizes, strict=True))[1]


def pairs_of_type(relation: Relation, name: str, rng: np.random.Generator) -> np.ndarray:
    """2 × n nodes of this type that share an edge of the relation, or a neighbour by it."""
    edges = relation.edges
    if name not in (relation.source, relation.target) or not edges.nnz:
        return np.empty((2, 0), np.int64)
    drawn = rng.choice(edges.nnz, min(edges.nnz, _SAMPLED_PAIRS), replace=False)
    if relation.source == relation.target:
        return np.stack([edges.row[drawn], edges.col[drawn]])
    own, other = (edges.row, edges.col)[:: 1 if name == relation.source else -1]
    around = sp.csr_array((np.ones(edges.nnz, bool), (other, own)), edges.shape)
    starts, ends = around.indptr[other[drawn]], around.indptr[other[drawn] + 1]
    pairs = np.stack([own[drawn], around.indices[rng.integers(starts, ends)]])
    return pairs[:, pairs[0] != pairs[1]]


def _likeness(
    relation: Relation, components: dict[str, np.ndarray], rng: np.random.Generator
) -> float:
    """The correlation between such pairs' columns, or NaN if there are none."""
    found = [np.nan]
    for name, x in components.items():
        if (pairs := pairs_of_type(relation, name, rng)).size:
            both = x[pairs] - x[pairs].mean(axis=(0, 1))
            variances = np.square(both).mean(axis=(0, 1), dtype=float) + 1e-20
            correlation = max((both[0] * both[1]).mean(axis=0).sum() / variances.sum(), 0)
            directions = variances.sum() ** 2 / np.square(variances).sum()
            found.append(
                correlation * beyond_chance(correlation, (directions * len(both[0])) ** -0.5)
            )
    return float(np.fmax.reduce(found))
