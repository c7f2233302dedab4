"""The estimator's arguments, fit and file, without scikit-learn, whose import takes a second."""

import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from crgnn import presets
from crgnn.arguments import RULES, Arguments, name_of, options_of
from crgnn.features.sentences import encoding_text
from crgnn.graph import Graph
from crgnn.inference.vectors import Vectors
from crgnn.io import load
from crgnn.io.descriptions import Description, check_known
from crgnn.io.loading import with_text_model
from crgnn.io.prepared.graph import as_stored
from crgnn.model import Model, Settings
from crgnn.nn import ContrastModel
from crgnn.objectives import Objective
from crgnn.pipeline import Pipeline
from crgnn.runtime.devices import choose_device
from crgnn.runtime.workers import Workers, joined, own_gpu

_OVERRIDES: tuple[str, ...] = ("dim", "layers", "epochs", "lr", "reg_weight", "patience")
_OVERRIDES += ("batch_size", "fanouts", "steps_per_epoch", "dtype")
_PLAIN = (str, int, float, np.generic, list, tuple, np.ndarray)  # Arguments that a file keeps.


def _of_model(field: str) -> Any:
    def assign(self: "BaseEmbedder", value: Any) -> None:
        self.fitted_model_ = replace(self._model, **{field: value})

    return property(lambda self: getattr(self._model, field), assign)


class BaseEmbedder:
    """All of `Embedder` that `crgnn embed` needs."""

    _keeps_its_model = True

    encoder_: torch.nn.Module = _of_model("module")
    loss_curve_: list[float] = _of_model("loss_curve")
    norm_curve_: list[tuple[float, float]] = _of_model("norm_curve")
    n_features_in_: int = _of_model("num_features")

    def __init__(
        self,
        model: str | ContrastModel | Objective = "ml",
        *,
        preset: str | None = "default",
        dim: int | None = None,
        layers: int | None = None,
        epochs: int | None = None,
        lr: float | None = None,
        reg_weight: float | None = None,
        patience: int | None = None,
        batch_size: int | None = None,
        fanouts: int | Sequence[int] | None = None,
        steps_per_epoch: int | None = None,
        dtype: str | None = None,
        encoder: torch.nn.Module | None = None,
        random_state: int | np.random.RandomState | None = None,
        device: str | torch.device = "auto",
        checkpoint: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        verbose: bool = False,
        text_model: str | os.PathLike[str] | None = None,
    ) -> None:
        self.model = model
        self.preset = preset
        self.dim = dim
        self.layers = layers
        self.epochs = epochs
        self.lr = lr
        self.reg_weight = reg_weight
        self.patience = patience
        self.batch_size = batch_size
        self.fanouts = fanouts
        self.steps_per_epoch = steps_per_epoch
        self.dtype = dtype
        self.encoder = encoder
        self.random_state = random_state
        self.device = device
        self.checkpoint = checkpoint
        self.distributed = distributed
        self.verbose = verbose
        self.text_model = text_model

    def vectors(self, graph: Graph, *, fit: bool = False) -> Vectors:
        """Computes a graph's vectors, to be read a slice of rows at a time.

        Args:
            graph: as in `transform`.
            fit: train on the graph first, as `fit_transform` does.

        Returns:
            An object whose slices, such as `z[1000:2000]`, are arrays. Of several workers on a
            prepared graph, each gets the rows of its own shards.
        """
        if not fit:
            self._check_fitted()
        graph = on_device(self, graph)
        with self._joined(graph, fit) as workers:
            graph = graph.to(workers.device)
            return self._fit(graph, workers)() if fit else self._model.vectors(graph, workers)

    def _joined(self, graph: Graph, fit: bool) -> AbstractContextManager[Workers]:
        return at_work(self, graph.device, in_step=reads_from_disk(self, graph, fit))

    def _fit(self, graph: Graph, workers: Workers) -> Callable[[], Vectors]:
        if self.text_model is not None:
            graph = with_text_model(graph, self.text_model, workers)
        model, infer = Pipeline(graph, _arguments_of(self), workers, self._keeps_its_model).run()
        plain = {
            name: value
            for name, value in self._arguments().items()
            if isinstance(value, _PLAIN)
            and name not in ("device", "checkpoint", "distributed", "verbose")
        }
        plain["model"] = name_of(self.model)
        if self.text_model is not None:
            plain["text_model"] = os.fspath(self.text_model)
        made_with = {"arguments": plain, "model_options": options_of(self.model)}
        self.fitted_model_ = replace(model, made_with=made_with)
        return infer

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one safetensors file with all that `transform` needs.

        Args:
            path: the file.
        """
        self._model.save(Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, encoder: torch.nn.Module | None = None) -> Self:
        """Reads a saved model.

        Args:
            path: a file that `save` or `--save-model` wrote.
            encoder: the module, if the model had one of your own. A file holds no code.

        Returns:
            A fitted embedder.

        Raises:
            ValueError: if the file is damaged, or comes from a newer release.
        """
        model = Model.load(Path(path), encoder)
        with Description(model.made_with, Path(path)).reading():
            self = cls(**model.made_with["arguments"], encoder=encoder)
            if (options := model.made_with["model_options"]) is not None:
                check_known("model", [name_of(self.model)], RULES)
                self.model = RULES[name_of(self.model)](**options)
        is_earlier = model.recipe.smoothing == presets.resolve("v1", None)[0].smoothing
        if is_earlier and str(self.preset or "default").lower() == "default":
            self.preset = "v1"  # It was the default then.
        self.fitted_model_ = model
        return self

    def _arguments(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in sorted(inspect.signature(BaseEmbedder).parameters)
        }

    def _check_fitted(self) -> None:
        if not hasattr(self, "fitted_model_"):
            raise ValueError("the embedder is not fitted yet")

    @property
    def _model(self) -> Model:
        self._check_fitted()
        return self.fitted_model_

    @property
    def settings_(self) -> Settings:
        return self._model.settings

    @settings_.setter
    def settings_(self, settings: Settings) -> None:
        self.fitted_model_ = replace(self._model, **settings.parts())

    @property
    def structural_(self) -> bool:
        return self._model.features.is_structural

    @property
    def summary_(self) -> str:
        blend = self._model.features.blend
        return "\n".join(blend.findings) if blend else ""


class OneRun(BaseEmbedder):
    """Its model is used no further, so workers need not gather each other's positions."""

    _keeps_its_model = False


