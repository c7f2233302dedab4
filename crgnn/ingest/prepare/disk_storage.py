"""Tables in mapped working files, and their ids numbered by DuckDB.

A table then takes no memory of its own: the system reads its pages when they are used, and drops
them when it needs the room. Inference and the builder treat it like any other.
"""

import mmap
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import IO
from weakref import WeakSet

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from crgnn.ingest.prepare.workspace import Database, Workspace, rows_of
from crgnn.runtime.disks import reserve
from crgnn.tables.ids import common_type
from crgnn.tables.table import TEXT, Table, stacked

# At the step that needs most: the sort of an edge's two entries, beside its numbered endpoints.
BYTES_AN_EDGE = 44
_BYTES_AN_ID = 32


class DiskStorage:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self.chunk_bytes = workspace, workspace.chunk_bytes
        self.budget = workspace.room
        self._mappings = WeakSet[mmap.mmap]()

    def expect(self, chunk: Table, chunks: float, has_nodes: bool) -> None:
        size, rows = chunks * sum(cells.nbytes for cells in chunk.columns), chunks * len(chunk)
        if has_nodes:  # The working file, the stored cells, and a feature for each column.
            self._workspace.require_room_for_nodes(int(rows))
            self._workspace.require_disk(2 * size + 4 * rows * len(chunk.columns))
        else:  # The working file goes before the sort, but its ids are copied for DuckDB.
            self._workspace.require_disk(max(2 * size + 8 * rows, BYTES_AN_EDGE * rows))

    def hold(self, chunks: Iterable[Table]) -> list[Table]:
        """The file has no name, so it goes with the last of its columns."""
        forms, starts = [], []
        with tempfile.TemporaryFile(dir=self._workspace.folder) as file:
            for chunk in chunks:
                forms.append(replace(chunk, columns=[], storage=self))
                starts.append(file.tell())
                cells = as_arrow(chunk)
                with pa.ipc.new_stream(file, cells.schema) as stream:
                    stream.write_table(cells.combine_chunks())
            data = pa.py_buffer(self._mapped(file) if forms else b"")
        read = (pa.ipc.open_stream(data[start:]).read_all() for start in starts)
        return [replace(form, columns=own.columns) for form, own in zip(forms, read, strict=True)]

    def release(self) -> None:
        """Unmaps the pages that were read, which would count as this process's memory."""
        for mapping in [*self._mappings]:
            mapping.madvise(mmap.MADV_DONTNEED)

    def number(
        self, columns: list[pa.ChunkedArray], known: pa.ChunkedArray, ordered: bool
    ) -> tuple[list[np.ndarray], pa.ChunkedArray]:
        """If every cell is a known id as that is spelled, one join shows it."""
        kind, starts = common_type([known, *columns]), np.cumsum([0, *map(len, columns)])
        with tempfile.TemporaryFile(dir=self._workspace.folder) as file:
            reserve(file, 4 * max(int(starts[-1]), 1))
            numbers = np.frombuffer(self._mapped(file), np.int32)[: starts[-1]]
        paths = [self._staged(own, kind) for own in (known, *columns)]
        ids = f"(SELECT id, file_row_number AS node FROM {rows_of(paths[0])})"
        values = "id, {} + file_row_number AS cell, file_row_number * {} + {} AS place"
        cells = " UNION ALL ".join(
            f"SELECT {values.format(starts[at], len(columns), at)} FROM {rows_of(path)}"
            for at, path in enumerate(paths[1:])
        )
        added = pa.chunked_array([], kind)
        with self._workspace.database() as database:
            if (_look_up(database, cells, ids, numbers) if len(known) else 0) < len(numbers):
                paths += self._others(database, cells, ids, kind, len(known), ordered)
                _look_up(database, cells, rows_of(paths[-1]), numbers)
                added = self._held(paths[-2]) or added
        for path in paths:
            path.unlink()
        return np.split(numbers, starts[1:])[:-1], added

    def _others(
        self, database: Database, cells: str, ids: str, kind: pa.DataType, first: int, ordered: bool
    ) -> list[Path]:
        """Files with the cells' other spellings, the new ids in order, and each spelling's node."""
        key, phase = "nfc_normalize(id)" if kind == TEXT else "id", "finding the nodes"
        unknown = f"({cells}) ANTI JOIN {ids} USING (id)"
        query = f"SELECT id, {key} AS key, min(place) AS place FROM {unknown}"
        spellings = rows_of(met := database.write(phase, f"{query} GROUP BY id"))
        known = f"SELECT {key} AS key, node FROM {ids}"
        new = (
            f"SELECT arg_min(id, place) AS id, key FROM {spellings} ANTI JOIN ({known}) USING (key)"
        )
        whole = "regexp_full_match(id, '[0-9]+')" if kind == TEXT else "id >= 0"
        ((by_value,),) = database.run(phase, f"SELECT bool_and({whole}) FROM ({new} GROUP BY key)")
        order = "id::VARCHAR" if not by_value else "strlen(id), id" if kind == TEXT else "id"
        added = database.write(phase, f"FROM ({new} GROUP BY key)" + f" ORDER BY {order}" * ordered)
        nodes = f"{known} UNION ALL SELECT key, {first} + file_row_number FROM {rows_of(added)}"
        query = f"SELECT id, node FROM {spellings} JOIN ({nodes}) USING (key)"
        return [met, added, database.write(phase, query)]

    def _staged(self, cells: pa.ChunkedArray, kind: pa.DataType) -> Path:
        chunks = Table("", [cells], storage=self).chunks()
        tables = (pa.table([own.columns[0].cast(kind)], ["id"]) for _, own in chunks)
        return self._workspace.staged("ids", tables)

    def _held(self, path: Path) -> pa.ChunkedArray | None:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            batches = file.iter_batches(max(self.chunk_bytes // _BYTES_AN_ID, 1), columns=["id"])
            columns = (pa.chunked_array([own[0].cast(common_type([own[0]]))]) for own in batches)
            held = self.hold(Table("", [own]) for own in columns)
        return stacked(held).columns[0] if held else None

    def _mapped(self, file: IO[bytes]) -> mmap.mmap:
        file.flush()
        self._mappings.add(mapping := mmap.mmap(file.fileno(), 0))
        return mapping


def _look_up(database: Database, cells: str, ids: str, numbers: np.ndarray) -> int:
    """Fills in the numbers of the cells that are among the ids, and counts them."""
    query, count = f"SELECT cell, node::INTEGER FROM ({cells}) JOIN {ids} USING (id)", 0
    for places, nodes in (own.columns for own in database.batches("numbering the nodes", query)):
        numbers[places.to_numpy()] = nodes.to_numpy()
        count += len(places)
    return count


def as_arrow(table: Table) -> pa.Table:
    """Its columns are named by their places, since a header may repeat a name."""
    return pa.table(table.columns, list(map(str, range(len(table.columns)))))
