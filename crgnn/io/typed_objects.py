"""Schemas for other libraries' graphs of several types. None of them is imported here."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.graph.checks import checked_ids, from_torch
from crgnn.graph.relations import UNNAMED
from crgnn.io.graph_files import parts_of_graph_file
from crgnn.io.objects import parts_of_networkx, split_of_masks
from crgnn.io.options import LoadOptions
from crgnn.io.parts import Parts
from crgnn.io.schema import EdgeSource, NodeSource, Schema
from crgnn.io.sides import SIDE_ATTRIBUTE, marked_sides
from crgnn.tables.file_sets import files_of
from crgnn.wording import listed, option, quoted


def schema_of_pyg(data: Any, options: LoadOptions) -> Schema:
    schema, ignored = Schema({}, [], options.directed), set[str]()
    edges = {key: _pyg_edges(key, data[key], options.weights, ignored) for key in data.edge_types}
    if not edges:
        raise ValueError("the HeteroData has no edges")
    sizes = dict.fromkeys([*data.node_types, *(end for key in edges for end in key[::2])], 0)
    for key, parts in edges.items():
        for name, ends in zip(key[::2], parts.edges, strict=True):
            sizes[name] = max(sizes[name], int(ends.max(initial=-1)) + 1)
    for name in sizes:
        stored = data[name] if name in data.node_types else {}
        found = {key: from_torch(value) for key, value in stored.items()}
        told = next((len(found[key]) for key in ("node_id", "y") if key in found), sizes[name])
        count = sizes[name] = found["x"].shape[0] if "x" in found else found.get("num_nodes", told)
        parts = Parts(np.empty((1, 0), int), count, ids=np.arange(count))
        parts.features, parts.labels = found.pop("x", None), found.pop("y", None)
        parts.split = split_of_masks(found, count)
        ignored |= found.keys() - {"num_nodes"}
        schema.nodes[name] = NodeSource(f"the type {quoted(name)}", LoadOptions(), parts=parts)
    for key, parts in edges.items():
        with schema.reading(place := f"the edges {key}"):
            for name, ends in zip(key[::2], parts.edges, strict=True):
                checked_ids(f"the {name} end", ends, sizes[name])
        # PyG passes messages one way, so its users add each relation's mirror image.
        mirrored = (e.key for e in schema.edges if e.key[::2] == key[::-2] and key[0] != key[2])
        added = key[1].startswith("rev_") and (key[2], key[1][4:], key[0]) in edges
        if added or any(_are_mirrored(edges[other], parts) for other in mirrored):
            schema.notes.append(f"left out {key}: it mirrors another relation")
        else:
            schema.edges.append(EdgeSource(place, key, parts, options))
    schema.notes += [f"ignored the attributes {listed(sorted(ignored))}"] * bool(ignored)
    return schema


def _pyg_edges(key: tuple[str, ...], store: Any, weighted: bool, ignored: set[str]) -> Parts:
    found = {name: from_torch(value) for name, value in store.items()}
    if "edge_index" in found:
        edges, weights = found.pop("edge_index"), found.pop("edge_weight", None)
    elif "adj_t" in found:
        matrix = sp.coo_array(found.pop("adj_t"))
        edges, weights = np.stack([matrix.col, matrix.row]), matrix.data
    else:
        raise ValueError(f"the edges {key} have no edge_index or adj_t")
    if np.shape(edges)[:-1] != (2,):
        raise ValueError(f"the edge_index of {key} must be 2 × E, not {np.shape(edges)}")
    parts = Parts(edges, None, weights if weighted else None)
    if np.shape(found.get("time", ())) == edges.shape[1:]:
        parts.times = found.pop("time").astype(float)
    ignored |= found.keys()
    return parts


def _are_mirrored(a: Parts, b: Parts) -> bool:
    if a.edges.shape != b.edges.shape:
        return False
    left, right = (ends[:, np.lexsort(ends)] for ends in (a.edges, b.edges[::-1]))
    return bool((left == right).all())


def schema_of_networkx(source: Any, suffix: str, options: LoadOptions) -> Schema:
    """`suffix` is that of a file, if the source is one."""
    assert options.end_types
    schema, plain = Schema({}, [], options.directed), replace(options, types=None)
    if suffix:
        whole = parts_of_graph_file(files_of(source)[0], suffix, plain, schema.notes)
    else:
        whole = parts_of_networkx(source, plain, schema.notes)
    sides, table = marked_sides(whole), whole.node_table
    if sides is None or table is None or whole.ids is None:
        raise ValueError(
            f"{option('types')} needs each node's attribute {quoted(SIDE_ATTRIBUTE)} to be 0 or 1, "
            "and each edge to join the two sides"
        )
    numbers = np.empty(len(sides), np.int64)
    for side, name in enumerate(options.end_types):
        nodes = np.flatnonzero(sides == side)
        numbers[nodes] = np.arange(len(nodes))
        parts = Parts(np.empty((1, 0), int), len(nodes), ids=whole.ids[nodes])
        parts.node_table, parts.id_columns = table.take(nodes), (table.find(SIDE_ATTRIBUTE),)
        schema.nodes[name] = NodeSource(f"the type {quoted(name)}", plain, parts=parts)
    ends = np.where(sides[whole.edges[0]] == 0, whole.edges, whole.edges[::-1])
    key = options.end_types[0], UNNAMED, options.end_types[1]
    schema.edges.append(EdgeSource("", key, Parts(numbers[ends], None, whole.weights), options))
    return schema
