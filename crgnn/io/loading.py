"""crgnn.load: any source, joined with its node table, features and labels."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from crgnn.features.node_table import NodeTable
from crgnn.features.pipeline import FeaturePipeline
from crgnn.features.text_model import TextModel
from crgnn.graph import Graph, changed
from crgnn.graph.checks import checked_edges, checked_features
from crgnn.io import arrays, folders, formats, graph_files, named
from crgnn.io.from_tables import parts_of_tables, read_nodes
from crgnn.io.labels import Labels, labels_of_array, labels_of_column, labels_of_table
from crgnn.io.node_columns import assign_roles
from crgnn.io.objects import parts_of_object
from crgnn.io.opening import open_keyed
from crgnn.io.options import EDGE_TABLE_OPTIONS, FEATURE_OPTIONS, Columns, LoadOptions
from crgnn.io.parts import Parts
from crgnn.optional import is_instance
from crgnn.runtime.workers import Workers
from crgnn.tables.file_sets import files_of, is_path, name_of, names_files
from crgnn.tables.ids import as_given, as_text, places_in
from crgnn.tables.lists import find_spread
from crgnn.tables.sources import is_frame
from crgnn.tables.table import Column, Table, folded
from crgnn.wording import listed, option, quoted


def load(
    source: Any,
    /,
    nodes: Any = None,
    *,
    features: Any = None,
    labels: Any = None,
    directed: bool = False,
    format: str | None = None,
    source_column: Column | None = None,
    target_column: Column | None = None,
    weight_column: Column | None = None,
    weights: bool = True,
    id_column: Column | None = None,
    label_column: Column | None = None,
    feature_columns: Columns = (),
    ignore_columns: Columns = (),
    categorical_columns: Columns = (),
    text_columns: Columns = (),
    list_columns: Columns = (),
    unknown_nodes: str = "error",
    header: bool | None = None,
    nodes_header: bool | None = None,
    labels_header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
) -> Graph:
    """A graph from a file, from another library's object, or by name. `graph.summary` says what
    was read, merged, dropped, filled in and ignored.

    Args:
        source: the path of an edge table (CSV, TSV, space-separated text, Parquet or JSON records,
            gzipped or not) or of an .adjlist or .sif file; a folder, a pattern or a list of such
            files; a .graphml, .gml, .gexf, node-link .json, .npy, .npz, .mat or .mtx file; a data
            frame of edges, 2 × E integers, a sparse adjacency, a NetworkX graph or a PyG Data; or
            cora, citeseer, pubmed, wiki, computers, photo, blogcatalog, reddit, ogbn-arxiv,
            ogbn-products or generated, or a folder in the layout of one of the large ones.
        nodes: a table, its part files or a data frame with a row for each node: its id, then its
            features.
        features: N × F numbers, or a .npy, .npz, .mat or .mtx file with them.
        labels: a table or data frame of ids and labels for some nodes, or a label for each.
        directed: keep the directions of the edges.
        format: the suffix that the source's name should have had, such as "adjlist".
        source_column, target_column, weight_column, id_column, label_column: a name, or a position
            from 1. An edge's ends are the columns that share ids, a node's id comes first, and a
            column named weight or label is taken as such.
        weights: False ignores them.
        feature_columns, ignore_columns: the only columns to use, or those to leave out.
        categorical_columns, text_columns, list_columns: columns to read as categories, free text or
            lists of categories, whatever they look like.
        unknown_nodes: "error", "drop" or "add", for nodes that the node table lacks.
        header, nodes_header, labels_header: whether that table has one, if its rows are unclear.
        separator, decimal: those of a text table's cells and numbers, where it leaves them open.
        day_first: whether the date 01/02/2024 is in February, where its column leaves that open.
    """
    options = dict(locals())
    return read_graph(options.pop("source"), LoadOptions(**options))


def read_graph(source: Any, options: LoadOptions, fitted: FeaturePipeline | None = None) -> Graph:
    """With a model's `fitted` pipeline, a node table is read as that model reads it."""
    if _is_name(source):
        named.check_name(source)
        options.refuse(options.given(), f"does not apply to the named graph {source}")
        return named.load(source)
    notes: list[str] = []
    parts = _read_parts(source, options, notes)
    if options.features is not None:
        _attach_features(parts, options, notes)
    labels = _outside_labels(parts, options, notes)
    if (table := parts.node_table) is None:
        needs_table = ["nodes_header", *FEATURE_OPTIONS]
        needs_table += ["id_column", "label_column"] * (options.labels is None)
        options.refuse(needs_table, f"needs {option('nodes')}")
    else:
        roles = assign_roles(table, parts.id_columns, options, labels, [] if fitted else notes)
        read = fitted.column_names if fitted else set()
        if roles.label is not None and folded(table.names[roles.label]) not in read:
            labels = labels_of_column(table, roles.label)
        used = {roles.label, *parts.id_columns}
        others = [n for at, n in enumerate(table.names) if at not in used and folded(n) not in read]
        if fitted:
            _check_agrees_with_model(table, read, options, labels)
            notes += [f"ignored {listed(others)}: not read by the model"] * bool(others)

    name = name_of(source) if names_files(source) else None
    graph = parts.graph(labels.numbers if labels else None, name, options.directed)
    if parts.ids is not None:
        graph.ids = parts.ids
    node_table = None
    if table is not None:
        node_table = NodeTable(table, {} if fitted else roles.features, graph.features)
        node_table = node_table.encoded_by(fitted.table_encoder) if fitted else node_table
        graph.node_data = node_table
    if labels:
        graph.classes, graph.label_column = labels.classes, labels.column
        graph.notes = [labels.describe(), *graph.notes]
    graph.notes = _Notes(notes, node_table, graph.notes)
    return graph


