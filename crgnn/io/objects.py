"""Graphs from other libraries. None of them is imported here."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.graph.checks import from_torch
from crgnn.io.options import LoadOptions
from crgnn.io.parts import Parts
from crgnn.optional import is_instance
from crgnn.tables.numbers import read_numbers
from crgnn.tables.sources import table_of
from crgnn.wording import listed, quoted


def parts_of_object(source: Any, options: LoadOptions, notes: list[str]) -> Parts:
    if is_instance(source, "networkx", "Graph"):
        return parts_of_networkx(source, options, notes)
    options.refuse(["weight_column"], "is for edge tables and NetworkX graphs")
    if is_instance(source, "torch_geometric.data", "Data"):
        return _from_pyg(source, notes)
    edges = from_torch(source)
    if sp.issparse(edges):
        return Parts(edges, edges.shape[0])
    if not isinstance(edges, np.ndarray | list | tuple):
        raise TypeError(
            "a graph is a name, a path, a data frame of edges, 2 × E integers, a sparse adjacency, "
            f"a NetworkX graph or a PyG Data, not {type(source).__name__}"
        )
    return Parts(np.asarray(edges), None)


def parts_of_networkx(graph: Any, options: LoadOptions, notes: list[str], of: str = "") -> Parts:
    """Nodes keep NetworkX's order, and their attributes are the node table."""
    numbers = {node: at for at, node in enumerate(graph)}
    key = "weight" if options.weight_column is None else options.weight_column
    triples = list(graph.edges(data=key))
    edges = np.array([(numbers[u], numbers[v]) for u, v, _ in triples], np.int64).reshape(-1, 2).T
    weights = None
    if options.weights and any(weight is not None for *_, weight in triples):
        weights = np.array([1 if weight is None else weight for *_, weight in triples])
        if weights.dtype.kind == "U":
            weights = read_numbers(table_of(f"the edge attributes{of}", [(str(key), weights)]), 0)
        notes.append(f"weights: the edge attribute {quoted(key)}, or 1 without it")
    elif options.weight_column is not None:
        raise ValueError(f"no edge{of} has the attribute {quoted(key)}")
    if options.directed and not graph.is_directed():
        edges = np.hstack([edges, edges[::-1]])
        weights = None if weights is None else np.tile(weights, 2)
    ids = np.fromiter(numbers, object, len(numbers))
    if all(type(node) is int and abs(node) < 2**63 for node in numbers):
        ids = ids.astype(np.int64)
    parts = Parts(edges, len(numbers), weights, ids)
    rows = [attributes for _, attributes in graph.nodes(data=True)]
    if names := dict.fromkeys(name for row in rows for name in row):
        cells = [(str(name), [_plain(row.get(name)) for row in rows]) for name in names]
        table = table_of(f"the node attributes{of}", cells)
        parts.node_table = replace(table, day_first=options.day_first)
    return parts


def _plain(value: Any) -> Any:
    value = from_torch(value)
    return value.item() if isinstance(value, np.ndarray) and not value.ndim else value


def split_of_masks(attributes: dict[str, Any], num_nodes: int) -> tuple[np.ndarray, ...] | None:
    """It takes PyG's masks out of the attributes, if all three are there."""
    masks = ("train_mask", "val_mask", "test_mask")
    if any(np.shape(attributes.get(mask, ())) != (num_nodes,) for mask in masks):
        return None
    return tuple(np.flatnonzero(attributes.pop(mask)) for mask in masks)


def _from_pyg(data: Any, notes: list[str]) -> Parts:
    found = {key: from_torch(data[key]) for key in data.keys()}  # noqa: SIM118
    if "adj_t" in found:
        edges, weights = found.pop("adj_t").T, None
    elif "edge_index" in found or "adj" in found:
        edges = found.pop("edge_index" if "edge_index" in found else "adj")
        weights = None if sp.issparse(edges) else found.pop("edge_weight", None)
    else:
        raise ValueError("the Data has no edge_index, adj or adj_t")
    parts = Parts(edges, data.num_nodes, weights, features=found.pop("x", None))
    parts.labels = found.pop("y", None)
    parts.split = split_of_masks(found, data.num_nodes)
    if ignored := sorted(set(found) - {"num_nodes"}):
        notes.append(f"ignored the attributes {listed(ignored)}")
    return parts
