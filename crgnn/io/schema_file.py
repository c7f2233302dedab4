"""A schema as TOML, or as the same dict. Its keys are `crgnn.load`'s keywords where they can be."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crgnn.graph.relations import UNNAMED
from crgnn.io.options import EDGE_COLUMN_OPTIONS, FEATURE_OPTIONS, LoadOptions
from crgnn.io.schema import EdgeSource, NodeSource, Schema
from crgnn.tables.contents import format_of, read_bytes
from crgnn.tables.file_sets import files_of, is_path, names_files
from crgnn.wording import listed, quoted

_DATA, _FLAG, _NAME, _COLUMN = "a path", "true or false", "a name", "a column's name or position"
_COLUMNS, _NAMES, _KEYS = "a list of columns", "a list of names", "a table from columns to types"

OF_ANY_TABLE = {"separator": _NAME, "decimal": _NAME, "day_first": _FLAG}
_OF_NODES = {
    **{"table": _DATA, "features": _DATA, "labels": _DATA, "keys": _KEYS, "classes": _NAMES},
    **{"header": _FLAG, "labels_header": _FLAG, "unknown_nodes": _NAME},
    **dict.fromkeys(("id_column", "label_column"), _COLUMN),
    **dict.fromkeys(FEATURE_OPTIONS, _COLUMNS),
    **OF_ANY_TABLE,
}
_OF_EDGES = {
    **{"table": _DATA, "types": _NAMES, "name": _NAME},
    **{"header": _FLAG, "weights": _FLAG, "format": _NAME},
    **dict.fromkeys(EDGE_COLUMN_OPTIONS, _COLUMN),
    **OF_ANY_TABLE,
}
_BY_TYPE, _SECTIONS = "sections such as [nodes.film]", "sections, each under [[edges]]"
_AT_THE_TOP = {"nodes": _BY_TYPE, "edges": _SECTIONS, "directed": _FLAG, "unknown_nodes": _NAME}


def is_schema(source: Any) -> bool:
    if isinstance(source, Mapping):
        return any(isinstance(key, str) for key in source)
    return is_path(source) and format_of(Path(source)) == ".toml"


def read_schema(source: Any) -> Schema:
    """Paths in a file are relative to its folder."""
    if isinstance(source, Mapping):
        name, folder, given = "the schema", Path(), source
    else:
        path = Path(source).expanduser()
        name, folder, given = str(path), path.parent, _parsed(path)
    schema = Schema({}, [], is_written=True)
    with schema.reading(name):
        top = _checked(given, _AT_THE_TOP, folder)
    schema.directed = top.get("directed", False)
    unknown_nodes = top.get("unknown_nodes", "error")
    for type_name, section in top.get("nodes", {}).items():
        with schema.reading(place := f"{name}, nodes.{type_name}"):
            keys = {"unknown_nodes": unknown_nodes} | _checked(section, _OF_NODES, folder)
            schema.nodes[type_name] = _node_source(place, keys)
    for number, section in enumerate(top.get("edges", []), start=1):
        with schema.reading(place := f"{name}, edges no. {number}"):
            edges = _edge_source(place, _checked(section, _OF_EDGES, folder))
        if edges.key[1] == UNNAMED and any(edges.key == other.key for other in schema.edges):
            edges.key = edges.key[0], f"no. {number}", edges.key[2]  # Only a name joins tables.
        schema.edges.append(edges)
    linked = [end for source in schema.edges for end in source.key[::2]]
    linked += [end for n, own in schema.nodes.items() for t in own.keys.values() for end in (n, t)]
    if not linked:
        raise ValueError(f"{name} has no edges: add an [[edges]] section, or keys to a node table")
    for type_name, own in schema.nodes.items():
        if type_name not in linked:
            others = listed([*dict.fromkeys(linked)])
            raise ValueError(f"{own.place}: no edges or keys lead to it; they link {others}")
    for type_name in linked:
        schema.nodes.setdefault(type_name, NodeSource(f"{name}, {type_name}", LoadOptions()))
    return schema


def files_named_in(source: Any) -> list[Path]:
    if not is_schema(source):
        return []
    schema = read_schema(source)
    files = [file for own in schema.nodes.values() for file in own.options.files()]
    return files + [
        f for own in schema.edges if names_files(own.edges) for f in files_of(own.edges)
    ]


def _parsed(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_bytes(path).decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8, as TOML must be") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None


def _node_source(place: str, given: dict[str, Any]) -> NodeSource:
    for key in ("keys", "header"):
        if key in given and "table" not in given:
            raise ValueError(f"{quoted(key)} needs a 'table'")
    if "classes" in given and not {"table", "label_column"} <= given.keys() - {"labels"}:
        raise ValueError("'classes' needs a 'table' and its 'label_column'")
    keys, classes = dict(given.pop("keys", {})), given.pop("classes", [])
    table, header = given.pop("table", None), given.pop("header", None)
    return NodeSource(place, LoadOptions(table, nodes_header=header, **given), keys, classes)


def _edge_source(place: str, given: dict[str, Any]) -> EdgeSource:
    for key in ("table", "types"):
        if key not in given:
            raise ValueError(f"it lacks the key {quoted(key)}")
    table, name = given.pop("table"), given.pop("name", UNNAMED)
    options = LoadOptions(**given)
    assert options.end_types
    return EdgeSource(place, (options.end_types[0], name, options.end_types[1]), table, options)


def _checked(section: Any, allowed: dict[str, str], folder: Path) -> dict[str, Any]:
    if not isinstance(section, Mapping):
        raise ValueError(f"it must be a section with keys such as 'table', not {quoted(section)}")
    checked = {}
    for typed, value in section.items():
        key = str(typed).lower().replace("-", "_")
        if key not in allowed:
            close = difflib.get_close_matches(key, allowed, n=1)
            advice = f"did you mean {quoted(close[0])}?" if close else f"use {listed([*allowed])}"
            raise ValueError(f"there is no key {quoted(typed)}; {advice}")
        kind = allowed[key]
        if kind is _NAMES and isinstance(value, str):
            value = [name.strip() for name in value.split(",")]
        if kind is _SECTIONS and isinstance(value, Mapping) and "table" in value:
            value = [value]
        if not _is_of_kind(value, kind):
            raise ValueError(f"{quoted(typed)} must be {kind}, not {quoted(value)}")
        if kind is _DATA and is_path(value):
            value = folder / Path(value).expanduser()
        elif kind is _DATA and key == "table" and names_files(value):
            value = [folder / Path(path).expanduser() for path in value]
        checked[key] = [str(name) for name in value] if kind is _NAMES else value
    return checked


def _is_of_kind(value: Any, kind: str) -> bool:
    if kind in (_COLUMNS, _NAMES) and isinstance(value, list | tuple):
        return all(_is_of_kind(item, _COLUMN) for item in value)
    if kind is _KEYS:
        return isinstance(value, Mapping) and all(_is_of_kind(v, _NAME) for v in value.values())
    if kind is _DATA:  # In a dict it may be a data frame or a matrix.
        return not isinstance(value, int | float | Mapping)
    wanted: Any = {
        _FLAG: bool,
        _NAME: str,
        _BY_TYPE: Mapping,
        _SECTIONS: list | tuple,
        _NAMES: list,
    }
    fits = isinstance(value, wanted.get(kind, str | int))
    return fits and value != "" and (kind is _FLAG or not isinstance(value, bool))
