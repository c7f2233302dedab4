"""Finding and loading a sentence-transformers model at one revision. None of its code is run."""

import hashlib
import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from crgnn.wording import option

_OF_FOLDER = "sha256:"  # A commit of the hub has no prefix.
# Without this file the library would make up a pooling for a model that was trained with none.
_MODULES = "modules.json"
_DOCUMENT_PROMPTS = ("document", "passage", "corpus")


class TextModel(NamedTuple):
    name: str  # On the hub, or a folder's absolute path.
    revision: str

    @classmethod
    def find(cls, given: str | os.PathLike[str]) -> Self:
        """A folder as it is now, or else the hub's newest commit of that name."""
        if not isinstance(given, str | os.PathLike):
            raise TypeError(f"text_model must be a name or a folder, not {type(given).__name__}")
        _check_installed()
        name, folder = os.fspath(given), Path(given).expanduser()
        if not name:
            raise ValueError(f"{option('text_model')} is empty: give a model's name or folder")
        if folder.is_dir():
            if not (folder / _MODULES).is_file():
                raise ValueError(f"{name} is no sentence-transformers model: it lacks {_MODULES}")
            return cls(str(folder.resolve()), _revision_of(folder))
        if not isinstance(given, str) or name.startswith((".", "/", "~")):
            raise ValueError(f"cannot find the text model: {name} is not a folder")
        from huggingface_hub import errors, hf_hub_download

        # The library's own short names and its own setting of where models are kept.
        name = name if "/" in name else f"sentence-transformers/{name}"
        kept_in = os.environ.get("SENTENCE_TRANSFORMERS_HOME")
        try:
            return cls(name, Path(hf_hub_download(name, _MODULES, cache_dir=kept_in)).parent.name)
        except (OSError, ValueError, errors.EntryNotFoundError) as error:
            raise ValueError(
                f"cannot find the text model {given}: it is no folder, and the hub gave no "
                f"sentence-transformers model of that name ({_first_line(error)})"
            ) from error

    def __str__(self) -> str:
        return f"{self.name}, revision {self.revision.removeprefix(_OF_FOLDER)[:12]}"

    def check_unchanged(self) -> None:
        folder = Path(self.name)
        if not self.revision.startswith(_OF_FOLDER):
            if folder.exists():  # The library would load it, whatever the revision.
                raise ValueError(f"{folder.resolve()} hides the hub's text model of that name")
        elif not folder.is_dir():
            raise ValueError(f"the model reads text with the folder {folder}, which is not there")
        elif _revision_of(folder) != self.revision:
            raise ValueError(
                f"the text model in {folder} has changed since training: put its files back, or "
                "train afresh"
            )

    def prompt_and_width(self, verbose: bool) -> tuple[str | None, int]:
        """What it wants before a document. None leaves that to the model's default."""
        model = self.load(verbose)
        prompt = next(filter(None, map(model.prompts.get, _DOCUMENT_PROMPTS)), None)
        return prompt, len(model.encode("a", show_progress_bar=False))

    def load(self, verbose: bool) -> Any:
        """The SentenceTransformer, on the CPU. It is in float32, since float16 is slow there."""
        _check_installed()
        self.check_unchanged()
        try:
            with _library_bars(verbose):
                return _load(self)
        except MemoryError:
            raise
        except Exception as error:  # Each of a model's files has a parser with errors of its own.
            needs_code = "trust_remote_code" in str(error)
            why = "it needs code of its own, which crgnn never runs" if needs_code else None
            raise ValueError(
                f"cannot load the text model {self}: {why or _first_line(error)}"
            ) from error


@lru_cache(maxsize=1)  # A fit needs it for its width, and again for each column.
def _load(model: TextModel) -> Any:
    from sentence_transformers import SentenceTransformer

    commit = None if model.revision.startswith(_OF_FOLDER) else model.revision
    # Building layers draws random numbers, which the caller's generator must not lose.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        options: Any = {"trust_remote_code": False, "model_kwargs": {"dtype": torch.float32}}
        return SentenceTransformer(model.name, revision=commit, device="cpu", **options).float()


@contextmanager
def _library_bars(shown: bool) -> Iterator[None]:
    from transformers.utils import logging

    if hide := not shown and logging.is_progress_bar_enabled():
        logging.disable_progress_bar()
    try:
        yield
    finally:
        if hide:
            logging.enable_progress_bar()


def _check_installed() -> None:
    if importlib.util.find_spec("sentence_transformers") is None:
        raise ValueError("a text model needs sentence-transformers: install crgnn[text]")


def _revision_of(folder: Path) -> str:
    """Hidden files are left out: git and the hub's client change theirs at any time."""
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file()):
        if not any(part.startswith(".") for part in name.parts):
            with (folder / name).open("rb") as file:
                digest.update(os.fsencode(name) + hashlib.file_digest(file, "sha256").digest())
    return _OF_FOLDER + digest.hexdigest()


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