def with_text_model(graph: Graph, name: str | os.PathLike[str], workers: Workers) -> Graph:
    """A copy whose text columns a sentence-transformers model has encoded, as its summary says."""
    if not isinstance(table := graph.node_data, NodeTable) or not table.has_text:
        raise ValueError(
            f"{option('text_model')} needs a node table with a column of text, and the graph has "
            f"none: see {option('nodes')} and {option('text_columns')}"
        )
    table = table.with_text_model(workers.from_first(lambda: TextModel.find(name)))
    notes = replace(graph.notes, table=table) if isinstance(graph.notes, _Notes) else graph.notes
    return changed(graph, node_data=table, notes=notes)


def input_files(source: Any, options: LoadOptions) -> list[Path]:
    return ([] if _is_name(source) else files_of(source)) + options.files()


@dataclass
class _Notes:
    """The lines on a node table's features need its encoders, so they wait until they are read."""

    before: list[str]
    table: NodeTable | None
    after: Iterable[str]

    def __iter__(self) -> Iterator[str]:
        return chain(self.before, self.table.encoded.notes if self.table else [], self.after)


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


def _is_name(source: Any) -> bool:
    """Whether it has no folder, suffix or wildcard, and no file or graph's folder goes by it."""
    if not isinstance(source, str) or source != Path(source).stem or glob.has_magic(source):
        return False
    path = Path(source)
    return not path.exists() or (
        path.is_dir() and named.is_name(source) and not folders.holds_a_graph(path)
    )


def _whole_graph_reader(source: Any, options: LoadOptions) -> Callable[..., Parts] | None:
    """For a file or folder that is neither tables nor lists of neighbours. It takes `notes`."""
    paths = [source] if is_path(source) else source
    if len(paths) == 1 and folders.holds_a_graph(folder := Path(paths[0]).expanduser()):
        options.refuse(["weight_column", "format"], "is for edge tables")
        return partial(folders.parts_of_folder, folder)
    path, *others = files_of(source)
    suffix = formats.suffix_of(path, options.format)
    if len(paths) == 1 and folder.is_dir() and others and suffix in formats.ARRAYS:
        raise ValueError(
            f"{folder} is a folder with neither the parts of a table nor OGB's or Reddit's files"
        )
    if others:
        return None
    if suffix in formats.ARRAYS:
        options.refuse(["weight_column"], "is for edge tables")
        return partial(arrays.parts_of_arrays, path, suffix)
    if suffix in formats.NETWORKX or (suffix == ".json" and graph_files.is_node_link(path)):
        return partial(graph_files.parts_of_graph_file, path, suffix, options)
    return None


def _read_parts(source: Any, options: LoadOptions, notes: list[str]) -> Parts:
    if options.labels is None:
        options.refuse(["labels_header"], f"needs {option('labels')}")
        if options.nodes is None:
            options.refuse(["unknown_nodes"], f"needs {option('nodes')} or {option('labels')}")
    if names_files(source):
        read = _whole_graph_reader(source, options)
    else:
        options.refuse(["format"], "is for files")
        read = None if is_frame(source) else partial(parts_of_object, source, options)
    if read is None:
        return parts_of_tables(source, options, notes)
    options.refuse(EDGE_TABLE_OPTIONS, "is for edge tables")
    parts = read(notes)
    if not options.weights:
        parts.weights = None
        if sp.issparse(parts.edges):
            parts.edges = sp.coo_array(parts.edges).astype(bool)
    if options.nodes is not None:
        _attach_nodes(parts, options, notes)
    return parts


def _node_ids(parts: Parts) -> np.ndarray:
    if parts.ids is not None:
        return parts.ids
    return np.arange(checked_edges(parts.edges, None, parts.num_nodes)[-1])


def _attach_nodes(parts: Parts, options: LoadOptions, notes: list[str]) -> None:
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


def _attach_features(parts: Parts, options: LoadOptions, notes: list[str]) -> None:
    given, name = options.features, "the feature matrix"
    if options.unknown_nodes == "add" and options.nodes is not None:
        raise ValueError(
            f"{option('unknown_nodes', 'add')} would add nodes that have no row in "
            f"{option('features')}: list them in the node table"
        )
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
    if rows != parts.num_nodes:
        raise ValueError(f"{name} has {rows:,} rows, and the graph has {parts.num_nodes:,} nodes")
    notes.append(f"features: {name}, {rows:,} x {columns:,}, {order}")


def _row_numbers(ids: np.ndarray, rows: int, name: str) -> np.ndarray:
    numbers = pc.index_in(as_text(ids), as_text(np.arange(rows)))
    if numbers.null_count:
        example = quoted(ids[pc.index(numbers.is_null(), True).as_py()])
        raise ValueError(
            f"{name} has the rows 0 to {rows - 1}, and the id {example} is not one of them: list "
            f"the ids of its rows in a table, and pass that as {option('nodes')}"
        )
    return numbers.to_numpy()


def _outside_labels(parts: Parts, options: LoadOptions, notes: list[str]) -> Labels | None:
    """Those that are not in the node table."""
    if is_instance(options.labels, "pandas", "Series"):
        options = replace(options, labels=options.labels.to_frame(options.labels.name or "label"))
    if is_path(options.labels) or is_frame(options.labels):
        return labels_of_table(_node_ids(parts), options, notes)
    given = parts.labels if options.labels is None else options.labels
    labels = None if given is None else labels_of_array(given, len(_node_ids(parts)))
    if given is not None and labels is None:
        if options.labels is not None:
            raise ValueError("labels must hold one label for each node, or be a table with ids")
        notes.append("ignored the labels: they are not one for each node")
    return labels
