"""crgnn.load: any source, joined with its node table, features and labels."""

import glob
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.features.node_table import NodeTable
from crgnn.features.pipeline import FeaturePipeline
from crgnn.features.text_model import TextModel
from crgnn.graph import DataByType, EdgeTimes, Graph, Relation, changed, with_features
from crgnn.graph.node_types import ONE_TYPE
from crgnn.io import arrays, folders, formats, graph_files, named, sides
from crgnn.io.attaching import attach, attach_nodes, node_data_of
from crgnn.io.edge_table import EdgeTable
from crgnn.io.from_tables import parts_of_tables, read_edge_tables
from crgnn.io.objects import parts_of_object
from crgnn.io.opening import open_keyed
from crgnn.io.options import EDGE_TABLE_OPTIONS, Columns, LoadOptions
from crgnn.io.parts import Parts
from crgnn.io.prepared.graph import open_prepared
from crgnn.io.prepared.layout import is_part_of_a_graph, prepared_folder
from crgnn.io.schema import Schema
from crgnn.io.schema_arguments import schema_of, schema_of_one_table
from crgnn.io.schema_file import files_named_in, is_schema
from crgnn.io.typed import read_typed
from crgnn.runtime.workers import Workers
from crgnn.tables.file_sets import files_of, is_path, name_of, names_files
from crgnn.tables.sources import is_frame
from crgnn.tables.table import Column, Table
from crgnn.wording import SEE_PREPARE, option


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
    types: str | Sequence[str] | None = None,
    relation_column: Column | None = None,
    time_column: Column | None = None,
) -> Graph:
    """Reads a graph from files, from another library's object, or by name.

    `graph.summary` then says what was read, merged, dropped, filled in and ignored. A column is
    given by its name, or by its position counted from 1.

    Args:
        source: the edges. This is the path of an edge table (CSV, TSV, space-separated text,
            Parquet or JSON records, gzipped or not) or of an .adjlist or .sif file, or a folder, a
            pattern or a list of such files. It may also be a .graphml, .gml, .gexf, node-link
            .json, .npy, .npz, .mat or .mtx file; a data frame of edges, 2 × E integers, a sparse
            adjacency, a NetworkX graph or a PyG Data. The named graphs are cora, citeseer, pubmed,
            wiki, computers, photo, blogcatalog, reddit, ogbn-arxiv, ogbn-products and generated,
            and a folder in the layout of one of the large ones is read too, as is one that
            `crgnn.prepare` wrote. For several types of
            node, pass a .toml schema or the same as a dict; a dict from (type, type) or (type,
            relation, type) to edges; or a PyG HeteroData.
        nodes: a table, its part files or a data frame with a row for each node: its id, then its
            features.
        features: N × F numbers, or a .npy, .npz, .mat or .mtx file with them.
        labels: a table or data frame of ids and labels for some nodes, a Series indexed by id, or a
            label for each node.
        directed: keep the directions of the edges.
        format: the suffix that the source's name should have had, such as "adjlist".
        source_column: the edge table's column with each edge's first end. By default the ends are
            the two columns that share ids.
        target_column: its column with each edge's second end.
        weight_column: its column of weights; by default the one named weight.
        weights: False ignores any weights.
        id_column: the node table's column of ids; by default usually the first.
        label_column: its column of labels, which is then no feature. By default a column that is
            named like a label is taken.
        feature_columns: the only columns of the node table to use.
        ignore_columns: columns of the node table to leave out.
        categorical_columns: columns to read as categories, whatever they look like.
        text_columns: columns to read as free text.
        list_columns: columns to read as lists of categories.
        unknown_nodes: what to do with an edge to a node that the node table lacks. "error" refuses
            it, "drop" drops the edge, and "add" adds the node.
        header: whether the edge table has a header, if its rows leave that open.
        nodes_header: the same for the node table.
        labels_header: the same for the label table.
        separator: the character between a text table's cells, if the table leaves it open.
        decimal: the decimal mark of its numbers, "." or ",".
        day_first: whether the date 01/02/2024 is in February, if its column leaves that open.
        types: the types of an edge's two ends, such as ("user", "film"). `nodes`, `features` and
            `labels` are then dicts by type, and so may the arguments on their columns be. One name
            keeps together columns that look like two types.
        relation_column: the edge table's column with the kind of each edge.
        time_column: its column with the time of each edge.

    Returns:
        The graph, whose `ids` give the order of the nodes.

    Raises:
        ValueError: if the input is malformed or ambiguous. The message says where, or which
            argument would settle it.
    """
    options = dict(locals())
    return read_graph(options.pop("source"), LoadOptions(**options))


def read_graph(source: Any, options: LoadOptions, fitted: FeaturePipeline | None = None) -> Graph:
    """With a model's `fitted` pipeline, a node table is read as that model reads it."""
    if folder := prepared_folder(source):
        options.refuse(
            options.given(), "does not go with a prepared graph: give it to crgnn prepare"
        )
        return open_prepared(folder)
    try:
        return _read_graph(source, options, fitted)
    except MemoryError as error:
        if not names_files(source) or " memory" not in str(error):
            raise
        raise MemoryError(f"{error}; {SEE_PREPARE}") from None


