"""A graph of several types from its schema. Each type's nodes are read as a plain graph's are."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from crgnn.features.pipeline import FeaturePipeline
from crgnn.graph import DataByType, EdgeTimes, Graph, NodeData, NodeTypes, Relation, Split
from crgnn.graph.checks import checked_edges, checked_features, from_torch
from crgnn.io import arrays, foreign_keys, formats, typed_tables
from crgnn.io.attaching import FittedColumns, attach, node_data_of
from crgnn.io.edge_table import EdgeTable, join_edges
from crgnn.io.from_tables import keep_edges, number_nodes, read_edge_tables
from crgnn.io.keyed_table import KeyedTable
from crgnn.io.labels import Labels
from crgnn.io.options import EDGE_COLUMN_OPTIONS
from crgnn.io.parts import Parts
from crgnn.io.schema import EdgeSource, NodeSource, Schema
from crgnn.tables.file_sets import is_path, names_files
from crgnn.tables.ids import as_text
from crgnn.tables.sources import is_frame
from crgnn.tables.table import Table

Key = tuple[str, str, str]


@dataclass
class _Nodes:
    """Those of one type."""

    parts: Parts
    labels: Labels | None
    data: NodeData


def read_typed(schema: Schema, fitted: FeaturePipeline | None, notes: list[str]) -> Graph:
    notes += schema.notes
    edges: list[tuple[Key, Any]] = []
    for source in schema.edges:
        with schema.reading(source.place):
            edges.append((source.key, read_edges_of(source, notes)))
    opened, tables = dict[str, Table](), dict[str, KeyedTable]()
    for name, own in schema.nodes.items():
        if own.options.nodes is not None:
            with schema.reading(own.place):
                opened[name] = typed_tables.open_table(own, notes)
    for name, table in opened.items():
        own, known = schema.nodes[name], [end.ends[0] for *_, end in _ends_of_type(name, edges)]
        for other, its_table in opened.items():
            known += typed_tables.references_in(its_table, schema.nodes[other], name)
        with schema.reading(own.place):
            tables[name] = typed_tables.with_ids(table, name, own, known, notes)
            edges += typed_tables.edges_of_keys(name, own, tables[name], notes)

    nodes, numbers = dict[str, _Nodes](), defaultdict[int, list[Any]](lambda: [None, None])
    for name, own in schema.nodes.items():
        with schema.reading(own.place):
            ends, said = _ends_of_type(name, edges), list[str]()
            rules = fitted.rules_for(name) if fitted else None
            nodes[name] = _read_nodes(own, [end for *_, end in ends], tables.get(name), rules, said)
        notes += [f"{name}: {line}" for line in said]
        cuts = np.cumsum([len(end.ends[0]) for *_, end in ends], dtype=int)
        for (at, side, _), part in zip(
            ends, np.split(nodes[name].parts.edges[0], cuts), strict=False
        ):
            numbers[at][side] = part
    for at, (key, rows) in enumerate(edges):
        if isinstance(rows, EdgeTable):
            keep_edges(parts := Parts(np.stack(numbers[at]), None), rows)
            edges[at] = key, parts
    return _graph(nodes, edges, schema, notes)


def read_edges_of(source: EdgeSource, notes: list[str]) -> EdgeTable | Parts:
    edges, options = source.edges, source.options
    if isinstance(edges, EdgeTable | Parts):
        return edges
    if is_path(edges) and formats.suffix_of(Path(edges), options.format) in formats.ARRAYS:
        edges = arrays.read_features(Path(edges).expanduser())
    elif names_files(edges) or is_frame(edges):
        return read_edge_tables(edges, options, None, notes)
    options.refuse(EDGE_COLUMN_OPTIONS, "is for edge tables")
    edges, weights, is_edge = from_torch(edges), None, None
    if sp.issparse(edges):  # Row i is the source with the id i, even if it is empty.
        matrix, every = sp.coo_array(edges), np.arange(max(edges.shape))
        unlinked = every % np.array(matrix.shape)[:, None]
        edges = np.hstack([[matrix.row, matrix.col], unlinked])
        weights = np.pad(matrix.data, (0, len(every)))
        is_edge = weights != 0
    *ends, weights, _ = checked_edges(edges, weights if options.weights else None, None)
    cells, origins = [pa.chunked_array([as_text(end)]) for end in ends], [pa.int64()] * 2
    return EdgeTable("the edges", cells, weights, origins, lambda row, _: f"edge {row}", is_edge)


def _ends_of_type(name: str, edges: list[tuple[Key, Any]]) -> list[tuple[int, int, EdgeTable]]:
    """Each with the place of its table, and its side."""
    return [
        (at, side, table.one_end(side))
        for at, (key, table) in enumerate(edges)
        for side, end in enumerate(key[::2])
        if end == name and isinstance(table, EdgeTable)
    ]


def _read_nodes(
    source: NodeSource,
    ends: list[EdgeTable],
    keyed: KeyedTable | None,
    fitted: FittedColumns | None,
    notes: list[str],
) -> _Nodes:
    options = source.options
    parts = source.parts or number_nodes(join_edges(ends, []), keyed, options, notes)
    if (table := parts.node_table) is not None:
        keys = [table.find(column) for column in source.keys]
        parts.id_columns += tuple(keys)  # They are edges, and features only if they are named so.
        lists = [
            column for column in options.columns("list_columns") if table.find(column) not in keys
        ]
        options = replace(options, list_columns=lists or ())
        if source.classes and options.label_column is not None:
            at = table.find(options.label_column)
            parts.node_table = foreign_keys.with_one_class_a_cell(table, at, source.classes)
    labels, kinds = attach(parts, options, fitted, notes)
    labels = labels if labels and len(labels.classes) else None
    notes += [labels.describe()] if labels else []
    matrix = parts.features
    if matrix is not None and options.features is None:
        matrix = checked_features(matrix)
    return _Nodes(parts, labels, node_data_of(parts.node_table, kinds, matrix, fitted))


def _graph(
    nodes: dict[str, _Nodes], edges: list[tuple[Key, Parts]], schema: Schema, notes: list[str]
) -> Graph:
    """The types follow each other, in the order in which they were named."""
    counts = [own.parts.num_nodes or 0 for own in nodes.values()]
    starts, total = dict(zip(nodes, np.cumsum([0, *counts]).tolist(), strict=False)), sum(counts)
    grouped, timed = defaultdict(list), []
    for (source, name, target), parts in edges:
        ends = parts.edges.astype(np.int64) + np.array([[starts[source]], [starts[target]]])
        with schema.reading(f"the edges {source, name, target}"):
            *_, weights, _ = checked_edges(ends, parts.weights, total)
        for relation, matrix in replace(
            parts, edges=ends, weights=weights, num_nodes=total
        ).edges_by_relation(name):
            grouped[source, relation, target].append(matrix)
        if parts.times is not None:
            timed.append((ends[:, ~np.isnan(parts.times)], parts.times[~np.isnan(parts.times)]))
    graph = Graph(_joined([m for own in grouped.values() for m in own]), directed=schema.directed)
    graph.relations = tuple(
        Relation.merged(key, _joined(own), schema.directed) for key, own in grouped.items()
    )
    if timed:
        graph.edge_times = EdgeTimes(*map(np.hstack, zip(*timed, strict=True)))
    ids: Any = [own.parts.ids for own in nodes.values()]
    kinds = {own.dtype for own in ids if len(own)}
    graph.ids = np.concatenate([o for o in ids if len(o)], dtype=object if len(kinds) > 1 else None)
    graph.node_types = NodeTypes.in_turn(dict(zip(nodes, counts, strict=True)))
    graph.node_data = DataByType(graph.node_types, {name: own.data for name, own in nodes.items()})
    _add_labels(graph, nodes, starts)
    graph.notes = notes
    return graph


def _joined(matrices: list[sp.coo_array]) -> sp.coo_array:
    """With the repeated entries still apart."""
    data, rows, cols = (
        np.hstack([getattr(m, a) for m in matrices]) for a in ("data", "row", "col")
    )
    return sp.coo_array((data, (rows, cols)), matrices[0].shape)


def labels_of_types(
    labelled: dict[str, Labels], starts: dict[str, int], nodes: int
) -> Labels | None:
    """The types share their classes."""
    if not labelled:
        return None
    first, *others = labelled.values()
    names = list(dict.fromkeys(c for labels in labelled.values() for c in labels.classes.tolist()))
    places, pairs = {name: at for at, name in enumerate(names)}, []
    for name, labels in labelled.items():
        rows, own = labels.matrix.nonzero()
        pairs.append(
            (rows + starts[name], np.array([places[c] for c in labels.classes.tolist()])[own])
        )
    rows, numbers = np.hstack(pairs)
    classes = np.array(names, object) if others else first.classes
    return Labels.of_pairs(rows, numbers, nodes, classes, first.column)


def _add_labels(graph: Graph, nodes: dict[str, _Nodes], starts: dict[str, int]) -> None:
    labelled = {name: own.labels for name, own in nodes.items() if own.labels}
    if not (every := labels_of_types(labelled, starts, graph.num_nodes)):
        return
    graph.labels, graph.classes, graph.label_column, graph.label_sets = every
    splits = [
        [p + starts[n] for p in own.parts.split] for n, own in nodes.items() if own.parts.split
    ]
    graph.split = Split(*map(np.hstack, zip(*splits, strict=True))) if splits else None
