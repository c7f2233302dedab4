"""The files of some of a prepared graph's shards, mapped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from crgnn.features.kinds import Kind
from crgnn.features.table_encoder import TableEncoder
from crgnn.graph import EdgeRows, EdgeTimes, Split
from crgnn.graph.edge_rows import times_among
from crgnn.graph.stored_edges import Rows, StoredEdges
from crgnn.io.files import checksum_of
from crgnn.io.prepared.manifest import (
    LABELS,
    MANIFEST,
    NODE_TIMES,
    REMEDY,
    TIMES,
    Manifest,
    StoredTable,
    rows_name,
    shard_name,
    shards_of,
)
from crgnn.io.stored_json import reading
from crgnn.runtime.paging import Stacked
from crgnn.runtime.progress import counting
from crgnn.runtime.row_partition import RowPartition
from crgnn.runtime.run import Run
from crgnn.tables.table import Table
from crgnn.wording import counted, option


@dataclass(frozen=True, eq=False)
class Folder:
    """It opens only the shards that belong to this worker, and each file when it is asked for."""

    path: Path
    manifest: Manifest
    run: Run
    checked: set[tuple[str, int, int]] = field(default_factory=set)  # Their checksums were right.

    @cached_property
    def partition(self) -> RowPartition:
        bounds, count = self.manifest.bounds, self.run.workers.count
        if count >= len(bounds):
            raise ValueError(
                f"{self.path} has {counted(len(bounds) - 1, 'shard')} for {count} workers: "
                f"prepare it with {option('shards', count)}"
            )
        starts = (bounds[shards_of(rank, count, len(bounds) - 1).start] for rank in range(count))
        return RowPartition((*starts, bounds[-1]), self.run)

    @cached_property
    def shards(self) -> range:
        workers = self.partition.workers
        own = shards_of(workers.rank, workers.count, len(self.manifest.bounds) - 1)
        for name in map(shard_name, own):
            if not (self.path / name).is_dir():
                who = f"worker {workers.rank} of {workers.count}" if workers.count > 1 else "this"
                needs = " to ".join(dict.fromkeys(map(shard_name, (own[0], own[-1]))))
                raise FileNotFoundError(f"{self.path} lacks {name}, and {who} needs {needs}")
        return own

    def has(self, name: str) -> bool:
        return name in self.manifest.sizes

    @contextmanager
    def opening(self, name: str) -> Iterator[Path]:
        path = self.path / name
        try:
            if (size := (found := path.stat()).st_size) != (wanted := self.manifest.sizes[name]):
                raise ValueError(f"it has {size:,} bytes, not {wanted:,}")
            version = name, found.st_ino, found.st_mtime_ns
            if version not in self.checked and checksum_of(path) != self.manifest.checksums[name]:
                raise ValueError(f"its checksum is not that in {MANIFEST}")
            self.checked.add(version)
            yield path
        except FileNotFoundError:
            raise FileNotFoundError(f"there is no file {path}: copy it, or {REMEDY}") from None
        except (ValueError, KeyError, EOFError, pa.ArrowInvalid) as error:
            raise ValueError(
                f"{path} is damaged or of another graph ({error}): copy it again, or {REMEDY}"
            ) from None

    def edges(self) -> StoredEdges:
        def rows(shard: int) -> Rows:
            arrays = (self._array(shard, f"edges.{name}") for name in Rows._fields[1:])
            return Rows(self.manifest.bounds[shard], *arrays)

        shards = list(map(rows, counting("checking the edges", self.shards)))
        return StoredEdges(shards, self.partition)

    def ids(self) -> list[pa.ChunkedArray]:
        """For each type that these shards have nodes of."""
        found = []
        for at in range(len(self.manifest.types)):
            chunks = []
            for shard in self._shards_with(at):
                with self.opening(f"{shard_name(shard)}/ids-{at}.arrow") as path:
                    chunks += pa.ipc.open_file(pa.memory_map(str(path))).read_all()[0].chunks
            found += [pa.chunked_array(chunks)] if chunks else []
        return found

    def features(self, at: int) -> Stacked | None:
        """Of one type."""
        stored = self.manifest.types[at]
        if not stored.width:
            return None

        def of_shard(shard: int) -> Any:
            if stored.nonzeros is None:
                return self._array(shard, f"features-{at}.values")
            parts = (
                self._array(shard, f"features-{at}.{n}") for n in ("data", "indices", "indptr")
            )
            data, indices, indptr = parts
            if indptr[-1] < 2**31:  # Or SciPy would copy the indices to a wider type.
                indptr = indptr.astype(np.int32)
            return sp.csr_array((data, indices, indptr), (len(indptr) - 1, stored.width))

        none = np.empty((0, stored.width), np.float32)
        parts = list(map(of_shard, counting("checking the features", self._shards_with(at))))
        return Stacked(parts or [none if stored.nonzeros is None else sp.csr_array(none)])

    def rules_of(self, table: StoredTable) -> tuple[TableEncoder | None, dict[int, Kind]]:
        with reading(self.path / MANIFEST, REMEDY):
            encoder = TableEncoder.from_description(table.encoder) if table.encoder else None
            return encoder, {int(at): Kind[name] for at, name in table.kinds.items()}

    def cells(self, at: int) -> Table:
        """Of one type's node table."""
        names = [f"{shard_name(shard)}/cells-{at}.parquet" for shard in self._shards_with(at)]
        size = sum(self.manifest.sizes[name] for name in names)
        self.run.require_memory(f"the node table of {self.path}", 3 * size)
        return self._table(at, [(name, None) for name in names])

    def chunks_of_cells(self, at: int) -> Iterator[tuple[int, Callable[[], Table]]]:
        """The number of rows in each of its row groups, and a function that reads them."""
        for shard in self._shards_with(at):
            with self._parquet(name := f"{shard_name(shard)}/cells-{at}.parquet") as file:
                about = file.metadata
            for group in range(about.num_row_groups):
                yield about.row_group(group).num_rows, partial(self._table, at, [(name, group)])

    def _table(self, at: int, groups: list[tuple[str, Any]]) -> Table:
        stored, parts = self.manifest.types[at].table, []
        assert stored
        for name, group in groups:
            with self._parquet(name) as file:
                parts.append(file.read() if group is None else file.read_row_group(group))
        read_as = stored.header, stored.decimal, stored.day_first
        columns = pa.concat_tables(parts).columns
        return Table(stored.source, columns, *read_as, stored.formats, stored.index_levels)

    def labels(self) -> dict[str, Any]:
        """By the names of a graph's attributes."""
        if not self.has(LABELS):
            return {}
        with self.opening(LABELS) as path, np.load(path) as arrays:
            found = {n: a.astype(object) if a.dtype.kind == "U" else a for n, a in arrays.items()}
        if (pairs := found.get("sets")) is not None:
            shape = self.manifest.bounds[-1], len(found["classes"])
            found["label_sets"] = sp.csr_array((np.ones(len(pairs[0]), bool), tuple(pairs)), shape)
        return found | {
            "split": Split(*map(found.pop, Split._fields)) if "train" in found else None
        }

    def edge_rows(self) -> tuple[EdgeRows, ...]:
        found = []
        for at, own in enumerate(self.manifest.rows):
            with self.opening(rows_name(at)) as path:
                table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
            found.append(EdgeRows(own.key, table, own.has_dates, own.of_keys))
        return tuple(found)

    def node_times(self) -> np.ndarray | None:
        if not self.has(NODE_TIMES):
            return None
        with self.opening(NODE_TIMES) as path:
            return np.load(path, mmap_mode="r")

    def edge_times(self) -> EdgeTimes | None:
        if not self.has(TIMES):
            timed = [own for own in self.edge_rows() if own.is_timed]
            self.run.require_memory(f"reading the times of {self.path}", 40 * sum(map(len, timed)))
            return times_among(timed)
        with self._parquet(TIMES) as file:
            self.run.require_memory(f"reading {self.path / TIMES}", 40 * file.metadata.num_rows)
            *pairs, times = (column.to_numpy() for column in file.read().columns)
        return EdgeTimes(np.stack(pairs), times)

    @contextmanager
    def _parquet(self, name: str) -> Iterator[Any]:
        from pyarrow.parquet import ParquetFile

        with self.opening(name) as path, ParquetFile(path) as file:
            yield file

    def _shards_with(self, at: int) -> list[int]:
        return [own for own in self.shards if self.has(f"{shard_name(own)}/ids-{at}.arrow")]

    def _array(self, shard: int, name: str) -> Any:
        if not self.has(name := f"{shard_name(shard)}/{name}.npy"):
            return None
        with self.opening(name) as path:
            return np.asarray(np.load(path, mmap_mode="r"))
