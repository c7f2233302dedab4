"""A prepared folder as a graph: whole when something reads it, or as a worker's part on disk."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from crgnn.features.node_table import Encoded, NodeTable
from crgnn.graph import Graph, MemoryTopology, NodeData, NodeTypes, Relation, Topology
from crgnn.graph.disk_topology import DiskTopology
from crgnn.graph.lazy import Lazy
from crgnn.graph.node_types import joined_ids
from crgnn.graph.stored_edges import Entries, StoredEdges
from crgnn.io.prepared.folder import Folder
from crgnn.io.prepared.manifest import Manifest
from crgnn.runtime.row_blocks import row_blocks, sampled_rows
from crgnn.runtime.run import PLAIN_RUN, Run
from crgnn.tables.table import TEXT

_SAMPLED_ENTRIES = 1 << 17


def open_prepared(path: Path, run: Run = PLAIN_RUN) -> Graph:
    """Every part is read when it is first used, so that a worker needs no shard but its own."""
    manifest, path = Manifest.read(path), path.absolute()  # Arrow might take a:b for a URI.
    run = replace(run, scratch=run.scratch or path)
    folder, nodes = Folder(path, manifest, run.alone()), manifest.bounds[-1]
    topology = MemoryTopology(Lazy(_incoming, folder), manifest.directed, run)
    topology.num_nodes, topology.isolated = nodes, manifest.isolated
    topology.entries, topology.weighted = manifest.entries, manifest.weighted
    sets, labels = manifest.sides and Lazy(manifest.sides.of_nodes, nodes), Lazy(folder.labels)
    graph = _graph(
        folder,
        topology,
        Lazy(_ids, folder),
        relations=Lazy(_between, sets, topology) if sets else Lazy(_relations, folder),
        bipartite_sets=sets,
        edge_times=Lazy(folder.edge_times),
        node_times=Lazy(folder.node_times),
        **{
            name: Lazy(_item, labels, name) for name in ("labels", "classes", "label_sets", "split")
        },
    )
    graph.folder, graph.inputs = folder, [path]
    return graph


def own_part(graph: Graph) -> Graph:
    """It has the edges, features and ids of this worker's nodes, and leaves them on disk."""
    run = replace(graph.run, out_of_core=True, scratch=graph.run.scratch or graph.folder.path)
    manifest = graph.folder.manifest
    folder = replace(graph.folder, run=run)
    run.workers.check_same(manifest.digest, "the workers were given different graphs")
    run.workers.each(lambda: folder.shards)
    topology = DiskTopology(edges := folder.edges(), manifest.directed, run)
    topology.entries, topology.weighted = manifest.entries, manifest.weighted
    flattened = graph.node_types.several or len(manifest.relations) > 1
    relations = _by_relation(_sample_of(edges), manifest) if flattened else ()
    return _graph(folder, topology, ids_to_write(graph, run), relations=relations)


def ids_to_write(graph: Graph, run: Run = PLAIN_RUN) -> Any:
    """Those of this worker's nodes. A folder's texts stay in Arrow: objects might fill memory."""
    if not graph.folder:
        return graph.ids
    parts = replace(graph.folder, run=run).ids()
    kinds = {kind for own in run.workers.of_each({p.type for p in parts}) for kind in own}
    kind = kinds.pop() if len(kinds) == 1 else TEXT
    ids = pa.concat_arrays([chunk.cast(kind) for part in parts for chunk in part.chunks])
    return ids if kind == TEXT else ids.to_numpy()


def _graph(folder: Folder, topology: Topology, ids: Any, **others: Any) -> Graph:
    manifest = folder.manifest
    types = NodeTypes.in_turn({own.name: own.count for own in manifest.types})
    data = {name: _node_data(folder, at, topology.is_stored) for at, name in enumerate(types.names)}
    for name in ("label_column", "notes", "notes_on_edges", "schema"):
        others[name] = getattr(manifest, name)
    return Graph.from_parts(topology, types, data, ids, edge_rows=Lazy(folder.edge_rows), **others)


def _node_data(folder: Folder, at: int, in_files: bool) -> NodeData:
    stored = folder.manifest.types[at]
    features: Any = Lazy(folder.features, at) if in_files else Lazy(_features, folder, at)
    data = NodeData(features)
    if stored.table:
        encoder, kinds = folder.rules_of(stored.table)
        parts = Lazy(folder.cells, at), kinds, Encoded(encoder, features, stored.table.notes)
        data = table = NodeTable.of_encoded(*parts)
        table.chunks = partial(folder.chunks_of_cells, at) if in_files else None
    data.width, data.nonzeros = stored.width, stored.nonzeros
    return data


def _features(folder: Folder, at: int) -> Any:
    if (x := folder.features(at)) is None:
        return None
    if (nonzeros := folder.manifest.types[at].nonzeros) is not None:
        folder.run.require_memory(f"the features of {folder.path}", 16 * nonzeros)
        return x[:]
    whole = folder.run.spacious(len(x), x.shape[1])
    for rows in row_blocks(*whole.shape):
        whole[rows] = x[rows]
    return whole


def _incoming(folder: Folder) -> sp.csr_array:
    advice = "only the default preset with the model ml reads them from the disk"
    job, manifest = f"loading the edges of {folder.path}", folder.manifest
    folder.run.require_memory(job, 12 * manifest.entries, advice)
    return DiskTopology(folder.edges(), manifest.directed, folder.run).incoming.to_scipy()


def _ids(folder: Folder) -> np.ndarray:
    return joined_ids(folder.ids())


def _item(parts: Lazy[dict[str, Any]], name: str) -> Any:
    return parts().get(name)


def _between(sets: Lazy[NodeTypes], topology: Topology) -> tuple[Relation, ...]:
    return (Relation.between_sets(sets(), topology.undirected),)


def _relations(folder: Folder) -> tuple[Relation, ...]:
    if not folder.manifest.relations:
        return ()
    needed = 64 * sum(folder.manifest.relation_sizes)
    folder.run.require_memory(f"loading the relations of {folder.path}", needed)
    blocks = (block.entries() for block in folder.edges().blocks)
    inward = ([values[own.kinds % 2 == 0] for values in own] for own in blocks)
    return _by_relation(Entries(*map(np.concatenate, zip(*inward, strict=True))), folder.manifest)


def _sample_of(edges: StoredEdges) -> Entries:
    """Each with a second one in its row, so that some nodes of the sample share a neighbour."""
    places = sampled_rows(edges.nnz, _SAMPLED_ENTRIES)
    rows = np.searchsorted(edges.indptr, places, "right") - 1
    others = np.random.default_rng(0).integers(edges.indptr[rows], edges.indptr[rows + 1])
    rows, places = np.tile(rows, 2), np.concatenate([places, others])
    return Entries(rows, edges.indices[places], edges.data[places], edges.kinds[places])


def _by_relation(entries: Entries, manifest: Manifest) -> tuple[Relation, ...]:
    rows, columns, weights, kinds = entries
    endpoints, numbers = np.where(kinds % 2, (rows, columns), (columns, rows)), kinds // 2
    sizes = np.bincount(numbers, minlength=len(manifest.relations))
    groups = np.split(numbers.argsort(kind="stable"), sizes.cumsum())
    shape = manifest.bounds[-1:] * 2
    matrices = (sp.coo_array((weights[own], tuple(endpoints[:, own])), shape) for own in groups)
    return tuple(
        Relation.merged((source, name, target), edges, directed=True)
        for (source, name, target), edges in zip(manifest.relations, matrices, strict=False)
    )
