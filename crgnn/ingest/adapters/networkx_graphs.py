"""NetworkX's graphs, and the files that it parses: GraphML, GML, GEXF and node-link JSON."""

import io
import json
import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from crgnn.graph import NodeTypes
from crgnn.graph.array_checks import from_torch
from crgnn.ingest.adapters.numbered import Numbered
from crgnn.ingest.file_formats import NETWORKX
from crgnn.ingest.schema_sections import EdgeSection
from crgnn.runtime.memory import require_memory
from crgnn.tables.file_bytes import read_bytes, stretches
from crgnn.tables.numbers import read_numbers
from crgnn.tables.readers import RECORDS, table_of
from crgnn.tables.table import folded
from crgnn.wording import counted, listed, option, quoted

_MEMORY_PER_BYTE = 40  # A parsed document, and NetworkX's dictionaries.
_FORMATS = {".graphml": "GraphML", ".gml": "GML", ".gexf": "GEXF", ".json": "node-link JSON"}
_BOOKKEEPING = ("id", "key", "networkx_key")
_SET_ATTRIBUTE = "bipartite"


def holds_a_graph(path: Path, suffix: str) -> bool:
    """JSON is otherwise a table, with a record for each edge."""
    if suffix != ".json" or RECORDS.match(next(stretches(path, 1 << 24, quoted=False)).data):
        return suffix in NETWORKX
    return re.search(rb'"nodes"\s*:\s*\[', read_bytes(path)) is not None


def read_object(
    graph: Any, section: EdgeSection, directed: bool, notes: list[str], of: str = ""
) -> Numbered:
    """Nodes keep NetworkX's order, and their attributes are the node table."""
    numbers = {node: at for at, node in enumerate(graph)}
    key = "weight" if section.weight_column is None else section.weight_column
    triples = list(graph.edges(data=key))
    edges = np.array([(numbers[u], numbers[v]) for u, v, _ in triples], np.int64).reshape(-1, 2).T
    weights = None
    if section.weights is not False and any(weight is not None for *_, weight in triples):
        weights = np.array([1 if weight is None else weight for *_, weight in triples])
        if weights.dtype.kind == "U":
            weights = read_numbers(table_of(f"the edge attributes{of}", [(str(key), weights)]), 0)
        notes.append(f"weights: the edge attribute {quoted(key)}, or 1 without it")
    elif section.weight_column is not None:
        raise ValueError(f"no edge{of} has the attribute {quoted(key)}")
    if directed and not graph.is_directed():
        edges = np.hstack([edges, edges[::-1]])
        weights = None if weights is None else np.tile(weights, 2)
    ids = np.fromiter(numbers, object, len(numbers))
    if all(type(node) is int and abs(node) < 2**63 for node in numbers):
        ids = ids.astype(np.int64)
    found = Numbered(edges, len(numbers), weights, ids)
    rows = [attributes for _, attributes in graph.nodes(data=True)]
    if names := dict.fromkeys(name for row in rows for name in row):
        cells = [(str(name), [_plain(row.get(name)) for row in rows]) for name in names]
        found.table = table_of(f"the node attributes{of}", cells)
    return found


def _plain(value: Any) -> Any:
    value = from_torch(value)
    return value.item() if isinstance(value, np.ndarray) and not value.ndim else value


def marked_sets(graph: Numbered) -> NodeTypes | None:
    """The bipartite sets, if every node has one and no edge lies within one."""
    if graph.table is None or _SET_ATTRIBUTE not in graph.table.names:
        return None
    cells = graph.table.text(graph.table.names.index(_SET_ATTRIBUTE))
    if len(values := sorted(cells.unique().to_pylist())) != 2 or "" in values:
        return None
    sets = pc.equal(cells, values[1]).to_numpy().astype(np.int32)
    across = (sets[graph.edges[0]] != sets[graph.edges[1]]).all()
    return NodeTypes(tuple(values), sets) if across else None


