"""The estimator's arguments, fit and file, without scikit-learn, whose import takes a second."""

import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from crgnn.anchors import anchors_of
from crgnn.arguments import RULES, Arguments, name_of, options_of
from crgnn.graph import Graph, in_run
from crgnn.inference.alignment import Alignment
from crgnn.inference.origins import Origin
from crgnn.inference.vectors import Vectors
from crgnn.ingest.loading import load
from crgnn.ingest.text_columns import with_text_model
from crgnn.io.files import check_apart, claimed
from crgnn.io.model_file import write_model
from crgnn.io.prepared.opening import own_part
from crgnn.io.stored_json import check_known, reading
from crgnn.model import Model
from crgnn.nn import ContrastModel
from crgnn.objectives import Objective
from crgnn.pipeline import Pipeline
from crgnn.recipe import Recipe
from crgnn.runtime.devices import choose_device
from crgnn.runtime.plan import Plan
from crgnn.runtime.run import Run
from crgnn.runtime.workers import joined, own_gpu

_OVERRIDES: tuple[str, ...] = ("dim", "layers", "epochs", "lr", "reg_weight", "patience")
_OVERRIDES += ("batch_size", "fanouts", "steps_per_epoch", "dtype", "balance")
_PLAIN = (str, int, float, np.generic, list, tuple, np.ndarray)  # Arguments that a file keeps,
_NOT_SAVED = {"device", "checkpoint", "distributed", "verbose"}  # but for these.


@dataclass(frozen=True)
class Settings(Plan, Recipe):
    """A recipe and its plan as one record."""


