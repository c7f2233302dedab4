"""Edge tables joined with a node table."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from crgnn.io import formats
from crgnn.io.edge_table import EdgeTable, join_edges, read_edges
from crgnn.io.keyed_table import KeyedTable, column_with, read_keyed
from crgnn.io.neighbour_lists import read_neighbour_lists
from crgnn.io.opening import check_are_one, open_tables
from crgnn.io.options import FEATURE_OPTIONS, LoadOptions
from crgnn.io.parts import Parts
from crgnn.tables import names
from crgnn.tables.file_sets import files_of, is_path
from crgnn.tables.headers import Columns
from crgnn.tables.ids import as_given, describe_oddities, encode, natural_order
from crgnn.tables.sources import is_frame
from crgnn.tables.table import Table
from crgnn.tables.text import UnevenRowsError
from crgnn.wording import counted, listed, option, quoted


def read_nodes(
    table: Table,
    options: LoadOptions,
    known_nodes: Columns,
    notes: list[str],
    repeats: bool = False,
) -> KeyedTable:
    roles = ("id_column", "label_column", *FEATURE_OPTIONS)
    return read_keyed(
        table,
        known_nodes,
        notes,
        header_flag="nodes_header",
        header=options.nodes_header,
        id_column=options.id_column,
        wanted=[column for role in roles for column in options.columns(role)],
        repeats=repeats,
    )


def _open_edges(
    source: Any, options: LoadOptions, notes: list[str]
) -> tuple[list[Table], list[EdgeTable]]:
    """The tables, whose columns are yet to be told apart, and the lists of neighbours."""
    if is_frame(source):
        return open_tables(source, "edge", options, notes), []
    # A folder or a pattern may take in the other tables.
    others = {path.resolve() for path in options.files()}
    files = files_of(source)
    if 0 < len(left_out := [str(path) for path in files if path.resolve() in others]) < len(files):
        notes.append(f"read no edges from {listed(left_out)}")
        files = [path for path in files if path.resolve() not in others]
    suffixes = {path: formats.suffix_of(path, options.format) for path in files}
    listing = [path for path in suffixes if suffixes[path] in formats.NEIGHBOUR_LISTS]
    lists = [read_neighbour_lists(p, suffixes.pop(p) == ".sif", options, notes) for p in listing]
    try:
        tables = open_tables(list(suffixes), "edge", options, notes) if suffixes else []
    except UnevenRowsError as error:
        raise ValueError(f"{error}{formats.for_adjacency_lists()}") from None
    # A folder may also hold nodes.csv, which nothing shows to be no edges.
    for folder in filter(Path.is_dir, map(Path, [source] if is_path(source) else source)):
        inside = [table for table in tables if Path(table.source).is_relative_to(folder)]
        check_are_one(inside, f"one table, so name the edge files in {folder}")
    return tables, lists


def _check_is_no_node_table(table: Table, edges: EdgeTable) -> None:
    """A shell's *.csv takes in nodes.csv too."""
    key, second, *_ = top = table.header or table.row(0)
    if not names.is_id_name(key) or names.may_name_nodes(second) or names.find_ends(top):
        return
    ids = edges.ends[0]
    if ids[-1] == table.text(0)[-1] and len(ids.unique()) == len(ids):
        raise ValueError(
            f"{table.source} has one row for each {quoted(key)}, as a node table does: pass it as "
            f"{option('nodes')}, or name its ends with {option('source_column')} and "
            f"{option('target_column')}"
        )


def read_edge_tables(
    source: Any, options: LoadOptions, node_table: Table | None, notes: list[str]
) -> EdgeTable:
    tables, read = _open_edges(source, options, notes)
    several = len(tables) + len(read) > 1
    for table in tables:
        known_nodes = [node_table.text(0)] if node_table else [c for e in read for c in e.ends]
        read.append(read_edges(table, options, known_nodes, notes))
        if several and options.source_column is None:
            _check_is_no_node_table(table, read[-1])
    return join_edges(read, notes)