def split_by_type(graph: Numbered, types: tuple[str, str]) -> tuple[dict[str, Numbered], Numbered]:
    """Each bipartite set's nodes, and the edges from the first to the second."""
    if not (marked := marked_sets(graph)) or graph.table is None or graph.ids is None:
        raise ValueError(
            f"{option('types')} needs each node's attribute {quoted(_SET_ATTRIBUTE)} to be 0 or 1, "
            "and each edge to join the two sets"
        )
    sets, marks = marked.numbers, (graph.table.find(_SET_ATTRIBUTE),)
    if marked.names not in (("0", "1"), ("false", "true")):  # They are named after the types.
        first, second = (marked.names.index(marked.find(name)) for name in types)
        sets = (sets == second).astype(int) if first != second else sets
    numbers, nodes = np.empty(len(sets), np.int64), {}
    for at, name in enumerate(types):
        own = np.flatnonzero(sets == at)
        numbers[own] = np.arange(len(own))
        nodes[name] = Numbered(ids=graph.ids[own], table=graph.table.take(own), marks=marks)
    edges = np.where(sets[graph.edges[0]] == 0, graph.edges, graph.edges[::-1])
    return nodes, Numbered(numbers[edges], weights=graph.weights)


def read_file(
    path: Path,
    suffix: str,
    budget: int | None,
    section: EdgeSection,
    directed: bool,
    notes: list[str],
) -> Numbered:
    data = read_bytes(path, budget)
    require_memory(f"reading {path}", _MEMORY_PER_BYTE * len(data), budget=budget)
    import networkx as nx

    try:
        graph = _parse(nx, data, suffix, directed)
    except (nx.NetworkXException, SyntaxError, ValueError, LookupError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:300]
        raise ValueError(f"cannot read {path} as {_FORMATS[suffix]}: {cause}") from None
    except (AttributeError, RecursionError):
        raise ValueError(f"cannot read {path}: it is not laid out as {_FORMATS[suffix]}") from None
    first: dict[str, str] = {}
    typed = {
        node: first.setdefault(unicodedata.normalize("NFD", node), node)
        for node in graph
        if isinstance(node, str)
    }
    if len(first) < len(typed):
        graph = nx.relabel_nodes(graph, typed)
    _tidy_attributes(graph)

    kind = "directed" if graph.is_directed() else "undirected"
    notes.append(f"{path}: {_FORMATS[suffix]}, {counted(len(graph.edges), f'{kind} edge')}")
    attributes = list(dict.fromkeys(name for *_, row in graph.edges(data=True) for name in row))
    wanted = folded(str(section.weight_column or "weight"))
    weights = next((name for name in attributes if folded(name) == wanted), None)
    if weights is not None and section.weights is not False:
        section.weight_column = weights
    if ignored := [n for n in attributes if n not in (section.weight_column, *_BOOKKEEPING)]:
        hint = f"; {option('weight_column')} names weights" * (
            weights is None and section.weights is not False
        )
        notes.append(f"ignored the edge attributes {listed(ignored)}{hint}")
    return read_object(graph, section, directed, notes, f" of {path}")


def _parse(nx: Any, data: bytes, suffix: str, directed: bool) -> Any:
    """Always with repeated edges kept, so that they are merged as a table's are."""
    if suffix == ".graphml":
        return nx.read_graphml(io.BytesIO(data))
    if suffix == ".gexf":
        return nx.read_gexf(io.BytesIO(data))
    if suffix == ".json":
        return _parse_node_link(nx, json.loads(data), directed)
    text = re.sub(r"(?m)^(\s*graph\s*\[)", r"\1 multigraph 1 ", data.decode("utf-8-sig"), count=1)
    graph = nx.parse_gml(text, label=None)
    labels = dict(graph.nodes(data="label"))
    are_ids = None not in labels.values() and len(set(labels.values())) == len(graph)
    return nx.relabel_nodes(graph, labels) if are_ids else graph


def _parse_node_link(nx: Any, document: dict[str, Any], directed: bool) -> Any:
    key = "links" if "links" in document else "edges"
    graph = nx.node_link_graph({**document, "multigraph": True}, directed=directed, edges=key)
    listed_nodes = nx.node_link_graph({"nodes": document["nodes"], key: []}, edges=key)
    if len(listed_nodes) < len(document["nodes"]):
        raise ValueError("it lists a node twice")
    if unlisted := [node for node in graph if node not in listed_nodes]:
        count = counted(len(unlisted), "node")
        raise ValueError(
            f"its {key} join {count} that it does not list, such as {quoted(unlisted[0])}"
        )
    return graph


def _tidy_attributes(graph: Any) -> None:
    """Fills in GraphML's defaults, and drops a label that only repeats the id."""
    repeats = all(str(label) == str(node) for node, label in graph.nodes(data="label"))
    for _, row in graph.nodes(data=True):
        row.update(graph.graph.get("node_default", {}) | row)
        if repeats:
            row.pop("label", None)
    if defaults := graph.graph.get("edge_default"):
        for *_, row in graph.edges(data=True):
            row.update(defaults | row)
