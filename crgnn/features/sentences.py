"""The column encoder that reads text with a sentence-transformers model."""

import hashlib
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch

from crgnn.features.columns import Column
from crgnn.features.text_cache import TextCache
from crgnn.features.text_model import TextModel
from crgnn.runtime.memory import require_memory
from crgnn.runtime.workers import Workers
from crgnn.wording import counted, quoted

_TEXTS_A_BATCH = 32
_TEXTS_A_BLOCK = 512  # Each block is cached, so a run that is stopped loses one at most.
_BYTES_A_VALUE = 32  # The vectors, and the sparse blocks that a table's columns are joined as.
_LOG_LINES = 10

# No part of a saved encoder, and a table is encoded far below the call that knows them.
_run = ContextVar("run", default=(Workers(torch.device("cpu")), False))


@contextmanager
def encoding_text(workers: Workers, verbose: bool) -> Iterator[None]:
    """Within it the first worker encodes for all, on its device. Outside, the CPU does, quietly."""
    before = _run.set((workers, verbose))
    try:
        yield
    finally:
        _run.reset(before)


@dataclass(frozen=True)
class Sentences:
    """A text model's vector of each cell at length 1, as TF-IDF's is. A missing text is zeros."""

    name: str
    model: str
    revision: str
    width: int

    @classmethod
    def fit(cls, column: Column, model: TextModel) -> Self | None:
        if len(set(column.as_typed()[0])) < 2:
            return None
        workers, verbose = _run.get()
        return cls(column.name, *model, workers.from_first(lambda: model.width(verbose)))

    @property
    def text_model(self) -> TextModel:
        return TextModel(self.model, self.revision)

    def apply(self, column: Column) -> tuple[sp.sparray, int]:
        """The features, and the number of cells with no text."""
        cells, rows = column.as_typed()
        require_memory(f"encoding {quoted(self.name)}", _BYTES_A_VALUE * len(rows) * self.width)
        # A batch is padded to its longest text, and the order of the rows must not change a bit.
        texts = sorted({"", *cells}, key=lambda text: (len(text), text))
        vectors = np.zeros((len(texts), self.width), np.float32)
        self._fill_for_all(texts[1:], vectors[1:])
        place = {text: at for at, text in enumerate(texts)}
        places = np.array([place[cell] for cell in cells], np.int64)[rows]
        return sp.csr_array(vectors)[places], int((places == 0).sum())

    def _fill_for_all(self, texts: list[str], vectors: np.ndarray) -> None:
        """Workers must have the same bits, which two machines would not compute."""
        workers, verbose = _run.get()
        if workers.count > 1:
            digest = hashlib.sha256(json.dumps(texts).encode()).digest()
            workers.check_same(digest, "the workers were given different graphs")
        workers.from_first(lambda: self._fill(texts, vectors, workers.device, verbose))
        for start in range(0, len(texts), _TEXTS_A_BLOCK):
            workers.share(torch.from_numpy(vectors[start : start + _TEXTS_A_BLOCK]), 0)

    def _fill(
        self, texts: list[str], vectors: np.ndarray, device: torch.device, verbose: bool
    ) -> None:
        self.text_model.check_unchanged()  # What the cache happens to hold must not decide that.
        cache = TextCache(self.text_model)
        if not (new := cache.read(texts, vectors)):
            return
        model = self.text_model.load(verbose)
        blocks = _in_blocks(new, f"encoding {quoted(self.name)} on {device}", verbose)
        try:
            for block in blocks:
                given = [texts[at] for at in block]
                with torch.autocast(device.type, enabled=False):
                    made = model.encode(
                        given,
                        batch_size=_TEXTS_A_BATCH,
                        device=str(device),
                        normalize_embeddings=True,
                        show_progress_bar=False,
                    )
                if made.shape[1] != self.width or not np.isfinite(made).all():
                    wanted = counted(self.width, "finite number")
                    raise ValueError(f"the text model {self.text_model} did not give {wanted}")
                vectors[block] = made
                cache.write(given, made)
        finally:
            if device.type == "cuda":  # Training plans with the memory that is free.
                with torch.inference_mode(False):
                    model.cpu()
                torch.cuda.empty_cache()


def _in_blocks(places: list[int], doing: str, verbose: bool) -> Iterator[list[int]]:
    """With progress on standard error: a bar on a terminal, plain lines in a log."""
    blocks = [places[at : at + _TEXTS_A_BLOCK] for at in range(0, len(places), _TEXTS_A_BLOCK)]
    if not verbose or sys.stderr is None:
        yield from blocks
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import track

        yield from track(blocks, escape(doing), console=Console(stderr=True))
    else:
        for number, block in enumerate(blocks, 1):
            yield block
            if number in (1, len(blocks)) or number % max(1, len(blocks) // _LOG_LINES) == 0:
                done = min(number * _TEXTS_A_BLOCK, len(places))
                with suppress(OSError):  # Its reader may have left, as `head` does.
                    print(f"{doing}: {done:,}/{len(places):,} new texts", file=sys.stderr)
