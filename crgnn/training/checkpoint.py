"""A run's whole state in one file, from which it goes on to the same bits."""

import hashlib
import json
import logging
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from crgnn._options import option
from crgnn._wording import counted
from crgnn.graph import Graph
from crgnn.io.files import check_writable, remove_partial_files
from crgnn.io.model_file import as_json, read_model, write_model
from crgnn.training.inputs import Inputs
from crgnn.training.objective import Objective
from crgnn.training.position import Epoch, Position
from crgnn.training.settings import Settings
from crgnn.training.signals import DeferredSignals
from crgnn.training.step import Step
from crgnn.training.workers import Workers

FILE_NAME = "checkpoint.safetensors"
SECONDS_BETWEEN_SAVES = 60.0
_VALUES_A_BLOCK = 1 << 24
_MOST_TIME_SAVING = 0.05  # Structural features can make the file large.

_log = logging.getLogger(__name__)


class Start(NamedTuple):
    """What is settled before the first step. Free memory or another machine might change it."""

    seed: int
    settings: Settings
    inputs: Inputs


class Checkpoint:
    """Worker 0 alone reads and writes the folder. `start` is None until a new run sets it."""

    def __init__(
        self, folder: str | os.PathLike[str], run: dict[str, Any], workers: Workers
    ) -> None:
        self._path, self._workers = Path(folder).expanduser() / FILE_NAME, workers
        self._run = json.loads(as_json(run | {"workers": workers.count}))
        self.start: Start | None = None
        self.position = Position()
        self._tensors, description = workers.from_first(self._read)
        if description:
            inputs = Inputs.from_description(_under("inputs", self._tensors), description["inputs"])
            settings = Settings.from_description(description["settings"])
            self.start = Start(description["seed"], settings, inputs)
            self.position = Position(**description["position"])
            self.position.history = [Epoch(*epoch) for epoch in self.position.history]
            _log.info("resuming from %s, after %s", self._path, self._progress())
        self._saved_at = self._mark() if description else None
        self._next_save = time.monotonic() + SECONDS_BETWEEN_SAVES
        self._signals = DeferredSignals()

    def before_seeds(self, objective: Objective) -> None:
        """Seeds may be every edge, so they are picked again from the state that gave them."""
        if self._tensors:
            try:
                objective.restore(_under("round", self._tensors))
            except (KeyError, RuntimeError):
                raise self._refusal("a model with other weights") from None
        self._round_state = objective.snapshot()

    @contextmanager
    def watching(self, step: Step) -> Iterator[None]:
        """Around a round's steps. Its end is saved, so a signal between rounds need not wait."""
        if self._tensors:
            step.objective.restore(_under("objective", self._tensors))
            step.restore(_under("step", self._tensors))
            self._tensors = {}
        with self._signals:
            yield
            self._save(step)

    def between_steps(self, step: Step) -> None:
        if self._workers.any(self._signals.received is not None):
            if self._save(step):
                _log.warning("saved %s: the same command goes on from there", self._path)
            raise KeyboardInterrupt
        first = self._saved_at is None and self.position.history
        if first or time.monotonic() >= self._next_save:
            self._save(step)

    def _read(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        folder = self._path.parent
        if folder.exists() and not folder.is_dir():
            raise ValueError(f"{option('checkpoint')} takes a folder, and {folder} is a file")
        folder.mkdir(parents=True, exist_ok=True)
        check_writable(self._path)
        remove_partial_files(self._path)
        if not self._path.exists():
            return {}, {}
        tensors, description = read_model(self._path, "checkpoint")
        for name, ours in self._run.items():
            # An argument that is newer than the file was not given.
            if (theirs := description["run"].get(name)) != ours:
                raise self._refusal(_difference(name, theirs, ours))
        return tensors, description

    def _refusal(self, what: str) -> ValueError:
        return ValueError(f"{self._path} is of {what}: delete it, or name another folder")

    def _mark(self) -> tuple[int, int]:
        return len(self.position.history), self.position.steps

    def _progress(self) -> str:
        epochs, steps = self._mark()
        return counted(epochs, "epoch") + f" and {counted(steps, 'step')}" * bool(steps)

    def _save(self, step: Step) -> bool:
        """Whether this worker's file now holds the present state."""
        if self._workers.rank or self._saved_at == self._mark():
            return not self._workers.rank
        assert self.start is not None
        began, (inputs, described) = time.monotonic(), self.start.inputs.describe()
        groups = {
            "inputs": inputs,
            "round": self._round_state,
            "objective": step.objective.snapshot(),
            "step": step.snapshot(),
        }
        tensors = {
            f"{g}.{name}": t.cpu() for g, group in groups.items() for name, t in group.items()
        }
        description = {
            "run": self._run,
            "seed": self.start.seed,
            "settings": asdict(self.start.settings),
            "inputs": described,
            "position": asdict(self.position),
        }
        try:
            write_model(self._path, tensors, description, "checkpoint")
            self._saved_at = self._mark()
        except OSError as error:  # Ending the run would lose more than going on.
            kept = "; the earlier one is intact" * self._path.exists()
            message = f"could not save {self._path} after {self._progress()}: {error}{kept}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            self._saved_at = self._saved_at or (0, 0)
        now = time.monotonic()
        self._next_save = now + max(SECONDS_BETWEEN_SAVES, (now - began) / _MOST_TIME_SAVING)
        return self._saved_at == self._mark()


def fingerprint(graph: Graph) -> str:
    """Of all that training reads: the edges and the features."""
    digest = hashlib.sha256(f"{graph.directed} {graph.num_nodes} {graph.num_features}".encode())
    matrices: list[Any] = [graph._incoming, *[graph.features] * bool(graph.num_features)]
    for matrix in matrices:
        sparse = sp.issparse(matrix)
        parts = [(matrix.indptr, "<i8"), (matrix.indices, "<i4")] if sparse else []
        for values, layout in [*parts, (matrix.data if sparse else matrix, "<f4")]:
            for block in np.array_split(values, 1 + values.size // _VALUES_A_BLOCK):
                digest.update(np.ascontiguousarray(block, layout).reshape(-1).data)
    return digest.hexdigest()


def _under(group: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    prefix = f"{group}."
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def _difference(name: str, theirs: Any, ours: Any) -> str:
    if name == "graph":
        return "another graph, or other features"
    theirs, ours = ("not given" if value is None else value for value in (theirs, ours))
    return f"other settings ({name.replace('_', ' ')}: {theirs} there, {ours} here)"
