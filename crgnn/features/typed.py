"""A graph with types or relations as the one matrix of features and of edges that training reads.

Each type's columns have their own encoders and principal components, and a block of the features.
A node of another type gets the mean of its neighbours there, so all nodes lie in one space.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from crgnn.features import evidence
from crgnn.features.components import Components
from crgnn.features.evidence import ColumnEvidence
from crgnn.features.node_table import encoded_for, encoder_of
from crgnn.features.relation_weights import RelationRule, RelationWeights
from crgnn.features.structural import are_uninformative
from crgnn.features.table_encoder import TableEncoder
from crgnn.graph import DataByType, Graph, NodeData, changed, chosen_nodes
from crgnn.graph.relations import ONE_TYPE
from crgnn.runtime.scratch import spacious
from crgnn.tables.ids import as_text
from crgnn.wording import listed, option, quoted

WIDEST = 384  # Of all the blocks together.
_WIDEST_BLOCK, _NARROWEST_BLOCK, _COMPARED_COMPONENTS, _BINS = 192, 16, 32, 6
_BORROWED = 0.5  # The length of the neighbours' mean, beside a node's own block.
_WORTH_OF_REDUNDANCY = 0.15  # The words of titles predict each other, and little else.
_LEAST_WORTH, _FULL_LIKENESS = 0.03, 0.5


def needs_flattening(graph: Graph) -> bool:
    return bool(graph.distinct_types) or len(graph.relations) > 1


@dataclass(frozen=True, eq=False)
class TypeFeatures:
    """The feature pipeline of one type. Without components, its columns are not read."""

    table_encoder: TableEncoder | None = None
    components: Components | None = None
    gain: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.gain <= 1:
            raise ValueError(f"a type's 'gain' is {self.gain}, which no fit gives")

    def of(self, data: NodeData) -> np.ndarray:
        assert self.components
        x: Any = encoded_for(data, self.table_encoder).features
        if x.shape[1] != (fitted := self.components.columns):
            raise ValueError(f"the model was fitted on {fitted} features, not on {x.shape[1]}")
        return self.components.apply(x)


@dataclass(frozen=True, eq=False)
class Flattening:
    relations: RelationWeights
    types: dict[str, TypeFeatures]  # Empty if there are relations but one type.

    @classmethod
    def fit(cls, graph: Graph, seed: int) -> tuple[Self, ColumnEvidence | None]:
        """With the evidence on the type whose columns are worth most, if there are types."""
        rng, data, relations = np.random.default_rng(seed), graph.node_data, graph.relations
        if not isinstance(data, DataByType):
            likeness = np.full(len(relations), np.nan)
            if not are_uninformative(x := graph.features):
                reduced = Components.fit(x, _COMPARED_COMPONENTS, seed, _BINS).apply(x)
                likeness = _likeness(graph, None, reduced, rng)
            return cls(RelationWeights.fit(graph, likeness), {}), None

        given = {n: own for n, own in data.by_type.items() if not are_uninformative(own.features)}
        width = int(np.clip(WIDEST // (len(given) or 1), _NARROWEST_BLOCK, _WIDEST_BLOCK))
        types, found = dict.fromkeys(data.types.names, TypeFeatures()), {}
        likeness = np.full(len(relations), np.nan)
        for name, own in given.items():
            components = Components.fit(own.features, width, seed, _BINS, graph.device)
            types[name] = TypeFeatures(encoder_of(own), components)
            reduced = components.apply(own.features, graph.device)
            along = _likeness(graph, name, reduced, rng)
            likeness, best = np.fmax(likeness, along), float(np.nanmax([*along, 0]))
            alone = evidence.of_columns(own.features, reduced, sp.csr_array((1, 1)), rng)
            agreement = min(best / _FULL_LIKENESS, 1)
            redundancy = alone.redundancy * _WORTH_OF_REDUNDANCY
            found[name] = alone._replace(
                agreement=agreement, certainty=float(best > 0), redundancy=redundancy
            )
        worths = {name: max(e.worth * e.breadth**0.4, _LEAST_WORTH) for name, e in found.items()}
        for name, worth in worths.items():
            types[name] = replace(types[name], gain=float(worth / max(worths.values())) ** 0.5)
        worthiest = found[max(worths, key=worths.__getitem__)] if found else None
        return cls(RelationWeights.fit(graph, likeness), types), worthiest

    @property
    def end_types(self) -> tuple[str, str] | None:
        """Those of the one edge table that the graph may have come from."""
        ends = {(rule.key[0], rule.key[2]) for rule in self.relations.rules}
        return ends.pop() if self.types and len(ends) == 1 else None

    def apply(self, graph: Graph) -> Graph:
        """Its ids are unique, since each starts with its type."""
        self._check_types(graph)
        flat = changed(graph, topology=self.relations.topology_of(graph), relations=())
        if not self.types:
            return flat
        assert graph.node_types
        flat.node_types = replace(graph.node_types, implied=False)
        flat.ids = flat.node_types.qualified(as_text(graph.ids), "\t").to_numpy(False)
        read = {name: own for name, own in self.types.items() if own.components}
        widths = [own.components.width for own in read.values() if own.components]
        x, edges = spacious(graph.num_nodes, sum(widths)), flat.topology.undirected
        for (name, own), end, width in zip(read.items(), np.cumsum(widths), widths, strict=True):
            block = np.zeros((graph.num_nodes, width), np.float32)
            is_own = flat.node_types.of_nodes == name
            if is_own.any():
                block[is_own] = own.gain * _components_of(name, own, graph.node_data)
            x[:, end - width : end] = _spread(block, is_own, edges, len(self.types))
        flat.node_data = NodeData(x if read else None)
        return flat

    def _check_types(self, graph: Graph) -> None:
        types = graph.node_types if self.types else graph.distinct_types
        names = list(types.names) if types else []
        if bool(names) != bool(self.types) or not set(names) <= self.types.keys():
            raise ValueError(other_types(list(self.types), names))

    def describe(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors, types = dict[str, Tensor](), []
        for at, (name, own) in enumerate(self.types.items()):
            its_tensors, fields = own.components.describe() if own.components else ({}, {})
            tensors |= {f"types.{at}.{key}": tensor for key, tensor in its_tensors.items()}
            table = own.table_encoder and own.table_encoder.describe()
            types.append(fields | {"name": name, "gain": own.gain, "preparation": table})
        return tensors, {"relations": list(map(asdict, self.relations.rules)), "types": types}

    def stored_forms(self) -> dict[str, Tensor]:
        return {
            f"types.{at}.{name}": like
            for at, own in enumerate(self.types.values())
            for name, like in (own.components.stored_forms() if own.components else {}).items()
        }

    @classmethod
    def from_description(cls, tensors: dict[str, Tensor], description: dict[str, Any]) -> Self:
        types = {}
        for at, described in enumerate(description["types"]):
            fields, start = dict(described), f"types.{at}."
            own = {n.removeprefix(start): t for n, t in tensors.items() if n.startswith(start)}
            name, table = fields.pop("name"), fields.pop("preparation")
            encoder = table and TableEncoder.from_description(table)
            types[name] = TypeFeatures(encoder, Components.take_from(own, fields), fields["gain"])
        relations = RelationWeights([RelationRule(**rule) for rule in description["relations"]])
        return cls(relations, types)


def other_types(known: list[str], given: list[str]) -> str:
    model, graph = (
        f"the types {listed(names)}" if names else "one type" for names in (known, given)
    )
    flag = option("types", ",".join(known) if len(known) == 2 else ... if known else ONE_TYPE)
    return f"the model was trained on {model}, and this graph has {graph}: see {flag}"


def _components_of(name: str, features: TypeFeatures, data: NodeData) -> np.ndarray:
    try:
        return features.of(data.by_type[name] if isinstance(data, DataByType) else NodeData(None))
    except ValueError as error:
        raise ValueError(f"the type {quoted(name)}: {error}") from None


def _likeness(
    graph: Graph, name: str | None, x: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Along each relation, of the components x of one type, or of all the nodes."""
    places = np.zeros(graph.num_nodes, np.int32)
    places[chosen_nodes(graph, name)] = np.arange(len(x))
    along = (evidence.likeness_along(r, name or r.source, x, places, rng) for r in graph.relations)
    return np.fromiter(along, float)


def _spread(block: np.ndarray, is_own: np.ndarray, edges: sp.csr_array, rounds: int) -> np.ndarray:
    """Each round gives the neighbours of the nodes that have values their mean."""
    known = is_own.copy()
    for _ in range(rounds):
        totals = edges @ known
        if not len(reached := np.flatnonzero((totals > 0) & ~known)):
            break
        block[reached] = (edges[reached] @ block) / totals[reached, None].astype(np.float32)
        known[reached] = True
    block[~is_own] *= _BORROWED
    return block
