"""The schema of a database: which tables are types of node, and which are edges."""

from collections.abc import Iterator
from dataclasses import fields, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from crgnn.features.kinds import Kind
from crgnn.ingest import keywords
from crgnn.ingest.databases.catalog import Entry, Reference, linked_tables
from crgnn.ingest.databases.queries import Query
from crgnn.ingest.databases.row_times import Clock, clocks_of
from crgnn.ingest.guesses.column_kinds import kind_of
from crgnn.ingest.keywords import Options
from crgnn.ingest.schema_sections import (
    IGNORE,
    EdgeSection,
    NodeSection,
    Schema,
    Section,
    normalised,
    refuse,
)
from crgnn.ingest.table_opener import TableOpener
from crgnn.tables.column_names import is_rating_name, is_weight_name
from crgnn.tables.databases.database import Database, DatabaseTable, sql_name
from crgnn.tables.file_sets import is_path
from crgnn.tables.table import folded, words_of
from crgnn.wording import listed, option, quoted

_MOST_JOINED = 4  # Tables. The pairs among more would outnumber the rows many times.
_IGNORED, _IGNORED_ON_EDGES = "ignore_columns", "ignore_edge_columns"
_OF_THINGS = ("name", "title")
_OF_OPINIONS = {"review", "reviews", "rating", "ratings", "feedback"}
_FOR_FILES = ("nodes", "format", "header", "nodes_header")
_BY_KEYS = ("types", "source_column", "target_column")


def schema_of_database(database: Database, options: Options, earlier: dict[str, Any]) -> Schema:
    """A table that had a role in a saved model's `earlier` schema has it again."""
    with database:
        options, labels = _with_label_tables(database, options)
        others = [name for name in database.tables if name not in labels]
        if len(others) == 1 and not any(key.parent for key in database.keys):
            schema = keywords.schema_of_edges(DatabaseTable.named(database, others[0]), options)
        else:
            schema = _of_linked_tables(database, options, labels, earlier)
    return replace(schema, database=database)


def _with_label_tables(database: Database, options: Options) -> tuple[Options, set[str]]:
    """Labels may be a table of the database, which is then no part of the graph."""
    names = set()

    def opened(labels: Any) -> Any:
        is_name = is_path(labels) and not Path(labels).expanduser().is_file()
        if not (name := is_name and database.find(str(labels))):
            return labels
        names.add(name)
        return DatabaseTable.named(database, name)

    if isinstance(given := options.get("labels"), dict):
        return options | {"labels": {key: opened(own) for key, own in given.items()}}, names
    return options if given is None else options | {"labels": opened(given)}, names


def _of_linked_tables(
    database: Database, options: Options, apart: set[str], earlier: dict[str, Any]
) -> Schema:
    refuse(
        {name: options.get(name) for name in (*_FOR_FILES, *_BY_KEYS)},
        "does not go with a database, whose keys give the graph: write a schema with crgnn schema, "
        "and edit it",
    )
    if not (entries := linked_tables(database, apart, notes := list[str]())):
        raise ValueError(_advice_without_keys(database))
    joined = {str(own.get("name")).partition(" (")[0] for own in earlier.get("edges", [])}
    if new := {n for n, own in entries.items() if joined & {k.parent.name for k in own.keys}}:
        notes = [f"left out the tables {listed(sorted(new))}: they refer to the model's edges"]
        entries = linked_tables(database, apart := apart | new, notes)
    if unlinked := [name for name in database.tables if name not in (*entries, *apart)]:
        notes.append(f"left out the tables {listed(unlinked)}: no key links them to rows")
    joins = {name for name, own in entries.items() if _only_joins(own, options, earlier)}
    types = {name: own for name, own in entries.items() if name not in joins}
    on_edges = _edge_options(options, [*entries.values()])
    schema = Schema([], nodes := _node_options(options, types), notes=notes)
    for name, entry in entries.items():
        sections = [s for s in earlier.get("edges", []) if s.get("name") == name]
        sections += [earlier.get("nodes", {}).get(name, {})]
        named = [options.get("time_column"), *(s.get("time_column") for s in sections)]
        entry.time_column = next((str(own) for own in named if own and entry.has(own)), None)
    for name, entry in entries.items():
        if times := [*dict.fromkeys(map(str, clocks := clocks_of(entry)))]:
            dated = "the latest of " * (len(times) > 1) + ", ".join(times)
            gaps = ", which has gaps" * (not all(own.is_complete for own in clocks))
            notes.append(f"{name}: rows are dated by {dated}{gaps}")
        if name in joins:
            schema.edges += _edge_sections(entry, clocks, on_edges)
        elif not entry.is_implied:
            _fill_in(nodes[name], entry, clocks)
            if len(entry.keys) > 1 and (rated := _ratings(entry, options)):
                notes.append(f"{name}: rows are nodes, so {listed(rated)} marks no dislikes")
    if joins:
        notes.append(f"the rows of {listed(sorted(joins))} are edges, since they only join others")
    return schema


