"""From what a graph knows of its nodes to what the encoder reads, by rules that a model keeps."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from crgnn.features import graph_statistics, row_features
from crgnn.features.components import Components
from crgnn.features.concatenation import (
    BlockWeights,
    Concatenation,
    findings,
    room_for_edges,
)
from crgnn.features.flattening import Flattening, TypeFeatures, needs_flattening, other_types
from crgnn.features.graph_statistics import FeatureStatistics
from crgnn.features.layout import Layout
from crgnn.features.node_table import NodeTable, encoded_for, encoder_of
from crgnn.features.positions import Positions, surroundings
from crgnn.features.row_features import RowFeatures
from crgnn.features.shapes import check_shape
from crgnn.features.structural import WIDTH, are_uninformative, positions_of, structural_features
from crgnn.features.table_encoder import TableEncoder
from crgnn.features.weight_units import root_scaled, unit_of
from crgnn.graph import DataByType, Graph, NodeData, changed, fingerprints, with_features
from crgnn.recipe import Recipe
from crgnn.tables.ids import as_text, natural_order
from crgnn.wording import option

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class FeaturePipeline:
    """`encode`, then `reduce`."""

    directed: bool | None  # Like `weighted`, it is None if the model does not say.
    weighted: bool | None
    flattening: Flattening | None = None  # Of a graph with types or relations. It comes first.
    table_encoder: TableEncoder | None = None
    # The paper preset's, for a graph with no features. They are kept, since the signs of principal
    # components differ between machines, and sorted by id, so that a node table may have any order.
    structural: Tensor | None = None
    fingerprint: str | None = None  # Of the graph that they belong to.
    components: Components | None = None
    concatenation: Concatenation | None = None
    positions: Positions | None = None  # The default's, in place of the structural features.
    rows: RowFeatures | None = None  # Their block follows the concatenation.
    layout: Layout | None = None  # It comes last, for the encoder that has free vectors.

    def __post_init__(self) -> None:
        if self.structural is not None:
            check_shape("structural", self.structural, None, WIDTH)
        if (self.structural is None) != (self.fingerprint is None):
            raise ValueError("'structural' and 'fingerprint' do not go together")
        free_width = self.layout.free_width if self.layout else 0
        if self.layout:
            self.layout.check_fits(self._joined_width)
        if (joined := self.concatenation) and (
            joined.position_width + free_width
            != (self.positions.rows.shape[1] if self.positions else 0)
            or free_width != (self.positions.free_width if self.positions else 0)
            or joined.component_width != (self.components.width if self.components else 0)
        ):
            raise ValueError("'concatenation' does not fit 'positions' and 'components'")

    @classmethod
    def fit(cls, given: Graph, recipe: Recipe, seed: int) -> tuple[Self, Graph]:
        """With what `prepare` would give, most of which a fit computes on its way."""
        self, graph, of_types, said = cls(given.directed, _has_weights(given)), given, None, []
        if needs_flattening(given):
            flattening, of_types = Flattening.fit(given, seed)
            said = flattening.relations.findings(given)
            self, graph = replace(self, flattening=flattening), flattening.apply(given)
        x: Any = graph.features
        if are_uninformative(x, partition := graph.topology.partition):
            lack = "has no features" if x is None else "has the same features on every node"
            _log.warning("the graph %s, so structural features are made from its edges", lack)
            if not recipe.blended:
                x, order = structural_features(graph.topology, seed), _by_id(graph)
                fingerprint = fingerprints.of_edges_and_ids(graph, order)
                self = replace(self, structural=torch.from_numpy(x[order]), fingerprint=fingerprint)
        else:
            self = replace(self, table_encoder=encoder_of(graph.node_data.of()))
            if recipe.blended:
                most = max(recipe.components, recipe.own_features)
                components = (
                    Components.rotating(partition.view(x), most, seed, graph.device)
                    if of_types
                    else Components.fit(partition.view(x), most, seed, recipe.bins, graph.device)
                )
                self = replace(self, components=partition.agreed(components))
        if not recipe.blended:
            return self, self.prepare(given)
        return self._with_concatenation(graph, recipe, seed, of_types, said)

    def _with_concatenation(
        self,
        graph: Graph,
        recipe: Recipe,
        seed: int,
        of_types: FeatureStatistics | None,
        said: list[str],
    ) -> tuple[Self, Graph]:
        weighted = graph.weighted and not self.flattening
        unit = unit_of(graph.topology.typical_weights()) if weighted else None
        graph, rng = _with_scaled_weights(graph, unit), np.random.default_rng(seed)
        edges, partition, types = (
            graph.topology.undirected,
            graph.topology.partition,
            graph.node_types,
        )
        columns = reduced = cohesion = None
        if self.components:
            reduced = self.components.project(graph.features, graph.run)
            if of_types:
                columns = of_types.for_other_components(partition.view(reduced), graph.device)
            else:
                views = partition.view(graph.features), partition.view(reduced)
                columns = graph_statistics.of_features(
                    *views, graph.topology.incoming, rng, graph.device
                )
            columns = partition.agreed(columns)
        # Most edges of a flat table end in a leaf, so hiding them would test nothing.
        if (columns or recipe.hidden_edges) and room_for_edges(columns) and not types.several:
            cohesion = graph_statistics.cohesion(graph.topology, rng)
        inequality = graph_statistics.inequality_within(np.diff(edges.indptr), types)
        cohesion, inequality = partition.agreed((cohesion, inequality))
        weights = BlockWeights.by_evidence(columns, cohesion, inequality, recipe, types.several)
        tested = graph.num_edges >= graph_statistics.FEWEST_TESTED_EDGES
        said = said + findings(columns, cohesion if tested else None)
        others = weights.encoder + weights.own + weights.hops + weights.position + weights.role
        rows, of_rows = partition.agreed(RowFeatures.fit(graph, others, seed))
        said += of_rows if recipe.hidden_edges else [weights.in_words(), *of_rows]
        joined, context = Concatenation.fit(graph, weights, columns, reduced, said, unit)
        around = None
        if reduced is not None and (joined.position_width or recipe.hidden_edges):
            around = surroundings(graph.topology, reduced)  # `apply` may overwrite the components.
        kept = _no_columns(graph)
        if joined.position_width:
            kept = positions_of(graph.topology, seed, typed=types.several)
        kept = kept.half() if recipe.hidden_edges else kept
        x = joined.apply(kept, reduced, context, graph.run)
        del reduced, context
        x, layout = rows.appended(x, graph) if rows else x, None
        if recipe.hidden_edges:
            layout, kept, x = Layout.fit(graph, joined, x, kept, recipe.dim, seed)
        free_width = layout.free_width if layout else 0
        positions = Positions.fit(graph, kept, around, free_width) if kept.shape[1] else None
        self = replace(self, concatenation=joined, positions=positions, rows=rows, layout=layout)
        return self, with_features(graph, x)

    def columns_by_type(self, graph: Graph) -> Iterator[tuple[int, Callable[[], Any]]]:
        """For each type whose columns it reads: its number, and what gives them as encoded."""

        def read(data: NodeData, encoder: TableEncoder | None) -> Any:
            return encoded_for(data, encoder, graph.run).features

        for name, data in graph.node_data.by_type.items():
            if (rules := self.rules_for(name)) and self.reads(name):
                yield graph.node_types.names.index(name), partial(read, data, rules.table_encoder)

    def rules_for(self, type_name: str) -> "Self | TypeFeatures | None":
        """What reads that type's node table."""
        types = self.flattening.types if self.flattening else {}
        return types.get(type_name) if types else self

    def reads(self, type_name: str) -> bool:
        """Whether the vectors depend on that type's features."""
        rules = self.rules_for(type_name)
        return bool(rules and (rules is self or rules.components)) and not self.is_structural

    def with_tables_encoded(self, graph: Graph) -> Graph:
        """By its own rules, so that whatever reads them next need not do so again."""
        by_type = dict(graph.node_data.by_type)
        for name, data in by_type.items():
            rules = self.rules_for(name)
            if rules and self.reads(name) and isinstance(data, NodeTable) and not data.chunks:
                with suppress(ValueError):  # `encode` raises it, or one that explains it.
                    by_type[name] = data.encoded_by(rules.table_encoder, graph.run)
        return changed(graph, node_data=DataByType(graph.node_types, by_type))

    @property
    def is_structural(self) -> bool:
        """Whether it reads nothing but edges."""
        return self.structural is not None or bool(self.positions and not self.components)

    @property
    def width(self) -> int:
        """Of what `reduce` gives, or 0 if that is the features themselves."""
        return self.layout.width if self.layout else self._joined_width

    @property
    def _joined_width(self) -> int:
        last = self.concatenation or self.components
        return (last.width if last else 0) + row_features.WIDTH * bool(self.rows)

    @property
    def num_inputs(self) -> int | None:
        """Of what `reduce` takes, or None if that may be any number."""
        return self.components.columns if self.components else WIDTH if self.positions else None

    def prepare(self, graph: Graph) -> Graph:
        """With the features that the encoder reads."""
        return self.reduce(self.encode(graph))

    def encode(self, graph: Graph) -> Graph:
        """The graph with the features that the training graph had, column for column."""
        for difference in self._differences(graph) if self.structural is None else ():
            warnings.warn(difference, RuntimeWarning, stacklevel=6)
        if self.flattening:
            graph = self.flattening.apply(graph)
        elif graph.node_types.several:
            raise ValueError(other_types([], list(graph.node_types.names)))
        elif self.concatenation and (graph.weighted or self.concatenation.weight_unit):
            unit = unit_of(graph.topology.typical_weights(), self.concatenation.weight_unit)
            graph = _with_scaled_weights(graph, unit)
        if self.structural is not None:
            order = _by_id(graph)
            if fingerprints.of_edges_and_ids(graph, order) != self.fingerprint:
                raise ValueError(
                    "the model was trained on structural features, which hold for its own graph "
                    "alone, and this one has other nodes or edges: train on it afresh"
                )
            return with_features(graph, self.structural.numpy()[np.argsort(order)])
        if self.positions and self.is_structural:
            return with_features(graph, None)
        return with_features(
            graph, encoded_for(graph.node_data.of(), self.table_encoder, graph.run)
        )

    def reduce(self, encoded: Graph) -> Graph:
        """With the principal components or the concatenation as its features, if it has them."""
        x: Any = self.components and self.components.project(encoded.features, encoded.run)
        if self.concatenation:
            positions = free = _no_columns(encoded)
            if self.positions:
                positions, free = self.positions.split(self.positions.of(encoded, x))
            context = self.concatenation.context_of(encoded, x)
            x = self.concatenation.apply(positions, x, context, encoded.run)
            x = self.rows.appended(x, encoded) if self.rows else x
            x = self.layout.apply(encoded, x, free)[0] if self.layout else x
        return encoded if x is None else with_features(encoded, x)

    def _differences(self, graph: Graph) -> Iterator[str]:
        if self.directed not in (None, graph.directed):
            was, flag = "directed" if self.directed else "undirected", option("directed", True)
            yield f"the model's graph was {was}, and this one is not: see {flag}"
        if self.weighted and not _has_weights(graph) and graph.num_edges:
            yield f"the model's graph had weights, and this has none: see {option('weight_column')}"
        if self.weighted is False and _has_weights(graph):
            yield f"the model's graph had no weights, and this has: see {option('weights', False)}"


def _no_columns(graph: Graph) -> Tensor:
    return torch.empty((graph.topology.partition.size, 0), dtype=torch.float32, device="cpu")


def _has_weights(graph: Graph) -> bool:
    """Other than the counts of repeated rows, which one week's table may have and the next lack."""
    tables = (graph.schema or {}).get("edges") or [{}]
    are_read = any(table.get("weights") is not False for table in tables)
    return graph.weighted and graph.given_weights and are_read


def _with_scaled_weights(graph: Graph, unit: float | None) -> Graph:
    if unit is None:
        return graph
    return changed(graph, topology=graph.topology.with_weights(lambda own: root_scaled(own, unit)))


def _by_id(graph: Graph) -> np.ndarray:
    return natural_order(as_text(graph.ids)).astype(np.int64)
