"""The tables that a section's data frame, file or many files hold."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from crgnn.ingest import file_formats
from crgnn.ingest.guesses.headers import part_has_header
from crgnn.ingest.schema_sections import (
    SEPARATOR_NAMES,
    EdgeSection,
    LabelSection,
    NodeSection,
    Section,
)
from crgnn.optional import is_instance
from crgnn.tables.databases.database import DatabaseTable
from crgnn.tables.databases.drivers import is_database
from crgnn.tables.file_sets import files_of, is_path, name_of, names_files
from crgnn.tables.parts import join_parts
from crgnn.tables.readers import is_frame, read_files, table_of_frame, with_plain_columns
from crgnn.tables.table import Storage, Table
from crgnn.wording import listed


class TableOpener:
    """A table of nodes or labels may be looked at before its type is known, and is read once."""

    def __init__(self, storage: Storage | None, notes: list[str]) -> None:
        self.storage, self.notes, self._opened = storage, notes, dict[tuple[str, int], Table]()

    def tables(self, source: Any, section: Section, role: str) -> list[Table]:
        """Files with the same columns make one table. The `role` is edge, node or label."""
        keyed = role != "edge"
        if is_instance(source, "pandas", "Series") and role == "label":
            source = source.to_frame(source.name or "label")
        if is_frame(source):
            tables = [table_of_frame(source, role, keyed=keyed)]
        elif isinstance(source, DatabaseTable):
            tables = [source.read(self.storage)]
        elif names_files(source):
            tables = self._read(files_of(source), section, role)
        else:
            kind = type(source).__name__
            raise TypeError(f"the {role} table must be a path or a data frame, not {kind}")
        return [replace(table, storage=self.storage) for table in tables]

    def keyed(self, section: Section, role: str) -> Table:
        """The one table of nodes, or of labels."""
        if (key := (role, id(section.table))) not in self._opened:
            tables = self.tables(section.table, section, role)
            check_are_one(tables, f"one {role} table")
            self._opened[key] = tables[0]
        return self._opened[key]

    def top(self, data: str, section: NodeSection) -> list[str]:
        """The first row of a type's nodes or labels, if those are a table."""
        own = label_section(section) if data == "labels" else section
        return self.keyed(own, data[:-1]).top if own and own.table is not None else []

    def _read(self, files: list[Path], section: Section, role: str) -> list[Table]:
        if is_database(files[0]):
            raise ValueError(f"{files[0]} is a database: give it alone, or as a schema's database")
        given = section.format if isinstance(section, EdgeSection) else None
        given, keyed = None if given == "matrix" else given, role != "edge"
        suffixes = {path: file_formats.suffix_of(path, given) for path in files}
        separator = section.separator and SEPARATOR_NAMES[section.separator]
        tables = read_files(suffixes, role, separator, self.storage, self.notes)
        tables = [table for table in tables if len(table)] or [t for t in tables if t.columns][:1]
        if not tables:
            raise ValueError(f"{name_of(files)} has no rows")
        if len(tables) > 1:
            has_header = partial(part_has_header, section=section, first=tables[0], keyed=keyed)
            tables = join_parts(tables, has_header, self.notes)
        return list(map(with_plain_columns, tables))


def is_table(source: Any) -> bool:
    """Whether it is one table, and in no file of its own."""
    return is_frame(source) or isinstance(source, DatabaseTable)


def label_section(nodes: NodeSection) -> LabelSection | None:
    """If the labels are a table of their own, and not one for each node."""
    labels = nodes.labels
    if isinstance(labels, LabelSection):
        return labels
    is_file = is_path(labels) and file_formats.suffix_of_source(labels) != ".npy"
    if not (is_file or is_table(labels) or is_instance(labels, "pandas", "Series")):
        return None
    return LabelSection(
        table=labels,
        separator=nodes.separator,
        decimal=nodes.decimal,
        day_first=nodes.day_first,
        odd_ids=nodes.odd_ids,
        label_separator=nodes.label_separator,
        missing_labels=nodes.missing_labels,
        header=nodes.labels_header,
        id_column=nodes.id_column if nodes.table is None else None,
        label_column=nodes.label_column,
        label_time_column=nodes.label_time_column,
    )


def check_are_one(tables: list[Table], what: str) -> None:
    if len(tables) > 1:
        a, b = (f"{table.source} starts with {listed(table.top)}" for table in tables[:2])
        raise ValueError(f"the files are not the parts of {what}: {a}, and {b}")