def _only_joins(entry: Entry, options: Options, earlier: dict[str, Any]) -> bool:
    """Nothing refers to it, every row has two parents, and its rows have no names or labels."""
    typed = [key for own in options.values() if isinstance(own, dict) for key in own]
    is_labelled = "labels" not in options and entry.has(options.get("label_column"))
    if entry.is_parent or is_labelled or folded(entry.name) in map(folded, map(str, typed)):
        return False
    if entry.name in earlier.get("nodes", {}) or not 2 <= len(entry.keys) <= _MOST_JOINED:
        return False
    if any(own.get("name") == entry.name for own in earlier.get("edges", [])):
        return True
    keyed = {column for key in entry.keys for column in key.columns}
    has_names = not keyed >= {*entry.id} and any(map(entry.has, _OF_THINGS))
    if _OF_OPINIONS & {*words_of(entry.name)} and _ratings(entry, options):
        has_names = False  # A review's title is a headline. A film with a rating is a thing.
    return not has_names and sum(key.is_complete for key in entry.keys) >= 2


def _edge_options(options: Options, entries: list[Entry]) -> Options:
    """The user need not know which tables become edges, so any table's column may be ignored."""
    names = [own.name for own in fields(EdgeSection) if own.name in options]
    found = {
        name: normalised(name, options[name]) for name in (*names, *options.keys() & {_IGNORED})
    }
    for name in (*EdgeSection.COLUMN_KEYS, _IGNORED, _IGNORED_ON_EDGES):
        for column in own if isinstance(own := found.get(name, []), list) else [own]:
            if not isinstance(options[name], dict) and not any(e.has(column) for e in entries):
                raise ValueError(f"{option(name)}: no linked table has a column {quoted(column)}")
    ignored = found.pop(_IGNORED, []) * (not isinstance(options.get(_IGNORED), dict))
    return found | {_IGNORED_ON_EDGES: found.get(_IGNORED_ON_EDGES, []) + ignored}


def _node_options(options: Options, entries: dict[str, Entry]) -> dict[str, NodeSection]:
    """Each type's table, and its share of the options."""
    opener = TableOpener(None, [])

    def top(data: str, section: NodeSection) -> list[str]:
        if data == "labels":
            return opener.top(data, section)
        return entries[section.table].sample.names if section.table else []

    tables = {name: own for name, own in entries.items() if not own.is_implied}
    options = {"unknown_nodes": "add"} | options | {"nodes": {name: name for name in tables}}
    if not isinstance(ignored := options.get(_IGNORED, {}), dict):
        columns = normalised(_IGNORED, ignored)
        options[_IGNORED] = {name: [*filter(own.has, columns)] for name, own in tables.items()}
    return keywords.node_sections(options, [*entries], None, top)


def _fill_in(section: NodeSection, entry: Entry, clocks: list[Clock]) -> None:
    query = Query(entry)
    section.id_column, section.row_numbers = (query.id(), None) if entry.id else (None, True)
    section.keys = {query.key(key): key.parent.name for key in entry.keys}
    section.formats = dict.fromkeys(map(str, section.keys), "no list")
    section.missing = {str(column): [] for column in section.keys}
    parts = [*entry.id, *(column for key in entry.keys for column in key.columns)]
    section.time_column = query.time(clocks) if clocks else None
    parts += [own.column for own in clocks if not own.path]
    used = section.id_column, section.time_column, *section.keys
    section.columns = {column: IGNORE for column in parts if column not in used}
    section.table = query.table()


