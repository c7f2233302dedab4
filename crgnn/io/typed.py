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
from crgnn.io import arrays, foreign_keys, formats
from crgnn.io.attaching import FittedColumns, Notes, attach, node_data_of
from crgnn.io.edge_table import EdgeTable, join_edges
from crgnn.io.from_tables import keep_edges, number_nodes, read_edge_tables, read_nodes
from crgnn.io.keyed_table import KeyedTable
from crgnn.io.labels import Labels
from crgnn.io.opening import open_keyed
from crgnn.io.options import EDGE_COLUMN_OPTIONS
from crgnn.io.parts import Parts
from crgnn.io.schema import EdgeSource, NodeSource, Schema
from crgnn.tables import names, things
from crgnn.tables.file_sets import is_path, names_files
from crgnn.tables.headers import Columns, settle_header
from crgnn.tables.ids import as_text
from crgnn.tables.sources import is_frame
from crgnn.tables.table import TEXT, Table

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
            edges.append((source.key, _read_edges(source, notes)))
    tables: dict[str, KeyedTable] = {}
    referred = {name for source in schema.nodes.values() for name in source.keys.values()}
    for name, own in schema.nodes.items():
        if own.options.nodes is not None:
            with schema.reading(own.place):
                known = [end.ends[0] for _, _, end in _ends_of_type(name, edges)]
                tables[name] = _read_table(name, own, known, name in referred, notes)
                edges += _edges_of_keys(name, own, tables[name], notes)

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
    for at, (key, table) in enumerate(edges):
        if isinstance(table, EdgeTable):
            keep_edges(parts := Parts(np.stack(numbers[at]), None), table)
            edges[at] = key, parts
    return _graph(nodes, edges, schema, notes)


def _read_edges(source: EdgeSource, notes: list[str]) -> EdgeTable | Parts:
    edges, options = source.edges, source.options
    if isinstance(edges, EdgeTable | Parts):
        return edges
    if is_path(edges) and formats.suffix_of(Path(edges), options.format) in formats.ARRAYS:
        edges = arrays.read_features(Path(edges).expanduser())
    elif names_files(edges) or is_frame(edges):
        return read_edge_tables(edges, options, None, notes)
    options.refuse(EDGE_COLUMN_OPTIONS, "is for edge tables")
    edges, weights = from_torch(edges), None
    if sp.issparse(edges):  # Row i is the source with the id i.
        matrix = sp.coo_array(edges)
        edges, weights = np.stack([matrix.row, matrix.col]), matrix.data
    *ends, weights, _ = checked_edges(edges, weights if options.weights else None, None)
    cells = [pa.chunked_array([as_text(end)]) for end in ends]
    return EdgeTable("the edges", cells, weights, [pa.int64()] * 2, lambda row, _: f"edge {row}")


def _ends_of_type(name: str, edges: list[tuple[Key, Any]]) -> list[tuple[int, int, EdgeTable]]:
    """Each with the place of its table, and its side."""
    return [
        (at, side, table.one_end(side))
        for at, (key, table) in enumerate(edges)
        for side, end in enumerate(key[::2])
        if end == name and isinstance(table, EdgeTable)
    ]


def _read_table(
    name: str, source: NodeSource, known: Columns, is_referred_to: bool, notes: list[str]
) -> KeyedTable:
    options = source.options
    table = open_keyed("node", options, notes)
    if source.keys:  # They are named, so there is a header.
        table = settle_header(table, "header", options.nodes_header, [*source.keys], lambda _: True)
    if options.id_column is None:
        top = table.header or table.row(0)
        taken = [table.find(column) for column in source.keys]
        named = [
            c for at, c in enumerate(top) if things.is_named_after(c, name) and at not in taken
        ]
        if named and (source.keys or len(named) == 1) and not names.is_id_name(top[0] or "-"):
            options = replace(options, id_column=named[0])
        elif (
            source.keys and not known and not is_referred_to and not _starts_with_ids(table, taken)
        ):
            return _with_row_numbers(table, notes)
    return read_nodes(table, options, known, notes)


def _starts_with_ids(table: Table, keys: list[int]) -> bool:
    cells = table.text(0)
    return 0 not in keys and (names.is_id_name(table.names[0]) or len(cells.unique()) == len(cells))


def _with_row_numbers(table: Table, notes: list[str]) -> KeyedTable:
    numbers = pa.chunked_array([np.arange(1, len(table) + 1)])
    notes.append(f"{table.description}; no column holds ids, so the rows are numbered from 1")
    return KeyedTable(
        table.with_columns([""], [numbers]), (len(table.columns),), numbers.cast(TEXT)
    )


def _edges_of_keys(
    name: str, source: NodeSource, keyed: KeyedTable, notes: list[str]
) -> list[tuple[Key, Any]]:
    table, said = keyed.table, list[str]()
    lists = [table.find(column) for column in source.options.columns("list_columns")]
    edges = [
        (
            (name, foreign_keys.relation_name(table.names[at]), target),
            foreign_keys.edges_of_key(table, keyed.id_columns[0], at, at in lists, said),
        )
        for at, target in ((table.find(column), target) for column, target in source.keys.items())
    ]
    notes += [f"{name}: {line}" for line in said]
    return edges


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
    graph.ids = np.concatenate(ids, dtype=None if len({own.dtype for own in ids}) == 1 else object)
    if len(nodes) > 1:
        types = NodeTypes(tuple(nodes), np.arange(len(nodes), dtype=np.int32).repeat(counts))
        graph.node_types = types
        graph.node_data = DataByType(types, {name: own.data for name, own in nodes.items()})
    else:
        (graph.node_data,) = (own.data for own in nodes.values())
    _add_labels(graph, nodes, starts)
    graph.notes = Notes(notes, graph.node_data, graph.notes)
    return graph


def _joined(matrices: list[sp.coo_array]) -> sp.coo_array:
    """With the repeated entries still apart."""
    data, rows, cols = (
        np.hstack([getattr(m, a) for m in matrices]) for a in ("data", "row", "col")
    )
    return sp.coo_array((data, (rows, cols)), matrices[0].shape)


def _add_labels(graph: Graph, nodes: dict[str, _Nodes], starts: dict[str, int]) -> None:
    labelled = {name: own.labels for name, own in nodes.items() if own.labels}
    if not labelled:
        return
    first, *others = labelled.values()
    classes = list(
        dict.fromkeys(c for labels in labelled.values() for c in labels.classes.tolist())
    )
    graph.classes = np.array(classes, object) if others else first.classes
    graph.labels, graph.label_column = np.full(graph.num_nodes, -1), first.column
    places = {name: at for at, name in enumerate(classes)}
    for name, labels in labelled.items():
        numbers = np.array([*(places[c] for c in labels.classes.tolist()), -1])
        graph.labels[starts[name] :][: len(labels.numbers)] = numbers[labels.numbers]
        if (split := nodes[name].parts.split) and not others:
            graph.split = Split(*(part + starts[name] for part in split))
