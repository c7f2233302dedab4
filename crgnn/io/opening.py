"""The tables that a data frame, a file or many files hold."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from crgnn.io.formats import suffix_of
from crgnn.io.options import SEPARATOR_NAMES, LoadOptions
from crgnn.tables.contents import check_fit_together
from crgnn.tables.file_sets import files_of, name_of, names_files
from crgnn.tables.headers import edges_have_header, nodes_have_header
from crgnn.tables.joining import join_parts
from crgnn.tables.sources import is_frame, read_table, table_of_frame
from crgnn.tables.table import Table
from crgnn.wording import listed


def open_tables(source: Any, role: str, options: LoadOptions, notes: list[str]) -> list[Table]:
    """Files with the same columns make one table. The `role` is edge, node or label."""
    if isinstance(source, Table):
        return [source]
    if is_frame(source):
        tables = [table_of_frame(source, role, keyed=role != "edge")]
    elif names_files(source):
        tables = _read_files(files_of(source), role, options, notes)
    else:
        raise TypeError(
            f"the {role} table must be a path or a data frame, not {type(source).__name__}"
        )
    return [
        replace(table, decimal=options.decimal or table.decimal, day_first=options.day_first)
        for table in tables
    ]


def open_keyed(role: str, options: LoadOptions, notes: list[str]) -> Table:
    """The one table of nodes, or of labels."""
    tables = open_tables(getattr(options, f"{role}s"), role, options, notes)
    check_are_one(tables, f"one {role} table")
    return tables[0]


def check_are_one(tables: list[Table], what: str) -> None:
    if len(tables) > 1:
        a, b = (f"{t.source} starts with {listed(t.header or t.row(0))}" for t in tables[:2])
        raise ValueError(f"the files are not the parts of {what}: {a}, and {b}")


def _read_files(
    files: list[Path], role: str, options: LoadOptions, notes: list[str]
) -> list[Table]:
    if len(files) > 1:
        check_fit_together(files)
    keyed, separator = role != "edge", options.separator and SEPARATOR_NAMES[options.separator]
    suffixes = [suffix_of(path, None if keyed else options.format) for path in files]
    tables = [
        read_table(path, suffix, notes, keyed=keyed, separator=separator)
        for path, suffix in zip(files, suffixes, strict=True)
    ]
    tables = [table for table in tables if len(table)] or [t for t in tables if t.columns][:1]
    if not tables:
        raise ValueError(f"{name_of(files)} has no rows")

    def has_header(table: Table) -> bool | None:
        if (given := getattr(options, f"{role}s_header" if keyed else "header")) is not None:
            return bool(given)
        if keyed or len(table.columns) < 2:
            return nodes_have_header(table, [], None)
        return edges_have_header(table, [])

    return join_parts(tables, has_header, notes) if len(tables) > 1 else tables
