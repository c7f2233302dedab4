"""The column encoder that reads text with a sentence-transformers model."""

import hashlib
import json
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch

from crgnn.features.columns import Column
from crgnn.features.text_cache import TextCache
from crgnn.features.text_model import TextModel
from crgnn.runtime.memory import require_memory
from crgnn.runtime.progress import Progress
from crgnn.runtime.run import Run
from crgnn.wording import counted, quoted

_TEXTS_A_BATCH = 32
_TEXTS_A_BLOCK = 512  # Each block is cached, so a run that is stopped loses one at most.
_BYTES_A_VALUE = 32  # The vectors, and the sparse blocks that a table's columns are joined as.


@dataclass(frozen=True)
class Sentences:
    """A text model's vector of each cell at length 1, as TF-IDF's is. A missing text is zeros."""

    name: str
    model: str
    revision: str
    width: int
    prompt: str | None = None  # Goes before each text, in place of the model's default one.

    @classmethod
    def fit(cls, column: Column, model: TextModel, run: Run) -> Self | None:
        if len(set(column.as_typed()[0])) < 2:
            return None
        prompt, width = run.workers.from_first(lambda: model.prompt_and_width(run.verbose))
        return cls(column.name, *model, width, prompt)

    @property
    def text_model(self) -> TextModel:
        return TextModel(self.model, self.revision)

    def apply(self, column: Column, run: Run) -> tuple[sp.sparray, int]:
        """The features, and the number of cells with no text."""
        cells, rows = column.as_typed()
        require_memory(f"encoding {quoted(self.name)}", _BYTES_A_VALUE * len(rows) * self.width)
        # A batch is padded to its longest text, and the order of the rows must not change a bit.
        texts = sorted({"", *cells}, key=lambda text: (len(text), text))
        vectors = np.zeros((len(texts), self.width), np.float32)
        self._fill_for_all(texts[1:], vectors[1:], run)
        place = {text: at for at, text in enumerate(texts)}
        places = np.array([place[cell] for cell in cells], np.int64)[rows]
        return sp.csr_array(vectors)[places], int((places == 0).sum())

    def _fill_for_all(self, texts: list[str], vectors: np.ndarray, run: Run) -> None:
        """The first worker encodes for all, since two machines would not give the same bits."""
        if (workers := run.workers).count > 1:
            digest = hashlib.sha256(json.dumps(texts).encode()).digest()
            workers.check_same(digest, "the workers were given different graphs")
        workers.from_first(lambda: self._fill(texts, vectors, run))
        for start in range(0, len(texts), _TEXTS_A_BLOCK):
            workers.broadcast(torch.from_numpy(vectors[start : start + _TEXTS_A_BLOCK]), 0)

    def _fill(self, texts: list[str], vectors: np.ndarray, run: Run) -> None:
        self.text_model.check_unchanged()  # What the cache happens to hold must not decide that.
        cache = TextCache(self.text_model, self.prompt)
        if not (new := cache.read(texts, vectors)):
            return
        model, device = self.text_model.load(run.verbose), run.device
        progress = Progress(f"encoding {quoted(self.name)} on {device}", len(new), run.verbose)
        try:
            with progress, torch.autocast(device.type, enabled=False):
                for start in range(0, len(new), _TEXTS_A_BLOCK):
                    block = new[start : start + _TEXTS_A_BLOCK]
                    made = model.encode(
                        given := [texts[at] for at in block],
                        prompt=self.prompt,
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
                    progress.advance(len(block), "new texts")
        finally:
            if device.type == "cuda":  # Training needs the card's memory.
                with torch.inference_mode(False):
                    model.cpu()
                torch.cuda.empty_cache()
