"""The fitted model: features, an encoder and post-processing. Its file holds these very fields."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from crgnn.features import flattening, structural
from crgnn.features.feature_pipeline import FeaturePipeline
from crgnn.features.shapes import check_shape
from crgnn.graph import Graph, fingerprints, in_run
from crgnn.graph.graph import with_largest_weights
from crgnn.inference.alignment import Alignment
from crgnn.inference.isolated import Columns
from crgnn.inference.one_hop import one_hop_vectors
from crgnn.inference.origins import Origin
from crgnn.inference.passes import Layerwise, OnePass
from crgnn.inference.postprocessing import PostProcessing
from crgnn.inference.vectors import Vectors
from crgnn.io.model_file import check_tensors, read_model
from crgnn.io.prepared.opening import own_part
from crgnn.io.stored_json import reading, validated
from crgnn.nn import GCN
from crgnn.nn.one_hop import OneHop
from crgnn.objectives import Encoder
from crgnn.recipe import Recipe
from crgnn.runtime import footprint
from crgnn.runtime.generators import Generators
from crgnn.runtime.plan import Plan, Workload

_CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False)
class Setup:
    """What is settled before training. Another machine's rounding might settle it otherwise."""

    recipe: Recipe  # With the widths that the graph's features allow.
    plan: Plan
    features: FeaturePipeline
    postprocessing: PostProcessing
    num_features: int  # Before any principal components.

    def __post_init__(self) -> None:
        recipe, width = self.recipe, self.features.width
        if recipe.blended != bool(self.features.concatenation):
            raise ValueError("'blended' does not fit the features")
        if recipe.hidden_edges != bool(self.features.layout):
            raise ValueError("'hidden_edges' does not fit the features")
        if not bool(width) <= recipe.components <= width:
            raise ValueError(f"it has {width} principal components, and reads {recipe.components}")
        self.postprocessing.check_fits(recipe, width)

    def new_encoder(
        self,
        own: torch.nn.Module | None,
        device: torch.device,
        generator: torch.Generator | None = None,
    ) -> Encoder:
        """With a GCN whose weights are drawn now, or with a copy of another module."""
        shape = self.recipe.components or self.num_features, self.recipe.encoder_dim
        layers = self.recipe.layers
        layout = self.features.layout
        joined = self.features.concatenation
        if layout and joined and own is None:
            homophilies, weights = joined.per_component[1, : len(layout.own)], joined.weights
            own = OneHop(layout.widths, homophilies, weights)
        module = GCN(*shape, layers, generator=generator) if own is None else copy.deepcopy(own)
        return Encoder(module, *shape).to(device, torch.float32)

    def columns_of_isolated(self, graph: Graph, flat: Graph) -> Columns:
        """Of those types that have nodes both with and without edges in the `flat` graph."""
        if not self.recipe.hidden_edges:
            return []
        isolated, types = np.diff(flat.topology.undirected.indptr) == 0, flat.node_types
        mixed = np.intersect1d(types.numbers[isolated], types.numbers[~isolated])
        return [
            (kind, read) for kind, read in self.features.columns_by_type(graph) if kind in mixed
        ]

    @torch.inference_mode(False)
    def new_module(
        self, own: torch.nn.Module | None, weights: dict[str, Tensor] | None = None
    ) -> torch.nn.Module:
        """One that has cached no graph, and pickles for a machine with no GPU."""
        module = self.new_encoder(own, _CPU, Generators(0, _CPU).on()).module
        if weights is not None:
            module.load_state_dict(weights)
        return module.eval()


