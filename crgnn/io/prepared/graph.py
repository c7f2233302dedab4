"""A prepared folder as a graph: whole when something reads it, or as a worker's part on disk."""

# Properties take the place of attributes here.
# mypy: disable-error-code="override"

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import scipy.sparse as sp
import torch

from crgnn.graph import EdgeTimes, Graph, NodeTypes, Relation, Split, Topology, changed
from crgnn.graph.stored_edges import Entries, StoredEdges
from crgnn.graph.stored_topology import StoredTopology
from crgnn.io.prepared.folder import Folder
from crgnn.io.prepared.layout import LABELS, TIMES, Manifest
from crgnn.io.prepared.nodes import node_data_in
from crgnn.runtime.blocks import sampled_rows
from crgnn.runtime.memory import require_memory
from crgnn.runtime.workers import Workers
from crgnn.tables.table import TEXT

_SAMPLED_ENTRIES = 1 << 17


class _Unread(Topology):
    """Its sizes are known without reading the edges."""

    def __init__(self, folder: Folder) -> None:
        self.folder, self.device = folder, torch.device("cpu")
        self.directed, self.weighted = folder.manifest.directed, folder.manifest.weighted
        self._read: list[sp.csr_array] = []  # Copies share it.

    @property
    def num_nodes(self) -> int:
        return self.folder.manifest.bounds[-1]

    @property
    def entries(self) -> int:
        return self.folder.manifest.entries

    @property
    def isolated(self) -> int:
        return self.folder.manifest.isolated

    @property
    def incoming(self) -> sp.csr_array:
        if not self._read:
            advice = "only the default preset with the model ml reads them from the disk"
            require_memory(f"loading the edges of {self.folder.path}", 12 * self.entries, advice)
            self._read.append(
                StoredTopology(self.folder.edges(), self.directed).incoming.to_scipy()
            )
        return self._read[0]