def _arguments_of(embedder: BaseEmbedder) -> Arguments:
    overrides = {name: getattr(embedder, name) for name in _OVERRIDES}
    rest = embedder.encoder, embedder.random_state, embedder.checkpoint, embedder.verbose
    return Arguments(embedder.model, embedder.preset, overrides, *rest)


def reads_from_disk(embedder: BaseEmbedder, graph: Graph, fit: bool) -> bool:
    """Whether each of several workers would need only its shards, and get only their vectors."""
    if not as_stored(graph):
        return False
    if fit:
        return embedder.text_model is None and _arguments_of(embedder).can_leave_edges_on_disk
    return bool(embedder.fitted_model_.reading_from_disk(graph))


def on_device(embedder: BaseEmbedder, graph: Graph) -> Graph:
    """As a Graph, on the device that the embedder runs on."""
    graph = graph if isinstance(graph, Graph) else load(graph)
    return graph.to(choose_device(*wanted_device(embedder, graph.device)))


def wanted_device(
    embedder: BaseEmbedder, inputs_on: torch.device
) -> tuple[str | torch.device, torch.device]:
    """The arguments of `choose_device`."""
    device, own = embedder.device, own_gpu() if embedder.distributed else None
    if own and str(device).lower() == "cuda":
        device = own
    return device, own or inputs_on


@contextmanager
def at_work(
    embedder: BaseEmbedder, device: torch.device, in_step: bool = False
) -> Iterator[Workers]:
    """With the embedder's workers, which also encode any text that a text model must read."""
    automatic = str(embedder.device).lower() == "auto"
    with (
        joined(embedder.distributed, device, automatic, in_step) as workers,
        encoding_text(workers, embedder.verbose),
    ):
        yield workers
