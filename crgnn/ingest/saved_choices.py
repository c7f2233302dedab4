"""What a model keeps of its schema, so that the next files are read without the flags.

The choices hold no path. A flag that was given then is given again, and a column that had a role
has it again, wherever the new table has that column. Flags that are given now come first.
"""

from typing import Any

from crgnn.ingest.file_formats import suffix_of_source
from crgnn.ingest.schema_sections import DATA_KEYS, as_dict
from crgnn.ingest.sources import EdgeSource, Source, Sources
from crgnn.tables.table import folded
from crgnn.wording import UNNAMED

# The header is one too, but `guesses/headers.py` weighs it against the new table's first row.
_GIVEN_AGAIN = ["separator", "decimal", "day_first", "odd_ids"]  # Of any table,
_GIVEN_AGAIN += ["weights", "types", "all_edges"]  # of edges,
_GIVEN_AGAIN += ["unknown_nodes", "label_separator"]  # and of nodes.


def choices_of(sources: Sources) -> dict[str, Any]:
    """As JSON."""
    edges = [EdgeSource(sources.whole)] if sources.whole else sources.edges
    nodes = {
        name: _choices(own) | ({"label_table": _choices(own.labels)} if own.labels else {})
        for name, own in sources.nodes.items()
    }
    return {
        "edges": list(map(_choices, edges)),
        "nodes": nodes,
        "repeated": sources.schema.repeated,
    } | ({} if sources.summarises else {"edge_columns": False})


def _choices(source: Source[Any]) -> dict[str, Any]:
    kept = {k: v for k, v in as_dict(source.section).items() if k not in (*DATA_KEYS, "keys")}
    return {key: list(own) if isinstance(own, tuple) else own for key, own in kept.items()} | {
        "stated": source.stated,
        "suffix": suffix_of_source(source.section.table),
        "width": len(source.table.columns) if source.table is not None else 0,
    }


def of_edges(choices: dict[str, Any], source: EdgeSource) -> dict[str, Any]:
    """Those of the same relation: of a table with the same columns, if there is one."""
    section, top = source.section, [] if source.table is None else source.table.top
    alike = [
        own
        for own in choices.get("edges", [])
        if section.types in (None, tuple(own.get("types", ())))
        and (section.name or UNNAMED) == own.get("name", UNNAMED)
    ]

    def likeness(own: dict[str, Any]) -> tuple[bool, int]:
        shared = sum(has_name(top, name) for name in own.get("columns", ()))
        return has_name(top, own.get("source_column")), shared

    return max(alike, key=likeness, default={})


def has_name(top: list[str], column: Any) -> bool:
    return isinstance(column, str) and folded(column) in map(folded, top)


def give_flags_again(source: Source[Any]) -> None:
    """Before the table is opened."""
    section, earlier = source.section, source.earlier
    keys = [key for key in _GIVEN_AGAIN if key in earlier.get("stated", ())] + ["bipartite"]
    keys += ["format"] * (earlier.get("suffix") == suffix_of_source(section.table))
    for key in keys:
        contradicts = key == "weights" and section.weight_column is not None
        if key in earlier and getattr(section, key) is None and not contradicts:
            setattr(section, key, tuple(own) if isinstance(own := earlier[key], list) else own)


def give_roles_again(source: Source[Any]) -> None:
    """Once the header is settled. Without one, positions hold for a table of the same width."""
    section, earlier, table = source.section, source.earlier, source.rows
    is_alike = not table.header and earlier.get("width") == len(table.columns)
    taken = {table.find(column) for column in section.named_columns()}
    for key in section.COLUMN_KEYS:
        column: Any = earlier.get(key)
        fits = has_name(table.names, column) or (is_alike and isinstance(column, int))
        is_off = getattr(section, key.replace("_column", "s"), None) is False  # As --no-weights.
        if (
            fits
            and getattr(section, key) is None
            and table.find(column) not in taken
            and not is_off
        ):
            setattr(section, key, column)
