"""The node table, features and labels of a graph's nodes, or of those of one type."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from crgnn.features.kinds import Kind
from crgnn.features.node_table import NodeTable
from crgnn.features.table_encoder import TableEncoder, names_read_by
from crgnn.graph import NodeData
from crgnn.graph.checks import checked_edges, checked_features
from crgnn.io import arrays
from crgnn.io.from_tables import read_nodes
from crgnn.io.labels import Labels, labels_of_array, labels_of_column, labels_of_table
from crgnn.io.node_columns import assign_roles
from crgnn.io.opening import open_keyed
from crgnn.io.options import FEATURE_OPTIONS, LoadOptions
from crgnn.io.parts import Parts
from crgnn.optional import is_instance
from crgnn.tables.contents import format_of
from crgnn.tables.file_sets import is_path
from crgnn.tables.ids import as_given, as_text, places_in
from crgnn.tables.lists import find_spread
from crgnn.tables.sources import is_frame
from crgnn.tables.table import Table, folded
from crgnn.wording import listed, option, quoted


class FittedColumns(Protocol):
    """A saved model's rules for a node table."""

    @property
    def table_encoder(self) -> TableEncoder | None: ...


def attach(
    parts: Parts, options: LoadOptions, fitted: FittedColumns | None, notes: list[str]
) -> tuple[Labels | None, dict[int, Kind]]:
    """Gives the parts their feature matrix. Returns the labels, and the table's feature columns."""
    if options.features is not None:
        _attach_features(parts, options, notes)
    labels = outside_labels(parts, options, notes)
    if (table := parts.node_table) is None:
        check_has_no_table(options)
        return labels, {}
    roles = assign_roles(table, parts.id_columns, options, labels, [] if fitted else notes)
    read = names_read_by(fitted.table_encoder) if fitted else set()
    if roles.label is not None and folded(table.names[roles.label]) not in read:
        labels = labels_of_column(table, roles.label)
    if not fitted:
        return labels, roles.features
    _check_agrees_with_model(table, read, options, labels)
    used = {roles.label, *parts.id_columns}
    others = [n for at, n in enumerate(table.names) if at not in used and folded(n) not in read]
    notes += [f"ignored {listed(others)}: not read by the model"] * bool(others)
    return labels, {}


def check_has_no_table(options: LoadOptions) -> None:
    needs_table = ["nodes_header", *FEATURE_OPTIONS]
    needs_table += ["id_column", "label_column"] * (options.labels is None)
    options.refuse(needs_table, f"needs {option('nodes')}")


def node_data_of(
    table: Table | None, kinds: dict[int, Kind], matrix: Any, fitted: FittedColumns | None
) -> NodeData:
    if table is None:
        return NodeData(matrix)
    data = NodeTable(table, kinds, matrix)
    return data.encoded_by(fitted.table_encoder) if fitted else data


def _check_agrees_with_model(
    table: Table, read: set[str], options: LoadOptions, labels: Labels | None
) -> None:
    def named(name: str) -> list[str]:
        return [table.names[at] for c in options.columns(name) for at in find_spread(table, c)]

    label = named("label_column") if options.labels is None else [labels and labels.column]
    for names, fault in (
        (label, "is no fair label"),
        (named("ignore_columns"), "cannot be ignored"),
    ):
        for name in filter(None, names):
            if folded(name) in read:
                raise ValueError(f"the model reads {quoted(name)} as a feature, so it {fault}")


def _node_ids(parts: Parts) -> np.ndarray:
    if parts.ids is not None:
        return parts.ids
    return np.arange(checked_edges(parts.edges, None, parts.num_nodes)[-1])


