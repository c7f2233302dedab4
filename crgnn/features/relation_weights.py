"""A graph's relations as one matrix, in which each is normalised and weighed on its own."""

import warnings
from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from crgnn.features.weight_units import root_scaled, unit_of
from crgnn.graph import Graph, MemoryTopology, Relation, Topology
from crgnn.graph.relations import relation_in_words
from crgnn.wording import abridged, listed, option, quoted

_SMALL = 32
_CLEAR_HOMOPHILY = 0.3  # Columns that follow no relation this well say less about any.
_LEAST_WEIGHT = 0.4  # They may not show what a relation is good for.


@dataclass(frozen=True)
class RelationRule:
    key: list[str]  # The source's type, the name and the target's type.
    weight: float  # Of all its edges at a typical node. The largest is 1.
    unit: float
    scale: float  # What its normalised edges are multiplied by to get that weight.

    def __post_init__(self) -> None:
        if len(self.key) != 3 or not (0 <= self.scale < np.inf and 0 < self.unit < np.inf):
            raise ValueError("a relation's 'key', 'scale' or 'unit' is none that a fit gives")


@dataclass(frozen=True)
class RelationWeights:
    rules: list[RelationRule]

    @classmethod
    def fit(cls, graph: Graph, homophily: np.ndarray) -> Self:
        """`homophily` is that of the features along each relation, or NaN if it is unknown."""
        best = np.nanmax([*homophily, 1e-9])
        relative = np.nan_to_num(np.sqrt(homophily / best), nan=1).clip(min=_LEAST_WEIGHT)
        weights = 1 - min(best / _CLEAR_HOMOPHILY, 1) * (1 - relative)
        counts = _relations_of_types([list(relation.key) for relation in graph.relations])
        rules, scaled = [], []
        for relation, weight in zip(graph.relations, weights.tolist(), strict=True):
            values = _normalised(relation, unit := unit_of(relation.edges.data), counts)
            scale = weight * _meeting_nodes(relation, counts) / (values.sum() or 1)
            rules.append(RelationRule(list(relation.key), weight, unit, float(scale)))
            scaled.append(values * scale)
        # A node's self-loop weighs 1, which is then as much as a typical edge.
        typical = unit_of(np.hstack(scaled))
        return cls([replace(rule, scale=rule.scale / typical) for rule in rules])

    def rules_for(self, graph: Graph) -> list[RelationRule | None]:
        """For each of its relations, or None if the model never saw it."""
        rules = {tuple(rule.key): rule for rule in self.rules}
        rules = {key[::-1]: rule for key, rule in rules.items()} | rules
        _check_known(graph, self.rules, [r for r in graph.relations if r.key not in rules])
        return [rules.get(relation.key) for relation in graph.relations]

    @property
    def counts(self) -> Counter[str]:
        """Of each type's relations."""
        return _relations_of_types([rule.key for rule in self.rules])

    def findings(self, graph: Graph) -> list[str]:
        named = zip(graph.relations, self.rules, strict=True)
        weights = abridged([f"{quoted(relation)} {rule.weight:.2f}" for relation, rule in named])
        return [f"weights of the relations: {weights}"] * (len(self.rules) > 1)


def topology_of(graph: Graph, weights: RelationWeights) -> Topology:
    """An edge between two types carries messages both ways, even in a directed graph."""
    counts, parts = weights.counts, []
    for relation, rule in zip(graph.relations, weights.rules_for(graph), strict=True):
        if rule is None:
            continue
        edges = relation.edges
        values = _normalised(relation, unit_of(edges.data, rule.unit), counts) * rule.scale
        parts.append((values, edges.col, edges.row))
        if not graph.directed or relation.source != relation.target:
            parts.append((values, edges.row, edges.col))
    values, *endpoints = (np.hstack(part) for part in zip(*parts, strict=True))
    data, shape = values.clip(1e-30, 1e30).astype(np.float32), (graph.num_nodes,) * 2
    return MemoryTopology(sp.csr_array((data, endpoints), shape), graph.directed, graph.run)


def _check_known(graph: Graph, rules: list[RelationRule], unknown: list[Relation]) -> None:
    keys = {key for own in graph.relations for key in (own.key, own.key[::-1])}
    if lacking := [relation_in_words(*rule.key) for rule in rules if tuple(rule.key) not in keys]:
        has = listed(graph.relations) or f"none (see {option('relation_column')})"
        known = listed([relation_in_words(*rule.key) for rule in rules])
        raise ValueError(
            f"the graph lacks {listed(lacking)}: the model knows the relations {known}, and this "
            f"graph has {has}; give it those edges under those names, or train afresh"
        )
    if unknown:
        message = f"the model never saw the relations {listed(unknown)}, and leaves them out"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _relations_of_types(keys: list[list[str]]) -> Counter[str]:
    return Counter(end for key in keys for end in set(key[::2]))


def _normalised(relation: Relation, unit: float, counts: Counter[str]) -> np.ndarray:
    """Over the root of the degree within the relation, at each end where relations compete."""
    values, endpoints = root_scaled(relation.edges.data, unit), _local_endpoints(relation)
    roots = np.sqrt(np.bincount(endpoints.ravel(), np.tile(values, 2)))
    for name, nodes in zip(relation.key[::2], endpoints, strict=True):
        if counts[name] > 1:
            values /= roots[nodes]
    return values


def _meeting_nodes(relation: Relation, counts: Counter[str]) -> float:
    """How many nodes share its weight, of the type that has more relations."""
    endpoints = _local_endpoints(relation)
    if relation.source == relation.target:
        return float(np.count_nonzero(np.bincount(endpoints.ravel()))) / 2
    sizes = (float(np.count_nonzero(np.bincount(end))) for end in endpoints)
    return max(zip((counts[relation.source], counts[relation.target]), sizes, strict=True))[1]


def _local_endpoints(relation: Relation) -> np.ndarray:
    """A small relation's nodes get small numbers, so that it costs nothing for the others."""
    edges = relation.edges
    endpoints = np.stack([edges.row, edges.col])
    small = _SMALL * edges.nnz < edges.shape[0]
    return np.unique(endpoints, return_inverse=True)[1].reshape(2, -1) if small else endpoints