def parts_of_tables(
    edges: EdgeTable, node_table: Table | None, options: LoadOptions, notes: list[str]
) -> Parts:
    nodes = None if node_table is None else read_nodes(node_table, options, edges.ends, notes)
    parts = number_nodes(edges, nodes, options, notes)
    keep_edges(parts, edges)
    return parts


def keep_edges(parts: Parts, edges: EdgeTable) -> None:
    """Those rows that are edges between nodes that were kept, with what the table says of them."""
    kept: Any = (parts.edges >= 0).all(axis=0) & (edges.is_edge is None or edges.is_edge)
    if edges.relations is not None:
        numbers, relation_names = encode([edges.relations])
        parts.relations = numbers[kept], relation_names.to_pylist()
    kept = slice(None) if kept.all() else kept
    parts.edges = parts.edges[:, kept]
    parts.weights, parts.times = (v if v is None else v[kept] for v in (edges.weights, edges.times))


def number_nodes(
    edges: EdgeTable, nodes: KeyedTable | None, options: LoadOptions, notes: list[str]
) -> Parts:
    """Nodes are in the node table's order, then sorted: never in the order of the edges.

    An end that is dropped gets the number −1.
    """
    known = len(nodes.table) if nodes else 0
    numbers, ids = encode(edges.ends, nodes.ids if nodes else None)
    ends, origins = numbers[known:].reshape(len(edges.ends), -1), edges.origins
    unknown = len(ids) - known
    if nodes and unknown:
        if options.unknown_nodes == "error" or (ends >= known).all():
            raise ValueError(_describe_unknown(edges, nodes, ends, unknown))
        lacking = f"{counted(unknown, 'node')} that {nodes.table.source} lacks"
        if options.unknown_nodes == "drop":
            dropped = int((ends >= known).any(axis=0).sum())
            notes.append(f"dropped {counted(dropped, 'edge')} to {lacking}")
            ends, ids, unknown = np.where(ends < known, ends, -1), ids[:known], 0
        else:
            notes.append(f"added {lacking}, with missing values")
    if unknown:
        order = np.concatenate([np.arange(known), known + natural_order(ids[known:]).astype(int)])
        ranks = np.empty(len(ids), np.int32)
        ranks[order] = np.arange(len(ids))
        ends, ids = ranks[ends], ids.take(order)
        notes += describe_oddities(ids)
    if nodes:
        origins = [nodes.table.columns[nodes.id_columns[0]].type, *(origins if unknown else [])]
    parts = Parts(ends, len(ids), None, as_given(ids, origins, edges.source), not nodes)
    if nodes:
        parts.node_table, parts.id_columns = _padded(nodes.table, unknown), nodes.id_columns
    return parts


def _padded(table: Table, rows: int) -> Table:
    if not rows:
        return table
    columns = [
        pa.chunked_array([*cells.chunks, pa.nulls(rows, cells.type)]) for cells in table.columns
    ]
    return replace(table, columns=columns)


def _describe_unknown(edges: EdgeTable, nodes: KeyedTable, ends: np.ndarray, count: int) -> str:
    outside = ends >= len(nodes.table)
    row = int(outside.any(axis=0).argmax())
    side = int(outside[:, row].argmax())
    example = quoted(edges.ends[side][row].as_py())
    return (
        f"{nodes.table.source} lacks {counted(count, 'node')}, on "
        f"{counted(int(outside.any(axis=0).sum()), 'edge')}, such as {example} "
        f"({edges.where(row, side)}): {advice_on_unknown(nodes, edges.ends, bool(outside.all()))}"
    )


def advice_on_unknown(nodes: KeyedTable, ends: Columns, are_all: bool) -> str:
    advice = f"pass {option('unknown_nodes', 'drop')} or {option('unknown_nodes', 'add')}"
    if are_all:
        advice = f"the tables share no id; check {option('id_column')}"
    better = column_with(nodes.table, ends)
    if better is not None and better != nodes.id_columns[0]:
        name = quoted(nodes.table.names[better])
        advice = f"if its ids are in {name}, name that with {option('id_column')}; else {advice}"
    return advice
