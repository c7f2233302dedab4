"""The shards' ids, cells and features of one type of node."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from crgnn.graph.matrices import as_dense
from crgnn.io.prepared.layout import StoredType
from crgnn.preparing.contents import TypeContents
from crgnn.preparing.growing_array import GrowingArray
from crgnn.preparing.workspace import parquet_writer
from crgnn.runtime.progress import Progress

_ROWS_A_GROUP, _PIECES_A_GROUP = 1 << 16, 8

Shards = dict[Path, int]  # The folders that have nodes of the type, and how many.


def write_type(own: TypeContents, at: int, shards: Shards, piece_bytes: int) -> StoredType:
    for folder, pieces in _by_shard(own.ids, shards, "storing the ids"):
        schema = pa.schema({"id": (first := next(pieces)).type})
        with pa.ipc.new_file(str(folder / f"ids-{at}.arrow"), schema) as file:
            for ids in chain([first], pieces):
                file.write_batch(pa.record_batch([ids], schema))
    for folder, pieces in _by_shard(own.cells, shards, "storing the table"):
        schema = (first := next(pieces)).schema
        with parquet_writer(folder / f"cells-{at}.parquet", schema, "snappy") as file:
            for cells in _joined(chain([first], pieces), _PIECES_A_GROUP * piece_bytes):
                file.write_table(cells, _ROWS_A_GROUP)
    nonzeros = 0
    for folder, pieces in _by_shard(own.features, shards, "encoding the features"):
        if own.are_sparse:
            nonzeros += _write_sparse(folder, f"features-{at}", pieces)
            continue
        with GrowingArray(folder / f"features-{at}.values.npy") as values:
            for x in pieces:
                values.append(as_dense(x))
    for _ in own.features or ():  # It has its notes once it has ended.
        pass
    return StoredType(
        own.name, own.count, own.width, nonzeros if own.are_sparse else None, own.table
    )


def _write_sparse(folder: Path, name: str, pieces: Iterator[Any]) -> int:
    """Returns the number of entries."""
    with (
        GrowingArray(folder / f"{name}.data.npy") as data,
        GrowingArray(folder / f"{name}.indices.npy") as indices,
        GrowingArray(folder / f"{name}.indptr.npy") as indptr,
    ):
        indptr.append(np.zeros(1, np.int64))
        count = 0
        for x in map(sp.csr_array, pieces):
            data.append(x.data)
            indices.append(x.indices.astype(np.int32))
            indptr.append(count + x.indptr[1:].astype(np.int64))
            count += x.nnz
    return count


def _joined(tables: Iterator[pa.Table], size: int) -> Iterator[pa.Table]:
    """Parquet's writer keeps a kilobyte for each column of each row group, so they must be few."""
    held: list[pa.Table] = []
    for table in tables:
        held.append(table)
        if sum(own.nbytes for own in held) >= size:
            yield pa.concat_tables(held)
            held.clear()
    if held:
        yield pa.concat_tables(held)


def _by_shard(
    pieces: Iterator[Any] | None, shards: Shards, phase: str
) -> Iterator[tuple[Path, Iterator[Any]]]:
    """Each shard's rows of the pieces, which must be read to their end before the next shard's."""
    if pieces is None:
        return
    held, progress = list[Any](), Progress(phase, sum(shards.values()))

    def take(count: int) -> Iterator[Any]:
        while count:
            piece = held.pop() if held else next(pieces)
            rows = piece.shape[0] if sp.issparse(piece) else len(piece)
            held.extend([piece[count:]] if rows > count else [])
            yield piece[:count]
            progress.advance(min(rows, count))
            count -= min(rows, count)

    for folder, count in shards.items():
        yield folder, take(count)
