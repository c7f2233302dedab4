"""The estimator: a graph in, node embeddings out."""

import copy
import inspect
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from crgnn import ops
from crgnn._optional import is_instance
from crgnn.devices import choose_device, seeded
from crgnn.features import structural
from crgnn.features.components import Components
from crgnn.graph import Graph
from crgnn.io.loading import load
from crgnn.io.model_file import read_model, write_model
from crgnn.nn import CO, GCN, LC, ML, ContrastModel
from crgnn.training.adaptation import adapted
from crgnn.training.footprint import check_fits
from crgnn.training.inputs import Inputs
from crgnn.training.loop import train
from crgnn.training.objective import BoundEncoder, Objective
from crgnn.training.progress import with_progress
from crgnn.training.read_out import read_out
from crgnn.training.settings import Settings, resolve_settings

_MODELS: dict[str, type[ContrastModel]] = {"lc": LC, "ml": ML, "co": CO}


class Embedder(BaseEstimator):
    """Learns node embeddings without labels, with Contrast-Reg.

    It takes a `crgnn.Graph`, a NetworkX graph or a PyG Data. A graph with no features, or with the
    same on every node, gets structural ones.

    Args:
        model: "ml", "lc" or "co", or a `crgnn.nn.ContrastModel` such as `LC(rounds=3)`.
        preset: "default" or "paper". It fills in the next six arguments where they are None.
        dim: the width of the embeddings.
        layers: the depth of the GCN.
        epochs: run exactly this many, unless `patience` is given too. 0 is the untrained encoder.
        lr: Adam's learning rate.
        reg_weight: the weight of Contrast-Reg; 0 turns it off.
        patience: end a round after this many epochs without a lower loss, at its best weights.
        encoder: a module to train in place of the GCN, called as `encoder(x, edge_index)`. Training
            starts from the weights that it has.
        random_state: one seed gives the same bits on one machine and build.
        device: "cpu", "cuda", "cuda:1" and so on, or "auto": a GPU if one can be used.
        verbose: show progress on standard error.

    Attributes:
        encoder_: the trained module, on the CPU. `model` and `encoder` are copied, never changed.
        settings_: the preset with the arguments applied.
        loss_curve_: the loss of each epoch that ran.
        norm_curve_: for each of them, the mean and the variance of the norms of the encoder's
            output, on up to 4,096 evenly spaced nodes.
        n_features_in_: the number of features that the model takes.
        structural_: whether those are structural, so that the model fits its own graph alone.
    """

    def __init__(
        self,
        model: str | ContrastModel = "ml",
        *,
        preset: str | None = "default",
        dim: int | None = None,
        layers: int | None = None,
        epochs: int | None = None,
        lr: float | None = None,
        reg_weight: float | None = None,
        patience: int | None = None,
        encoder: torch.nn.Module | None = None,
        random_state: int | np.random.RandomState | None = None,
        device: str | torch.device = "auto",
        verbose: bool = False,
    ) -> None:
        self.model = model
        self.preset = preset
        self.dim = dim
        self.layers = layers
        self.epochs = epochs
        self.lr = lr
        self.reg_weight = reg_weight
        self.patience = patience
        self.encoder = encoder
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def fit(self, graph: Graph, y: None = None) -> Self:
        self._fit(self._on_device(graph))
        return self

    def fit_transform(self, graph: Graph, y: None = None) -> np.ndarray:
        encoder, graph = self._fit(self._on_device(graph))
        with _running_on(graph.device):
            return read_out(encoder, graph, self.settings_)

    def transform(self, graph: Graph) -> np.ndarray:
        """N × dim float32, in node order, for any graph with the same feature columns.

        Those of a node table are found by name, and prepared as the training graph's were.
        """
        check_is_fitted(self)
        graph = self._inputs.apply(self._on_device(graph))
        if graph.num_features != self.n_features_in_:
            raise ValueError(
                f"the model was fitted on {self.n_features_in_} features, "
                f"but this graph has {graph.num_features}"
            )
        if self.encoder is None:
            check_fits(graph, self.settings_, training=False)
        module = copy.deepcopy(self.encoder_)  # It moves to the device, and may cache the graph.
        with _running_on(torch.device("cpu")):
            graph = self._inputs.reduce(graph)
        with _running_on(graph.device):
            return read_out(_bound(module, graph, self.settings_), graph, self.settings_)

    @property
    def structural_(self) -> bool:
        check_is_fitted(self)
        return self._inputs.structural is not None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one safetensors file with all that `transform` needs."""
        check_is_fitted(self)
        tensors, inputs = self._inputs.describe()
        description = self._fitted_with | {
            "settings": asdict(self.settings_),
            "num_features": self.n_features_in_,
            "loss_curve": self.loss_curve_,
            "norm_curve": self.norm_curve_,
            "inputs": inputs,
        }
        weights = {f"encoder.{name}": w for name, w in self.encoder_.state_dict().items()}
        write_model(Path(path), weights | tensors, description)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, encoder: torch.nn.Module | None = None) -> Self:
        """Reads a saved model. A file holds no code, so pass `encoder` again if it had its own."""
        weights, description = read_model(Path(path))
        if description["own_encoder"] and encoder is None:
            raise ValueError(
                f"{path} was trained with its own encoder, a {description['own_encoder']}: load it "
                "with Embedder.load(path, encoder=...)"
            )
        self = cls(**description["arguments"], encoder=encoder)
        if description["model_options"] is not None:
            self.model = _MODELS[_model_name(self.model)](**description["model_options"])
        self.settings_ = Settings.from_description(description["settings"])
        self.n_features_in_ = description["num_features"]
        self.loss_curve_ = description["loss_curve"]
        self.norm_curve_ = [tuple(norms) for norms in description.get("norm_curve", [])]
        tensors = {n: weights.pop(n) for n in list(weights) if not n.startswith("encoder.")}
        self._inputs = Inputs.from_description(tensors, description.get("inputs", {}))
        self._fitted_with = self._describe_arguments()
        try:
            self._keep_weights({name.removeprefix("encoder."): w for name, w in weights.items()})
        except RuntimeError as error:
            raise ValueError(f"the weights in {path} do not fit the encoder: {error}") from None
        return self

    def _describe_arguments(self) -> dict[str, Any]:
        plain = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if isinstance(value, str | int | float | np.generic)
            and name not in ("device", "verbose")
        }
        return {
            "arguments": plain | {"model": _model_name(self.model)},
            "model_options": _model_options(self.model),
            "own_encoder": None if self.encoder is None else type(self.encoder).__name__,
        }

    def _keep_weights(self, weights: dict[str, torch.Tensor]) -> None:
        """In a new module: it has cached no graph, and pickles for a machine with no GPU."""
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            module = self._new_encoder(self.n_features_in_, self.settings_)
            module.to("cpu", torch.float32).load_state_dict(weights)
        self.encoder_ = module.eval()

    def _on_device(self, graph: Graph) -> Graph:
        if is_instance(graph, "networkx", "Graph") or is_instance(
            graph, "torch_geometric.data", "Data"
        ):
            graph = load(graph)
        if not isinstance(graph, Graph):
            raise TypeError(f"expected a crgnn.Graph, not {type(graph).__name__}: see crgnn.load")
        return graph.to(choose_device(self.device, inputs_on=graph.device))

    def _new_encoder(self, num_features: int, settings: Settings) -> torch.nn.Module:
        if self.encoder is None:
            return GCN(settings.components or num_features, settings.encoder_dim, settings.layers)
        if not isinstance(self.encoder, torch.nn.Module):
            raise TypeError(f"encoder must be a torch module, not {type(self.encoder).__name__}")
        if self.layers is not None:
            raise ValueError("layers is the depth of the built-in GCN: leave it out with encoder")
        return copy.deepcopy(self.encoder)

    def _untrained(self) -> Self:
        """The fitted model with new initial weights: a baseline."""
        twin = copy.copy(self)
        with seeded(0, torch.device("cpu")):
            twin._keep_weights(self._new_encoder(self.n_features_in_, self.settings_).state_dict())
        return twin

    def _resolve_settings(self, model: ContrastModel) -> Settings:
        names = ("dim", "layers", "epochs", "lr", "reg_weight", "patience")
        arguments = {name: getattr(self, name) for name in names}
        return resolve_settings(self.preset, _family(model), **arguments)

    def _adapt(self, settings: Settings, reduced: Graph) -> Settings:
        """A method, so that the ablation can leave it out."""
        return adapted(settings, reduced)

    def _fit(self, graph: Graph) -> tuple[BoundEncoder, Graph]:
        """Returns the trained encoder, and the graph with the features that it reads."""
        if graph.num_nodes < 2:
            raise ValueError(f"training needs at least 2 nodes, not {graph.num_nodes}")
        model = _new_model(self.model)
        settings = self._resolve_settings(model)
        seed = int(check_random_state(self.random_state).randint(2**62, dtype=np.int64))
        if self.encoder is None:
            check_fits(graph, settings, training=settings.epochs > 0)
        elif structural.are_uninformative(graph.features):
            raise ValueError("another encoder needs node features that differ between the nodes")
        else:  # It was built for the features as they are, and its width is the output's.
            settings = replace(settings, components=0, own_features=0)
        with torch.inference_mode(False), _running_on(torch.device("cpu")):
            inputs = Inputs.fit(graph, seed)
            graph = inputs.apply(graph)
            num_features = graph.num_features
            if settings.components:
                most = max(settings.components, settings.own_features)
                inputs = replace(inputs, components=Components.fit(graph.features, most, seed))
                graph = inputs.reduce(graph)
                settings = self._adapt(settings, graph)
        # Initial weights and any dropout draw from torch's generators.
        with seeded(seed, graph.device), torch.inference_mode(False), _running_on(graph.device):
            module = self._new_encoder(num_features, settings)
            encoder = _bound(module, graph, settings)
            if self.encoder is not None:
                settings = replace(settings, dim=encoder.embed().shape[1])
                if self.dim not in (None, settings.dim):
                    raise ValueError(
                        f"dim is {self.dim}, but the encoder's width is {settings.dim}"
                    )
            rng = ops.SeedSequence(seed, device=graph.device)
            objective = Objective(
                graph, encoder, model, settings.encoder_dim, settings.reg_weight, rng
            )
            epochs = train(objective, settings.epochs, settings.lr, settings.patience)
            if self.verbose and settings.epochs:
                epochs = with_progress(epochs, settings.epochs)
            history = list(epochs)
        self.loss_curve_ = [epoch.loss for epoch in history]
        self.norm_curve_ = [(epoch.norm_mean, epoch.norm_variance) for epoch in history]
        self.settings_, self._inputs = settings, inputs
        self.n_features_in_ = num_features
        self._fitted_with = self._describe_arguments()
        self._keep_weights(module.state_dict())
        return encoder, graph


def _bound(module: torch.nn.Module, graph: Graph, settings: Settings) -> BoundEncoder:
    if settings.components:
        graph.adjacency  # noqa: B018 (built once, for this graph and the copy below)
        graph = graph._with_features(np.asarray(graph.features)[:, : settings.components])
    return BoundEncoder(module, graph, settings.unit_features)


@contextmanager
def _running_on(device: torch.device) -> Iterator[None]:
    # A caller's autocast would keep its cast of the first weights for the whole run.
    with torch.autocast(device.type, enabled=False), ops.reuse_buffers():
        yield


def _new_model(model: str | ContrastModel) -> ContrastModel:
    if isinstance(model, ContrastModel):
        return copy.deepcopy(model)
    if not isinstance(model, str) or model.lower() not in _MODELS:
        raise ValueError(f"model must be 'ml', 'lc', 'co' or a ContrastModel object, not {model!r}")
    return _MODELS[model.lower()]()


def _model_name(model: str | ContrastModel) -> str:
    return (model if isinstance(model, str) else type(model).__name__).lower()


def _family(model: ContrastModel) -> str | None:
    """The name of the built-in model that this is, or derives from."""
    return next((name for name, kind in _MODELS.items() if isinstance(model, kind)), None)


def _model_options(model: str | ContrastModel) -> dict[str, Any] | None:
    """The arguments that an object of a built-in model was made with."""
    if type(model) not in _MODELS.values():
        return None
    return {name: getattr(model, name) for name in inspect.signature(type(model)).parameters}
