"""GraphML, GML, GEXF and node-link JSON, which NetworkX parses."""

import io
import json
import re
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Any

from crgnn.io.objects import parts_of_networkx
from crgnn.io.options import LoadOptions
from crgnn.io.parts import Parts
from crgnn.runtime.memory import require_memory
from crgnn.tables.contents import read_bytes
from crgnn.tables.table import folded
from crgnn.wording import counted, listed, option, quoted

_MEMORY_PER_BYTE = 40  # A parsed document, and NetworkX's dictionaries.
_FORMATS = {".graphml": "GraphML", ".gml": "GML", ".gexf": "GEXF", ".json": "node-link JSON"}
_BOOKKEEPING = ("id", "key", "networkx_key")


def is_node_link(path: Path) -> bool:
    """JSON is otherwise a table, with a record for each edge."""
    return re.search(rb'"nodes"\s*:\s*\[', read_bytes(path)) is not None


def parts_of_graph_file(path: Path, suffix: str, options: LoadOptions, notes: list[str]) -> Parts:
    data = read_bytes(path)
    require_memory(f"reading {path}", _MEMORY_PER_BYTE * len(data))
    import networkx as nx

    try:
        graph = _parse(nx, data, suffix, options.directed)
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
    wanted = folded(str(options.weight_column or "weight"))
    weights = next((name for name in attributes if folded(name) == wanted), None)
    if weights is not None and options.weights:
        options = replace(options, weight_column=weights)
    if ignored := [n for n in attributes if n not in (options.weight_column, *_BOOKKEEPING)]:
        hint = f"; {option('weight_column')} names weights" * (weights is None and options.weights)
        notes.append(f"ignored the edge attributes {listed(ignored)}{hint}")
    return parts_of_networkx(graph, options, notes, f" of {path}")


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
