"""PyG's Data and HeteroData. PyG is not imported here."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.graph.array_checks import checked_ids, from_torch
from crgnn.ingest.adapters.numbered import Numbered
from crgnn.ingest.sources import Key, naming
from crgnn.wording import listed

_MASKS = ("train_mask", "val_mask", "test_mask")


def read_data(data: Any, notes: list[str]) -> Numbered:
    found = {key: from_torch(data[key]) for key in data.keys()}  # noqa: SIM118
    graph = _nodes(found, data.num_nodes)
    if "adj_t" in found:
        graph.edges = found.pop("adj_t").T
    elif "edge_index" in found or "adj" in found:
        graph.edges = found.pop("edge_index" if "edge_index" in found else "adj")
        graph.weights = None if sp.issparse(graph.edges) else found.pop("edge_weight", None)
    else:
        raise ValueError("the Data has no edge_index, adj or adj_t")
    notes += [f"ignored the attributes {listed(sorted(found))}"] * bool(found)
    return graph


def read_hetero_data(
    data: Any, weighted: bool, notes: list[str]
) -> tuple[dict[str, Numbered], dict[Key, Numbered]]:
    ignored, nodes, kept = set[str](), dict[str, Numbered](), dict[Key, Numbered]()
    edges = {key: _pyg_edges(key, data[key], weighted, ignored) for key in data.edge_types}
    if not edges:
        raise ValueError("the HeteroData has no edges")
    sizes = dict.fromkeys([*data.node_types, *(name for key in edges for name in key[::2])], 0)
    for key, own in edges.items():
        for name, numbers in zip(key[::2], own.edges, strict=True):
            sizes[name] = max(sizes[name], int(numbers.max(initial=-1)) + 1)
    for name in sizes:
        stored = data[name] if name in data.node_types else {}
        found = {key: from_torch(value) for key, value in stored.items()}
        told = next((len(found[key]) for key in ("node_id", "y") if key in found), sizes[name])
        sizes[name] = found["x"].shape[0] if "x" in found else found.get("num_nodes", told)
        nodes[name] = _nodes(found, sizes[name])
        ignored |= found.keys()
    for key, own in edges.items():
        with naming(f"the edges {key}"):
            for name, numbers in zip(key[::2], own.edges, strict=True):
                checked_ids(f"the {name} endpoint", numbers, sizes[name])
        # PyG passes messages one way, so its users add each relation's mirror image.
        has_mirror = key[0] != key[2] or key[1].startswith("rev_")
        if has_mirror and any(k[::2] == key[::-2] and _are_mirrored(kept[k], own) for k in kept):
            notes.append(f"left out {key}: it mirrors another relation")
        else:
            kept[key] = own
    notes += [f"ignored the attributes {listed(sorted(ignored))}"] * bool(ignored)
    return nodes, kept


def _nodes(attributes: dict[str, Any], count: int) -> Numbered:
    """It takes what it reads out of the attributes. The masks count if all three are there."""
    nodes = Numbered(
        None, count, features=attributes.pop("x", None), labels=attributes.pop("y", None)
    )
    if all(np.shape(attributes.get(mask, 0)) == (count,) for mask in _MASKS):
        nodes.split = tuple(np.flatnonzero(attributes.pop(mask)) for mask in _MASKS)
    attributes.pop("num_nodes", None)
    return nodes


def _pyg_edges(key: tuple[str, ...], store: Any, weighted: bool, ignored: set[str]) -> Numbered:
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
    relation = Numbered(edges, None, weights if weighted else None)
    if np.shape(found.get("time", 0)) == edges.shape[1:]:
        relation.times = found.pop("time").astype(float)
    ignored |= found.keys()
    return relation


def _are_mirrored(a: Numbered, b: Numbered) -> bool:
    if a.edges.shape != b.edges.shape:
        return False
    left, right = (pairs[:, np.lexsort(pairs)] for pairs in (a.edges, b.edges[::-1]))
    return bool((left == right).all())
