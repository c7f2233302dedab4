"""The schema that `crgnn.load`'s arguments amount to, if they ask for several types."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from crgnn.graph.relations import UNNAMED
from crgnn.io import formats, schema_file, typed_objects
from crgnn.io.edge_table import EdgeTable
from crgnn.io.opening import open_keyed
from crgnn.io.options import FEATURE_OPTIONS, LoadOptions
from crgnn.io.schema import EdgeSource, NodeSource, Schema
from crgnn.optional import is_instance
from crgnn.tables import things
from crgnn.tables.contents import format_of
from crgnn.tables.file_sets import files_of, is_path, names_files
from crgnn.tables.sources import is_frame
from crgnn.tables.table import Table, folded
from crgnn.wording import as_flags, listed, option, quoted

_DATA = ("nodes", "features", "labels")
_ON_COLUMNS = ("id_column", "label_column", *FEATURE_OPTIONS)
_OF_ONE_TYPE = (*_DATA, *_ON_COLUMNS, "nodes_header", "labels_header", "unknown_nodes")


def schema_of(source: Any, options: LoadOptions) -> Schema | None:
    if schema_file.is_schema(source):
        given = [name for name in options.given() if name != "directed"]
        options.refuse(given, "does not go with a schema: write it there")
        schema = schema_file.read_schema(source)
        return replace(schema, directed=schema.directed or options.directed)
    if isinstance(source, Mapping):
        options.refuse(["types"], "does not go with a dict of edges, whose keys name the types")
        return _schema([_edge_source(*item, options) for item in source.items()], options)
    if is_instance(source, "torch_geometric.data", "HeteroData"):
        given = [name for name in options.given() if name not in ("directed", "weights")]
        options.refuse(given, "does not go with a HeteroData")
        return typed_objects.schema_of_pyg(source, options)
    if not (types := options.end_types) or types[0] == types[1]:
        return None
    suffix = formats.suffix_of(files_of(source)[0], options.format) if names_files(source) else ""
    if is_instance(source, "networkx", "Graph") or suffix in formats.NETWORKX:
        options.refuse(_DATA, f"does not go with {option('types')} on a graph with attributes")
        return typed_objects.schema_of_networkx(source, suffix, options)
    return schema_of_one_table(source, options)


def schema_of_one_table(edges: Any, options: LoadOptions) -> Schema:
    assert options.end_types
    return _schema([replace(_edge_source(options.end_types, edges, options), place="")], options)


def _edge_source(key: Any, edges: Any, options: LoadOptions) -> EdgeSource:
    named = isinstance(key, tuple) and all(isinstance(name, str) and name for name in key)
    if not named or len(key) not in (2, 3):
        raise ValueError(
            f"the key {key!r} must be (type, type) or (type, relation, type); a schema has the "
            "keys 'nodes' and 'edges'"
        )
    full = key[0], key[1] if len(key) == 3 else UNNAMED, key[-1]
    return EdgeSource(f"the edges {key}", full, edges, replace(options, types=(key[0], key[-1])))


def _schema(edges: list[EdgeSource], options: LoadOptions) -> Schema:
    """Hands each type its share of the options."""
    if not edges:
        raise ValueError("the dict of edges is empty")
    own: dict[str, dict[str, Any]] = {name: {} for source in edges for name in source.key[::2]}
    schema = Schema({}, edges, options.directed)
    for name in (name for name in _OF_ONE_TYPE if name in options.given()):
        if isinstance(given := getattr(options, name), Mapping):
            shares = {_known_type(key, own, name): value for key, value in given.items()}
        elif name in _DATA:
            shares = _owner_of(name, options, own, edges[0].edges, schema.notes)
        elif name in _ON_COLUMNS:
            shares = _by_header(name, options, own, schema.notes)
        else:
            shares = dict.fromkeys(own, given)
        for type_name, value in shares.items():
            own[type_name][name] = value
    for name, given in own.items():
        if "nodes" not in given:
            given.pop("nodes_header", None)
        schema.nodes[name] = NodeSource(f"the type {quoted(name)}", _of_a_type(options, given))
    return schema


def _of_a_type(options: LoadOptions, given: dict[str, Any]) -> LoadOptions:
    shared: Any = {name: getattr(options, name) for name in schema_file.OF_ANY_TABLE}
    return LoadOptions(**shared | given)


def _known_type(key: Any, types: Mapping[str, Any], name: str) -> str:
    alike = [own for own in types if folded(own) == folded(str(key))]
    if key not in types and len(alike) != 1:
        raise ValueError(
            f"{option(name)} is for {quoted(key)}, and the edges have the types {listed([*types])}"
        )
    return key if key in types else alike[0]


def _opened(role: str, options: LoadOptions, given: dict[str, Any], notes: list[str]) -> list[str]:
    """The first row of a type's table of nodes or labels, which is then not read again."""
    source = given.get(f"{role}s")
    is_array = is_path(source) and format_of(files_of(source)[0]) in formats.ARRAYS
    if is_array or not (names_files(source) or is_frame(source) or isinstance(source, Table)):
        return []
    if role == "label" and isinstance(source, list | tuple):  # A label for each node.
        return []
    table = given[f"{role}s"] = open_keyed(role, _of_a_type(options, given), notes)
    return table.header or table.row(0)


def _owner_of(
    name: str, options: LoadOptions, own: dict[str, dict[str, Any]], edges: Any, notes: list[str]
) -> dict[str, Any]:
    """A table that was given with no type is of the one that its ids' column is named after."""
    given = {name: getattr(options, name)}
    top = [] if name == "features" else _opened(name[:-1], options, given, notes)
    keys = options.columns("id_column") or [cell for cell in top if things.type_name(cell)][:1]
    ends = edges.end_names if isinstance(edges, EdgeTable) and edges.end_names else [*own]
    owners = [
        type_name
        for type_name, end in zip(own, ends, strict=True)
        for key in map(str, keys)
        if things.is_named_after(key, end) or things.is_named_alike(key, type_name)
    ]
    if len(owners := [*own] if len(own) == 1 else owners) != 1:
        last = [*own][-1]
        form = f"--{name} {last}=FILE" if as_flags.get() else f"{name}={{{last!r}: ...}}"
        raise ValueError(
            f"the graph has the types {listed([*own])}: say whose {name} these are, as in {form}"
            + f", or make them one with {option('types', 'node')}" * isinstance(edges, EdgeTable)
        )
    return {owners[0]: given[name]}


def _by_header(
    name: str, options: LoadOptions, own: dict[str, dict[str, Any]], notes: list[str]
) -> dict[str, Any]:
    """A column that was given with no type is of each table that has it."""
    labelled = name == "label_column" and any("labels" in given for given in own.values())
    role = "label" if labelled or not any("nodes" in given for given in own.values()) else "node"
    tops = {n: _opened(role, options, given, notes) for n, given in own.items()}
    if len(tops := {type_name: top for type_name, top in tops.items() if top}) < 2:
        options.refuse([name] * (not tops), f"needs {option('nodes')}")
        return dict.fromkeys(tops, getattr(options, name))
    shares: dict[str, list[Any]] = {}
    for column in options.columns(name):
        having = [n for n, top in tops.items() if folded(str(column)) in map(folded, top)]
        if not having:
            raise ValueError(
                f"{option(name)}: no {role} table of {listed([*tops])} has {quoted(column)} in its "
                "header"
            )
        for type_name in having:
            shares.setdefault(type_name, []).append(column)
    return {n: columns if name in FEATURE_OPTIONS else columns[0] for n, columns in shares.items()}
