"""The estimator: a graph in, node embeddings out."""

import copy
import inspect
import os
import warnings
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
from crgnn.devices import choose_device, seeded
from crgnn.graph import Graph
from crgnn.io.model_file import read_model, write_model
from crgnn.nn import CO, GCN, LC, ML, ContrastModel
from crgnn.training.loop import train
from crgnn.training.objective import BoundEncoder, Objective
from crgnn.training.progress import with_progress
from crgnn.training.settings import Settings, resolve_settings

_MODELS: dict[str, type[ContrastModel]] = {"lc": LC, "ml": ML, "co": CO}


class Embedder(BaseEstimator):
    """Learns node embeddings without labels, with Contrast-Reg.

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
        n_features_in_: the number of features that `transform` expects.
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
        graph = self._on_device(graph)
        return self._read_out(self._fit(graph), graph)

    def transform(self, graph: Graph) -> np.ndarray:
        """N × dim float32, in node order, for any graph with the same feature columns."""
        check_is_fitted(self)
        graph = self._on_device(graph)
        if graph.num_features != self.n_features_in_:
            raise ValueError(
                f"the model was fitted on {self.n_features_in_} features, "
                f"but this graph has {graph.num_features}"
            )
        module = copy.deepcopy(self.encoder_)  # It moves to the device, and may cache the graph.
        return self._read_out(BoundEncoder(module, graph, self.settings_.unit_features), graph)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one safetensors file with all that `transform` needs."""
        check_is_fitted(self)
        description = self._fitted_with | {
            "settings": asdict(self.settings_),
            "num_features": self.n_features_in_,
            "loss_curve": self.loss_curve_,
        }
        weights = {f"encoder.{name}": w for name, w in self.encoder_.state_dict().items()}
        write_model(Path(path), weights, description)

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
        self.settings_ = Settings(**description["settings"])
        self.n_features_in_ = description["num_features"]
        self.loss_curve_ = description["loss_curve"]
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
        if not isinstance(graph, Graph):
            raise TypeError(f"expected a crgnn.Graph, not {type(graph).__name__}")
        if graph.features is None:
            raise ValueError("the graph has no node features; pass them as Graph(edges, features)")
        return graph.to(choose_device(self.device, inputs_on=graph.device))

    def _new_encoder(self, num_features: int, settings: Settings) -> torch.nn.Module:
        if self.encoder is None:
            return GCN(num_features, settings.dim, settings.layers)
        if not isinstance(self.encoder, torch.nn.Module):
            raise TypeError(f"encoder must be a torch module, not {type(self.encoder).__name__}")
        if self.layers is not None:
            raise ValueError("layers is the depth of the built-in GCN: leave it out with encoder")
        return copy.deepcopy(self.encoder)

    def _fit(self, graph: Graph) -> BoundEncoder:
        if graph.num_nodes < 2:
            raise ValueError(f"training needs at least 2 nodes, not {graph.num_nodes}")
        model = _new_model(self.model)
        names = ("dim", "layers", "epochs", "lr", "reg_weight", "patience")
        arguments = {name: getattr(self, name) for name in names}
        settings = resolve_settings(self.preset, _family(model), **arguments)
        seed = int(check_random_state(self.random_state).randint(2**62, dtype=np.int64))
        # Initial weights and any dropout draw from torch's generators.
        with seeded(seed, graph.device), torch.inference_mode(False), _running_on(graph.device):
            module = self._new_encoder(graph.num_features, settings)
            encoder = BoundEncoder(module, graph, settings.unit_features)
            if self.encoder is not None:
                settings = replace(settings, dim=encoder.embed().shape[1])
                if self.dim not in (None, settings.dim):
                    raise ValueError(
                        f"dim is {self.dim}, but the encoder's width is {settings.dim}"
                    )
            rng = ops.SeedSequence(seed, device=graph.device)
            objective = Objective(graph, encoder, model, settings.dim, settings.reg_weight, rng)
            epochs = train(objective, settings.epochs, settings.lr, settings.patience)
            if self.verbose and settings.epochs:
                epochs = with_progress(epochs, settings.epochs)
            self.loss_curve_ = [epoch.loss for epoch in epochs]
        self.settings_ = settings
        self.n_features_in_ = graph.num_features
        self._fitted_with = self._describe_arguments()
        self._keep_weights(module.state_dict())
        return encoder

    def _read_out(self, encoder: BoundEncoder, graph: Graph) -> np.ndarray:
        with _running_on(graph.device):
            z = smoothed = encoder.embed().float()
            for _ in range(self.settings_.smoothing):
                smoothed = ops.spmm(graph.adjacency, smoothed)
        if self.settings_.smoothing:
            z = z + smoothed
        if not z.isfinite().all():
            raise FloatingPointError(
                "the embeddings are not finite: lower the learning rate, or scale the features down"
            )
        if self.settings_.unit_output:
            z = torch.nn.functional.normalize(z, dim=1)
        if _collapsed(z):
            warnings.warn(
                "the embeddings have collapsed to one direction and tell the nodes apart by length "
                "at most: check that the features differ between nodes, or lower the learning rate",
                RuntimeWarning,
                stacklevel=3,
            )
        return z.cpu().numpy()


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


def _collapsed(z: torch.Tensor) -> bool:
    """Whether all rows that are not zero point the same way, to within about a degree."""
    if len(z) < 2 or z.shape[1] < 2:
        return False
    norms = z.norm(dim=1)
    cosines = (z @ z[norms.argmax()] / (norms * norms.max()))[norms > 0]
    return bool((cosines > 0.9999).all())
