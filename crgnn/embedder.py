"""The estimator: a graph in, node embeddings out."""

import copy
import logging
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from crgnn import scratch
from crgnn._optional import is_instance
from crgnn.devices import check_bfloat16, choose_device, draw_seed, running_on, seeded
from crgnn.features import structural
from crgnn.features.components import Components
from crgnn.graph import Graph
from crgnn.io import outputs
from crgnn.io.loading import load
from crgnn.io.model_file import as_json, read_model, write_model
from crgnn.nn import GCN, ContrastModel
from crgnn.nn._names import MODELS, family, model_name, model_options, new_model, plain_attributes
from crgnn.training import footprint, locality
from crgnn.training.adaptation import adapted
from crgnn.training.batch_objective import new_objective
from crgnn.training.checkpoint import Checkpoint, Start, fingerprint
from crgnn.training.inputs import Inputs
from crgnn.training.layerwise import LayerwiseEncoder
from crgnn.training.loop import train
from crgnn.training.objective import BoundEncoder
from crgnn.training.progress import with_progress
from crgnn.training.read_out import Vectors, read_out
from crgnn.training.rows import encoder_view
from crgnn.training.settings import Settings, resolve_settings, with_steps_for
from crgnn.training.workers import Workers, joined, own_device

_OVERRIDES: tuple[str, ...] = ("dim", "layers", "epochs", "lr", "reg_weight", "patience")
_OVERRIDES += ("batch_size", "fanouts", "steps_per_epoch", "dtype")
_log = logging.getLogger(__name__)


