"""A run's whole state in one file, from which it goes on to the same bits."""

import hashlib
import json
import logging
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from torch import Tensor

from crgnn.io.files import claimed_in_a_folder
from crgnn.io.model_file import as_json, check_tensors, read_model, write_model
from crgnn.io.stored_json import check_known, reading
from crgnn.runtime.workers import Workers
from crgnn.training.learner import Learner
from crgnn.training.position import Position
from crgnn.training.signals import DeferredSignals
from crgnn.training.step import Step
from crgnn.wording import counted, option

S = TypeVar("S")
FILE_NAME = "checkpoint.safetensors"
SECONDS_BETWEEN_SAVES = 60.0
_MOST_TIME_SAVING = 0.05  # Structural features can make the file large.
_REMEDY = "delete it, or name another folder"

_log = logging.getLogger(__name__)


def file_in(folder: str | os.PathLike[str]) -> Path:
    folder = Path(folder).expanduser()
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{option('checkpoint')} takes a folder, and {folder} is a file")
    return folder / FILE_NAME


@contextmanager
def claimed_folder(folder: str | os.PathLike[str]) -> Iterator[None]:
    with claimed_in_a_folder(file_in(folder)):
        yield


@dataclass
class State(Generic[S]):
    """What the file holds."""

    run: dict[str, Any]  # The graph's hash and the arguments, which a resumed run must share.
    seed: int
    setup: S  # What was settled before the first step.
    position: Position
    round_start: dict[str, Tensor]  # The learner as it was when the round picked its examples.
    learner: dict[str, Tensor]
    step: dict[str, Tensor]
    notice: str = ""  # For whoever resumes it.
    ml_was_default: bool = False  # If so, the command that began it may have named no model.


class Checkpoint:
    """Worker 0 alone reads and writes the folder, which its caller has claimed.

    `state` is None until a new run calls `begin`.
    """

    def __init__(
        self, folder: str | os.PathLike[str], run: dict[str, Any], workers: Workers, setup: type
    ) -> None:
        self._path, self._workers = Path(folder).expanduser() / FILE_NAME, workers
        self._run = json.loads(as_json(run | {"workers": workers.count}))
        self.state: State[Any] | None = workers.from_first(lambda: self._read(setup))
        self.position = self.state.position if self.state else Position()
        self._to_restore, self._saved_at = self.state, self._mark() if self.state else None
        if self.state:
            _log.info("resuming from %s, after %s", self._path, self._progress())
            if self.state.notice:
                _log.warning("%s", self.state.notice)
        self._next_save = time.monotonic() + SECONDS_BETWEEN_SAVES
        self._signals = DeferredSignals()

    def begin(self, seed: int, setup: object) -> None:
        self.state = State(self._run, seed, setup, self.position, {}, {}, {})

    def beside(self, name: str, seed: int) -> Path:
        """A further file of this run, in the folder as this worker sees it."""
        begun = self.state.run if self.state else self._run
        run = hashlib.sha256(as_json(begun | {"seed": seed}).encode()).hexdigest()[:12]
        return self._path.with_name(f"{run}-{name}")

    def before_examples(self, learner: Learner) -> None:
        """They may be every edge, so they are picked again from the state that gave them."""
        if self._to_restore:
            self._restore(learner, self._to_restore.round_start, "round_start.")
        self._round_start = _snapshot(learner)

    @contextmanager
    def watching(self, step: Step) -> Iterator[None]:
        """Around a round's steps. Its end is saved, so a signal between rounds need not wait."""
        if state := self._to_restore:
            self._restore(step.learner, state.learner, "learner.")
            with reading(self._path, _REMEDY):
                check_tensors(state.step, step.snapshot(), "step.")
            step.restore(state.step)
            self._to_restore = None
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

    def _read(self, setup: type) -> State[Any] | None:
        if not self._path.exists():
            return None
        state = read_model(self._path, State[setup], "checkpoint", _REMEDY)  # type: ignore[valid-type]
        with reading(self._path, _REMEDY):
            check_known("argument", (n for n in state.run if state.run[n] is not None), self._run)
        if state.ml_was_default and self._run["model"] == "auto":
            self._run["model"] = "ml"
        for name, ours in self._run.items():
            # An argument that is newer than the file was not given.
            if (theirs := state.run.get(name)) != ours:
                raise self._refusal(_difference(name, theirs, ours))
        return state

    def _restore(self, learner: Learner, tensors: dict[str, Tensor], group: str) -> None:
        wanted = _snapshot(learner)
        unchecked = {"cuda"}  # Its generator: the run may move to another device.
        if not all(type(m).__module__.startswith(("crgnn.", "torch.")) for m in learner.modules()):
            # A user's module judges its own weights, and its code may have changed.
            unchecked |= {name for name in (*tensors, *wanted) if name.startswith("weights.")}
        with reading(self._path, _REMEDY):
            found, wanted = ({n: t[n] for n in t if n not in unchecked} for t in (tensors, wanted))
            check_tensors(found, wanted, group)
            try:
                learner.generators.restore(tensors)
            except RuntimeError as error:
                raise ValueError(f"a generator's state is wrong ({error})") from None
        try:
            learner.load_state_dict({n: tensors[f"weights.{n}"] for n in learner.state_dict()})
        except (KeyError, RuntimeError):
            raise self._refusal("a model with other weights") from None
        learner.rng.state.copy_(tensors["seeds"])

    def _refusal(self, what: str) -> ValueError:
        return ValueError(f"{self._path} is of {what}: {_REMEDY}")

    def _mark(self) -> tuple[int, int]:
        return len(self.position.history), self.position.steps

    def _progress(self) -> str:
        epochs, steps = self._mark()
        return counted(epochs, "epoch") + f" and {counted(steps, 'step')}" * bool(steps)

    def _save(self, step: Step) -> bool:
        """Whether this worker's file now holds the present state."""
        if self._workers.rank or self._saved_at == self._mark():
            return not self._workers.rank
        assert self.state
        began, learner = time.monotonic(), _snapshot(step.learner)
        state = replace(
            self.state, round_start=self._round_start, learner=learner, step=step.snapshot()
        )
        try:
            write_model(self._path, state, "checkpoint")
            self._saved_at = self._mark()
        except OSError as error:  # Ending the run would lose more than going on.
            kept = "; the earlier one is intact" * self._path.exists()
            message = f"could not save after {self._progress()}: {error.strerror or error}{kept}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            self._saved_at = self._saved_at or (0, 0)
        now = time.monotonic()
        self._next_save = now + max(SECONDS_BETWEEN_SAVES, (now - began) / _MOST_TIME_SAVING)
        return self._saved_at == self._mark()


def _snapshot(learner: Learner) -> dict[str, Tensor]:
    """Copies of the weights, and of the state of every source of random numbers."""
    weights = {f"weights.{name}": w.clone() for name, w in learner.state_dict().items()}
    return weights | learner.generators.snapshot() | {"seeds": learner.rng.state.clone()}


def _difference(name: str, theirs: Any, ours: Any) -> str:
    if name == "graph":
        return "another graph, or other features"
    theirs, ours = ("not given" if value is None else value for value in (theirs, ours))
    return f"other settings ({name.replace('_', ' ')}: {theirs} there, {ours} here)"
