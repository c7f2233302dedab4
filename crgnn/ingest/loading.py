"""`crgnn.load` and `crgnn.infer_schema`: a source is inferred into a schema, and that is built."""

import glob
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from crgnn.graph import Graph
from crgnn.graph.edge_rows import Moment
from crgnn.ingest import named_graphs as named
from crgnn.ingest.adapters.published_folders import holds_a_graph
from crgnn.ingest.builder import build
from crgnn.ingest.contents import graph_in_memory
from crgnn.ingest.cutoff import earlier_graph
from crgnn.ingest.keywords import Options, refuse_all, without_defaults
from crgnn.ingest.schema_file import is_schema, read_schema, with_tables_named
from crgnn.ingest.schema_inference import Choices, SavedModel, infer, node_sources, stated_schema
from crgnn.ingest.schema_sections import EdgeSection, Schema, as_dict, is_given
from crgnn.io.prepared.manifest import prepared_folder
from crgnn.io.prepared.opening import open_prepared
from crgnn.runtime.run import PLAIN_RUN, Run
from crgnn.tables.databases.drivers import database_at, is_database
from crgnn.tables.file_sets import files_of, is_path, names_files
from crgnn.tables.table import Column
from crgnn.wording import ONE_TYPE, SEE_PREPARE

Columns = Column | Sequence[Column]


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
    label_time_column: Column | None = None,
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
    is_edge_column: Column | None = None,
    all_edges: bool | None = None,
    rating_column: Column | None = None,
    rating_threshold: float | None = None,
    ratings: bool = True,
    edge_columns: bool = True,
    ignore_edge_columns: Columns = (),
    keep_edge_columns: Columns = (),
    as_of: Moment | None = None,
    repeated: str | None = None,
    odd_ids: str | None = None,
    label_separator: str | None = None,
    missing_labels: str | Sequence[str] = (),
    from_model: Any = None,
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
            `crgnn.prepare` wrote. A SQLite or DuckDB file, or a postgresql:// URL, gives the graph
            of its tables and keys. For several types of node you may also pass a .toml schema or
            the same as a dict; a dict from (type, type) or (type, relation, type) to edges; or a
            PyG HeteroData.
        nodes: a table, its part files or a data frame with a row for each node: its id, then its
            features.
        features: N × F numbers, or a .npy, .npz, .mat or .mtx file with them.
        labels: a table or data frame of ids and labels for some nodes, a Series indexed by id, or a
            label for each node.
        directed: keep the directions of the edges.
        format: the suffix that the source's name should have had, such as "adjlist".
        source_column: the edge table's column with each edge's source. By default the endpoints
            are the two columns that share ids.
        target_column: its column with each edge's target.
        weight_column: its column of weights; by default the one named weight.
        weights: False gives every edge the weight 1, unless `repeated` is "sum".
        id_column: the node table's column of ids; by default the first, or one named like an id.
        label_column: its column of labels, which is then no feature. By default a column that is
            plainly named as a label is taken.
        label_time_column: the column with each label's date, beside the labels. A node may then
            have many rows, and those with an empty label are to be predicted.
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
        types: the types of an edge's endpoints, such as ("user", "film"). `nodes`, `features` and
            `labels` are then dicts by type, and so may the arguments on their columns be. One name
            keeps together columns that look like two types.
        relation_column: the edge table's column with the kind of each edge.
        time_column: its column with the time of each edge.
        is_edge_column: its column that is 0 for a pair without an edge.
        all_edges: True says that every row is an edge, even where a label is 0.
        rating_column: its column of ratings; by default one named rating or stars.
        rating_threshold: the lowest rating that is a like; by default the first above the middle
            of the scale. A lower one is a dislike, which is evidence but no edge.
        ratings: False reads no ratings, so that every row is an edge.
        edge_columns: False ignores the edge table's other columns. By default each node gets
            summaries of them, and of the times.
        ignore_edge_columns: columns of the edge table to leave out.
        keep_edge_columns: those to use even if they look like labels, or give the labels away.
        as_of: leave out the rows that are dated later than this date, instant or number.
        repeated: "sum", the default, adds up the rows of one edge, or counts them if they have no
            weights. "max" takes the largest weight.
        odd_ids: what to do with ids such as NULL, 100.0 and 1.23E+18, where in doubt. "error",
            the default, refuses them, "drop" drops the edges whose id is missing, and "keep" takes
            every id as it is typed.
        label_separator: the mark between the labels of one cell, or "none".
        missing_labels: the values that stand for no label, as a list or as in "unknown,-1".
            With "" every such value is a class.
        from_model: a fitted `Embedder`. Every argument that is left at its default then takes the
            value that it had for that model's own graph.

    Returns:
        The graph, whose `ids` give the order of the nodes.

    Raises:
        ValueError: if the input is malformed or ambiguous. The message says where, or which
            argument would settle it.
    """
    options = given_options(**{name: own for name, own in locals().items() if name != "source"})
    options, model = with_model_apart(without_defaults(options))
    graph = read_graph(source, options, model)
    graph.inputs = [path.absolute() for path in input_files(source, options)]
    return graph


def infer_schema(source: Any, /, nodes: Any = None, **options: Any) -> dict[str, Any]:
    """Finds how `crgnn.load` would read a graph, without building it.

    Args:
        source: as in `crgnn.load`.
        nodes: the node table, as in `crgnn.load`.
        **options: its other arguments.

    Returns:
        The schema with every choice filled in: the dict that `crgnn schema` prints as TOML. Edit
        it, and pass it to `crgnn.load` or `crgnn.prepare`.
    """
    return complete_schema(source, given_options(nodes=nodes, **options))[0]


def given_options(**options: Any) -> Options:
    """Those of `load`'s keywords that have a value."""
    inspect.signature(load).bind(None, **options)
    return {name: value for name, value in options.items() if is_given(value)}


