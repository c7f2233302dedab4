"""A schema as TOML, or as the same dict."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from crgnn.ingest import named_graphs as named
from crgnn.ingest.schema_sections import (
    DATA_KEYS,
    EdgeSection,
    LabelSection,
    NodeSection,
    Schema,
    normalised,
)
from crgnn.ingest.sources import naming
from crgnn.tables.databases.database import QUERY, Database, DatabaseTable, names_a_table
from crgnn.tables.databases.drivers import database_at
from crgnn.tables.file_bytes import format_of, read_bytes
from crgnn.tables.file_sets import is_path, names_files
from crgnn.tables.table import folded, words_of
from crgnn.wording import UNNAMED, listed, quoted

T = TypeVar("T")
_MOST_DOTS = 100
_AT_THE_TOP = ["database", "nodes", "edges", "directed", "repeated", "as_of", "unknown_nodes"]


def is_schema(source: Any) -> bool:
    if isinstance(source, Mapping):
        return any(isinstance(key, str) for key in source)
    return is_path(source) and "://" not in str(source) and format_of(Path(source)) == ".toml"


def origin_of(source: Any) -> str:
    """What errors call a schema."""
    return "the schema" if isinstance(source, Mapping) else str(Path(source).expanduser())


def read_schema(source: Any) -> Schema:
    """Paths in a file are relative to its folder."""
    origin = origin_of(source)
    given = source if isinstance(source, Mapping) else _parsed(Path(origin))
    with naming(origin, as_keys=True):
        top = _with_known_keys(given, _AT_THE_TOP)
        nodes, edges = top.get("nodes", {}), top.get("edges", [])
        edges = [edges] if isinstance(edges, Mapping) and "table" in edges else edges
        if not isinstance(nodes, Mapping) or not isinstance(edges, list | tuple):
            raise ValueError("write each section under [nodes.TYPE] or under [[edges]]")
        schema = _validated(
            Schema,
            {"edges": [], **{key: top.get(key) for key in ("directed", "repeated", "as_of")}},
        )
        folder = Path(origin).parent
        if not is_path(address := top.get("database", "")):
            raise ValueError("'database' must be a path or a URL")
        schema.database = database = database_at(address, folder) if address else None
    for name, section in nodes.items():
        with naming(f"{origin}, nodes.{name}", as_keys=True):
            own = schema.nodes[name] = _node_section(section, folder, database)
            own.unknown_nodes = own.unknown_nodes or top.get("unknown_nodes")
            own.__post_init__()
    for number, section in enumerate(edges, start=1):
        with naming(f"{origin}, edges no. {number}", as_keys=True):
            schema.edges.append(
                _section(EdgeSection, section, folder, database, needs=("table", "types"))
            )
    _add_linked_types(schema, origin)
    return schema


def with_tables_named(schema: dict[str, Any]) -> dict[str, Any]:
    """A database's tables become their names or queries, and the database its address."""
    sections = [*schema.get("edges", []), *schema["nodes"].values()]
    for section in sections + [s["labels"] for s in sections if isinstance(s.get("labels"), dict)]:
        if isinstance(table := section.get("table"), DatabaseTable):
            section["table"], schema = table.text, {"database": table.database.address} | schema
        elif isinstance(table, str):
            section["table"] = table if "database" not in schema else Path(table)
    return schema


def as_toml(schema: dict[str, Any], folder: Path) -> str:
    """For a file in that folder. Relative paths stay relative, so that all may move together."""
    import tomlkit

    def seen_from_folder(path: Path) -> str:
        is_kept = path.is_absolute() or (named.is_name(str(path)) and not path.exists())
        return str(path) if is_kept else os.path.relpath(Path.cwd() / path, folder.resolve())

    def readable(text: str) -> Any:
        is_plain = QUERY.match(text) and "'''" not in text and text.replace("\n", "").isprintable()
        return tomlkit.string(text, literal=True, multiline=True) if is_plain else text

    def plain(section: dict[str, Any]) -> dict[str, Any]:
        found = {key: _with_paths(key, own, seen_from_folder) for key, own in section.items()}
        if "database" in schema and names_a_table(section.get("table")):
            found["table"] = readable(section["table"])
        elif "database" in schema and names_a_table(found.get("table")):
            found["table"] = f"./{found['table']}"
        found |= {"keys": {str(c): t for c, t in found["keys"].items()}} if "keys" in found else {}
        return found | (
            {"labels": plain(own)} if isinstance(own := found.get("labels"), dict) else {}
        )

    nodes = {name: plain(section) for name, section in schema["nodes"].items()}
    edges = {"edges": list(map(plain, schema["edges"]))} if "edges" in schema else {}
    top = {
        key: seen_from_folder(own) if isinstance(own, Path) else own for key, own in schema.items()
    }
    return tomlkit.dumps(top | edges | {"nodes": nodes})


def _parsed(path: Path) -> dict[str, Any]:
    try:
        text = read_bytes(path).decode("utf-8-sig")
        # The parser takes a time that is quadratic in the parts of a dotted key.
        lines = re.sub(r"\"[^\"\n]*\"|'[^'\n]*'|#.*", "", text).splitlines()
        if any(line.count(".") > _MOST_DOTS for line in lines):
            raise RecursionError(f"a key has over {_MOST_DOTS} parts")
        return tomllib.loads(text)
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None


