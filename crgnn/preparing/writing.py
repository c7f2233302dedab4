"""A prepared graph's files, from its contents."""

import hashlib
import json
import os
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from crgnn.graph.adjacency import describe_merging
from crgnn.graph.matrices import as_dense
from crgnn.io.files import checksum_of
from crgnn.io.prepared.layout import LABELS, TIMES, Manifest, StoredSides, StoredType, shard_name
from crgnn.preparing import disk
from crgnn.preparing.contents import Contents, TypeContents
from crgnn.preparing.edges import Merged
from crgnn.preparing.workspace import Workspace, parquet_writer
from crgnn.runtime.memory import require_memory
from crgnn.runtime.progress import Progress, counting
from crgnn.wording import option

_BYTES_A_NODE, _ROWS_A_GROUP, _PIECES_A_GROUP = 24, 1 << 16, 8


def write_files(contents: Contents, folder: Path, shards: int, workspace: Workspace) -> Manifest:
    """All but the manifest."""
    edges, nodes = contents.edges, sum(own.count for own in contents.types)
    require_memory(f"preparing {nodes:,} nodes", _BYTES_A_NODE * nodes, f"raise {option('memory')}")
    workspace.require_disk(disk.for_contents(contents))
    merged, indptr, columns = _sort(contents, nodes, workspace)
    bounds = _bounds(indptr, shards)
    folders = [folder / shard_name(at) for at in range(len(bounds) - 1)]
    for shard, (first, last) in zip(
        counting("cutting the shards", folders), pairwise(bounds), strict=True
    ):
        shard.mkdir(parents=True)
        with _Array(shard / "edges.indptr.npy") as array:
            array.append(indptr[first : last + 1] - indptr[first])
        for name, whole in columns.items():
            whole.copy_rows(indptr[first], indptr[last], shard / f"edges.{name}.npy", workspace)
    for whole in columns.values():
        whole.path.unlink()
    types, first = [], 0
    for at, own in enumerate(contents.types):
        counts = np.diff(np.clip(bounds, first, first := first + own.count)).tolist()
        types.append(
            _write_type(
                own, at, [(f, n) for f, n in zip(folders, counts, strict=True) if n], workspace
            )
        )
    _write_labels(contents, folder / LABELS)
    if contents.times:
        contents.times.rename(folder / TIMES)
    said = describe_merging(*merged.dropped, weighted=edges.has("weights"), directed=edges.directed)
    for path in edges.paths:
        path.unlink()
    manifest = Manifest(
        digest="",
        bounds=bounds,
        directed=bool(edges.directed),
        weighted=merged.weighted,
        entries=merged.entries,
        isolated=int((np.diff(indptr) == 0).sum()),
        types=types,
        sides=StoredSides.of(contents.sides) if contents.sides else None,
        relations=list(map(list, edges.relations)),
        relation_sizes=merged.relation_sizes.tolist(),
        label_column=contents.labels.column if contents.labels else None,
        notes=contents.notes,
        notes_on_edges=contents.notes_on_edges + said,
        sizes={},
        checksums={},
    )
    return _sealed(manifest, folder)


