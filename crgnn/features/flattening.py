"""A graph with types or relations as the one matrix of features and of edges that training reads.

Each type's columns have their own encoders and principal components, and a block of the features.
A node of another type gets the mean of its neighbours there, so all nodes lie in one space.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from crgnn.features import graph_statistics, stored_relations
from crgnn.features.components import Components
from crgnn.features.graph_statistics import FeatureStatistics
from crgnn.features.node_table import encoded_for, encoder_of
from crgnn.features.relation_weights import RelationWeights, topology_of
from crgnn.features.structural import are_uninformative
from crgnn.features.table_encoder import TableEncoder
from crgnn.graph import DataByType, Graph, NodeData, Topology, changed, chosen_nodes, with_features
from crgnn.graph.matrices import as_column_block
from crgnn.ops.series import product
from crgnn.runtime.footprint import column_block_width
from crgnn.runtime.row_blocks import row_blocks
from crgnn.runtime.row_partition import RowPartition
from crgnn.runtime.run import Run
from crgnn.tables.ids import as_text
from crgnn.wording import ONE_TYPE, listed, option, quoted

WIDEST = 384  # Of all the blocks together.
_WIDEST_BLOCK, _NARROWEST_BLOCK, _COMPARED_COMPONENTS, _BINS = 192, 16, 32, 6
_BORROWED = 0.5  # The length of the neighbours' mean, beside a node's own block.
_WORTH_OF_REDUNDANCY = 0.15  # The words of titles predict each other, and little else.
_LEAST_WORTH, _FULL_HOMOPHILY = 0.03, 0.5


def needs_flattening(graph: Graph) -> bool:
    return graph.node_types.several or len(graph.relations) > 1


@dataclass(frozen=True, eq=False)
class TypeFeatures:
    """The feature pipeline of one type. Without components, its columns are not read."""

    table_encoder: TableEncoder | None = None
    components: Components | None = None
    gain: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.gain <= 1:
            raise ValueError(f"a type's 'gain' is {self.gain}, which no fit gives")

    def of(self, data: NodeData, run: Run) -> np.ndarray:
        assert self.components
        x: Any = encoded_for(data, self.table_encoder, run).features
        if x.shape[1] != (fitted := self.components.columns):
            raise ValueError(f"the model was fitted on {fitted} features, not on {x.shape[1]}")
        return self.components.apply(x, run)


@dataclass(frozen=True, eq=False)
class Flattening:
    relations: RelationWeights
    types: dict[str, TypeFeatures]  # Empty if there are relations but one type.

    @classmethod
    def fit(cls, graph: Graph, seed: int) -> tuple[Self, FeatureStatistics | None]:
        """With the statistics of the type whose columns are worth most, if there are types."""
        rng, data, relations = np.random.default_rng(seed), graph.node_data, graph.relations
        partition, homophilies = graph.topology.partition, np.full(len(relations), np.nan)
        if not data.types.several:
            if not are_uninformative(x := graph.features, partition):
                components = Components.fit(
                    partition.view(x), _COMPARED_COMPONENTS, seed, _BINS, graph.device
                )
                reduced = partition.agreed(components).apply(x, graph.run)
                homophilies = _homophilies(graph, None, partition.view(reduced), rng)
            return cls(_weights_of(graph, homophilies), {}), None

        partitions = _partitions_by_type(graph, data)
        given = {
            name: own
            for name, own in data.by_type.items()
            if not are_uninformative(own.features, partitions[name])
        }
        width = int(np.clip(WIDEST // (len(given) or 1), _NARROWEST_BLOCK, _WIDEST_BLOCK))
        types, found = dict.fromkeys(data.types.names, TypeFeatures()), {}
        for name, own in given.items():
            x = partitions[name].view(own.features)
            components = partition.agreed(Components.fit(x, width, seed, _BINS, graph.device))
            types[name] = TypeFeatures(encoder_of(own), components)
            reduced = partitions[name].view(components.apply(own.features, graph.run))
            along = _homophilies(graph, name, reduced, rng)
            homophilies, best = np.fmax(homophilies, along), float(np.nanmax([*along, 0]))
            alone = graph_statistics.of_features(
                x, reduced, sp.csr_array((1, 1)), rng, graph.device
            )
            homophily = min(best / _FULL_HOMOPHILY, 1)
            redundancy = alone.redundancy * _WORTH_OF_REDUNDANCY
            found[name] = alone._replace(
                homophily=homophily, certainty=float(best > 0), redundancy=redundancy
            )
        found = partition.agreed(found)
        worths = {name: max(e.worth * e.breadth**0.4, _LEAST_WORTH) for name, e in found.items()}
        for name, worth in worths.items():
            types[name] = replace(types[name], gain=float(worth / max(worths.values())) ** 0.5)
        worthiest = found[max(worths, key=worths.__getitem__)] if found else None
        return cls(_weights_of(graph, homophilies), types), worthiest

    @property
    def end_types(self) -> tuple[str, str] | None:
        """Those of the one edge table that the graph may have come from."""
        ends = {(rule.key[0], rule.key[2]) for rule in self.relations.rules}
        return ends.pop() if self.types and len(ends) == 1 else None

    def apply(self, graph: Graph) -> Graph:
        """Its ids are unique, since each starts with its type."""
        self._check_types(graph)
        flatten = stored_relations.topology_of if graph.topology.is_stored else topology_of
        flat = changed(graph, topology=flatten(graph, self.relations), relations=())
        if not self.types:
            return flat
        flat.node_types, flat.bipartite_sets = graph.bipartite_sets or graph.node_types, None
        partition = graph.topology.partition
        own_types = flat.node_types.take(partition.own)
        flat.ids = self.ids_of(graph)
        read = {name: own for name, own in self.types.items() if own.components}
        widths = [own.components.width for own in read.values() if own.components]
        x = graph.run.spacious(partition.size, sum(widths))
        for (name, own), end, width in zip(read.items(), np.cumsum(widths), widths, strict=True):
            block, is_own = x[:, end - width : end], own_types.of_nodes == name
            block[:], members = 0, np.flatnonzero(is_own)
            if name in own_types.names and flat.node_types.counts[own_types.names.index(name)]:
                found = _components_of(name, own, graph)
                for rows in row_blocks(*found.shape):
                    block[members[rows]] = own.gain * found[rows]
            _propagate(block, is_own, flat.topology, len(self.types))
        return with_features(flat, x if read else None)

    def ids_of(self, graph: Graph) -> Any:
        if not (self.types and (types := graph.types_or_sets)):
            return graph.ids
        ids = types.take(graph.topology.partition.own).qualified(as_text(graph.ids))
        return ids if graph.topology.is_stored else ids.to_numpy(zero_copy_only=False)

    def _check_types(self, graph: Graph) -> None:
        types = graph.types_or_sets if self.types else graph.node_types
        names = list(types.names) if types and types.several else []
        if bool(names) != bool(self.types) or not set(names) <= self.types.keys():
            raise ValueError(other_types(list(self.types), names))


def other_types(known: list[str], given: list[str]) -> str:
    model, graph = (
        f"the types {listed(names)}" if names else "one type" for names in (known, given)
    )
    flag = option("types", ",".join(known) if len(known) == 2 else ... if known else ONE_TYPE)
    return f"the model was trained on {model}, and this graph has {graph}: see {flag}"


def _components_of(name: str, features: TypeFeatures, graph: Graph) -> np.ndarray:
    try:
        return features.of(graph.node_data.by_type.get(name, NodeData(None)), graph.run)
    except ValueError as error:
        raise ValueError(f"the type {quoted(name)}: {error}") from None


def _homophilies(graph: Graph, name: str | None, x: Any, rng: np.random.Generator) -> np.ndarray:
    """Along each relation, of the components x of one type, or of all the nodes."""
    places = np.zeros(graph.num_nodes, np.int32)
    places[chosen_nodes(graph, name)] = np.arange(len(x))
    along = (
        graph_statistics.homophily_along(r, name or r.source, x, places, rng)
        for r in graph.relations
    )
    return np.fromiter(along, float)


def _partitions_by_type(graph: Graph, data: DataByType) -> dict[str, RowPartition]:
    """A graph that is spread over workers has its types one after the other."""
    counts = data.types.counts
    places = zip(data.types.names, np.cumsum([0, *counts]).tolist(), counts, strict=False)
    return {name: graph.topology.partition.within(first, count) for name, first, count in places}


def _weights_of(graph: Graph, homophilies: np.ndarray) -> RelationWeights:
    weights = graph.topology.partition.agreed(RelationWeights.fit(graph, homophilies))
    return stored_relations.rescaled(weights, graph) if graph.topology.is_stored else weights


def _propagate(block: np.ndarray, is_own: np.ndarray, topology: Topology, rounds: int) -> None:
    """Each round gives the neighbours of the nodes that have values their mean."""
    known, device, step = (
        is_own.copy(),
        topology.device,
        column_block_width(topology.num_nodes, True),
    )
    matrix = topology.without_directions().operator()
    for _ in range(rounds):
        totals = product(matrix, as_column_block(known[:, None], device)).cpu().numpy()
        reached = (totals[:, 0] > 0) & ~known
        if not topology.partition.workers.any(reached.any()):
            break
        for start in range(0, block.shape[1], step):
            sums = product(
                matrix, as_column_block(columns := block[:, start : start + step], device)
            )
            for rows in row_blocks(*columns.shape):
                new = reached[rows]
                columns[rows][new] = sums[rows].cpu().numpy()[new] / totals[rows][new]
        known |= reached
    block *= np.where(is_own, 1, _BORROWED).astype(np.float32)[:, None]