class PreparedGraph(Graph):
    """Every part is read when it is first used, so that a worker needs no shard but its own."""

    def __init__(self, path: Path) -> None:
        manifest = Manifest.read(path)
        self._folder = Folder(path.absolute(), manifest, Workers(torch.device("cpu")))
        self.topology, self.label_column = _Unread(self._folder), manifest.label_column
        self.node_types = NodeTypes.in_turn({own.name: own.count for own in manifest.types})
        self.node_data = self._own_data = node_data_in(self._folder, self.node_types, True)
        self.notes, self.notes_on_edges = manifest.notes, manifest.notes_on_edges
        self.schema = manifest.schema

    @property
    def is_as_stored(self) -> bool:
        """Not so for a graph that was made from it, with other edges, ids or features."""
        topology = self.topology
        is_own = isinstance(topology, _Unread) and not topology.is_edited
        has_own_ids = vars(self).get("ids") is vars(self).get("_own_ids")
        return is_own and has_own_ids and self.node_data is self._own_data

    @property
    def has_relations(self) -> bool:
        """Of its entries on disk, which those of two implied sides have not."""
        return bool(self._folder.manifest.relations)

    @property
    def digest(self) -> str:
        return self._folder.manifest.digest

    @cached_property
    def bipartite_sets(self) -> NodeTypes | None:
        manifest = self._folder.manifest
        return manifest.sides.of_nodes(manifest.bounds[-1]) if manifest.sides else None

    @cached_property
    def ids(self) -> np.ndarray:
        return self._own_ids

    @cached_property
    def _own_ids(self) -> np.ndarray:
        parts = [own.to_numpy() for own in self._folder.ids()]
        return np.concatenate(parts, dtype=object if len({p.dtype for p in parts}) > 1 else None)

    @cached_property
    def relations(self) -> tuple[Relation, ...]:
        manifest = self._folder.manifest
        if self.bipartite_sets:
            return (Relation.between_sides(self.bipartite_sets, self.topology.undirected),)
        if not manifest.relations:
            return ()
        require_memory(
            f"loading the relations of {self._folder.path}", 64 * sum(manifest.relation_sizes)
        )
        blocks = (block.entries() for block in self._folder.edges().blocks)
        inward = ([values[own.kinds % 2 == 0] for values in own] for own in blocks)
        return _relations_of(Entries(*map(np.concatenate, zip(*inward, strict=True))), manifest)

    def _relation_sizes(self) -> list[tuple[tuple[str, ...], int]]:
        if "relations" in vars(self):
            return super()._relation_sizes()
        manifest = self._folder.manifest
        return list(zip(map(tuple, manifest.relations), manifest.relation_sizes, strict=True))

    @cached_property
    def edge_times(self) -> EdgeTimes | None:
        if not self._folder.has(TIMES):
            return None
        with self._folder.opening(TIMES) as path, pyarrow.parquet.ParquetFile(path) as file:
            require_memory(f"reading {path}", 40 * file.metadata.num_rows)
            *pairs, times = (column.to_numpy() for column in file.read().columns)
        return EdgeTimes(np.stack(pairs), times)

    @cached_property
    def _labels(self) -> dict[str, np.ndarray]:
        if not self._folder.has(LABELS):
            return {}
        with self._folder.opening(LABELS) as path, np.load(path) as arrays:
            return {n: a.astype(object) if a.dtype.kind == "U" else a for n, a in arrays.items()}

    @cached_property
    def labels(self) -> np.ndarray | None:
        return self._labels.get("labels")

    @cached_property
    def classes(self) -> np.ndarray | None:
        return self._labels.get("classes")

    @cached_property
    def label_sets(self) -> sp.csr_array | None:
        if (pairs := self._labels.get("sets")) is None:
            return None
        shape = self._folder.manifest.bounds[-1], len(self._labels["classes"])
        return sp.csr_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape)

    @cached_property
    def split(self) -> Split | None:
        parts = [self._labels[name] for name in Split._fields if name in self._labels]
        return Split(*parts) if parts else None

    def own_ids(self, workers: Workers) -> Any:
        """Those of this worker's nodes: an array of integers, or an Arrow array of text."""
        folder = replace(self._folder, workers=workers)
        parts = folder.ids()
        kinds = {kind for own in workers.of_each({p.type for p in parts}) for kind in own}
        kind = kinds.pop() if len(kinds) == 1 else TEXT
        ids = pa.concat_arrays([chunk.cast(kind) for part in parts for chunk in part.chunks])
        return ids if kind == TEXT else ids.to_numpy()

    def own_part(self, workers: Workers) -> Graph:
        """It has the edges, features and ids of this worker's nodes, and leaves them on disk."""
        folder, types = replace(self._folder, workers=workers), self.node_types
        workers.check_same(self.digest, "the workers were given different graphs")
        workers.each(lambda: folder.shards)
        edges, flattened = folder.edges(), types.several or len(folder.manifest.relations) > 1
        topology = StoredTopology(edges, self.directed).to(self.device)
        topology.weighted, topology.entries = self.weighted, self.topology.entries
        return changed(
            self,
            topology=topology,
            node_data=node_data_in(folder, types, whole=False),
            ids=self.own_ids(workers),
            relations=_relations_of(_sample_of(edges), folder.manifest) if flattened else (),
            **dict.fromkeys(("labels", "label_sets", "split", "edge_times", "bipartite_sets")),
        )


def as_stored(graph: Graph) -> PreparedGraph | None:
    return graph if isinstance(graph, PreparedGraph) and graph.is_as_stored else None


def ids_to_write(graph: Graph) -> Any:
    """As Python objects, the ids of a prepared graph might not fit in memory."""
    stored = as_stored(graph)
    return (
        stored.own_ids(Workers(graph.device)) if stored and "ids" not in vars(graph) else graph.ids
    )


def _sample_of(edges: StoredEdges) -> Entries:
    """Each with a second one in its row, so that some nodes of the sample share a neighbour."""
    places = sampled_rows(edges.nnz, _SAMPLED_ENTRIES)
    rows = np.searchsorted(edges.indptr, places, "right") - 1
    others = np.random.default_rng(0).integers(edges.indptr[rows], edges.indptr[rows + 1])
    rows, places = np.tile(rows, 2), np.concatenate([places, others])
    return Entries(rows, edges.indices[places], edges.data[places], edges.kinds[places])


def _relations_of(entries: Entries, manifest: Manifest) -> tuple[Relation, ...]:
    rows, columns, weights, kinds = entries
    ends, numbers = np.where(kinds % 2, (rows, columns), (columns, rows)), kinds // 2
    sizes = np.bincount(numbers, minlength=len(manifest.relations))
    groups: Iterable[np.ndarray] = np.split(numbers.argsort(kind="stable"), sizes.cumsum())
    shape = (manifest.bounds[-1],) * 2
    return tuple(
        Relation.merged(
            (source, name, target), sp.coo_array((weights[own], tuple(ends[:, own])), shape), True
        )
        for (source, name, target), own in zip(manifest.relations, groups, strict=False)
    )


def open_prepared(path: Path) -> Graph:
    return PreparedGraph(path)