@dataclass(eq=False, repr=False)
class BaseEmbedder:
    """All of `Embedder` that most commands need."""

    model: str | ContrastModel | Objective = "auto"
    _: KW_ONLY
    preset: str | None = "default"
    dim: int | None = None
    layers: int | None = None
    epochs: int | None = None
    lr: float | None = None
    reg_weight: float | None = None
    patience: int | None = None
    batch_size: int | None = None
    fanouts: int | Sequence[int] | None = None
    steps_per_epoch: int | None = None
    dtype: str | None = None
    balance: float | None = None
    encoder: torch.nn.Module | None = None
    random_state: int | np.random.RandomState | None = None
    device: str | torch.device = "auto"
    checkpoint: str | os.PathLike[str] | None = None
    distributed: bool = False
    verbose: bool = False
    text_model: str | os.PathLike[str] | None = None

    _keeps_its_model = True

    encoder_ = property(attrgetter("_model.module"))
    loss_curve_ = property(attrgetter("_model.loss_curve"))
    norm_curve_ = property(attrgetter("_model.norm_curve"))
    n_features_in_ = property(attrgetter("_model.num_features"))
    structural_ = property(attrgetter("_model.features.is_structural"))

    def fit(self, graph: Graph, y: None = None, *, align_to: Any = None) -> Self:
        """Trains on a graph. Its labels are not read.

        Args:
            graph: a `Graph`, or anything that `crgnn.load` takes.
            y: ignored; scikit-learn passes it.
            align_to: earlier vectors, in whose space the new ones then lie: a file of vectors, a
                model's file, a fitted embedder, or what `transform` returned. It sets the width.

        Returns:
            This embedder, fitted.
        """
        graph = on_device(self, graph)
        with self._joined(graph, fit=True) as run:
            self._fit(in_run(graph, run), align_to)
        return self

    def vectors(self, graph: Graph, *, fit: bool = False, align_to: Any = None) -> Vectors:
        """Computes a graph's vectors, to be read a slice of rows at a time.

        Args:
            graph: as in `transform`.
            fit: train on the graph first, as `fit_transform` does.
            align_to: with `fit`, as in `fit`.

        Returns:
            An object whose slices, such as `z[1000:2000]`, are arrays. Of several workers on a
            prepared graph, each gets the rows of its own shards.
        """
        if align_to is not None and not fit:
            raise ValueError("align_to=... is for training: pass fit=True too")
        model = None if fit else self._model
        graph = on_device(self, graph)
        with self._joined(graph, fit) as run:
            graph = in_run(graph, run)
            return model.vectors(graph) if model else self._fit(graph, align_to)()

    def _joined(self, graph: Graph, fit: bool) -> AbstractContextManager[Run]:
        return at_work(self, graph.run, in_step=reads_from_disk(self, graph, fit))

    def _fit(self, graph: Graph, align_to: Any = None) -> Callable[[], Vectors]:
        arguments, anchors = _arguments_of(self), None
        if align_to is not None:
            anchors, tasks = anchors_of(getattr(align_to, "_model", align_to), graph)
            overrides = arguments.overrides | {"dim": anchors.width(self.dim)}
            arguments = replace(arguments, overrides=overrides)
        names = inspect.signature(type(self)).parameters.keys() - _NOT_SAVED  # A subclass's own.
        saved = {n: v for n in sorted(names) if isinstance(v := getattr(self, n, None), _PLAIN)}
        saved["model"] = name_of(self.model)
        if self.text_model is not None:
            graph = with_text_model(graph, self.text_model, graph.run)
            saved["text_model"] = os.fspath(self.text_model)
        model, infer = Pipeline(graph, arguments, self._keeps_its_model).run()
        read = own_part(graph) if reads_from_disk(self, graph, fit=True) else graph
        origin, options = Origin.of(read, model.features), options_of(self.model)
        if anchors:
            alignment = Alignment.fit(z := replace(infer(), origins=[origin]), anchors)
            model = replace(model, alignment=alignment, task_tensors=tasks)
        self.fitted_model_ = replace(model, arguments=saved, model_options=options, origin=origin)
        self._inputs = graph.inputs
        return lambda: alignment.apply(z) if anchors else replace(infer(), origins=[origin])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one safetensors file with all that `transform` needs.

        Args:
            path: the file.

        Raises:
            OSError: if another run is writing that file.
            ValueError: if the training graph was read from it.
        """
        check_apart(Path(path), getattr(self, "_inputs", ()))  # A loaded model has none.
        with claimed(Path(path)):
            write_model(Path(path), self._model)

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
        with reading(Path(path)):
            self = _built(cls, model.arguments | {"encoder": encoder})
            if model.model_options is not None:
                check_known("model", [model.arguments["model"]], RULES)
                self.model = _built(RULES[model.arguments["model"]], model.model_options)
        self.fitted_model_ = model
        return self

    @property
    def _model(self) -> Model:
        if not hasattr(self, "fitted_model_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError("the embedder is not fitted yet: call fit, or load a saved one")
        return self.fitted_model_

    @property
    def settings_(self) -> Settings:
        return Settings(**vars(self._model.recipe), **vars(self._model.plan))

    @property
    def summary_(self) -> str:
        joined = self._model.features.concatenation
        lines = [*(joined.findings if joined else ()), self._model.alignment]
        return "\n".join(map(str, filter(None, lines)))


class OneRun(BaseEmbedder):
    """Its model is used no further, so workers need not gather each other's positions."""

    _keeps_its_model = False


def model_of(embedder: BaseEmbedder) -> Model:
    """Raises if it is not fitted."""
    return embedder._model  # noqa: SLF001


def _built(kind: type, arguments: dict[str, Any]) -> Any:
    known = inspect.signature(kind).parameters
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in known.values()):
        check_known("argument", arguments, known)
    return kind(**arguments)


def _arguments_of(embedder: BaseEmbedder) -> Arguments:
    overrides = {name: getattr(embedder, name) for name in _OVERRIDES}
    rest = embedder.encoder, embedder.random_state, embedder.checkpoint
    return Arguments(embedder.model, embedder.preset, overrides, *rest)


def reads_from_disk(embedder: BaseEmbedder, graph: Graph, fit: bool) -> bool:
    """Whether each of several workers would need only its shards, and get only their vectors."""
    if not graph.folder:
        return False
    if fit:
        return embedder.text_model is None and _arguments_of(embedder).can_leave_edges_on_disk
    return embedder.fitted_model_.reads_from_disk(graph)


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
def at_work(embedder: BaseEmbedder, run: Run, in_step: bool = False) -> Iterator[Run]:
    """With the embedder's workers, on the device that they agree on."""
    automatic = str(embedder.device).lower() == "auto"
    with joined(embedder.distributed, run.device, automatic, in_step) as workers:
        yield replace(run, device=workers.device, workers=workers, verbose=embedder.verbose)
