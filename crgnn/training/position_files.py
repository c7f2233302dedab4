"""The positions of a graph on disk, in a checkpoint's folder. Each worker keeps its own nodes'.

They are too large to save with every checkpoint, and take too long to compute again. A file
is an .npy array, followed by the CRC-32 of its values. Those of format 2's checkpoints lack that.
"""

import zlib
from contextlib import suppress
from dataclasses import replace
from tokenize import TokenError

import numpy as np
import torch

from crgnn.features.feature_pipeline import FeaturePipeline
from crgnn.graph import Graph, changed
from crgnn.io.files import atomic_write, claimed_in_a_folder
from crgnn.runtime.row_blocks import row_blocks
from crgnn.runtime.workers import Workers
from crgnn.training.checkpoint import Checkpoint


class PositionFile:
    def __init__(self, checkpoint: Checkpoint, seed: int, workers: Workers) -> None:
        self._path = checkpoint.beside(f"positions-{workers.rank}.npy", seed)
        self._workers = workers

    def set_aside(self, features: FeaturePipeline) -> FeaturePipeline:
        """Saves them, and returns the rest."""
        if (own := features.positions) is None:
            return features
        self._workers.each(lambda: self._save(own.rows.numpy()))
        return replace(features, positions=own.without_nodes())

    def restored(self, features: FeaturePipeline, graph: Graph) -> FeaturePipeline:
        if (own := features.positions) is None:
            return features
        rows = self._workers.each(lambda: self._load(graph, own.rows.numpy()))
        ids = features.flattening.ids_of(graph) if features.flattening else graph.ids
        positions = own.with_nodes(changed(graph, ids=ids), torch.from_numpy(rows))
        return replace(features, positions=positions)

    def _save(self, rows: np.ndarray) -> None:
        with claimed_in_a_folder(self._path), atomic_write(self._path) as file:
            np.lib.format.write_array_header_1_0(
                file, np.lib.format.header_data_from_array_1_0(rows)
            )
            for block in row_blocks(*rows.shape):
                file.write(rows[block].data)
            file.write(_checksum(rows))

    def _load(self, graph: Graph, like: np.ndarray) -> np.ndarray:
        with suppress(FileNotFoundError, ValueError, TokenError), self._path.open("rb") as file:
            rows = np.lib.format.open_memmap(self._path, "c")
            file.seek(rows.offset + rows.nbytes)
            shape = graph.topology.partition.size, like.shape[1]
            fits = (rows.shape, rows.dtype) == (shape, like.dtype)
            if fits and rows.flags.c_contiguous and file.read() in (b"", _checksum(rows)):
                return rows
        raise ValueError(
            f"the checkpoint's {self._path} is missing or damaged: give this worker "
            "the folder that it had, or delete the checkpoint"
        )


def _checksum(rows: np.ndarray) -> bytes:
    return zlib.crc32(np.ascontiguousarray(rows).data).to_bytes(4, "little")
