"""From what a graph knows of its nodes to what the encoder reads, by rules that a model keeps."""

import logging
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from crgnn.features import evidence
from crgnn.features.blend import Blend, Shares, room_for_edges
from crgnn.features.components import Components
from crgnn.features.evidence import ColumnEvidence
from crgnn.features.findings import findings
from crgnn.features.node_table import encoded_for, encoder_of
from crgnn.features.positions import Positions
from crgnn.features.structural import WIDTH, are_uninformative, structural_features
from crgnn.features.table_encoder import TableEncoder, names_read_by
from crgnn.features.typed import Flattening, TypeFeatures, needs_flattening, other_types
from crgnn.features.weight_units import tamed, unit_of
from crgnn.graph import Graph, changed, fingerprints, with_features
from crgnn.graph.matrices import form
from crgnn.recipe import Recipe
from crgnn.tables.ids import as_text, natural_order
from crgnn.tables.table import folded
from crgnn.wording import option, quoted

_log = logging.getLogger(__name__)
_EARLIER_BLEND = {"hops": 2, "coarse_first": False}  # For a file that has neither field.
_BLEND_TENSORS = ("per_component", "context")


class Prepared(NamedTuple):
    graph: Graph  # Its features are those that the encoder reads.
    num_features: int  # Before any principal components.