def attach_nodes(parts: Parts, options: LoadOptions, notes: list[str]) -> None:
    """To nodes that have numbers already: by id if the ids agree, else row by row."""
    table = open_keyed("node", options, notes)
    if parts.node_table is not None:
        notes.append(f"ignored {parts.node_table.source} for {table.source}")
    own = _node_ids(parts)
    table, parts.id_columns, ids = read_nodes(
        table, options, [pa.chunked_array([as_text(own)])], notes
    )
    if parts.num_nodes is None and len(table) >= len(own):
        parts.num_nodes, own = len(table), np.arange(len(table))
    if len(table) != len(own):
        raise ValueError(f"{table.source} has {len(table):,} nodes, and the graph has {len(own):,}")
    numbered = parts.features is not None or parts.ids is None or sp.issparse(parts.edges)
    origin = table.columns[parts.id_columns[0]].type
    candidates = [own, np.arange(len(own)), np.arange(len(own)) + 1] if numbered else [own]
    for candidate in candidates:
        rows = places_in(as_text(candidate), ids.combine_chunks())
        if (rows >= 0).all():
            parts.ids, parts.node_table = candidate, table.take(rows)
            return
    if not numbered:
        raise ValueError(
            f"{table.source} lacks {(rows < 0).sum():,} of the nodes, such as "
            f"{quoted(own[rows.argmin()])}"
        )
    notes.append(f"{table.source} names the matrix's rows in order")
    parts.ids, parts.node_table = as_given(ids.combine_chunks(), [origin], table.source), table


def check_rows_stay_known(options: LoadOptions) -> None:
    if options.unknown_nodes == "add" and options.nodes is not None:
        raise ValueError(
            f"{option('unknown_nodes', 'add')} would add nodes that have no row in "
            f"{option('features')}: list them in the node table"
        )


def _attach_features(parts: Parts, options: LoadOptions, notes: list[str]) -> None:
    given, name = options.features, "the feature matrix"
    check_rows_stay_known(options)
    if is_path(given):
        given, name = arrays.read_features(Path(given).expanduser()), str(given)
    if parts.features is not None:
        notes.append(f"ignored the graph's own features for {name}")
    try:
        parts.features = checked_features(given)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    rows, columns = parts.features.shape
    order = "in node order"
    if parts.numbered_by_ids:
        assert parts.ids is not None
        parts.edges, order = _row_numbers(parts.ids, rows, name)[parts.edges], "row i for the id i"
        parts.ids, parts.num_nodes = np.arange(rows).astype(parts.ids.dtype), rows
        if parts.ids.dtype == object:
            parts.ids = as_text(parts.ids).to_numpy(zero_copy_only=False)
    elif parts.num_nodes is None:
        parts.num_nodes = rows
    notes.append(describe_matrix(name, rows, columns, parts.num_nodes, order))


def describe_matrix(name: str, rows: int, columns: int, nodes: int, order: str) -> str:
    """Once it is seen to fit the graph."""
    if rows != nodes:
        raise ValueError(f"{name} has {rows:,} rows, and the graph has {nodes:,} nodes")
    return f"features: {name}, {rows:,} x {columns:,}, {order}"


def _row_numbers(ids: np.ndarray, rows: int, name: str) -> np.ndarray:
    numbers = pc.index_in(as_text(ids), as_text(np.arange(rows)))
    if numbers.null_count:
        raise no_such_row(name, rows, ids[pc.index(numbers.is_null(), True).as_py()])
    return numbers.to_numpy()


def no_such_row(name: str, rows: int, node: object) -> ValueError:
    return ValueError(
        f"{name} has the rows 0 to {rows - 1}, and the id {quoted(node)} is not one of them: list "
        f"the ids of its rows in a table, and pass that as {option('nodes')}"
    )


def outside_labels(parts: Parts, options: LoadOptions, notes: list[str]) -> Labels | None:
    """Those that are not in the node table."""
    if is_instance(options.labels, "pandas", "Series"):
        options = replace(options, labels=options.labels.to_frame(options.labels.name or "label"))
    if is_path(options.labels) and format_of(path := Path(options.labels).expanduser()) == ".npy":
        options = replace(options, labels=np.array(arrays.read_features(path)))
    if is_path(options.labels) or is_frame(options.labels) or isinstance(options.labels, Table):
        return labels_of_table(_node_ids(parts), options, notes)
    given = parts.labels if options.labels is None else options.labels
    labels = None if given is None else labels_of_array(given, len(_node_ids(parts)))
    if given is not None and labels is None:
        if options.labels is not None:
            raise ValueError("labels must hold one label for each node, or be a table with ids")
        notes.append("ignored the labels: they are not one for each node")
    return labels
