"""An edge table joined with a node table."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from crgnn.io.edge_table import EdgeTable, read_edges
from crgnn.io.keyed_table import KeyedTable, column_with, read_keyed
from crgnn.io.options import FEATURE_OPTIONS, SEPARATOR_NAMES, LoadOptions
from crgnn.io.parts import Parts
from crgnn.tables.headers import Columns
from crgnn.tables.ids import as_given, describe_oddities, encode, natural_order
from crgnn.tables.sources import read_table
from crgnn.tables.table import Table
from crgnn.wording import counted, option, quoted


def open_table(source: Any, role: str, options: LoadOptions, notes: list[str]) -> Table:
    separator = options.separator and SEPARATOR_NAMES[options.separator]
    table = read_table(source, role, notes, keyed=role != "edge", separator=separator)
    return replace(table, decimal=options.decimal or table.decimal, day_first=options.day_first)


def read_nodes(
    table: Table, options: LoadOptions, known_nodes: Columns, notes: list[str]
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
    )


def parts_of_tables(source: Any, options: LoadOptions, notes: list[str]) -> Parts:
    """Nodes are in the node table's order, then sorted: never in the order of the edges."""
    edge_table = open_table(source, "edge", options, notes)
    if options.nodes is None:
        edges, nodes = read_edges(edge_table, options, [], notes), None
    else:
        node_table = open_table(options.nodes, "node", options, notes)
        first_columns = [node_table.text(0)] if node_table.columns else []
        edges = read_edges(edge_table, options, first_columns, notes)
        nodes = read_nodes(node_table, options, edges.ends, notes)

    known = len(nodes.table) if nodes else 0
    numbers, ids = encode(edges.ends, nodes.ids if nodes else None)
    ends, weights = numbers[known:].reshape(2, -1), edges.weights
    origins = [edges.table.columns[at].type for at in edges.positions]
    unknown = len(ids) - known
    if nodes and unknown:
        whole = (ends < known).all(axis=0)
        if options.unknown_nodes == "error" or (ends >= known).all():
            raise ValueError(_describe_unknown(edges, nodes, ends, unknown))
        lacking = f"{counted(unknown, 'node')} that {nodes.table.source} lacks"
        if options.unknown_nodes == "drop":
            notes.append(f"dropped {counted(int((~whole).sum()), 'edge')} to {lacking}")
            ends, weights = ends[:, whole], None if weights is None else weights[whole]
            ids, unknown = ids[:known], 0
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
    parts = Parts(ends, len(ids), weights, as_given(ids, origins, edges.table.source), not nodes)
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
    advice = f"pass {option('unknown_nodes', 'drop')} or {option('unknown_nodes', 'add')}"
    if outside.all():
        advice = f"the tables share no id; check {option('id_column')}"
    better = column_with(nodes.table, edges.ends)
    if better is not None and better != nodes.id_columns[0]:
        name = quoted(nodes.table.names[better])
        advice = f"if its ids are in {name}, name that with {option('id_column')}; else {advice}"
    return (
        f"{nodes.table.source} lacks {counted(count, 'node')}, on "
        f"{counted(int(outside.any(axis=0).sum()), 'edge')}, such as {example} "
        f"({edges.table.where(row, edges.positions[side])}): {advice}"
    )
