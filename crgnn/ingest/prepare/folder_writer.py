"""A prepared graph's files and its manifest, from its contents."""

import hashlib
import json
import os
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from crgnn.features.node_table import NodeTable
from crgnn.graph import EdgeRows, Graph
from crgnn.graph.relations import EdgeChunk
from crgnn.ingest.contents import Contents, NodeSet
from crgnn.ingest.feature_matrix import FeatureMatrix
from crgnn.ingest.labels import Labels
from crgnn.ingest.prepare.edge_files import write_edges
from crgnn.ingest.prepare.node_files import NodeWriter
from crgnn.ingest.prepare.workspace import Workspace
from crgnn.io.files import checksum_of
from crgnn.io.prepared.manifest import (
    LABELS,
    NODE_TIMES,
    Manifest,
    StoredRows,
    StoredSets,
    rows_name,
    shard_name,
)
from crgnn.runtime.progress import counting

_ROWS_A_BATCH = 1 << 16


def write_files(contents: Contents, folder: Path, shards: int, workspace: Workspace) -> Manifest:
    """All but the manifest."""
    if not (nodes := sum(own.count for own in contents.types.values())):
        raise ValueError("the graph has no nodes")
    workspace.require_room_for_nodes(nodes)
    writers = {}
    for name, own in contents.types.items():
        with own.naming():
            writers[name] = NodeWriter(own, workspace)
    sizes = (own.width * contents.types[n].count for n, own in writers.items() if not own.is_sparse)
    workspace.require_disk(4 * sum(sizes))
    workspace.require_disk(sum(own.table.nbytes for own in contents.rows))
    stored_rows = [_write_rows(own, folder / rows_name(at)) for at, own in enumerate(contents.rows)]
    contents.rows = ()  # Their working files make room for the sort.
    if contents.node_times is not None:
        np.save(folder / NODE_TIMES, contents.node_times)
    edges = write_edges(contents, nodes, folder, shards, workspace)
    types, first = [], 0
    for at, (name, own) in enumerate(contents.types.items()):
        cuts = (np.clip(edges.bounds, first, first + own.count) - first).tolist()
        rows = {
            folder / shard_name(n): range(a, b) for n, (a, b) in enumerate(pairwise(cuts)) if a < b
        }
        with own.naming():
            types.append(writers[name].write(name, at, rows))
        first += own.count
    _write_labels(contents, folder / LABELS)
    manifest = Manifest(
        digest="",
        bounds=edges.bounds,
        directed=contents.directed,
        weighted=edges.weighted,
        entries=edges.entries,
        isolated=edges.isolated,
        types=types,
        sides=StoredSets.of(contents.bipartite_sets) if contents.bipartite_sets else None,
        relations=list(map(list, contents.relations)),
        relation_sizes=edges.relation_sizes.tolist(),
        label_column=contents.labels.column if contents.labels else None,
        notes=contents.notes,
        notes_on_edges=edges.notes,
        sizes={},
        checksums={},
        schema=contents.schema,
        rows=stored_rows,
    )
    return _sealed(manifest, folder)


def contents_of(graph: Graph) -> Contents:
    """Of one that is built already."""
    data, types = graph.node_data, dict[str, NodeSet]()
    if data.types.several and (np.diff(data.types.numbers) < 0).any():
        raise ValueError("the nodes of each type must follow each other, as crgnn.load has them")
    ids = np.split(graph.ids, np.cumsum(data.types.counts, dtype=int))
    for (name, own), own_ids in zip(data.by_type.items(), ids, strict=False):
        nodes = types[name] = NodeSet(own_ids)
        nodes.matrix = (
            None if own.features is None else FeatureMatrix(own.features, is_checked=True)
        )
        if isinstance(own, NodeTable):
            nodes.table, nodes.kinds, nodes.encoded = own.cells, own.kinds, own
    relations, incoming = () if graph.bipartite_sets else graph.relations, graph.topology.incoming
    matrices = [own.edges for own in relations]
    matrices = matrices or [
        incoming.T.tocoo() if graph.directed else sp.triu(incoming, format="coo")
    ]
    weighted = any((edges.data != 1).any() for edges in matrices)

    def chunk(at: int, edges: sp.coo_array) -> EdgeChunk:
        numbers = np.full(edges.nnz, at, np.int32) if relations else None
        pair = edges.row.astype(np.int32), edges.col.astype(np.int32)
        return EdgeChunk(*pair, edges.data if weighted else None, numbers)

    labels: Any = graph.labels, graph.classes, graph.label_column, graph.label_sets
    return Contents(
        types,
        edges=(chunk(*own) for own in enumerate(matrices)),
        directed=bool(graph.directed),
        repeated="max",
        relations=[own.key for own in relations],
        rows=graph.edge_rows if any(own.has_values for own in graph.edge_rows) else (),
        node_times=graph.node_times,
        labels=None if graph.labels is None else Labels(*labels),
        split=graph.split,
        bipartite_sets=graph.bipartite_sets,
        notes=[*graph.notes, *graph.notes_on_edges],
        schema=graph.schema,
    )


def _write_rows(rows: EdgeRows, path: Path) -> StoredRows:
    with pa.ipc.new_file(str(path), rows.table.schema) as file:
        for chunk in rows.chunks(_ROWS_A_BATCH):  # The digest must not follow the tables' chunks.
            file.write_table(chunk.table.take(np.arange(len(chunk))).combine_chunks())
    return StoredRows(rows.key, rows.has_dates, rows.of_keys)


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
