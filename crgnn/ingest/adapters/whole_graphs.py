"""Sources that hold a whole graph: its nodes with their order, and all its edges."""

from dataclasses import dataclass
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

# NetworkX has an attribute for weights, and no other use for the keys on columns.
_OF_TABLES = [key for key in EdgeSection.COLUMN_KEYS if key != "weight_column"]
_OF_TABLES += ["header", "rating_threshold", "ignore_edge_columns", "keep_edge_columns"]


@dataclass
class WholeGraph:
    nodes: dict[str, Numbered]
    edges: dict[Key, Numbered]
    bipartite_sets: NodeTypes | None = None
    name: str = ""  # Of its file.

    def place_of(self, key: Key) -> str:
        return f"the edges {key}" if len(self.edges) > 1 else self.name


def read(
    section: EdgeSection, options: keywords.Options, directed: bool, notes: list[str], run: Run
) -> WholeGraph | None:
    """None for tables, for lists of neighbours, and for arrays whose types have their own ids."""
    source, is_plain = section.table, section.types in (None, (ONE_TYPE, ONE_TYPE))
    if is_instance(source, "torch_geometric.data", "HeteroData"):
        return _read_hetero_data(section, options, notes)
    if not names_files(source):
        if not (is_frame(source) and section.format == "matrix"):
            section.refuse(["format"], "is for files")
        if is_instance(source, "networkx", "Graph"):
            graph = networkx_graphs.read_object(source, section, directed, notes)
            return _of_networkx(graph, section, options)
        is_whole = is_plain and not is_table(source)
        return _of_arrays(_of_object(source, notes), section) if is_whole else None
    path = Path(source if is_path(source) else source[0]).expanduser()
    is_one = is_path(source) or len(source) == 1
    if is_one and published_folders.holds_a_graph(path):
        section.refuse(["format"], "is for edge tables")
        return _of_arrays(published_folders.read_folder(path, run, notes), section)
    first, *others = files_of(source)
    suffix = file_formats.suffix_of(first, section.format)
    if is_one and path.is_dir() and others and suffix in file_formats.ARRAYS:
        raise ValueError(
            f"{path} is a folder with neither the parts of a table nor OGB's or Reddit's files"
        )
    if not others and networkx_graphs.holds_a_graph(first, suffix):
        graph = networkx_graphs.read_file(first, suffix, run.budget, section, directed, notes)
        return _of_networkx(graph, section, options)
    if not others and is_plain and suffix in file_formats.ARRAYS:
        return _of_arrays(array_files.read_graph(first, suffix, run.budget, notes), section)
    return None


def _of_one_type(graph: Numbered, section: EdgeSection) -> WholeGraph:
    section.types = (ONE_TYPE, ONE_TYPE)
    name = name_of(section.table) if names_files(section.table) else ""
    return WholeGraph({ONE_TYPE: graph}, {(ONE_TYPE, UNNAMED, ONE_TYPE): graph}, name=name)


def _of_arrays(graph: Numbered, section: EdgeSection) -> WholeGraph:
    section.refuse([*_OF_TABLES, "weight_column"], "is for edge tables")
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


def _of_networkx(graph: Numbered, section: EdgeSection, options: keywords.Options) -> WholeGraph:
    section.refuse(_OF_TABLES, "is for edge tables")
    types = section.types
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


def _read_hetero_data(section: EdgeSection, options: Any, notes: list[str]) -> WholeGraph:
    keywords.refuse_all(
        options, "does not go with a HeteroData", but=("directed", "weights", "repeated")
    )
    nodes, edges = pyg_graphs.read_hetero_data(section.table, section.weights is not False, notes)
    section.types = next(iter(edges))[::2]
    return WholeGraph(nodes, edges)
