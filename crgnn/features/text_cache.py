"""The vectors that a text model has made, kept between runs under a hash of each text."""

import hashlib
import json
import warnings
import zlib
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from crgnn.features.text_model import TextModel

_SECONDS_TO_WAIT = 60  # For another run's write.
_TABLE = "CREATE TABLE IF NOT EXISTS vectors (text BLOB PRIMARY KEY, vector BLOB, checksum INT)"


def cache_folder() -> Path:
    import platformdirs  # Here, so that a run with no text model works without it.

    return platformdirs.user_cache_path("crgnn") / "text"


class TextCache:
    """A file for each model, revision and prompt. One that fails gives a warning, and is left."""

    def __init__(self, model: TextModel, prompt: str | None) -> None:
        name = _hash(json.dumps([*model, prompt])).hex()[:32]
        self._path, self._usable = cache_folder() / f"{name}.sqlite", True

    def read(self, texts: Sequence[str], vectors: np.ndarray) -> list[int]:
        """Fills in the rows of the texts that it has, and returns the places of the others."""
        known = np.zeros(len(texts), bool)

        def look_up(store: Any) -> None:
            query = "SELECT vector, checksum FROM vectors WHERE text = ? AND length(vector) = ?"
            for at, text in enumerate(texts):
                row = store.execute(query, (_hash(text), vectors[at].nbytes)).fetchone()
                if row and zlib.crc32(row[0]) == row[1]:
                    vectors[at], known[at] = np.frombuffer(row[0], "<f4"), True

        self._transact(look_up)
        return np.flatnonzero(~known).tolist()

    def write(self, texts: Sequence[str], vectors: np.ndarray) -> None:
        blobs = map(bytes, vectors.astype("<f4"))
        rows = [(_hash(t), blob, zlib.crc32(blob)) for t, blob in zip(texts, blobs, strict=True)]
        self._transact(lambda store: store.executemany("REPLACE INTO vectors VALUES (?,?,?)", rows))

    def _transact(self, work: Callable[[Any], object]) -> None:
        import sqlite3  # As late as platformdirs: some builds of Python lack it.

        if not self._usable:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=_SECONDS_TO_WAIT)) as store, store:
                store.execute(_TABLE)
                work(store)
        except (OSError, sqlite3.Error) as error:
            self._usable = False
            message = f"the texts' vectors are not cached, for {self._path} cannot be used: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def _hash(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="backslashreplace")).digest()
