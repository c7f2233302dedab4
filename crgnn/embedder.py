"""The estimator: a graph in, node embeddings out."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from crgnn import presets
from crgnn.arguments import RULES, Arguments, name_of, options_of
from crgnn.features.sentences import encoding_text
from crgnn.graph import Graph
from crgnn.graph.indices import index_of
from crgnn.inference.read_out import Vectors
from crgnn.io import load, outputs
from crgnn.io.descriptions import Description, check_known
from crgnn.io.files import claimed
from crgnn.io.loading import with_text_model
from crgnn.model import Model, Settings
from crgnn.nn import ContrastModel
from crgnn.objectives import Objective
from crgnn.pipeline import Pipeline
from crgnn.runtime import scratch
from crgnn.runtime.devices import choose_device
from crgnn.runtime.workers import Workers, joined, own_gpu

_OVERRIDES: tuple[str, ...] = ("dim", "layers", "epochs", "lr", "reg_weight", "patience")
_OVERRIDES += ("batch_size", "fanouts", "steps_per_epoch", "dtype")


def _of_model(field: str) -> Any:
    def assign(self: "Embedder", value: Any) -> None:
        self.fitted_model_ = replace(self._model, **{field: value})

    return property(lambda self: getattr(self._model, field), assign)


class Embedder(BaseEstimator):
    """Learns node embeddings without labels, with Contrast-Reg.

    It takes a `crgnn.Graph`, or anything that `crgnn.load` takes. A graph with no features, or
    with the same on every node, gets structural ones.

    Args:
        model: "ml", "lc" or "co"; a `crgnn.nn.ContrastModel` such as `LC(rounds=3)`; or a loss of
            your own, as a `crgnn.objectives.Objective`.
        preset: "default", "paper", or "v1", which was the default before. It fills in the next nine
            arguments where they are None.
        dim: the width of the embeddings.
        layers: the depth of the GCN.
        epochs: run exactly this many, unless `patience` is given too. 0 is the untrained encoder.
        lr: Adam's learning rate.
        reg_weight: the weight of Contrast-Reg; 0 turns it off.
        patience: end a round after this many epochs without a lower loss, at its best weights.
        batch_size: the seeds of a step on each worker, or 0 for the whole graph. By default that
            is chosen from the memory.
        fanouts: for each layer of a mini-batch, the neighbours to draw for a node; −1 is all.
        steps_per_epoch: end an epoch after this many mini-batches. With `epochs` alone, an epoch
            passes over every seed.
        dtype: "bfloat16" keeps a training step's matrices in that type. The result is float32.
        encoder: a module to train in place of the GCN, called as `encoder(x, edge_index)`. Training
            starts from the weights that it has.
        random_state: one seed gives the same bits on one machine, build and number of threads.
        device: "cpu", "cuda", "cuda:1" and so on, or "auto": a GPU if one can be used. A card
            must pass a check of the kernels when it is first used.
        checkpoint: a folder in which training saves its state, and from which it goes on.
        distributed: share the work with the other processes that torchrun started. Each must make
            the same calls.
        verbose: show progress on standard error.
        text_model: a sentence-transformers model, by its name on the hub or its folder, which
            encodes a node table's text in place of TF-IDF. It needs `crgnn[text]`.

    Attributes:
        encoder_: the trained module, on the CPU. `model` and `encoder` are copied, never changed.
        settings_: the preset with the arguments applied, as it was planned and fitted.
        loss_curve_: the loss of each epoch that ran.
        norm_curve_: for each of them, the mean and the variance of the norms of the encoder's
            output, on up to 4,096 evenly spaced nodes.
        n_features_in_: the number of features that the model takes.
        structural_: whether those are structural, so that the model embeds only its own graph and
            new nodes that join it.
        summary_: what the default found in the graph, and how it weighed the vectors' parts.
        fitted_model_: all of these as one object, whose other members may change in any release.
    """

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

    def fit(self, graph: Graph, y: None = None) -> Self:
        """Trains on a graph. Its labels are not read.

        Args:
            graph: a `Graph`, or anything that `crgnn.load` takes.
            y: ignored; scikit-learn passes it.

        Returns:
            This embedder, fitted.
        """
        graph = on_device(self, graph)
        with self._joined(graph) as workers:
            self._fit(graph.to(workers.device), workers)
        return self

    def fit_transform(self, graph: Graph, y: None = None) -> np.ndarray:
        """Trains on a graph, and returns its vectors.

        Args:
            graph: a `Graph`, or anything that `crgnn.load` takes.
            y: ignored; scikit-learn passes it.

        Returns:
            The vectors, as `transform` gives them.
        """
        graph = on_device(self, graph)
        return self._as_output(self.vectors(graph, fit=True).whole(), graph)

    def transform(self, graph: Graph) -> np.ndarray:
        """Computes the vectors of a graph, without training.

        Args:
            graph: any graph with the training graph's features. A node table's columns are found by
                name, and prepared as the training graph's were.

        Returns:
            An N × dim float32 array in the order of `graph.ids`, or a frame after `set_output`.
        """
        check_is_fitted(self)
        graph = on_device(self, graph)
        return self._as_output(self.vectors(graph).whole(), graph)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Chooses what `transform` and `fit_transform` return.

        Args:
            transform: "pandas" for a data frame indexed by id, "default" for an array, or None for
                no change.

        Returns:
            This embedder.
        """
        if transform not in (None, "default", "pandas"):
            raise ValueError(f"transform must be 'default' or 'pandas', not {transform!r}")
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}  # `clone` copies this name.
        return self

    def get_feature_names_out(self, input_features: None = None) -> np.ndarray:
        """Names the vectors' columns.

        Args:
            input_features: ignored; scikit-learn passes it.

        Returns:
            The names z0, z1 and so on.
        """
        return np.array([f"z{at}" for at in range(self.settings_.dim)], object)

    def _as_output(self, z: np.ndarray, graph: Graph) -> Any:
        if getattr(self, "_sklearn_output_config", {}).get("transform") != "pandas":
            return z
        import pandas as pd

        return pd.DataFrame(z, index_of(graph), self.get_feature_names_out(), copy=False)

    def transform_to(self, graph: Graph, path: str | os.PathLike[str]) -> None:
        """Streams a graph's vectors to a file, with the nodes' ids.

        They never lie in memory all at once. Of several workers, the first alone writes.

        Args:
            graph: as in `transform`.
            path: the file. Its suffix chooses one of `crgnn embed`'s formats.
        """
        graph, path = on_device(self, graph), Path(path)
        with self._joined(graph) as workers, ExitStack() as claim:
            types = graph.distinct_types
            workers.from_first(lambda: outputs.check_embeddings_file(path, graph.ids, types))
            workers.from_first(lambda: claim.enter_context(claimed(path, outputs.id_file_of(path))))
            with scratch.kept_in(path.parent if workers.rank == 0 else None):
                vectors = self.vectors(graph)
            if workers.rank == 0:
                outputs.write_embeddings(path, graph.ids, vectors, types)

    def vectors(self, graph: Graph, *, fit: bool = False) -> Vectors:
        """Computes a graph's vectors, to be read a slice of rows at a time.

        Args:
            graph: as in `transform`.
            fit: train on the graph first, as `fit_transform` does.

        Returns:
            An object whose slices, such as `z[1000:2000]`, are arrays.
        """
        if not fit:
            check_is_fitted(self)
        graph = on_device(self, graph)
        with self._joined(graph) as workers:
            graph = graph.to(workers.device)
            return self._fit(graph, workers)() if fit else self._model.vectors(graph, workers)

    def _joined(self, graph: Graph) -> AbstractContextManager[Workers]:
        return at_work(self, graph.device)

    def _fit(self, graph: Graph, workers: Workers) -> Callable[[], Vectors]:
        if self.text_model is not None:
            graph = with_text_model(graph, self.text_model, workers)
        overrides = {name: getattr(self, name) for name in _OVERRIDES}
        rest = self.encoder, self.random_state, self.checkpoint, self.verbose
        arguments = Arguments(self.model, self.preset, overrides, *rest)
        model, infer = Pipeline(graph, arguments, workers).run()
        plain = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if isinstance(value, str | int | float | np.generic | list | tuple | np.ndarray)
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

    @property
    def _model(self) -> Model:
        check_is_fitted(self)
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


def on_device(embedder: Embedder, graph: Graph) -> Graph:
    """As a Graph, on the device that the embedder runs on."""
    graph = graph if isinstance(graph, Graph) else load(graph)
    return graph.to(choose_device(*wanted_device(embedder, graph.device)))


def wanted_device(
    embedder: Embedder, inputs_on: torch.device
) -> tuple[str | torch.device, torch.device]:
    """The arguments of `choose_device`."""
    device, own = embedder.device, own_gpu() if embedder.distributed else None
    if own and str(device).lower() == "cuda":
        device = own
    return device, own or inputs_on


@contextmanager
def at_work(embedder: Embedder, device: torch.device) -> Iterator[Workers]:
    """With the embedder's workers, which also encode any text that a text model must read."""
    automatic = str(embedder.device).lower() == "auto"
    with (
        joined(embedder.distributed, device, automatic) as workers,
        encoding_text(workers, embedder.verbose),
    ):
        yield workers