def _node_section(given: Any, folder: Path, database: Database | None) -> NodeSection:
    section = _section(NodeSection, given, folder, database)
    if isinstance(section.labels, Mapping):
        section.labels = _section(LabelSection, section.labels, folder, database, needs=("table",))
    if section.keys and section.table is None:
        raise ValueError("'keys' needs a 'table'")
    if section.classes and (section.table is None or section.label_column is None):
        raise ValueError("'classes' needs a 'table' and its 'label_column'")
    return section


def _section(
    kind: type[T], given: Any, folder: Path, database: Database | None, needs: tuple[str, ...] = ()
) -> T:
    def in_folder(path: Path) -> Path | str:
        full = folder / path.expanduser()
        return str(path) if named.is_name(str(path)) and not full.exists() else full

    keys = _with_known_keys(given, [own.name for own in fields(kind)])  # type: ignore[arg-type]
    if lacking := [key for key in needs if key not in keys]:
        raise ValueError(f"it lacks the key {quoted(lacking[0])}")
    for key in keys.keys() & DATA_KEYS:  # In a dict it may be a data frame or a matrix.
        if isinstance(keys[key], int | float) or (is_path(keys[key]) and not keys[key]):
            raise ValueError(f"{quoted(key)} must be a path, not {quoted(keys[key])}")
    if database and names_a_table(keys.get("table")):
        keys["table"] = DatabaseTable(database, keys["table"])
    return _validated(
        kind, {k: _with_paths(k, normalised(k, v), in_folder) for k, v in keys.items()}
    )


def _with_paths(key: str, value: Any, change: Callable[[Path], Any]) -> Any:
    if key in DATA_KEYS and is_path(value):
        return change(Path(value))
    return [change(Path(own)) for own in value] if key == "table" and names_files(value) else value


def _with_known_keys(section: Any, allowed: list[str]) -> dict[str, Any]:
    if not isinstance(section, Mapping):
        raise ValueError(f"it must be a section with keys such as 'table', not {quoted(section)}")
    keys = {str(typed).lower().replace("-", "_"): value for typed, value in section.items()}
    for key in (key for key in keys if key not in allowed):
        close = difflib.get_close_matches(key, allowed, n=1)
        advice = f"did you mean {quoted(close[0])}?" if close else f"use {listed(allowed)}"
        raise ValueError(f"there is no key {quoted(key)}; {advice}")
    return {key: value for key, value in keys.items() if value is not None}


def _validated(kind: type[T], keys: dict[str, Any]) -> T:
    import pydantic

    try:
        return pydantic.TypeAdapter(kind).validate_python(keys)
    except pydantic.ValidationError as errors:
        error = errors.errors()[0]
    if not error["loc"]:  # The section's own check.
        raise ValueError(error["ctx"]["error"])
    raise ValueError(f"{quoted(error['loc'][0])} is {quoted(error['input'])}: {error['msg']}")


def name_relations(edges: list[EdgeSection], by_position: bool) -> None:
    """Only a name joins the tables between the same types. Without one, their files name them.

    A file's name counts without its numbers, which next month's may not share. Models that keep
    no schema had their relations named `by_position`.
    """
    unnamed = [(number, own) for number, own in enumerate(edges, start=1) if not own.name]
    for types in {own.types for _, own in unnamed}:
        if len(alike := [(n, own) for n, own in unnamed if own.types == types]) < 2:
            continue
        files = [
            Path(own.table).name.split(".")[0] if is_path(own.table) else "" for _, own in alike
        ]
        bare = ["_".join(w for w in words_of(name) if not w.isdecimal()) for name in files]
        numbered = [UNNAMED, *(f"no. {number}" for number, _ in alike[1:])]
        choices = [] if by_position else [bare, files]
        names = next((own for own in choices if len({*own} - {""}) == len(alike)), numbered)
        for (_, section), name in zip(alike, names, strict=True):
            section.name = name


def _add_linked_types(schema: Schema, origin: str) -> None:
    """A type needs no section, but a section needs edges."""
    linked = [name for section in schema.edges for name in section.types or ()]
    linked += [
        t for name, own in schema.nodes.items() for to in own.keys.values() for t in (name, to)
    ]
    spellings = {folded(name): name for name in (*linked, *schema.nodes)}
    if odd := [name for name in linked if spellings[folded(name)] != name]:
        both = listed([odd[0], spellings[folded(odd[0])]])
        raise ValueError(f"{origin} has the types {both}: spell them alike")
    if not linked:
        raise ValueError(
            f"{origin} has no edges: add an [[edges]] section, or keys to a node table"
        )
    for name in (name for name in schema.nodes if name not in linked):
        others = listed([*dict.fromkeys(linked)])
        raise ValueError(f"{origin}, nodes.{name}: no edges or keys lead to it; they link {others}")
    for name in linked:
        schema.nodes.setdefault(name, NodeSection())