def holds_edge_tables(source: Any, options: LoadOptions) -> bool:
    """Of a source that is no schema."""
    return not (prepared_folder(source) or _is_name(source) or _reader(source, options))


def check_options(options: LoadOptions) -> None:
    if options.labels is None:
        options.refuse(["labels_header"], f"needs {option('labels')}")
        if options.nodes is None:
            options.refuse(["unknown_nodes"], f"needs {option('nodes')} or {option('labels')}")


def open_untyped(
    source: Any, options: LoadOptions, notes: list[str], share_an_id: Callable[[EdgeTable], bool]
) -> Schema | tuple[EdgeTable, Table | None]:
    """Its edges and its node table, or a schema if the ends turn out to be of two types."""
    table = None if options.nodes is None or options.by_type else open_keyed("node", options, notes)
    edges = read_edge_tables(source, options, table, notes)
    if options.types is None and (
        types := sides.to_keep_apart(edges, options.by_type, notes, share_an_id)
    ):
        return schema_of_one_table(
            edges, replace(options, types=types, nodes=table or options.nodes)
        )
    if options.by_type:
        raise ValueError(f"nodes, features or labels by type need two {option('types')}")
    return edges, table


def _read_graph(source: Any, options: LoadOptions, fitted: FeaturePipeline | None) -> Graph:
    if _is_name(source):
        named.check_name(source)
        options.refuse(options.given(), f"does not apply to the named graph {source}")
        return named.load(source)
    notes: list[str] = []
    if fitted and fitted.flattening and options.types is None and not is_schema(source):
        options = replace(options, types=fitted.flattening.end_types)
    if schema := schema_of(source, options):
        return read_typed(schema, fitted, notes)
    check_options(options)
    if read := _reader(source, options):
        if options.by_type:
            raise ValueError(f"nodes, features or labels by type need {option('types')}")
        parts, end_names = _read_whole(read, options, notes), None
    else:
        if isinstance(opened := open_untyped(source, options, notes, sides.share_an_id), Schema):
            return read_typed(opened, fitted, notes)
        edges, table = opened
        parts, end_names = parts_of_tables(edges, table, options, notes), edges.end_names
    labels, kinds = attach(parts, options, fitted, notes)
    name = name_of(source) if names_files(source) else None
    graph = parts.graph(labels.numbers if labels else None, name, options.directed)
    if parts.ids is not None:
        graph.ids = parts.ids
    graph = with_features(graph, node_data_of(parts.node_table, kinds, graph.features, fitted))
    if options.types is None and parts.relations is None:
        graph.bipartite_sets = (
            sides.marked_sides(parts)
            if read
            else sides.implied([parts.edges], graph.num_nodes, end_names, notes)
        )
    _add_relations(graph, parts)
    if labels:
        graph.classes, graph.label_column = labels.classes, labels.column
        graph.label_sets = labels.sets
        graph.notes_on_edges = [labels.describe(), *graph.notes_on_edges]
    graph.notes = notes
    return graph


def _add_relations(graph: Graph, parts: Parts) -> None:
    if parts.times is not None:
        timed = ~np.isnan(parts.times)
        graph.edge_times = EdgeTimes(parts.edges[:, timed], parts.times[timed])
    if types := graph.bipartite_sets:
        graph.relations = (Relation.between_sides(types, graph.topology.undirected),)
    elif parts.relations is not None:
        graph.relations = tuple(
            Relation.merged((ONE_TYPE, name, ONE_TYPE), edges, graph.directed)
            for name, edges in parts.edges_by_relation()
        )


def with_text_model(graph: Graph, name: str | os.PathLike[str], workers: Workers) -> Graph:
    """A copy whose text columns a sentence-transformers model has encoded, as its summary says."""
    by_type = graph.node_data.by_type
    tables = {n: own for n, own in by_type.items() if isinstance(own, NodeTable) and own.has_text}
    if not tables:
        raise ValueError(
            f"{option('text_model')} needs a node table with a column of text, and the graph has "
            f"none: see {option('nodes')} and {option('text_columns')}"
        )
    model = workers.from_first(lambda: TextModel.find(name))
    by_type = by_type | {n: table.with_text_model(model) for n, table in tables.items()}
    return changed(graph, node_data=DataByType(graph.node_data.types, by_type))


def input_files(source: Any, options: LoadOptions) -> list[Path]:
    if _is_name(source):
        return options.files()
    if folder := prepared_folder(source):
        return [path for path in folder.rglob("*") if is_part_of_a_graph(path.relative_to(folder))]
    return files_of(source) + options.files() + files_named_in(source)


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


def _reader(source: Any, options: LoadOptions) -> Callable[..., Parts] | None:
    """None for tables of edges."""
    if names_files(source):
        return _whole_graph_reader(source, options)
    options.refuse(["format"], "is for files")
    return None if is_frame(source) else partial(parts_of_object, source, options)


def _read_whole(read: Callable[..., Parts], options: LoadOptions, notes: list[str]) -> Parts:
    options.refuse(EDGE_TABLE_OPTIONS, "is for edge tables")
    parts = read(notes)
    if not options.weights:
        parts.weights = None
        if sp.issparse(parts.edges):
            parts.edges = sp.coo_array(parts.edges).astype(bool)
    if options.nodes is not None:
        attach_nodes(parts, options, notes)
    return parts
