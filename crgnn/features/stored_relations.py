"""The rules of `relation_weights.py` for edges that stay in their files.

Such a graph's `relations` hold only a sample of the edges. It serves for the medians, and the sums
come from a pass over all of them.
"""

from dataclasses import replace

import numpy as np

from crgnn.features.relation_weights import RelationWeights
from crgnn.features.weight_units import root_scaled, unit_of
from crgnn.graph import Graph, Topology
from crgnn.graph.disk_topology import DiskTopology
from crgnn.graph.stored_edges import Entries, StoredEdges
from crgnn.runtime.memory import require_memory
from crgnn.runtime.progress import counting


class _Normalised:
    """Called on entries, it gives their weights over the roots of their ends' degrees."""

    def __init__(self, graph: Graph, weights: RelationWeights, units: list[float]) -> None:
        assert isinstance(graph.topology, DiskTopology)
        self.edges: StoredEdges = graph.topology.stored
        self._units, partition, count = np.array(units), self.edges.partition, len(units)
        job = f"weighing {count:,} relations of {partition.total:,} nodes"
        require_memory(job, 4 * count * (partition.total + partition.size))
        own = np.zeros((partition.size, count), np.float32)
        for block in counting("weighing the relations", self.edges.blocks):
            rows, _, values, kinds = block.entries()
            sums = own[block.first - partition.own.start :][: len(block.indptr) - 1].reshape(-1)
            places = (rows - block.first) * count + kinds // 2
            sums[:] = np.bincount(places, root_scaled(values, self._units[kinds // 2]), len(sums))
        self._roots = partition.whole(np.sqrt(own, out=own))
        types = graph.node_types
        names, counts = types.names if types.several else [graph.relations[0].source], types.counts
        self.meeting = {}  # For each type, how many of its nodes are in each relation.
        for name, roots in zip(names, np.split(self._roots, np.cumsum(counts)), strict=False):
            self.meeting[name] = np.count_nonzero(roots, axis=0)
            if weights.counts[name] < 2:  # No relations compete here.
                roots[:] = 1

    def __call__(self, entries: Entries) -> np.ndarray:
        rows, columns, values, kinds = entries
        values = root_scaled(values, self._units[relations := kinds // 2])
        return values / self._roots[rows, relations] / self._roots[columns, relations]


def rescaled(weights: RelationWeights, graph: Graph) -> RelationWeights:
    """With the scales that all the edges give, in place of the sample's."""
    normalised = _Normalised(graph, weights, [rule.unit for rule in weights.rules])
    totals, counts = np.zeros(len(weights.rules)), weights.counts
    for block in counting("weighing the relations", normalised.edges.blocks):
        entries = block.entries()
        totals += np.bincount(entries.kinds // 2, normalised(entries), len(totals)) / 2
    totals, scales, scaled = normalised.edges.partition.sum(totals), [], []
    for at, (relation, rule) in enumerate(zip(graph.relations, weights.rules, strict=True)):
        ends = [(counts[name], normalised.meeting[name][at]) for name in relation.key[::2]]
        meeting = max(ends)[1] / (2 if relation.source == relation.target else 1)
        scales.append(float(rule.weight * meeting / (totals[at] or 1)))
        edges = relation.edges
        sample = Entries(edges.row, edges.col, edges.data, np.full(edges.nnz, 2 * at))
        scaled.append(normalised(sample) * scales[-1])
    typical = unit_of(np.hstack(scaled))
    rules = [
        replace(rule, scale=s / typical) for rule, s in zip(weights.rules, scales, strict=True)
    ]
    return graph.topology.partition.agreed(RelationWeights(rules))


def topology_of(graph: Graph, weights: RelationWeights) -> Topology:
    known = list(zip(graph.relations, weights.rules_for(graph), strict=True))
    units = [unit_of(relation.edges.data, rule.unit if rule else None) for relation, rule in known]
    normalised = _Normalised(graph, weights, units)
    # Of each kind of entry.
    scales = np.array([rule.scale if rule else 0 for _, rule in known]).repeat(2)
    scales[1::2] *= [not graph.directed or r.source != r.target for r in graph.relations]

    def weigh(entries: Entries) -> np.ndarray:
        own = scales[entries.kinds]
        return np.where(own > 0, (normalised(entries) * own).clip(1e-30, 1e30), 0)

    return DiskTopology(normalised.edges, graph.directed, graph.run, weigh, np.add)