def _edge_sections(entry: Entry, clocks: list[Clock], options: Options) -> list[EdgeSection]:
    """One for each pair of keys. Only those with the hub have the columns, so others see them once.

    The hub is a key that every row has, and if possible the one that dates the row.
    """
    dating = [own.path[0] for own in sorted(clocks, key=lambda own: own.rank) if own.path]
    hub = max([*dating, *entry.keys], key=lambda key: key.is_complete)
    pairs = list(combinations(entry.keys, 2))
    types = [frozenset(key.parent for key in pair) for pair in pairs]
    given = {
        name: [*filter(entry.has, own)] if isinstance(own, list) else own
        for name, own in options.items()
        if name not in EdgeSection.COLUMN_KEYS or entry.has(own)
    }
    if "weight_column" not in given and not all(_may_weigh(entry)):
        given["weights"] = False
    left_out = {
        folded(str(own)) for own in given[_IGNORED_ON_EDGES] if "rating_column" not in given
    }
    # Without its rating, a dislike would be an edge between the other keys.
    ratings = [own for own in _ratings(entry, given) if folded(own) not in left_out]
    sections = []
    for pair, own_types in zip(pairs, types, strict=True):
        query = Query(entry)
        (source, target), time = map(query.key, pair), query.time(clocks) if clocks else None
        only = None if hub in pair else [source, target, *filter(None, [time]), *ratings]
        keys: Options = {"odd_ids": "keep", "all_edges": True}
        keys |= {
            name: own
            for name, own in given.items()
            if not only or hasattr(Section, name) or name.startswith("rating")
        }
        keys |= {"source_column": source, "target_column": target, "time_column": time}
        kinds = _kinds_of_keys(entry, pair) | {own.column: IGNORE for own in clocks if not own.path}
        keys["columns"] = {
            c: k for c, k in kinds.items() if not only and c not in (source, target, time)
        }
        name = entry.name + f" ({source}, {target})" * (types.count(own_types) > 1)
        parents = pair[0].parent.name, pair[1].parent.name
        sections.append(
            EdgeSection(table=query.table(pair, only), types=parents, name=name, **keys)
        )
    return sections


def _ratings(entry: Entry, options: Options) -> list[str]:
    if (named := options.get("rating_column")) is not None:
        return [own for own in entry.sample.names if folded(own) == folded(str(named))]
    return [*filter(is_rating_name, entry.sample.names)]


def _may_weigh(entry: Entry) -> Iterator[bool]:
    """A column that is named weight is like any other if it has words or gaps."""
    for at, name in enumerate(entry.sample.names):
        if is_weight_name(name):
            is_numeric = kind_of(entry.sample, at, wanted=True) is Kind.NUMBER
            yield is_numeric and entry.always(f"CAST(t.{sql_name(name)} AS float8) >= 0")


def _kinds_of_keys(entry: Entry, pair: tuple[Reference, Reference]) -> dict[str, str]:
    """A key to a mere list of names, such as the statuses, is a category of the row."""
    kinds = dict.fromkeys([*entry.id, *(c for key in entry.keys for c in key.columns)], IGNORE)
    for key in (key for key in entry.keys if key not in pair and len(key.columns) == 1):
        is_list = len(key.parent.sample.names) <= 2 and not key.parent.is_implied
        kinds[key.columns[0]] = "category" if is_list else IGNORE
    return kinds


def _advice_without_keys(database: Database) -> str:
    if not database.tables:
        return f"{database} has no table that may be read"
    return (
        f"no key links the tables of {database}, and no column is named after another table, as "
        f"customer_id is after customers. It has {listed([*database.tables])}. Name the tables "
        "and their keys in a schema, such as graph.toml with:\n"
        f'database = "{database}"\n[[edges]]\ntable = "{next(iter(database.tables))}"\n'
        'types = ["TYPE", "TYPE"]\nsource_column = "COLUMN"\ntarget_column = "COLUMN"'
    )
