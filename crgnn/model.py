"""The fitted model: features, an encoder and a read-out, and the file that holds them."""

import copy
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from crgnn.features import structural, typed
from crgnn.features.pipeline import FeaturePipeline
from crgnn.graph import Graph, fingerprints
from crgnn.graph.matrices import form
from crgnn.inference.passes import Layerwise, OnePass, room_for
from crgnn.inference.read_out import ReadOut
from crgnn.inference.smoothing import suits_a_basis
from crgnn.inference.vectors import Vectors
from crgnn.io.descriptions import check_known, check_tensors, check_types, places_in
from crgnn.io.model_file import read_model, tensors_under, write_model
from crgnn.io.prepared.graph import PreparedGraph, as_stored
from crgnn.nn import GCN
from crgnn.objectives import Encoder
from crgnn.recipe import Recipe
from crgnn.runtime import footprint
from crgnn.runtime.devices import running_on
from crgnn.runtime.generators import Generators
from crgnn.runtime.plan import Plan, Workload
from crgnn.runtime.workers import Workers

_CPU = torch.device("cpu")
_BASIS = "smoothing.basis"
_STORED_FIELDS = ("num_features", "own_encoder", "loss_curve", "norm_curve")
# bfloat16 is the newest of these. Only a file that is older than it may lack some.
_FORMAT_1_SETTINGS = {
    "dim", "epochs", "lr", "layers", "reg_weight", "patience", "components", "unit_features",
    "smoothing", "own_features", "own_smoothing", "own_weight", "own_trust", "unit_output",
    "mean", "batch_size", "fanouts", "steps_per_epoch", "bfloat16",
}  # fmt: skip


