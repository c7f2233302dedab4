"""A file of test edges, as pairs of a graph's nodes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.graph import Graph, Relation
from crgnn.io import formats, load
from crgnn.io.from_tables import read_edge_tables
from crgnn.io.options import LoadOptions
from crgnn.tables.ids import as_text, places_in
from crgnn.tables.sources import table_of
from crgnn.tasks.linking.link_edges import Edges, RelationName, find_relation

_SHARED_OPTIONS = "format source_column target_column relation_column header separator"


def read(
    path: Path, graph: Graph, relation: RelationName, options: Mapping[str, Any]
) -> tuple[np.ndarray, int]:
    """The pairs, and how many more name an id that the graph lacks.

    `options` are those with which the graph was loaded.
    """
    shared = {n: options[n] for n in _SHARED_OPTIONS.split() if options.get(n) is not None}
    chosen = find_relation(graph, relation)[0] if graph.relations else None
    members, known = [np.arange(graph.num_nodes)] * 2, as_text(graph.ids)
    if chosen and graph.node_types.several:
        shared["types"] = chosen.source, chosen.target
        members = [graph.nodes_of_type(name) for name in shared["types"]]
    ends = zip(members, _ends(path, known, chosen, shared), strict=True)
    places = np.stack(
        [np.append(nodes, -1)[places_in(ids, known.take(nodes))] for nodes, ids in ends]
    )
    found = (places >= 0).all(axis=0)
    if not found.any():
        raise ValueError(f"no edge in {path} joins two ids of the graph")
    return places[:, found], int((~found).sum())


def _ends(
    path: Path, known: pa.Array, chosen: Relation | None, options: dict[str, Any]
) -> list[pa.Array]:
    """The ids of the sources and of the targets. The known ids help to tell a header from a row."""
    if formats.suffix_of(path, options.get("format")) in (*formats.ARRAYS, *formats.NETWORKX):
        test = load(path, directed=True, weights=False, **options)
        return [as_text(test.ids).take(end) for end in Edges.of(test).pairs]
    nodes = table_of("the graph", [("id", known)])
    table = read_edge_tables(path, LoadOptions(weights=False, **options), nodes, [])
    kept = np.ones(len(table.ends[0]), bool) if table.is_edge is None else table.is_edge
    if chosen and table.relations is not None:
        kept = kept & pc.equal(table.relations, chosen.name).to_numpy()
    return [end.filter(kept) for end in table.ends]
