"""A file of test edges, as pairs of a graph's nodes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.graph import Graph, Relation
from crgnn.ingest import file_formats
from crgnn.ingest.edge_values import has_times, read_times
from crgnn.ingest.loading import load
from crgnn.ingest.schema_inference import infer_edges
from crgnn.tables.ids import as_text, id_cells, places_in, without_points
from crgnn.tables.numbers import read_numbers
from crgnn.tables.table import NoSuchColumn
from crgnn.tasks.linking.edge_split import Given
from crgnn.tasks.linking.link_edges import Edges, RelationName, find_relation

_SHARED_OPTIONS = ["format", "header", "separator", "odd_ids", "weights", "all_edges"]
_SHARED_OPTIONS += ["source_column", "target_column", "relation_column"]
_SHARED_OPTIONS += ["ratings"]
_OPTIONAL_COLUMNS = ["time_column", "rating_column"]


def read(
    path: Path, graph: Graph, relation: RelationName, options: Mapping[str, Any]
) -> tuple[Given, int]:
    """The rows that are edges, and how many more name an id that the graph lacks.

    `options` are those with which the graph was loaded.
    """
    shared = {n: options[n] for n in _SHARED_OPTIONS if options.get(n) is not None}
    chosen = find_relation(graph, relation)[0] if graph.relations else None
    members, known = [np.arange(graph.num_nodes)] * 2, as_text(graph.ids)
    if chosen and graph.node_types.several:
        shared["types"] = chosen.source, chosen.target
        members = [graph.nodes_of_type(name) for name in shared["types"]]
    optional = {n: options[n] for n in _OPTIONAL_COLUMNS if options.get(n) is not None}
    while True:
        try:
            given, times = _endpoints(path, graph, known, chosen, shared | optional)
            break
        except NoSuchColumn as error:  # The file may be bare pairs.
            if not (lacked := [n for n, own in optional.items() if str(own) == str(error.column)]):
                raise
            del optional[lacked[0]]
    if shared.get("odd_ids") != "keep":
        known, *given = map(without_points, (known, *given))
    endpoints = zip(members, given, strict=True)
    places = np.stack(
        [np.append(nodes, -1)[places_in(ids, known.take(nodes))] for nodes, ids in endpoints]
    )
    found = (places >= 0).all(axis=0)
    if not found.any():
        raise ValueError(f"no edge in {path} joins two ids of the graph")
    return Given(places[:, found], None if times is None else times[found]), int((~found).sum())


def _endpoints(
    path: Path, graph: Graph, known: pa.Array, chosen: Relation | None, options: dict[str, Any]
) -> tuple[list[pa.Array], np.ndarray | None]:
    """The ids of the sources and of the targets, and any times. Known ids help to tell a header."""
    whole = (*file_formats.ARRAYS, *file_formats.NETWORKX)
    if file_formats.suffix_of(path, options.get("format")) in whole:
        test = load(path, directed=True, **options)
        return [as_text(test.ids).take(own) for own in Edges.of(test).pairs], None
    found: list[list[pa.Array]] = [[], []]
    times = []
    # Among test edges, a label or a weight of 0 marks a pair without an edge.
    options = {"all_edges": False, "weights": True} | options
    for source in infer_edges(path, options, pa.chunked_array([known]), graph.schema):
        table = source.rows
        kept = np.ones(len(table), bool) & source.are_edges(table) & source.are_liked(table)
        if (at := source.find("weight")) is not None:
            kept &= ~(read_numbers(table, at) <= 0)
        if chosen and (at := source.find("relation")) is not None:
            kept = kept & pc.equal(table.text(at), chosen.name).to_numpy()
        for own, at in zip(found, source.endpoints, strict=True):
            own += as_text(id_cells(table, at)).filter(kept).chunks
        if has_times(source):
            times.append(read_times(source, table)[kept])
    return [pa.chunked_array(own, known.type) for own in found], np.hstack(times) if times else None
