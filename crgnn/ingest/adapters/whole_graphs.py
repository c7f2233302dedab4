"""Sources that hold a whole graph: its nodes with their order, and all its edges."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.graph import NodeTypes
from crgnn.graph.array_checks import from_torch
from crgnn.ingest import file_formats, keywords
from crgnn.ingest.adapters import array_files, networkx_graphs, published_folders, pyg_graphs
from crgnn.ingest.adapters.numbered import Numbered
from crgnn.ingest.schema_sections import EdgeSection, refuse
from crgnn.ingest.sources import Key
from crgnn.ingest.table_opener import is_table
from crgnn.optional import is_instance
from crgnn.runtime.run import Run
from crgnn.tables.file_sets import files_of, is_path, name_of, names_files
from crgnn.tables.readers import is_frame
from crgnn.wording import ONE_TYPE, UNNAMED, option

_OF_TABLES = (
    "source_column",
    "target_column",
    "header",
    "relation_column",
    "time_column",
    "is_edge_column",
    "rating_column",
    "rating_threshold",
    "ignore_edge_columns",
    "keep_edge_columns",
)


@dataclass
class WholeGraph:
    nodes: dict[str, Numbered]
    edges: dict[Key, Numbered]
    bipartite_sets: NodeTypes | None = None
    name: str = ""  # Of its file.

    def place_of(self, key: Key) -> str:
        return f"the edges {key}" if len(self.edges) > 1 else self.name


# From its section, the keywords, whether the graph is directed, and the notes.
Reader = Callable[[EdgeSection, keywords.Options, bool, list[str]], WholeGraph]


def reader_of(section: EdgeSection, run: Run) -> Reader | None:
    """None for tables, for lists of neighbours, and for arrays whose types have their own ids."""
    source = section.table
    if is_instance(source, "torch_geometric.data", "HeteroData"):
        return _read_hetero_data
    if names_files(source):
        path = Path(source if is_path(source) else source[0]).expanduser()
        is_one = is_path(source) or len(source) == 1
        if is_one and published_folders.holds_a_graph(path):
            section.refuse(["format"], "is for edge tables")
            return partial(_read_arrays, partial(published_folders.read_folder, path, run))
        first, *others = files_of(source)
        suffix = file_formats.suffix_of(first, section.format)
        if is_one and path.is_dir() and others and suffix in file_formats.ARRAYS:
            raise ValueError(
                f"{path} is a folder with neither the parts of a table nor OGB's or Reddit's files"
            )
        if not others and networkx_graphs.holds_a_graph(first, suffix):
            return partial(
                _read_networkx, partial(networkx_graphs.read_file, first, suffix, run.budget)
            )
        read = (
            not others
            and suffix in file_formats.ARRAYS
            and partial(array_files.read_graph, first, suffix, run.budget)
        )
    else:
        section.refuse(
            ["format"] * (not is_frame(source) or section.format != "matrix"), "is for files"
        )
        if is_instance(source, "networkx", "Graph"):
            return partial(_read_networkx, partial(networkx_graphs.read_object, source))
        read = not is_table(source) and partial(_of_object, source)
    is_plain = section.types in (None, (ONE_TYPE, ONE_TYPE))
    return partial(_read_arrays, read) if read and is_plain else None


def _of_one_type(graph: Numbered, section: EdgeSection) -> WholeGraph:
    section.types, name = (
        (ONE_TYPE, ONE_TYPE),
        name_of(section.table) if names_files(section.table) else "",
    )
    return WholeGraph({ONE_TYPE: graph}, {(ONE_TYPE, UNNAMED, ONE_TYPE): graph}, name=name)


def _read_arrays(
    read: Callable[[list[str]], Numbered],
    section: EdgeSection,
    options: Any,
    directed: bool,
    notes: list[str],
) -> WholeGraph:
    section.refuse([*_OF_TABLES, "weight_column"], "is for edge tables")
    graph = read(notes)
    if section.weights is False:
        graph.weights = None
        if sp.issparse(graph.edges):
            graph.edges = sp.coo_array(graph.edges).astype(bool)
    return _of_one_type(graph, section)


def _of_object(source: Any, notes: list[str]) -> Numbered:
    if is_instance(source, "torch_geometric.data", "Data"):
        return pyg_graphs.read_data(source, notes)
    if sp.issparse(edges := from_torch(source)):
        return Numbered(edges, edges.shape[0])
    if not isinstance(edges, np.ndarray | list | tuple):
        raise TypeError(
            "a graph is a name, a path, a data frame of edges, 2 × E integers, a sparse adjacency, "
            f"a NetworkX graph or a PyG Data, not {type(source).__name__}"
        )
    return Numbered(np.asarray(edges))


def _read_networkx(
    read: Callable[..., Numbered],
    section: EdgeSection,
    options: Any,
    directed: bool,
    notes: list[str],
) -> WholeGraph:
    section.refuse(_OF_TABLES, "is for edge tables")
    graph, types = read(section, directed, notes), section.types
    if types and types[0] != types[1]:
        why = f"does not go with {option('types')} on a graph with attributes"
        refuse({name: options.get(name) for name in keywords.DATA}, why)
        nodes, edges = networkx_graphs.split_by_type(graph, types)
        return WholeGraph(nodes, {(types[0], section.name or UNNAMED, types[1]): edges})
    whole = _of_one_type(graph, section)
    if types is None or section.bipartite:
        whole.bipartite_sets = networkx_graphs.marked_sets(graph)
        section.bipartite = whole.bipartite_sets and (*whole.bipartite_sets.names,)  # type: ignore[assignment]
    return whole


def _read_hetero_data(
    section: EdgeSection, options: Any, directed: bool, notes: list[str]
) -> WholeGraph:
    keywords.refuse_all(
        options, "does not go with a HeteroData", but=("directed", "weights", "repeated")
    )
    nodes, edges = pyg_graphs.read_hetero_data(section.table, section.weights is not False, notes)
    section.types = next(iter(edges))[::2]
    return WholeGraph(nodes, edges)