class Embedder(BaseEstimator):
    """Learns node embeddings without labels, with Contrast-Reg.

    It takes a `crgnn.Graph`, a NetworkX graph or a PyG Data. A graph with no features, or with the
    same on every node, gets structural ones.

    Args:
        model: "ml", "lc" or "co", or a `crgnn.nn.ContrastModel` such as `LC(rounds=3)`.
        preset: "default" or "paper". It fills in the next nine arguments where they are None.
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
        device: "cpu", "cuda", "cuda:1" and so on, or "auto": a GPU if one can be used.
        checkpoint: a folder in which training saves its state, and from which it goes on.
        distributed: share the work with the other processes that torchrun started. Each must make
            the same calls.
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

    def fit(self, graph: Graph, y: None = None) -> Self:
        graph = self._on_device(graph)
        with joined(self.distributed, graph.device) as workers:
            self._fit(graph, workers)
        return self

    def fit_transform(self, graph: Graph, y: None = None) -> np.ndarray:
        return self._vectors(graph, fit=True).whole()

    def transform(self, graph: Graph) -> np.ndarray:
        """N × dim float32, in node order, for any graph with the same feature columns.

        Those of a node table are found by name, and prepared as the training graph's were.
        """
        return self._vectors(graph, fit=False).whole()

    def transform_to(self, graph: Graph, path: str | os.PathLike[str]) -> None:
        """Streams the vectors to a file in one of `crgnn embed`'s formats, with the nodes' ids.

        They never lie in memory all at once. Of several workers, the first alone writes.
        """
        graph, path = self._on_device(graph), Path(path)
        with joined(self.distributed, graph.device) as workers:
            workers.from_first(lambda: outputs.check_embeddings_file(path, graph.ids))
            with scratch.kept_in(path.parent if workers.rank == 0 else None):
                vectors = self._vectors(graph, fit=False)
            if workers.rank == 0:
                outputs.write_embeddings(path, graph.ids, vectors)

    def _vectors(self, graph: Graph, fit: bool) -> Vectors:
        if not fit:
            check_is_fitted(self)
        graph = self._on_device(graph)
        with joined(self.distributed, graph.device) as workers:
            encoder, graph = (self._fit if fit else self._apply)(graph, workers)
            with running_on(graph.device):
                return read_out(encoder, graph, self.settings_)

    def _apply(
        self, graph: Graph, workers: Workers
    ) -> tuple[BoundEncoder | LayerwiseEncoder, Graph]:
        """As `_fit`, with the fitted weights."""
        if workers.count > 1:
            workers.check_same(fingerprint(graph), "the workers were given different graphs")
        graph, settings = self._prepared(graph), self.settings_
        by_panels = self.encoder is None and (
            settings.batch_size
            or workers.count > 1
            or not footprint.suits_whole(graph, settings, training=False)
        )
        if by_panels:
            footprint.check_fits(graph, settings, None)
        module = copy.deepcopy(self.encoder_)  # It moves to the device, and may cache the graph.
        with running_on(torch.device("cpu")):
            graph = self._inputs.reduce(graph)
        return _bound(module, graph, settings, workers if by_panels else None), graph

    def _prepared(self, graph: Graph) -> Graph:
        graph = self._inputs.apply(graph)
        if graph.num_features != self.n_features_in_:
            raise ValueError(
                f"the model was fitted on {self.n_features_in_} features, "
                f"but this graph has {graph.num_features}"
            )
        return graph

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
            self.model = MODELS[model_name(self.model)](**description["model_options"])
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
            if isinstance(value, str | int | float | np.generic | list | tuple | np.ndarray)
            and name not in ("device", "checkpoint", "distributed", "verbose")
        }
        return {
            "arguments": plain | {"model": model_name(self.model)},
            "model_options": model_options(self.model),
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
        device = own_device(self.device) if self.distributed else self.device
        return graph.to(choose_device(device, inputs_on=graph.device))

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

    def _resolve_settings(self, model: ContrastModel, batched: bool) -> Settings:
        arguments = {name: getattr(self, name) for name in _OVERRIDES}
        return resolve_settings(self.preset, family(model), batched, **arguments)

    def _adapt(self, settings: Settings, reduced: Graph) -> Settings:
        """A method, so that the ablation can leave it out."""
        return adapted(settings, reduced)

    def _plan(self, graph: Graph, model: ContrastModel, workers: Workers) -> Settings:
        """Chooses between the whole graph and mini-batches, where the arguments do not."""
        settings = self._resolve_settings(model, batched=workers.count > 1)
        if self.encoder is not None:
            if settings.batch_size:
                raise ValueError("mini-batches and several workers need the built-in encoder")
            if structural.are_uninformative(graph.features):
                raise ValueError(
                    "another encoder needs node features that differ between the nodes"
                )
            # It was built for the features as they are, and its width is the output's.
            return replace(settings, components=0, own_features=0)
        free = self.batch_size is None
        if (
            free
            and not settings.batch_size
            and not footprint.suits_whole(graph, settings, training=True)
        ):
            needed = footprint.whole_bytes(graph, settings, training=True)
            settings = self._resolve_settings(model, batched=True)
            _log.warning(
                "the whole graph would take %.2f GB, so mini-batches are used", needed / 1e9
            )
        if self.steps_per_epoch is None:
            settings = with_steps_for(settings, graph.num_edges)
        return footprint.with_batches_that_fit(graph, settings, model) if free else settings

    def _describe_run(self, graph: Graph) -> dict[str, Any]:
        """What a checkpoint, and every worker, must agree on."""
        seed = self.random_state
        own = self.encoder is not None and [tuple(w.shape) for w in self.encoder.parameters()]
        return {
            "graph": fingerprint(graph),
            "model": model_name(self.model),
            "model_options": plain_attributes(new_model(self.model)),
            "preset": str(self.preset or "default").lower(),
            **{name: getattr(self, name) for name in _OVERRIDES},
            "dtype": self.dtype and str(self.dtype),
            "seed": seed
            if seed is None or isinstance(seed, Integral)
            else draw_seed(copy.deepcopy(seed)),
            "encoder": f"a {type(self.encoder).__name__} of shapes {own}" if own else None,
        }

    def _open_checkpoint(self, graph: Graph, workers: Workers) -> Checkpoint | None:
        if self.checkpoint is None and workers.count == 1:
            return None
        run = self._describe_run(graph)
        workers.check_same(as_json(run), "the workers were given different graphs or settings")
        return None if self.checkpoint is None else Checkpoint(self.checkpoint, run, workers)

    def _fit_inputs(self, graph: Graph, settings: Settings) -> Start:
        seed = draw_seed(self.random_state)
        inputs = Inputs.fit(graph, seed)
        if settings.components:
            most = max(settings.components, settings.own_features)
            components = Components.fit(inputs.apply(graph).features, most, seed)
            inputs = replace(inputs, components=components)
        return Start(seed, settings, inputs)

    def _fit(self, graph: Graph, workers: Workers) -> tuple[BoundEncoder | LayerwiseEncoder, Graph]:
        """Returns the trained encoder, and the graph with the features that it reads."""
        if graph.num_nodes < 2:
            raise ValueError(f"training needs at least 2 nodes, not {graph.num_nodes}")
        model = new_model(self.model)
        if self._resolve_settings(model, batched=workers.count > 1).bfloat16:  # Before long work.
            check_bfloat16(graph.device)
        checkpoint = self._open_checkpoint(graph, workers)
        resumed = checkpoint.start if checkpoint else None
        settings = (
            resumed.settings
            if resumed
            else workers.from_first(lambda: self._plan(graph, model, workers))
        )
        if self.encoder is None:
            footprint.check_fits(graph, settings, model)
        _log.info("training %s", settings.describe_batches(workers.count))
        with torch.inference_mode(False), running_on(torch.device("cpu")):
            # One worker fits them for all: the signs of components differ between machines.
            seed, _, inputs = resumed or workers.from_first(
                lambda: self._fit_inputs(graph, settings)
            )
            graph = inputs.apply(graph)
            num_features, graph = graph.num_features, inputs.reduce(graph)
            if settings.components and not resumed:
                settings = workers.from_first(lambda: self._adapt(settings, graph))
        # Initial weights and any dropout draw from torch's generators.
        with seeded(seed, graph.device), torch.inference_mode(False), running_on(graph.device):
            module = self._new_encoder(num_features, settings)
            renumber = self.encoder is None and locality.pays(graph, model, settings)
            numbered = locality.renumbered(graph) if renumber else graph
            encoder = _bound(module, numbered, settings, workers if settings.batch_size else None)
            if self.encoder is not None:
                settings = replace(settings, dim=encoder.embed().shape[1])
                if self.dim not in (None, settings.dim):
                    raise ValueError(
                        f"dim is {self.dim}, but the encoder's width is {settings.dim}"
                    )
            if checkpoint:
                checkpoint.start = Start(seed, settings, inputs)
            history = list(checkpoint.position.history) if checkpoint else []
            objective = new_objective(numbered, encoder, model, settings, seed)
            epochs = train(objective, settings.epochs, settings.lr, settings.patience, checkpoint)
            with closing(epochs):
                shown = self.verbose and settings.epochs and workers.rank == 0
                history += with_progress(epochs, settings.epochs) if shown else epochs
            if renumber:
                del objective, encoder, numbered
                encoder = _bound(module, graph, settings, None)
        self.loss_curve_ = [epoch.loss for epoch in history]
        self.norm_curve_ = [(epoch.norm_mean, epoch.norm_variance) for epoch in history]
        self.settings_, self._inputs = settings, inputs
        self.n_features_in_ = num_features
        self._fitted_with = self._describe_arguments()
        self._keep_weights(module.state_dict())
        return encoder, graph


def _bound(
    module: Any, graph: Graph, settings: Settings, by_panels: Workers | None
) -> BoundEncoder | LayerwiseEncoder:
    if by_panels:
        return LayerwiseEncoder(module, graph, settings, by_panels)
    if settings.components:
        graph.adjacency  # noqa: B018 (built once, for this graph and the view of it)
    return BoundEncoder(
        module, encoder_view(graph, settings), settings.unit_features, settings.mean
    )
