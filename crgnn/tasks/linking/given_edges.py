"""A file of test edges, as pairs of a graph's nodes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from crgnn.graph import Graph
from crgnn.graph.relations import ONE_TYPE
from crgnn.io import load
from crgnn.tables.ids import as_text, places_in
from crgnn.tasks.linking.edges import Edges, RelationName, find_relation

_SHARED_OPTIONS = ("format", "source_column", "target_column", "header", "separator")


def read(
    path: Path, graph: Graph, relation: RelationName, options: Mapping[str, Any]
) -> tuple[np.ndarray, int]:
    """The pairs, and how many more name an id that the graph lacks.

    `options` are those with which the graph was loaded.
    """
    shared = {name: options[name] for name in _SHARED_OPTIONS if options.get(name) is not None}
    members, types = [np.arange(graph.num_nodes)] * 2, (ONE_TYPE, ONE_TYPE)
    if graph.distinct_types:
        chosen, _ = find_relation(graph, relation)
        types = chosen.source, chosen.target
        members = [graph.nodes_of_type(name) for name in types]
    test = load(path, types=types, directed=True, weights=False, **shared)
    ids, known = as_text(test.ids), as_text(graph.ids)
    places = np.stack(
        [
            np.append(nodes, -1)[places_in(ids, known.take(nodes))[end]]
            for nodes, end in zip(members, Edges.of(test).pairs, strict=True)
        ]
    )
    found = (places >= 0).all(axis=0)
    if not found.any():
        raise ValueError(f"no edge in {path} joins two ids of the graph")
    return places[:, found], int((~found).sum())
