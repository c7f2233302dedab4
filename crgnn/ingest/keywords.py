"""The schema that the keywords of `crgnn.load` amount to, before any inference."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from crgnn.ingest.guesses import type_names
from crgnn.ingest.schema_sections import (
    FEATURE_KEYS,
    EdgeSection,
    NodeSection,
    Schema,
    is_given,
    normalised,
    refuse,
)
from crgnn.tables.column_names import declared
from crgnn.tables.table import folded
from crgnn.wording import ONE_TYPE, listed, option, quoted, spells_flags

Options = dict[str, Any]  # The keywords that were given.
# The first row of a table of nodes or of labels, or nothing if it is no table.
Top = Callable[[str, NodeSection], list[str]]

DATA = ("nodes", "features", "labels")
_ON_COLUMNS = ("id_column", "label_column", "label_time_column", *FEATURE_KEYS)
_OF_NODES: tuple[str, ...] = (*DATA, *_ON_COLUMNS, "nodes_header", "labels_header", "unknown_nodes")
_OF_NODES += ("label_separator", "missing_labels")
_OF_ANY_TABLE = ("separator", "decimal", "day_first", "odd_ids")
_KEYS = {"nodes": "table", "nodes_header": "header"}  # A schema's, where they are not the keywords.
_DEFAULTS = {"directed": False, "unknown_nodes": "error", "guess_label": False}
_DEFAULTS |= dict.fromkeys(("weights", "ratings", "edge_columns"), True)


def without_defaults(options: Options) -> Options:
    usual = {name for name in _DEFAULTS if options.get(name) == _DEFAULTS[name]}
    return {name: own for name, own in options.items() if name not in usual}


def refuse_all(options: Options, why: str, but: tuple[str, ...] = ()) -> None:
    """Those that change nothing may be given."""
    refuse({name: own for name, own in without_defaults(options).items() if name not in but}, why)


def is_by_type(options: Options) -> bool:
    return any(isinstance(value, Mapping) for value in options.values())


def schema_of_edges(source: Any, options: Options) -> Schema:
    """Without sections for the nodes, since the types may not be known yet."""
    keys = {
        f.name: normalised(f.name, options[f.name])
        for f in fields(EdgeSection)
        if f.name in options
    }
    if not isinstance(source, Mapping):
        if "types" in keys and len(set(keys["types"])) == 1:
            keys["types"] = ONE_TYPE, ONE_TYPE
        return Schema([EdgeSection(table=source, **keys)])
    refuse(
        {"types": keys.get("types")}, "does not go with a dict of edges, whose keys name the types"
    )
    if not source:
        raise ValueError("the dict of edges is empty")
    sections = [EdgeSection(table=edges, **keys, **_relation(key)) for key, edges in source.items()]
    return Schema(sections)


def _relation(key: Any) -> dict[str, Any]:
    named = isinstance(key, tuple) and all(isinstance(name, str) and name for name in key)
    if not named or len(key) not in (2, 3):
        raise ValueError(
            f"the key {key!r} must be (type, type) or (type, relation, type); a schema has the "
            "keys 'nodes' and 'edges'"
        )
    return {"types": (key[0], key[-1]), "name": key[1] if len(key) == 3 else None}


def node_section(options: Options) -> NodeSection:
    """With all the options that are about nodes."""
    given = {name: options[name] for name in (*_OF_NODES, *_OF_ANY_TABLE) if name in options}
    return NodeSection(
        **{_KEYS.get(name, name): normalised(name, own) for name, own in given.items()}
    )


def node_sections(
    options: Options, types: list[str], endpoint_names: tuple[str, str] | None, top: Top
) -> dict[str, NodeSection]:
    """Hands each type its share of the options.

    `endpoint_names` are the columns that the types were named after, if they were.
    """
    if types == [ONE_TYPE]:
        if is_by_type(options):
            raise ValueError(f"nodes, features or labels by type need two {option('types')}")
        section = node_section(options)
        if "labels" not in options and "nodes" not in options:
            needs = f"needs {option('nodes')} or {option('labels')}"
            refuse_all({"unknown_nodes": options.get("unknown_nodes")}, needs)
        return {ONE_TYPE: section}
    shared = {name: options[name] for name in _OF_ANY_TABLE if name in options}
    own: dict[str, Options] = {name: dict(shared) for name in types}
    for name in (name for name in _OF_NODES if name in options):
        if isinstance(given := options[name], Mapping):
            shares = {_known_type(key, types, name): value for key, value in given.items()}
        elif name in DATA:
            shares = {_owner_of(name, options, types, endpoint_names, top): given}
        elif name in _ON_COLUMNS:
            shares = _by_header(name, options, own, top)
        else:
            table = name.removesuffix("_header")  # Only a type with that table takes its header.
            shares = {n: given for n in own if table == name or table in own[n]}
        for type_name, value in shares.items():
            own[type_name] |= {name: value} if is_given(value) else {}
    return {name: node_section(given) for name, given in own.items()}


def _known_type(key: Any, types: list[str], name: str) -> str:
    alike = [own for own in types if folded(own) == folded(str(key))]
    if key not in types and len(alike) != 1:
        raise ValueError(
            f"{option(name)} is for {quoted(key)}, and the edges have the types {listed(types)}"
        )
    return str(key) if key in types else alike[0]


def _owner_of(
    name: str, options: Options, types: list[str], endpoint_names: tuple[str, str] | None, top: Top
) -> str:
    """A table that was given with no type is of the one that its ids' column is named after."""
    section = node_section({n: own for n, own in options.items() if not isinstance(own, Mapping)})
    header = [] if name == "features" else top(name, section)
    named = [cell for cell in header if type_names.type_name(cell)]
    keys = (
        [declared(cell, "type") or cell for cell in named[:1]]
        if section.id_column is None
        else [str(section.id_column)]
    )
    owners = [
        own
        for own, endpoint in zip(types, endpoint_names or types, strict=True)
        for key in keys
        if type_names.is_named_after(key, endpoint) or type_names.id_columns_of(own, [key])
    ]
    if len(owners := types if len(types) == 1 else owners) != 1:
        form = f"--{name} {types[-1]}=FILE" if spells_flags() else f"{name}={{{types[-1]!r}: ...}}"
        raise ValueError(
            f"the graph has the types {listed(types)}: say whose {name} these are, as in {form}"
            + f", or make them one with {option('types', ONE_TYPE)}" * bool(endpoint_names)
        )
    return owners[0]


def _by_header(name: str, options: Options, own: dict[str, Options], top: Top) -> dict[str, Any]:
    """A column that was given with no type is of each table that has it."""
    labelled = name.startswith("label_") and any("labels" in given for given in own.values())
    role = "labels" if labelled or not any("nodes" in given for given in own.values()) else "nodes"
    tops = {n: found for n, given in own.items() if (found := top(role, node_section(given)))}
    if len(tops) < 2:
        refuse({} if tops else {name: options[name]}, f"needs {option('nodes')}")
        return dict.fromkeys(tops, options[name])
    shares: dict[str, list[Any]] = {}
    for column in normalised("feature_columns", options[name]):
        having = [n for n, header in tops.items() if folded(str(column)) in map(folded, header)]
        if not having:
            raise ValueError(
                f"{option(name)}: no {role[:-1]} table of {listed([*tops])} has {quoted(column)} "
                "in its header"
            )
        for type_name in having:
            shares.setdefault(type_name, []).append(column)
    return {n: columns if name in FEATURE_KEYS else columns[0] for n, columns in shares.items()}
