"""Reads what `align_to` names: a file of vectors, a model, or vectors in memory."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from crgnn.graph import Graph
from crgnn.inference.alignment import Anchors
from crgnn.inference.origins import origins_of, recorded_in
from crgnn.inference.vectors import ids_of
from crgnn.io.outputs import EMBEDDING_FORMATS
from crgnn.io.vector_files import VectorFile, read_vectors
from crgnn.model import Model
from crgnn.tables.file_bytes import format_of
from crgnn.tables.ids import as_text
from crgnn.tables.readers import is_frame


def anchors_of(earlier: Any, graph: Graph) -> tuple[Anchors, dict[str, Tensor]]:
    """With what tasks have learned in that space, if it is a model's."""
    if isinstance(earlier, str | os.PathLike):
        if format_of(path := Path(earlier)) in EMBEDDING_FORMATS:
            file = read_vectors(path)
            return Anchors.of_file(file, graph, recorded_in(path, file.record)), {}
        earlier = Model.load(path, None)
    if not isinstance(earlier, Model):
        return Anchors.of_file(_as_file(earlier), graph, origins_of(earlier)), {}
    origins = [earlier.origin, *(earlier.alignment.origins if earlier.alignment else ())]
    return Anchors.of_vectors(earlier.vectors(graph), graph, origins), dict(earlier.task_tensors)


def _as_file(z: Any) -> VectorFile:
    if is_frame(z) and hasattr(z, "index"):
        keys = [z.index.get_level_values(at) for at in range(z.index.nlevels)]
    elif (ids := ids_of(z)) is not None:
        keys = [ids]
    else:
        raise TypeError(
            "align_to must be a file, a fitted embedder, a pandas frame indexed by id, or the very "
            f"array that an embedder returned: this {type(z).__name__} has no ids"
        )
    *types, names = (as_text(np.asarray(own)) for own in keys)
    if not np.isfinite(values := np.asarray(z, np.float32)).all():
        raise ValueError("the earlier vectors are not all finite")
    return VectorFile(names, types[-1] if types else None, values)
