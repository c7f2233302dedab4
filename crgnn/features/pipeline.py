"""From what a graph knows of its nodes to what the encoder reads, by rules that a model keeps."""

import logging
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from crgnn.features import evidence
from crgnn.features.blend import Blend, Shares, room_for_edges
from crgnn.features.components import Components
from crgnn.features.findings import findings
from crgnn.features.measurements import Measurements
from crgnn.features.node_table import NodeTable
from crgnn.features.positions import Positions
from crgnn.features.structural import are_uninformative, structural_features
from crgnn.features.table_encoder import TableEncoder
from crgnn.graph import Graph, changed, fingerprints, with_features
from crgnn.graph.topology import Topology
from crgnn.recipe import Recipe
from crgnn.tables.ids import as_text, natural_order
from crgnn.tables.lists import vector_name
from crgnn.tables.table import folded
from crgnn.wording import option, quoted

_log = logging.getLogger(__name__)
_PARTS = ("bounds", "weights", "basis", "offset")
_OTHER_UNIT = 1.9  # Halved or doubled medians are taken for another unit.
_BLEND_TENSORS = ("per_component", "context")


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

    @classmethod
    def fit(cls, graph: Graph, recipe: Recipe, seed: int) -> Self:
        x, self = graph.features, cls(None, graph.directed, graph.weighted)
        if are_uninformative(x):
            lack = "has no features" if x is None else "has the same features on every node"
            _log.warning("the graph %s, so structural features are made from its edges", lack)
            if recipe.blended:
                return self._with_blend(graph, recipe, seed)
            x, order = structural_features(graph.topology.undirected, seed), _by_id(graph)
            fingerprint = fingerprints.of_edges_and_ids(graph, order)
            self = replace(self, structural=x[order], fingerprint=fingerprint)
        elif table := _table_of(graph):
            self = replace(self, table_encoder=table.encoded.encoder)
        if not recipe.components:
            return self
        most = max(recipe.components, recipe.own_features)
        self = replace(self, components=Components.fit(x, most, seed, recipe.bins))
        return self._with_blend(graph, recipe, seed) if recipe.blended else self

    def _with_blend(self, graph: Graph, recipe: Recipe, seed: int) -> Self:
        unit = _median_weight(graph)
        graph, rng = _with_tamed_weights(graph, unit), np.random.default_rng(seed)
        edges, components = graph.topology.undirected, self.components
        x, columns = graph.features, None
        if components:
            columns = evidence.of_columns(x, components.apply, graph.topology.incoming, rng)
        cohesion = evidence.cohesion(edges, rng) if columns and room_for_edges(columns) else None
        tested = graph.num_edges >= evidence.FEWEST_TESTED_EDGES
        inequality = evidence.inequality(np.diff(edges.indptr))
        shares = Shares.by_evidence(columns, cohesion or 0, inequality, recipe)
        reduced = (
            components.apply(x) if components and (shares.hops or shares.columns_read < 1) else None
        )
        blend = Blend.fit(
            graph,
            shares,
            columns,
            reduced,
            findings(columns, cohesion if tested else None, shares),
            unit,
        )
        positions = Positions.fit(graph, reduced, seed) if blend.position_width else None
        return replace(self, blend=blend, positions=positions)

    @property
    def is_structural(self) -> bool:
        """Whether it reads nothing but edges."""
        return self.structural is not None or bool(self.positions and not self.components)

    @property
    def width(self) -> int:
        """Of what `reduce` gives, or 0 if that is the features themselves."""
        return self.blend.width if self.blend else self.components.width if self.components else 0

    def encode(self, graph: Graph) -> Graph:
        """The graph with the features that the training graph had, column for column."""
        if self.structural is not None:
            order = _by_id(graph)
            if fingerprints.of_edges_and_ids(graph, order) != self.fingerprint:
                raise ValueError(
                    "the model was trained on structural features, which hold for its own graph "
                    "alone, and this one has other nodes or edges: train on it afresh"
                )
            return with_features(graph, self.structural[np.argsort(order)])
        for difference in self._differences(graph):
            warnings.warn(difference, RuntimeWarning, stacklevel=6)
        if self.blend:
            graph = _with_tamed_weights(graph, _unit_for(graph, self.blend.weight_unit))
            if self.positions and self.is_structural:
                return with_features(graph, self.positions.of(graph, None))
        encoded = graph
        if table := _table_of(graph):
            encoded = changed(graph, node_data=table.encoded_by(self.table_encoder))
        elif self.table_encoder:
            self.table_encoder.check_has_columns(None)
        if encoded.features is None:
            has = "no node features" if graph.features is None else "a node table in its place"
            raise ValueError(f"the model reads a matrix of features, and the graph has {has}")
        return encoded

    def reduce(self, encoded: Graph) -> Graph:
        """With the principal components or the blend as its features, if the model has them."""
        x: Any = self.components and self.components.apply(encoded.features)
        if self.blend:
            positions: Any = encoded.features
            if self.components:
                positions = self.positions and self.positions.of(encoded, x)
            x = self.blend.apply(encoded, positions, x)
        return encoded if x is None else with_features(encoded, x)

    @property
    def column_names(self) -> set[str]:
        """Folded: those that it reads in a node table."""
        names = [column.name for column in self.table_encoder.columns] if self.table_encoder else []
        return {folded(name) for name in (*names, *map(vector_name, names))}

    def _differences(self, graph: Graph) -> Iterator[str]:
        if self.directed not in (None, graph.directed):
            was, flag = "directed" if self.directed else "undirected", option("directed", True)
            yield f"the model's graph was {was}, and this one is not: see {flag}"
        if self.weighted and not graph.weighted and graph.num_edges:
            yield f"the model's graph had weights, and this has none: see {option('weight_column')}"
        if self.weighted is False and graph.weighted:
            yield f"the model's graph had no weights, and this has: see {option('weights', False)}"
        table, label = _table_of(graph), graph.label_column or ""
        reads_label = folded(label) in self.column_names
        # The user may have named it as a feature of this very table.
        if table and reads_label and table.encoded.encoder != self.table_encoder:
            yield f"the model reads {quoted(label)}, so scores on it are not fair"

    def describe(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """As tensors and JSON."""
        tensors = {}
        if self.structural is not None:
            tensors["structural"] = torch.from_numpy(self.structural)
        if self.components:
            tensors |= {f"components.{name}": getattr(self.components, name) for name in _PARTS}
        later: dict[str, Any] = {}  # Model format 1 has none of these.
        if self.components and (measured := self.components.measurements):
            tensors |= {"measured.columns": measured.columns, "measured.rules": measured.rules}
            later["bins"] = measured.bins
        if self.blend:
            later["blend"] = vars(self.blend) | {"shares": asdict(self.blend.shares)}
            tensors |= {f"blend.{name}": later["blend"].pop(name) for name in _BLEND_TENSORS}
        if self.positions:
            tensors |= {f"positions.{name}": t for name, t in self.positions.describe().items()}
        return tensors, later | {
            "components_of_counts": self.components and self.components.are_counts,
            "preparation": self.table_encoder and self.table_encoder.describe(),
            "directed": self.directed,
            "weighted": self.weighted,
            "fingerprint": self.fingerprint,
        }

    @classmethod
    def from_description(cls, tensors: dict[str, Tensor], description: dict[str, Any]) -> Self:
        fields = dict(description)
        if columns := fields.pop("preparation", None):
            fields["table_encoder"] = TableEncoder.from_description(columns)
        if (are_counts := fields.pop("components_of_counts", None)) is not None:
            stored: Any = (tensors[f"components.{name}"] for name in _PARTS)
            components = fields["components"] = Components(are_counts, *stored)
            if "bins" in fields or "measured.rules" in tensors:
                rules = tensors["measured.columns"], tensors["measured.rules"], fields.pop("bins")
                fields["components"] = replace(components, measurements=Measurements(*rules))
        if "blend" in fields or "blend.context" in tensors:
            parts: Any = {name: tensors[f"blend.{name}"] for name in _BLEND_TENSORS}
            described = fields["blend"] | {"shares": Shares(**fields["blend"]["shares"])}
            blend = fields["blend"] = Blend(**described, **parts)
            if blend.shares.columns_read != 1:
                fields["positions"] = Positions.from_tensors(tensors)
        structural = tensors["structural"].numpy() if "structural" in tensors else None
        return cls(**fields, structural=structural)


def _median_weight(graph: Graph) -> float | None:
    return float(np.median(graph.topology.incoming.data)) if graph.weighted else None


def _unit_for(graph: Graph, fitted: float | None) -> float | None:
    """The model's keeps old vectors in place, unless these weights are plainly in another."""
    own = _median_weight(graph)
    return fitted if fitted and 1 / _OTHER_UNIT < (own or 1) / fitted < _OTHER_UNIT else own


def _with_tamed_weights(graph: Graph, unit: float | None) -> Graph:
    """Their roots, in units of the median: a few large payments must not drown the other edges."""
    if unit is None:
        return graph
    edges = graph.topology.incoming.copy()
    edges.data = np.sqrt(edges.data.astype(np.float64) / unit).clip(1e-15, 1e15).astype(np.float32)
    return changed(graph, topology=Topology(edges, graph.directed).to(graph.device))


def _table_of(graph: Graph) -> NodeTable | None:
    return graph.node_data if isinstance(graph.node_data, NodeTable) else None


def _by_id(graph: Graph) -> np.ndarray:
    return natural_order(as_text(graph.ids)).astype(np.int64)
