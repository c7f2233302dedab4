"""The tables that a data frame, a file or many files hold."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

from crgnn.io.formats import suffix_of
from crgnn.io.options import SEPARATOR_NAMES, LoadOptions
from crgnn.tables.contents import check_fit_together
from crgnn.tables.file_sets import files_of, name_of, names_files
from crgnn.tables.headers import edges_have_header, nodes_have_header
from crgnn.tables.joining import join_parts
from crgnn.tables.pieces import TableFile
from crgnn.tables.sources import is_frame, read_table, table_of_frame
from crgnn.tables.table import Table
from crgnn.wording import listed

_SMALLEST_HEAD = 1 << 14  # Bytes.

_head_size = ContextVar("head_size", default=0)


@contextmanager
def opening_heads(size: int) -> Iterator[None]:
    """Of edge and node tables, only about `size` bytes are then read: see `tables/pieces.py`."""
    token = _head_size.set(size)
    try:
        yield
    finally:
        _head_size.reset(token)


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
    keyed, separator = role != "edge", options.separator and SEPARATOR_NAMES[options.separator]
    suffixes = [suffix_of(path, None if keyed else options.format) for path in files]
    named = list(zip(files, suffixes, strict=True))
    if _head_size.get() and role != "label":
        tables = _heads([TableFile(*own, keyed, separator) for own in named], notes)
    else:
        if len(files) > 1:
            check_fit_together(files)
        tables = [read_table(*own, notes, keyed=keyed, separator=separator) for own in named]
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


def _heads(files: list[TableFile], notes: list[str]) -> list[Table]:
    size = _head_size.get()
    size = max(size // len(files), min(size, _SMALLEST_HEAD))
    heads = [next(file.pieces(size, notes)) for file in files]
    if all(share == 1 for _, share in heads):
        return [head for head, _ in heads]
    return [
        replace(head, files=(file,), expected_rows=round(len(head) / share))
        for file, (head, share) in zip(files, heads, strict=True)
    ]