@dataclass(frozen=True)
class Settings(Plan, Recipe):
    """A recipe, a plan and a read-out as one flat record: in files, and as `Embedder.settings_`."""

    own_trust: tuple[float, ...] = (1,)
    own_start: int = 0
    plain_columns: tuple[int, ...] = ()
    plain_gains: tuple[float, ...] = ()
    encoder_weight: float = 1.0

    @classmethod
    def from_description(cls, saved: dict[str, Any]) -> Self:
        values: Any = {name: tuple(v) if isinstance(v, list) else v for name, v in saved.items()}
        if isinstance(hops := saved["smoothing"], int):  # It stood for z + Â^hops z.
            values["smoothing"] = (1, *[0] * (hops - 1), 1) if hops else (1,)
        needed = _FORMAT_1_SETTINGS if "bfloat16" in saved else set()
        every = {f.name for f in fields(cls)}
        if saved.keys() & (every - _FORMAT_1_SETTINGS):  # A blend's file has them all.
            needed = every
        if lacking := needed - saved.keys():
            raise KeyError(min(lacking))
        return cls(**values)

    def described(self) -> dict[str, Any]:
        """Without a blend, the settings that came with it all have their defaults."""
        kept = asdict(self)
        return kept if self.blended else {n: kept[n] for n in kept if n in _FORMAT_1_SETTINGS}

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
        found = self.features.width
        fitted: Any = vars(self.read_out) | {"components": min(self.recipe.components, found)}
        return Settings(**vars(self.recipe) | vars(self.plan) | fitted)

    @property
    def _encoder_shape(self) -> tuple[int, int]:
        settings = self.settings
        return settings.components or self.num_features, settings.encoder_dim

    def new_encoder(self, own: torch.nn.Module | None, device: torch.device) -> Encoder:
        """With a GCN whose weights are drawn now, or with a copy of another module."""
        shape = self._encoder_shape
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

    def check_stored(self, gcn_weights: dict[str, Tensor] | None) -> None:
        """That the features' width fits the components, and the weights the GCN."""
        components = self.features.components
        if self.num_features < 1 or (components and components.columns != self.num_features):
            raise ValueError(f"its tensors do not fit 'num_features', which is {self.num_features}")
        if gcn_weights is not None:
            with torch.device("meta"):  # A damaged width must not be allocated.
                wanted = GCN(*self._encoder_shape, self.recipe.layers).state_dict()
            # An encoder that was cast before it was saved loads as float32.
            cast = {n: w.float() if w.is_floating_point() else w for n, w in gcn_weights.items()}
            check_tensors(cast, {name: w.float() for name, w in wanted.items()}, "encoder.")

    def describe(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """As tensors and JSON."""
        tensors, inputs = self.features.describe()
        return tensors, {"settings": self.settings.described(), "inputs": inputs}


def described_parts(tensors: dict[str, Tensor], stored: Any) -> dict[str, Any]:
    """The fields that `Setup.describe` wrote, from a file's `Description`."""
    with stored.reading():
        settings = Settings.from_description(stored.field("settings", dict))
        check_types(settings, name="settings")
        inputs = stored.field("inputs", dict, {})
        check_types(inputs.get("components_of_counts"), bool | None, "inputs.components_of_counts")
        check_types(inputs.get("blend", {}), dict, "inputs.blend")
        check_types(inputs.get("blend", {}).get("shares", {}), dict, "inputs.blend.shares")
        table = inputs.get("preparation")
        check_types(table, dict | None, "inputs.preparation")
        if table is not None:  # The dataclasses that these become have the other annotations.
            check_types(table["columns"], list[dict], "inputs.preparation.columns")
            for at, column in enumerate(table["columns"]):
                check_types(column["kind"], str, f"inputs.preparation.columns.{at}.kind")
        features = FeaturePipeline.from_description(tensors, inputs)
        check_types(features, name="inputs")
        _check_sizes(settings, features)
        known_tensors, known_inputs = features.describe()
        check_known("tensor", tensors, known_tensors)
        check_known("field", places_in(inputs), places_in(known_inputs))
        return settings.parts() | {"features": features}


def _check_sizes(settings: Settings, features: FeaturePipeline) -> None:
    """That a file's parts fit each other, which no annotation can say."""
    if features.structural is not None:
        check_types(features.fingerprint, str, "inputs.fingerprint")
    tensors, forms, width = features.describe()[0], features.stored_forms(), features.width
    check_tensors({name: tensors[name] for name in forms}, forms)
    if settings.blended != bool(features.blend):
        raise KeyError("blend")
    if not (0 <= settings.components <= width and bool(settings.components) == bool(width)):
        raise ValueError(f"it has {width} principal components, and reads {settings.components}")
    own, plain = settings.own_features - len(settings.plain_columns), settings.plain_columns
    fit = 0 <= own <= width - settings.own_start <= width and own + len(plain) < settings.dim
    fit &= len(plain) == len(settings.plain_gains) and all(0 <= at < width for at in plain)
    if not fit or (own and len(settings.own_trust) not in (1, own)):
        raise ValueError("'own_features' does not fit 'dim', 'own_trust' and the components")
    if not settings.smoothing or not settings.own_smoothing:
        raise ValueError("'smoothing' or 'own_smoothing' is empty")


@dataclass(frozen=True, eq=False)
class Model(Setup):
    module: torch.nn.Module  # The trained encoder.
    own_encoder: str | None  # Its class, if it is the user's.
    loss_curve: list[float]
    norm_curve: list[tuple[float, float]]
    made_with: dict[str, Any] = field(default_factory=dict)  # JSON, to make the estimator again.
    # What a task has learned on top of the vectors, such as a scorer of links. It is saved too.
    task_tensors: dict[str, Tensor] = field(default_factory=dict)
    basis: Tensor | None = None  # Of a large graph: the only directions that are smoothed.

    def reading_from_disk(self, graph: Graph) -> PreparedGraph | None:
        """The graph, if it is a prepared one whose edges can stay there."""
        stored = as_stored(graph) if self.recipe.blended and not self.own_encoder else None
        return stored if stored and (stored.has_relations or not self.features.flattening) else None

    def encode(self, graph: Graph) -> Graph:
        encoded = self.features.encode(graph)
        if encoded.num_features != self.num_features:
            raise ValueError(
                f"the model was fitted on {self.num_features} features, "
                f"but this graph has {encoded.num_features}"
            )
        return encoded

    def vectors(self, graph: Graph, workers: Workers) -> Vectors:
        if stored := self.reading_from_disk(graph):
            graph = stored.own_part(workers)
        elif workers.count > 1:
            workers.check_same(fingerprint_of(graph), "the workers were given different graphs")
        with room_for(graph):
            encoded, recipe, plan = self.encode(graph), self.recipe, self.plan
            work = workload_of(encoded)
            whole = self.own_encoder or footprint.suits_one_pass(work, recipe, plan, workers.count)
            if not whole:
                footprint.check_fits(work, recipe, plan, whole=False, training=False)
            with running_on(graph.device):
                prepared = self.features.reduce(encoded)
        inputs = self.new_encoder(self.module, graph.device), prepared, recipe
        inference = OnePass(*inputs) if whole else Layerwise(*inputs, workers)
        return self.read_out.apply(inference, recipe, self.basis, just_fitted=False)

    def save(self, path: Path) -> None:
        tensors, description = self.describe()
        weights = {f"encoder.{name}": w for name, w in self.module.state_dict().items()}
        weights |= {f"task.{name}": t for name, t in self.task_tensors.items()}
        weights |= {} if self.basis is None else {_BASIS: self.basis}
        fitted = {name: getattr(self, name) for name in _STORED_FIELDS}
        write_model(path, weights | tensors, self.made_with | description | fitted)

    @classmethod
    def load(cls, path: Path, own: torch.nn.Module | None) -> Self:
        tensors, stored = read_model(path)
        with stored.reading():
            fitted = {
                "num_features": stored.field("num_features", int),
                "own_encoder": stored.field("own_encoder", str | None),
                "loss_curve": stored.field("loss_curve", list[float]),
                "norm_curve": [
                    tuple(norms) for norms in stored.field("norm_curve", list[list], [])
                ],
            }
            check_types(fitted["norm_curve"], list[tuple[float, float]], "norm_curve")
            made_with = {
                "arguments": stored.field("arguments", dict),
                "model_options": stored.field("model_options", dict | None),
            }
            check_types(made_with["arguments"]["model"], str, "arguments.model")
            check_known("field", stored, [*fitted, *made_with, "settings", "inputs"])
        if fitted["own_encoder"] and own is None:
            raise ValueError(
                f"{path} was trained with its own encoder, a {fitted['own_encoder']}: load it "
                "with Embedder.load(path, encoder=...)"
            )
        weights = tensors_under("encoder", tensors)
        others = {
            name: t for name, t in tensors.items() if not name.startswith(("encoder.", "task."))
        }
        basis = fitted["basis"] = others.pop(_BASIS, None)
        parts = described_parts(others, stored)
        setup = Setup(**parts, num_features=fitted["num_features"])
        with stored.reading():
            setup.check_stored(weights if own is None else None)
            if basis is not None:
                if not suits_a_basis(setup.recipe) or basis.ndim != 2 or not basis.numel():
                    raise ValueError(f"the tensor {_BASIS!r} does not fit its settings")
                wanted = form(setup.settings.encoder_dim, basis.shape[1])
                check_tensors({_BASIS: basis}, {_BASIS: wanted})
        try:
            module = setup.new_module(own, weights)
        except RuntimeError as error:
            if own is None:
                raise
            raise ValueError(f"the weights in {path} do not fit the encoder: {error}") from None
        fitted["own_encoder"] = None if own is None else type(own).__name__
        fitted["task_tensors"] = tensors_under("task", tensors)
        return cls(**parts, **fitted, module=module, made_with=made_with)


def fingerprint_of(graph: Graph) -> str:
    return (
        stored.digest if (stored := as_stored(graph)) else fingerprints.of_edges_and_features(graph)
    )


def workload_of(graph: Graph) -> Workload:
    topology, columns = graph.topology, graph.num_features or structural.WIDTH
    if graph.node_types.several:  # The types' components take the place of their features.
        columns = min(columns, typed.WIDEST) + structural.WIDTH
    nonzeros = graph.node_data.of().nonzeros
    work = Workload(graph.num_nodes, topology.entries, columns, nonzeros, graph.device)
    return work._replace(stored_among=topology.share.workers.count * topology.is_stored)
