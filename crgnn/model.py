"""The fitted model: features, an encoder and a read-out, and the file that holds them."""

import copy
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.features import structural
from crgnn.features.pipeline import FeaturePipeline
from crgnn.graph import Graph, fingerprints
from crgnn.inference.passes import Layerwise, OnePass
from crgnn.inference.read_out import ReadOut, Vectors
from crgnn.io.model_file import read_model, tensors_under, write_model
from crgnn.nn import GCN
from crgnn.objectives import Encoder
from crgnn.recipe import Recipe
from crgnn.runtime import footprint
from crgnn.runtime.devices import running_on
from crgnn.runtime.generators import Generators
from crgnn.runtime.plan import Plan, Workload
from crgnn.runtime.workers import Workers

_CPU = torch.device("cpu")
_STORED_FIELDS = ("num_features", "own_encoder", "loss_curve", "norm_curve")


@dataclass(frozen=True)
class Settings(Plan, Recipe):
    """A recipe, a plan and a read-out as one flat record: in files, and as `Embedder.settings_`."""

    own_trust: tuple[float, ...] = (1,)

    @classmethod
    def from_description(cls, saved: dict[str, Any]) -> Self:
        values: Any = {name: tuple(v) if isinstance(v, list) else v for name, v in saved.items()}
        if isinstance(hops := saved["smoothing"], int):  # It stood for z + Â^hops z.
            values["smoothing"] = (1, *[0] * (hops - 1), 1) if hops else (1,)
        return cls(**values)

    def describe_batches(self, workers: int) -> str:
        return self.describe(workers, self.mean)

    def parts(self) -> dict[str, Any]:
        kinds: dict[str, Any] = {"recipe": Recipe, "plan": Plan, "read_out": ReadOut}
        return {
            name: kind(**{f.name: getattr(self, f.name) for f in fields(kind)})
            for name, kind in kinds.items()
        }


@dataclass(frozen=True, eq=False)
class Setup:
    """What is settled before training. Free memory or another machine might settle it otherwise."""

    recipe: Recipe
    plan: Plan
    features: FeaturePipeline
    read_out: ReadOut
    num_features: int  # Before any principal components.

    @property
    def settings(self) -> Settings:
        found = self.features.components.width if self.features.components else 0
        fitted: Any = vars(self.read_out) | {"components": min(self.recipe.components, found)}
        return Settings(**vars(self.recipe) | vars(self.plan) | fitted)

    def new_encoder(self, own: torch.nn.Module | None, device: torch.device) -> Encoder:
        """With a GCN whose weights are drawn now, or with a copy of another module."""
        settings = self.settings
        shape = settings.components or self.num_features, settings.encoder_dim
        module = GCN(*shape, self.recipe.layers) if own is None else copy.deepcopy(own)
        return Encoder(module, *shape).to(device, torch.float32)

    @torch.inference_mode(False)
    def new_module(
        self, own: torch.nn.Module | None, weights: dict[str, Tensor] | None = None
    ) -> torch.nn.Module:
        """One that has cached no graph, and pickles for a machine with no GPU."""
        with Generators(0, _CPU).in_use():
            module = self.new_encoder(own, _CPU).module
        if weights is not None:
            module.load_state_dict(weights)
        return module.eval()

    def describe(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """As tensors and JSON."""
        tensors, inputs = self.features.describe()
        return tensors, {"settings": asdict(self.settings), "inputs": inputs}


def described_parts(tensors: dict[str, Tensor], description: dict[str, Any]) -> dict[str, Any]:
    """The fields that `Setup.describe` wrote."""
    features = FeaturePipeline.from_description(tensors, description.get("inputs", {}))
    return Settings.from_description(description["settings"]).parts() | {"features": features}


@dataclass(frozen=True, eq=False)
class Model(Setup):
    module: torch.nn.Module  # The trained encoder.
    own_encoder: str | None  # Its class, if it is the user's.
    loss_curve: list[float]
    norm_curve: list[tuple[float, float]]
    made_with: dict[str, Any] = field(default_factory=dict)  # JSON, to make the estimator again.

    def encode(self, graph: Graph) -> Graph:
        encoded = self.features.encode(graph)
        if encoded.num_features != self.num_features:
            raise ValueError(
                f"the model was fitted on {self.num_features} features, "
                f"but this graph has {encoded.num_features}"
            )
        return encoded

    def vectors(self, graph: Graph, workers: Workers) -> Vectors:
        if workers.count > 1:
            fingerprint = fingerprints.of_edges_and_features(graph)
            workers.check_same(fingerprint, "the workers were given different graphs")
        encoded, recipe = self.encode(graph), self.recipe
        work, alone = workload_of(encoded), not self.plan.batch_size and workers.count == 1
        whole = self.own_encoder or (alone and footprint.suits_whole(work, recipe, training=False))
        if not whole:
            footprint.check_fits(work, recipe, self.plan, whole=False, training=False)
        with running_on(_CPU):
            prepared = self.features.reduce(encoded)
        inputs = self.new_encoder(self.module, graph.device), prepared, recipe
        inference = OnePass(*inputs) if whole else Layerwise(*inputs, workers)
        return self.read_out.apply(inference, recipe)

    def save(self, path: Path) -> None:
        tensors, description = self.describe()
        weights = {f"encoder.{name}": w for name, w in self.module.state_dict().items()}
        fitted = {name: getattr(self, name) for name in _STORED_FIELDS}
        write_model(path, weights | tensors, self.made_with | description | fitted)

    @classmethod
    def load(cls, path: Path, own: torch.nn.Module | None) -> Self:
        tensors, stored = read_model(path)
        if stored["own_encoder"] and own is None:
            raise ValueError(
                f"{path} was trained with its own encoder, a {stored['own_encoder']}: load it "
                "with Embedder.load(path, encoder=...)"
            )
        setup = Setup(**described_parts(tensors, stored), num_features=stored["num_features"])
        try:
            module = setup.new_module(own, tensors_under("encoder", tensors))
        except RuntimeError as error:
            raise ValueError(f"the weights in {path} do not fit the encoder: {error}") from None
        return cls(
            **vars(setup),
            module=module,
            own_encoder=None if own is None else type(own).__name__,
            loss_curve=stored["loss_curve"],
            norm_curve=[tuple(norms) for norms in stored.get("norm_curve", [])],
            made_with={name: stored[name] for name in ("arguments", "model_options")},
        )


def workload_of(graph: Graph) -> Workload:
    x: Any = graph.features
    columns, nonzeros = graph.num_features or structural.WIDTH, x.nnz if sp.issparse(x) else None
    return Workload(graph.num_nodes, graph.topology.incoming.nnz, columns, nonzeros, graph.device)
