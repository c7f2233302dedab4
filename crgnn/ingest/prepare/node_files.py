"""The shards' ids, cells and features of one type of node."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from crgnn.features.columns import Column
from crgnn.features.node_table import with_matrix
from crgnn.features.table_encoder import TableEncoder
from crgnn.graph.matrices import as_dense
from crgnn.ingest.contents import NodeSet
from crgnn.ingest.prepare.disk_storage import as_arrow
from crgnn.ingest.prepare.growing_array import GrowingArray
from crgnn.ingest.prepare.workspace import Workspace, parquet_writer
from crgnn.io.prepared.manifest import StoredTable, StoredType
from crgnn.runtime.memory import require_memory
from crgnn.runtime.progress import Progress, lasting
from crgnn.tables.ids import as_text
from crgnn.tables.table import Table
from crgnn.wording import option

_ROWS_A_GROUP, _CHUNKS_A_GROUP, _SAMPLED_ROWS = 1 << 16, 8, 500
# Of the work on one column: for each row, and times the size of its cells.
_BYTES_A_ROW, _COPIES_OF_A_CELL = 32, 10


class NodeWriter:
    """It fits the table's encoder a column at a time, and applies it a chunk at a time."""

    def __init__(self, nodes: NodeSet, workspace: Workspace) -> None:
        self._nodes, self._workspace, self._notes = nodes, workspace, list[str]()
        table, matrix, self._encoder = nodes.table, nodes.matrix, None
        if table is not None and not nodes.encoded:
            with lasting("fitting the columns"):
                self._encoder = self._fit(table)
        self.width = (self._encoder.width if self._encoder else 0) + (
            matrix.columns if matrix else 0
        )
        self.is_sparse = bool(matrix and matrix.is_sparse)
        if self._encoder and table is not None:
            self.is_sparse |= sp.issparse(self._encoder.encode(table.sample(_SAMPLED_ROWS), {})[0])
        self._gaps = np.zeros(len(self._encoder.columns) if self._encoder else 0, np.int64)

    def write(self, name: str, at: int, shards: dict[Path, range]) -> StoredType:
        """`shards` are the folders that have nodes of the type, with their rows."""
        ids, table, nonzeros = _storable_ids(self._nodes.ids), self._nodes.table, 0
        progress = Progress("storing the nodes", len(ids))
        for folder, rows in shards.items():
            with pa.ipc.new_file(
                str(folder / f"ids-{at}.arrow"), pa.schema({"id": ids.type})
            ) as file:
                for start in rows[::_ROWS_A_GROUP]:  # The digest must not follow the chunks.
                    own = ids[start : min(start + _ROWS_A_GROUP, rows.stop)]
                    file.write_table(pa.table({"id": pa.concat_arrays(own.chunks)}))
            if table is not None:
                self._write_cells(
                    table.slice(rows.start, rows.stop), folder / f"cells-{at}.parquet"
                )
            if self.width:
                nonzeros += self._write_features(
                    self._features(rows, progress), folder / f"features-{at}"
                )
        stored = None if table is None else self._stored_table(table)
        return StoredType(name, len(ids), self.width, nonzeros if self.is_sparse else None, stored)

    def _fit(self, table: Table) -> TableEncoder | None:
        """On all the rows, if one column at a time leaves room for that."""
        sample = table.sample(_SAMPLED_ROWS)  # Its size, unlike the table's, is not the chunks'.
        sizes = (sample.columns[at].combine_chunks().nbytes for at in self._nodes.kinds)
        widest = max(sizes, default=0) / len(sample)
        a_row = _BYTES_A_ROW + _COPIES_OF_A_CELL * widest
        most = int(self._workspace.room_to_fit / a_row)
        advice = f"a smaller {option('memory')} fits them on fewer rows"
        require_memory("fitting the columns", min(most, len(table)) * a_row, advice)
        if most < len(table):
            self._notes.append(
                f"fitted the columns on {most:,} rows; a larger {option('memory')} takes more"
            )

        class Unkept(dict[int, Column]):
            def __missing__(self, at: int) -> Column:
                return Column(table.only(at).sample(most), 0)

        return TableEncoder.fit(Unkept(), self._nodes.kinds, self._notes)

    def _features(self, rows: range, progress: Progress) -> Iterator[Any]:
        table, matrix = self._nodes.table, self._nodes.matrix
        row_bytes = 8 * matrix.columns if matrix and not matrix.is_sparse else 8
        if self._encoder and table is not None:
            row_bytes += sum(cells.nbytes for cells in table.columns) // len(table)
        for start in rows[:: (step := max(self._workspace.chunk_bytes // row_bytes, 1))]:
            stop = min(start + step, rows.stop)
            x = matrix.take(start, stop) if matrix else None
            if self._encoder and table is not None:
                encoded, gaps = self._encoder.encode(
                    replace(table.slice(start, stop), storage=None), {}
                )
                x, self._gaps = with_matrix(encoded, x), self._gaps + gaps
            yield x
            progress.advance(stop - start)

    def _write_features(self, chunks: Iterator[Any], stem: Path) -> int:
        """Returns the number of entries, if they are sparse."""
        names, count = ("data", "indices", "indptr") if self.is_sparse else ("values",), 0
        with ExitStack() as stack:
            files = [
                stack.enter_context(GrowingArray(Path(f"{stem}.{name}.npy"))) for name in names
            ]
            if not self.is_sparse:
                for x in chunks:
                    files[0].append(as_dense(x))
                return 0
            files[2].append(np.zeros(1, np.int64))
            for x in map(sp.csr_array, chunks):
                parts = x.data, x.indices.astype(np.int32), count + x.indptr[1:].astype(np.int64)
                for file, values in zip(files, parts, strict=True):
                    file.append(values)
                count += x.nnz
        return count

    def _write_cells(self, table: Table, path: Path) -> None:
        """Parquet's writer keeps a kilobyte for each column of each row group, so they are long."""
        unread = pa.chunked_array([pa.nulls(len(table), pa.binary())])  # Records and bytes.
        columns = [unread if table.is_opaque(at) else own for at, own in enumerate(table.columns)]
        cells = as_arrow(replace(table, columns=columns))
        most = _CHUNKS_A_GROUP * self._workspace.chunk_bytes * len(cells) // max(cells.nbytes, 1)
        with parquet_writer(path, cells.schema, "snappy") as file:
            file.write_table(cells, min(max(most, 1), _ROWS_A_GROUP))

    def _stored_table(self, table: Table) -> StoredTable:
        encoder, notes = self._encoder, self._notes
        notes = notes + (encoder.notes_on(self._gaps.tolist()) if encoder else [])
        if given := self._nodes.encoded:
            encoder, notes = given.encoded.encoder, given.notes
        return StoredTable(
            source=table.source,
            header=table.header,
            decimal=table.decimal,
            day_first=table.day_first,
            formats=dict(table.formats),
            index_levels=table.index_levels,
            kinds={str(at): kind.name for at, kind in self._nodes.kinds.items()},
            encoder=encoder.describe() if encoder else None,
            notes=notes,
        )


def _storable_ids(ids: Any) -> pa.ChunkedArray:
    """Integers, or text."""
    if not isinstance(ids, np.ndarray):
        return ids
    ids = (
        np.array(ids.tolist()) if ids.dtype == object and all(type(i) is int for i in ids) else ids
    )
    if ids.dtype.kind not in "iu" and len((ids := as_text(ids)).unique()) < len(ids):
        raise ValueError("two nodes have ids that read alike as text, which is how they are stored")
    return pa.chunked_array([ids])
