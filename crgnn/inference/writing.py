"""A graph's vectors in a file, or in a part for each worker that has only its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np

from crgnn.graph import Graph
from crgnn.inference.vectors import Vectors
from crgnn.io import outputs, part_files
from crgnn.io.files import checksum_of
from crgnn.io.prepared.opening import ids_to_write
from crgnn.runtime.workers import Workers, in_contact


def write_vectors(path: Path, z: Vectors, graph: Graph, node_type: str | None = None) -> int:
    """Returns the number of rows. If the vectors are spread, every worker must call it."""
    partition, types = z.partition, graph.node_types.take(z.partition.own)
    origins = [own and asdict(own) for own in z.origins]
    with in_contact():
        ids = ids_to_write(graph, partition.run)
        rows: outputs.Rows = z
        if node_type is not None:
            chosen = partition.among(graph.nodes_of_type(node_type))[1]
            rows, ids, types = outputs.SomeRows(z, chosen), ids.take(chosen), types.take(chosen)
        if not partition.is_spread:
            outputs.write_embeddings(path, ids, rows, types, origins)
            return len(ids)
        workers = partition.workers
        workers.each(lambda: part_files.clear(path))
        part = path / part_files.part_name(workers.rank, workers.count)
        with _in_step(rows, workers) as paced:
            outputs.write_embeddings(part, ids, paced, types, origins)
        checksums = workers.of_each(checksum_of(part))
        workers.each(lambda: part_files.mark_complete(path, checksums))
        return sum(workers.of_each(len(ids)))


class _Paced:
    def __init__(self, rows: outputs.Rows, workers: Workers) -> None:
        self._rows, self._workers, self.shape = rows, workers, rows.shape

    def __getitem__(self, rows: slice, /) -> np.ndarray:
        self._workers.any(True)
        return self._rows[rows]


@contextmanager
def _in_step(rows: outputs.Rows, workers: Workers) -> Iterator[outputs.Rows]:
    """The workers meet at every block, or one with a slow disk would be taken for lost."""
    yield _Paced(rows, workers)
    while workers.any(False):
        pass