@dataclass(frozen=True, eq=False)
class FeaturePipeline:
    """`encode`, then `reduce`. The defaults describe a model that was saved with none of this."""

    table_encoder: TableEncoder | None = None
    directed: bool | None = None
    weighted: bool | None = None
    # Those of the presets without a blend. They are kept, since the signs of principal components
    # differ between machines, and sorted by id, so that a node table may have any order.
    structural: np.ndarray | None = None
    fingerprint: str | None = None  # Of the graph that they belong to.
    components: Components | None = None
    blend: Blend | None = None
    positions: Positions | None = None  # With a blend, in place of the structural features.
    flattening: Flattening | None = None  # Of a graph with types or relations. It comes first.

    @classmethod
    def fit(cls, graph: Graph, recipe: Recipe, seed: int) -> tuple[Self, Prepared]:
        """With what `prepare` would give, most of which a fit computes on its way."""
        given, self = graph, cls(None, graph.directed, graph.weighted)
        of_types, said = None, []
        if needs_flattening(graph):
            flattening, of_types = Flattening.fit(graph, seed)
            said = flattening.relations.findings(graph)
            self, graph = replace(self, flattening=flattening), flattening.apply(graph)
        x: Any = graph.features
        most = max(recipe.components, recipe.own_features)
        if are_uninformative(x, share := graph.topology.share):
            lack = "has no features" if x is None else "has the same features on every node"
            _log.warning("the graph %s, so structural features are made from its edges", lack)
            if recipe.blended:
                return self._with_blend(graph, recipe, seed, None, said)
            x, order = structural_features(graph.topology, seed), _by_id(graph)
            fingerprint = fingerprints.of_edges_and_ids(graph, order)
            self = replace(self, structural=x[order], fingerprint=fingerprint)
        else:
            self = replace(self, table_encoder=encoder_of(graph.node_data.of()))
        if recipe.components:
            components = (
                Components.turning(share.view(x), most, seed, graph.device)
                if of_types
                else Components.fit(share.view(x), most, seed, recipe.bins, graph.device)
            )
            self = replace(self, components=share.agreed(components))
            if recipe.blended:
                return self._with_blend(graph, recipe, seed, of_types, said)
        return self, self.prepare(given)

    def _with_blend(
        self,
        graph: Graph,
        recipe: Recipe,
        seed: int,
        of_types: ColumnEvidence | None,
        said: list[str],
    ) -> tuple[Self, Prepared]:
        weighted = graph.weighted and not self.flattening
        unit = unit_of(graph.topology.typical_weights()) if weighted else None
        graph, rng = _with_tamed_weights(graph, unit), np.random.default_rng(seed)
        edges, components, types = graph.topology.undirected, self.components, graph.node_types
        x, share, columns, reduced = graph.features, graph.topology.share, None, None
        if components:
            reduced = components.apply(x, graph.device)
            if of_types:
                columns = of_types.for_other_components(share.view(reduced))
            else:
                views = share.view(x), share.view(reduced)
                columns = evidence.of_columns(*views, graph.topology.incoming, rng)
            columns = share.agreed(columns)
        # Most edges of a flat table end in a leaf, so hiding them would test nothing.
        needed = columns and room_for_edges(columns) and not types.several
        cohesion = evidence.cohesion(edges, rng, graph.device) if needed else None
        tested = graph.num_edges >= evidence.FEWEST_TESTED_EDGES
        inequality = evidence.inequality_within(
            np.diff(edges.indptr), types.numbers if types.several else None
        )
        cohesion, inequality = share.agreed((cohesion, inequality))
        shares = Shares.by_evidence(
            columns, cohesion or float(types.several), inequality, recipe, types.several
        )
        said = said + findings(columns, cohesion if tested else None, shares)
        blend, context = Blend.fit(graph, shares, columns, reduced, said, unit)
        positions = Positions.fit(graph, reduced, seed) if blend.position_width else None
        rows = positions.rows.numpy() if positions else None
        prepared = with_features(graph, blend.apply(rows, reduced, context))
        num_features = graph.num_features if components else WIDTH
        return replace(self, blend=blend, positions=positions), Prepared(prepared, num_features)

    def rules_for(self, type_name: str) -> "Self | TypeFeatures | None":
        """What reads that type's node table."""
        types = self.flattening.types if self.flattening else {}
        return types.get(type_name) if types else self

    @property
    def is_structural(self) -> bool:
        """Whether it reads nothing but edges."""
        return self.structural is not None or bool(self.positions and not self.components)

    @property
    def width(self) -> int:
        """Of what `reduce` gives, or 0 if that is the features themselves."""
        return self.blend.width if self.blend else self.components.width if self.components else 0

    def prepare(self, graph: Graph) -> Prepared:
        encoded = self.encode(graph)
        return Prepared(self.reduce(encoded), encoded.num_features)

    def encode(self, graph: Graph) -> Graph:
        """The graph with the features that the training graph had, column for column."""
        for difference in self._differences(graph) if self.structural is None else ():
            warnings.warn(difference, RuntimeWarning, stacklevel=6)
        if self.flattening:
            graph = self.flattening.apply(graph)
        elif graph.node_types.several:
            raise ValueError(other_types([], list(graph.node_types.names)))
        elif self.blend and (graph.weighted or self.blend.weight_unit):
            unit = unit_of(graph.topology.typical_weights(), self.blend.weight_unit)
            graph = _with_tamed_weights(graph, unit)
        if self.structural is not None:
            order = _by_id(graph)
            if fingerprints.of_edges_and_ids(graph, order) != self.fingerprint:
                raise ValueError(
                    "the model was trained on structural features, which hold for its own graph "
                    "alone, and this one has other nodes or edges: train on it afresh"
                )
            return with_features(graph, self.structural[np.argsort(order)])
        if self.positions and self.is_structural:
            return with_features(graph, self.positions.of(graph, None))
        return with_features(graph, encoded_for(graph.node_data.of(), self.table_encoder))

    def reduce(self, encoded: Graph) -> Graph:
        """With the principal components or the blend as its features, if the model has them."""
        x: Any = self.components and self.components.apply(encoded.features, encoded.device)
        if self.blend:
            positions: Any = encoded.features
            if self.components:
                positions = self.positions and self.positions.of(encoded, x)
            x = self.blend.apply(positions, x, self.blend.context_of(encoded, x))
        return encoded if x is None else with_features(encoded, x)

    def _differences(self, graph: Graph) -> Iterator[str]:
        if self.directed not in (None, graph.directed):
            was, flag = "directed" if self.directed else "undirected", option("directed", True)
            yield f"the model's graph was {was}, and this one is not: see {flag}"
        if self.weighted and not graph.weighted and graph.num_edges:
            yield f"the model's graph had weights, and this has none: see {option('weight_column')}"
        if self.weighted is False and graph.weighted:
            yield f"the model's graph had no weights, and this has: see {option('weights', False)}"
        label = graph.label_column or ""
        reads_label = folded(label) in names_read_by(self.table_encoder)
        # The user may have named it as a feature of this very table.
        if reads_label and encoder_of(graph.node_data.of()) != self.table_encoder:
            yield f"the model reads {quoted(label)}, so scores on it are not fair"

    def describe(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """As tensors and JSON."""
        tensors = {}
        if self.structural is not None:
            tensors["structural"] = torch.from_numpy(self.structural)
        later: dict[str, Any] = {"components_of_counts": None}
        for part in (self.components, self.flattening):
            its_tensors, fields = part.describe() if part else ({}, {})
            tensors, later = tensors | its_tensors, later | fields
        if self.blend:
            later["blend"] = vars(self.blend) | {"shares": asdict(self.blend.shares)}
            tensors |= {f"blend.{name}": later["blend"].pop(name) for name in _BLEND_TENSORS}
        if self.positions:
            tensors |= {f"positions.{name}": t for name, t in self.positions.describe().items()}
        return tensors, later | {
            "preparation": self.table_encoder and self.table_encoder.describe(),
            "directed": self.directed,
            "weighted": self.weighted,
            "fingerprint": self.fingerprint,
        }

    def stored_forms(self) -> dict[str, Tensor]:
        """The types and shapes with which its tensors fit each other."""
        forms = self.flattening.stored_forms() if self.flattening else {}
        if self.structural is not None:
            forms["structural"] = form(*self.structural.shape[:1], WIDTH)
        elif self.fingerprint is not None:
            raise KeyError("structural")
        forms |= self.components.stored_forms() if self.components else {}
        width = self.components.width if self.components else None
        if self.blend:
            forms["blend.per_component"] = form(2, width or 0)
            forms["blend.context"] = form(2, self.blend.context_width)
        return forms | (self.positions.stored_forms(width) if self.positions else {})

    @classmethod
    def from_description(cls, tensors: dict[str, Tensor], description: dict[str, Any]) -> Self:
        fields = dict(description)
        if columns := fields.pop("preparation", None):
            fields["table_encoder"] = TableEncoder.from_description(columns)
        fields["components"] = Components.take_from(tensors, fields)
        if "relations" in fields or "types" in fields:
            described = {name: fields.pop(name) for name in ("relations", "types")}
            fields["flattening"] = Flattening.from_description(tensors, described)
        if "blend" in fields or "blend.context" in tensors:
            parts: Any = {name: tensors[f"blend.{name}"] for name in _BLEND_TENSORS}
            described = fields["blend"] | {"shares": Shares(**fields["blend"]["shares"])}
            if described.keys().isdisjoint(_EARLIER_BLEND):
                described |= _EARLIER_BLEND
            blend = fields["blend"] = Blend(**described, **parts)
            if blend.shares.columns_read != 1:
                fields["positions"] = Positions.from_tensors(tensors)
        structural = tensors["structural"].numpy() if "structural" in tensors else None
        return cls(**fields, structural=structural)


def _with_tamed_weights(graph: Graph, unit: float | None) -> Graph:
    if unit is None:
        return graph
    return changed(graph, topology=graph.topology.with_weights(lambda own: tamed(own, unit)))


def _by_id(graph: Graph) -> np.ndarray:
    return natural_order(as_text(graph.ids)).astype(np.int64)
