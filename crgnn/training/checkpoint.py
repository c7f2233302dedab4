"""A run's whole state in one file, from which it goes on to the same bits."""

import json
import logging
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from crgnn.io.files import check_writable, remove_partial_files
from crgnn.io.model_file import as_json, read_model, tensors_under, write_model
from crgnn.runtime.workers import Workers
from crgnn.training.learner import Learner
from crgnn.training.position import Epoch, Position
from crgnn.training.signals import DeferredSignals
from crgnn.training.step import Step
from crgnn.wording import counted, option

FILE_NAME = "checkpoint.safetensors"
SECONDS_BETWEEN_SAVES = 60.0
_MOST_TIME_SAVING = 0.05  # Structural features can make the file large.
# The file's names for the learner's modules.
_STORED_AS = {"encoder.module.": "encoder.encoder.", "objective.rule.": "model."}

_log = logging.getLogger(__name__)


class Checkpoint:
    """Worker 0 alone reads and writes the folder.

    `start` is what was settled before the first step, as tensors and JSON. It is None until a new
    run sets it.
    """

    def __init__(
        self, folder: str | os.PathLike[str], run: dict[str, Any], workers: Workers
    ) -> None:
        self._path, self._workers = Path(folder).expanduser() / FILE_NAME, workers
        self._run = json.loads(as_json(run | {"workers": workers.count}))
        self.start: tuple[dict[str, Tensor], dict[str, Any]] | None = None
        self.position = Position()
        self._tensors, description = workers.from_first(self._read)
        if description:
            self.start = tensors_under("inputs", self._tensors), description
            position = description["position"]
            self.position = Position(examples=position.pop("seeds"), **position)
            self.position.history = [Epoch(*epoch) for epoch in self.position.history]
            _log.info("resuming from %s, after %s", self._path, self._progress())
        self._saved_at = self._mark() if description else None
        self._next_save = time.monotonic() + SECONDS_BETWEEN_SAVES
        self._signals = DeferredSignals()

    def before_examples(self, learner: Learner) -> None:
        """They may be every edge, so they are picked again from the state that gave them."""
        if self._tensors:
            try:
                _restore(learner, tensors_under("round", self._tensors))
            except (KeyError, RuntimeError):
                raise self._refusal("a model with other weights") from None
        self._round_state = _snapshot(learner)

    @contextmanager
    def watching(self, step: Step) -> Iterator[None]:
        """Around a round's steps. Its end is saved, so a signal between rounds need not wait."""
        if self._tensors:
            _restore(step.learner, tensors_under("objective", self._tensors))
            step.restore(tensors_under("step", self._tensors))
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
        began, (inputs, settled) = time.monotonic(), self.start
        groups = {
            "inputs": inputs,
            "round": self._round_state,
            "objective": _snapshot(step.learner),
            "step": step.snapshot(),
        }
        tensors = {
            f"{g}.{name}": t.cpu() for g, group in groups.items() for name, t in group.items()
        }
        position = asdict(self.position)
        position["seeds"] = position.pop("examples")
        description = settled | {"run": self._run, "position": position}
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


def _stored_name(name: str) -> str:
    start = next((start for start in _STORED_AS if name.startswith(start)), "")
    return f"weights.{_STORED_AS.get(start, '')}{name.removeprefix(start)}"


def _snapshot(learner: Learner) -> dict[str, Tensor]:
    """Copies of the weights, and of the state of every source of random numbers."""
    weights = {_stored_name(name): w.clone() for name, w in learner.state_dict().items()}
    return weights | learner.generators.snapshot() | {"seeds": learner.rng.state.clone()}


def _restore(learner: Learner, tensors: dict[str, Tensor]) -> None:
    learner.load_state_dict({name: tensors[_stored_name(name)] for name in learner.state_dict()})
    learner.rng.state.copy_(tensors["seeds"])
    learner.generators.restore(tensors)


def _difference(name: str, theirs: Any, ours: Any) -> str:
    if name == "graph":
        return "another graph, or other features"
    theirs, ours = ("not given" if value is None else value for value in (theirs, ours))
    return f"other settings ({name.replace('_', ' ')}: {theirs} there, {ours} here)"