class _Array:
    """A .npy file that grows by rows."""

    def __init__(self, path: Path) -> None:
        self.path, self._rows, self._like = path, 0, np.empty(0)

    def __enter__(self) -> Self:
        self._file = self.path.open("wb")
        return self

    def append(self, values: np.ndarray) -> None:
        if not self._file.tell():
            self._like = values[:0].copy()
            self._write_header()
            self._start = self._file.tell()
        self._file.write(np.ascontiguousarray(values, self._like.dtype).reshape(-1).data)
        self._rows += len(values)

    def __exit__(self, error: type | None, *_: object) -> None:
        with self._file:
            if error is None:
                self._file.seek(0)
                self._write_header()  # NumPy leaves room there for a longer first axis.

    def _write_header(self) -> None:
        header = np.lib.format.header_data_from_array_1_0(self._like)
        header |= {"shape": (self._rows, *self._like.shape[1:]), "fortran_order": False}
        np.lib.format.write_array_header_1_0(self._file, header)

    def copy_rows(self, first: int, last: int, path: Path, workspace: Workspace) -> None:
        """Of a list, once it is closed."""
        kind = self._like.dtype
        step = max(workspace.piece_bytes // kind.itemsize, 1)
        with _Array(path) as part, self.path.open("rb") as file:
            part.append(self._like)
            file.seek(self._start + int(first) * kind.itemsize)
            for start in range(first, last, step):
                part.append(np.fromfile(file, kind, min(step, last - start)))


def _sort(
    contents: Contents, nodes: int, workspace: Workspace
) -> tuple[Merged, np.ndarray, dict[str, _Array]]:
    """With the whole matrix: its indptr, and a working file for each of its other arrays."""
    edges, indptr = contents.edges, np.zeros(nodes + 1, np.int64)
    kinds: dict[str, Any] = {"indices": np.int32}
    kinds |= {"weights": np.float32} if edges.has("weights") else {}
    kinds |= {"kinds": np.min_scalar_type(2 * len(edges.relations))} if edges.has_kinds else {}
    with workspace.database() as database, ExitStack() as files:
        columns = {name: files.enter_context(_Array(workspace.new_file(name))) for name in kinds}
        for name, array in columns.items():
            array.append(np.empty(0, kinds[name]))
        merged, weighted = (
            Merged(edges, database.batches("sorting the edges", edges.sorting())),
            False,
        )
        for rows, *values in merged:
            if len(rows):
                indptr[rows[0] + 1 : rows[-1] + 2] += np.bincount(rows - rows[0])
                weighted |= values[1] is not None and bool((values[1] != 1).any())
            for array, own in zip(
                columns.values(), (v for v in values if v is not None), strict=True
            ):
                array.append(own)
    if "weights" in columns and not weighted:
        columns.pop("weights").path.unlink()
    return merged, np.cumsum(indptr, out=indptr), columns


def _bounds(indptr: np.ndarray, shards: int) -> list[int]:
    """Edges take the time and nodes the memory, so a shard's shares of both add up alike."""
    nodes, entries = len(indptr) - 1, max(int(indptr[-1]), 1)
    shards, bounds = min(shards, nodes), [0]

    def cost_before(node: int) -> float:
        return float(node / nodes + indptr[node] / entries)

    for at in range(1, shards):
        wanted, last = cost_before(nodes) * at / shards, nodes - (shards - at)
        bounds.append(bisect_left(range(nodes), wanted, bounds[-1] + 1, last, key=cost_before))
    return [*bounds, nodes]


def _write_type(
    own: TypeContents, at: int, shards: list[tuple[Path, int]], workspace: Workspace
) -> StoredType:
    counts, width, nonzeros = [count for _, count in shards], 0, 0
    for (folder, _), pieces in zip(shards, _cut(own.ids, counts), strict=False):
        first = next(pieces)
        with pa.ipc.new_file(
            str(folder / f"ids-{at}.arrow"), pa.schema({"id": first.type})
        ) as file:
            for ids in chain([first], pieces):
                file.write_batch(pa.record_batch([ids], ["id"]))
    for (folder, _), pieces in zip(
        counting("storing the table", shards), _cut(own.cells, counts), strict=False
    ):
        first = next(pieces)
        with parquet_writer(folder / f"cells-{at}.parquet", first.schema, "snappy") as file:
            for cells in _joined(chain([first], pieces), _PIECES_A_GROUP * workspace.piece_bytes):
                file.write_table(cells, _ROWS_A_GROUP)
    progress, names = Progress("encoding the features", own.count), ("data", "indices", "indptr")
    for (folder, _), pieces in zip(shards, _cut(own.features, counts), strict=False):
        with ExitStack() as files:
            paths = (
                folder / f"features-{at}.{name}.npy"
                for name in (names if own.are_sparse else ["values"])
            )
            arrays, start = [files.enter_context(_Array(path)) for path in paths], nonzeros
            if own.are_sparse:
                arrays[2].append(np.zeros(1, np.int64))
            for x in pieces:
                if own.are_sparse:
                    x = sp.csr_array(x)
                    parts = (
                        x.data,
                        x.indices.astype(np.int32),
                        nonzeros - start + x.indptr[1:].astype(np.int64),
                    )
                    nonzeros += x.nnz
                for array, values in zip(
                    arrays, parts if own.are_sparse else [as_dense(x)], strict=True
                ):
                    array.append(values)
                width = x.shape[1]
                progress.advance(x.shape[0])
    for _ in own.features or ():  # It has its notes once it has ended.
        pass
    return StoredType(own.name, own.count, width, nonzeros if own.are_sparse else None, own.table)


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


def _cut(pieces: Any, counts: list[int]) -> Iterator[Iterator[Any]]:
    """The pieces of so many rows, again and again. None has no pieces."""
    held: list[Any] = []

    def take(count: int) -> Iterator[Any]:
        while count:
            piece = held.pop() if held else next(pieces)
            rows = piece.shape[0] if sp.issparse(piece) else len(piece)
            held.extend([piece[count:]] if rows > count else [])
            yield piece[:count]
            count -= min(rows, count)

    return map(take, counts if pieces is not None else [])


def _write_labels(contents: Contents, path: Path) -> None:
    arrays: dict[str, Any] = contents.split._asdict() if contents.split else {}
    if labels := contents.labels:
        arrays |= {"labels": labels.numbers, "classes": labels.classes}
        arrays |= {} if labels.sets is None else {"sets": np.stack(labels.sets.nonzero())}
    if arrays := {name: values for name, values in arrays.items() if values is not None}:
        plain: Any = {n: _without_objects(values) for n, values in arrays.items()}
        np.savez_compressed(path, **plain)


def _without_objects(values: np.ndarray) -> np.ndarray:
    """They would be pickled."""
    found = np.array(values.tolist()) if values.dtype == object else values
    return found.astype(str) if found.dtype == object else found


def _sealed(manifest: Manifest, folder: Path) -> Manifest:
    """With its digest and its files' checksums, once those are safe on the disk."""
    sizes, checksums = {}, {}
    for path in counting("checking the files", sorted(filter(Path.is_file, folder.rglob("*")))):
        name = path.relative_to(folder).as_posix()
        sizes[name], checksums[name] = path.stat().st_size, checksum_of(path)
        with path.open("rb") as file:
            os.fsync(file.fileno())
    # Training reads no other file, and Parquet's bytes follow the version of Arrow.
    read = {name: own for name, own in checksums.items() if name.endswith((".npy", ".arrow"))}
    types = [(own.name, own.count) for own in manifest.types]
    digest = hashlib.sha256(
        json.dumps([manifest.directed, manifest.relations, types, read]).encode()
    )
    return replace(manifest, digest=digest.hexdigest(), sizes=sizes, checksums=checksums)