@dataclass(frozen=True, eq=False)
class Model(Setup):
    module: Any  # The trained encoder. A file holds its state_dict.
    own_encoder: str | None  # Its class, if it is the user's.
    basis: Tensor | None  # Of a large graph: the only directions that are smoothed.
    loss_curve: list[float]
    norm_curve: list[tuple[float, float]]
    arguments: dict[str, Any]  # The estimator's, to make it again,
    model_options: dict[str, Any] | None  # and those of its built-in rule.
    task_tensors: dict[str, Tensor]  # What tasks learned on top of the vectors.
    schema: dict[str, Any] | None = None  # How the training graph was read,
    origin: Origin | None = None  # and what it held. Earlier releases kept none.
    alignment: Alignment | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.module, torch.nn.Module | dict):
            raise ValueError("'module' holds no weights")
        if self.num_features < 1 or self.features.num_inputs not in (None, self.num_features):
            raise ValueError(f"its tensors do not fit 'num_features', which is {self.num_features}")
        if self.basis is not None:
            check_shape("basis", self.basis, self.recipe.encoder_dim, None)
        if self.alignment:
            check_shape("alignment.matrix", self.alignment.matrix, *[self.recipe.dim] * 2)

    def reads_from_disk(self, graph: Graph) -> bool:
        """Whether the graph is a prepared one whose edges can stay there."""
        if not graph.folder or not self.recipe.blended or self.own_encoder:
            return False
        # The entries between two bipartite sets have no relation on disk.
        return bool(graph.folder.manifest.relations or not self.features.flattening)

    def encode(self, graph: Graph) -> Graph:
        encoded = self.features.encode(graph)
        if encoded.num_features != self.num_features and not self.features.is_structural:
            raise ValueError(
                f"the model was fitted on {self.num_features} features, "
                f"but this graph has {encoded.num_features}"
            )
        return encoded

    def vectors(self, graph: Graph) -> Vectors:
        recipe, plan, workers = self.recipe, self.plan, graph.run.workers
        if self.schema and self.schema.get("repeated") == "max":
            graph = with_largest_weights(graph)
        if self.reads_from_disk(graph):
            graph = own_part(graph)
        elif workers.count > 1:
            workers.check_same(fingerprint_of(graph), "the workers were given different graphs")
        with graph.run.computing():
            graph = self.features.with_tables_encoded(graph)
            work = workload_of(encoded := self.encode(graph))
        origin = Origin.of(graph, self.features)
        columns = self.columns_of_isolated(graph, encoded)
        del graph  # With it go the features that a model with types has reduced by now.
        whole = self.own_encoder or footprint.suits_one_pass(work, recipe, plan)
        if not self.own_encoder:
            needed = footprint.check_inference_fits(work, recipe, plan)
            encoded = with_room_for(needed, encoded, recipe, work.is_stored)
        with encoded.run.computing():
            prepared = self.features.reduce(encoded)
        encoder = self.new_encoder(self.module, encoded.device)
        if recipe.hidden_edges:
            z = one_hop_vectors(encoder.module, prepared, columns)
        else:
            inference = (OnePass if whole else Layerwise)(encoder, prepared, recipe)
            z = self.postprocessing.apply(inference, recipe, self.basis, just_fitted=False)
        z = replace(z, origins=[origin] if origin == self.origin else [origin, self.origin])
        return self.alignment.apply(z) if self.alignment else z

    @classmethod
    def load(cls, path: Path, own: torch.nn.Module | None) -> Self:
        self = read_model(path, cls)
        if self.own_encoder and own is None:
            raise ValueError(
                f"{path} was trained with its own encoder, a {self.own_encoder}: load it "
                "with Embedder.load(path, encoder=...)"
            )
        with reading(path):
            stored = validated(dict[str, Tensor], self.module, "module")
            # An encoder that was cast before it was saved loads as float32.
            weights = {n: w.float() if w.is_floating_point() else w for n, w in stored.items()}
            if own is None:
                with torch.device("meta") as meta:  # A damaged width must not be allocated.
                    wanted = self.new_encoder(None, meta).module.state_dict()
                check_tensors(weights, wanted, "module.")
        try:
            module = self.new_module(own, weights)
        except RuntimeError as error:
            if own is None:
                raise
            raise ValueError(f"the weights in {path} do not fit the encoder: {error}") from None
        return replace(self, module=module, own_encoder=None if own is None else type(own).__name__)


def with_room_for(needed: int, graph: Graph, recipe: Recipe, stored: bool) -> Graph:
    """The default's matrices may then stay on a card, in the memory that its work does not need."""
    if graph.device.type != "cuda" or stored or not recipe.hidden_edges:
        return graph
    return in_run(graph, replace(graph.run, reserved=needed))


def fingerprint_of(graph: Graph) -> str:
    folder = graph.folder
    return folder.manifest.digest if folder else fingerprints.of_edges_and_features(graph)


def workload_of(graph: Graph) -> Workload:
    topology, columns = graph.topology, graph.num_features or structural.WIDTH
    if graph.node_types.several:  # The types' components take the place of their features.
        columns = min(columns, flattening.WIDEST) + structural.WIDTH
    nonzeros = graph.node_data.of().nonzeros
    work = Workload(graph.num_nodes, topology.entries, columns, nonzeros, graph.device)
    work = work._replace(featureless=not graph.num_features)
    return work._replace(workers=graph.run.workers.count, is_stored=topology.is_stored)