def with_model_apart(options: Options) -> tuple[Options, SavedModel | None]:
    others, embedder = {**options}, options.get("from_model")
    others.pop("from_model", None)
    return others, embedder and embedder.fitted_model_


def complete_schema(source: Any, options: Options) -> tuple[dict[str, Any], list[str]]:
    """With the notes on what was inferred."""
    options, model = with_model_apart(options)
    if ready := ready_graph(source, options):
        section = {"table": ready.source, "types": (ONE_TYPE, ONE_TYPE)}
        cut = {"as_of": options["as_of"]} if "as_of" in options else {}
        return {"directed": False, **cut, "edges": [section], "nodes": {}}, ["it is read as it is"]
    sources = infer(source, options, model=model)
    return with_tables_named(as_dict(sources.schema)), sources.all_notes()


def read_graph(
    source: Any, options: Options, model: SavedModel | Choices | None = None, run: Run = PLAIN_RUN
) -> Graph:
    if ready := ready_graph(source, options):
        return ready.open(run)
    try:
        return graph_in_memory(build(infer(source, options, model=model, run=run)), run)
    except MemoryError as error:
        if not names_files(source) or " memory" not in str(error):
            raise
        raise MemoryError(f"{error}; {SEE_PREPARE}") from None


class ReadyGraph(NamedTuple):
    source: Any
    open: Callable[[Run], Graph]


def ready_graph(source: Any, options: Options) -> ReadyGraph | None:
    """A named graph or a prepared folder, for which nothing is left to infer or to build."""
    if is_schema(source) and len((schema := stated_schema(source, options)).edges) == 1:
        options = {
            "directed": schema.directed,
            "repeated": schema.repeated,
            "as_of": schema.as_of,
            **as_dict(schema.nodes.get(ONE_TYPE, {})),
        }
        source = schema.edges[0].table
    if folder := prepared_folder(source):
        refuse_all(
            options, "does not go with a prepared graph: give it to crgnn prepare", but=("as_of",)
        )
        if (as_of := options.get("as_of")) is not None:
            return ReadyGraph(source, lambda run: earlier_graph(open_prepared(folder, run), as_of))
        return ReadyGraph(source, partial(open_prepared, folder))
    if _is_name(source):
        named.check_name(source)
        refuse_all(options, f"does not apply to the named graph {source}")
        return ReadyGraph(source, partial(named.load, source))
    return None


def input_files(source: Any, options: Options) -> list[Path]:
    """All the files and folders that reading the graph opens."""
    schema = read_schema(source) if is_schema(source) else Schema([EdgeSection(table=source)])
    schema = Schema([], database=database_at(source)) if is_database(source) else schema
    sources = node_sources(schema, options) + [source] * bool(schema.nodes)
    sources += [own] if isinstance(own := getattr(schema.database, "address", None), Path) else []
    for table in (own.table for own in schema.edges if not _is_name(own.table)):
        sources.append(prepared_folder(table) or table)
    found = []
    for own in filter(names_files, sources):
        found += [Path(path).expanduser() for path in ([own] if is_path(own) else own)]
        found += [] if prepared_folder(own) else files_of(own)
    return found


def _is_name(source: Any) -> bool:
    """Whether it has no folder, suffix or wildcard, and no file or graph's folder goes by it."""
    if not isinstance(source, str) or source != Path(source).stem or glob.has_magic(source):
        return False
    path = Path(source)
    return not (path.exists() or "=" in source) or (
        path.is_dir() and named.is_name(source) and not holds_a_graph(path)
    )
