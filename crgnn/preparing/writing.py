"""A prepared graph's files and its manifest, from its contents."""

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from crgnn.graph.merging import describe_merging
from crgnn.io.files import checksum_of
from crgnn.io.prepared.layout import LABELS, TIMES, Manifest, StoredSides, shard_name
from crgnn.preparing import disk
from crgnn.preparing.contents import Contents
from crgnn.preparing.edge_files import write_edges
from crgnn.preparing.node_files import write_type
from crgnn.preparing.workspace import Workspace, require_room_for_nodes
from crgnn.runtime.progress import counting


def write_files(contents: Contents, folder: Path, shards: int, workspace: Workspace) -> Manifest:
    """All but the manifest."""
    edges, nodes = contents.edges, sum(own.count for own in contents.types)
    require_room_for_nodes(nodes)
    workspace.require_disk(disk.for_contents(contents))
    bounds, merged, isolated = write_edges(edges, nodes, folder, shards, workspace)
    said = describe_merging(*merged.dropped, weighted=edges.has("weights"), directed=edges.directed)
    for path in edges.paths:
        path.unlink()
    types, first = [], 0
    for at, own in enumerate(contents.types):
        counts = np.diff(np.clip(bounds, first, first := first + own.count)).tolist()
        places = {folder / shard_name(shard): n for shard, n in enumerate(counts) if n}
        types.append(write_type(own, at, places, workspace.piece_bytes))
    _write_labels(contents, folder / LABELS)
    if contents.times:
        contents.times.rename(folder / TIMES)
    manifest = Manifest(
        digest="",
        bounds=bounds,
        directed=bool(edges.directed),
        weighted=merged.weighted,
        entries=merged.entries,
        isolated=isolated,
        types=types,
        sides=StoredSides.of(contents.sides) if contents.sides else None,
        relations=list(map(list, edges.relations)),
        relation_sizes=merged.relation_sizes.tolist(),
        label_column=contents.labels.column if contents.labels else None,
        notes=contents.notes,
        notes_on_edges=contents.notes_on_edges + said,
        sizes={},
        checksums={},
        schema=contents.schema,
    )
    return _sealed(manifest, folder)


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
