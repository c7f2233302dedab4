"""The keywords of `crgnn.load`. The command line makes a flag of each."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from crgnn.io import formats
from crgnn.tables.file_sets import files_of, is_path, names_files
from crgnn.tables.table import Column
from crgnn.wording import option

Columns = Column | Sequence[Column]
SEPARATOR_NAMES = {mark: mark for mark in ",;| \t"} | {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class LoadOptions:
    nodes: Any = None
    features: Any = None
    labels: Any = None
    directed: bool = False
    format: str | None = None
    source_column: Column | None = None
    target_column: Column | None = None
    weight_column: Column | None = None
    weights: bool = True
    id_column: Column | None = None
    label_column: Column | None = None
    feature_columns: Columns = ()
    ignore_columns: Columns = ()
    categorical_columns: Columns = ()
    text_columns: Columns = ()
    list_columns: Columns = ()
    unknown_nodes: str = "error"
    header: bool | None = None
    nodes_header: bool | None = None
    labels_header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    types: str | Sequence[str] | None = None
    relation_column: Column | None = None
    time_column: Column | None = None

    def __post_init__(self) -> None:
        if self.unknown_nodes not in ("error", "drop", "add"):
            raise ValueError(
                f"{option('unknown_nodes', self.unknown_nodes)}: use error, drop or add"
            )
        if self.format is not None and str(self.format).lower().lstrip(".") not in formats.NAMES:
            raise ValueError(f"{option('format', self.format)}: use {', '.join(formats.NAMES)}")
        if self.separator not in (None, *SEPARATOR_NAMES):
            raise ValueError(f"{option('separator', self.separator)}: use , ; | tab or space")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"{option('decimal', self.decimal)}: use a point or a comma")
        if self.weight_column is not None and not self.weights:
            raise ValueError(f"{option('weight_column')} contradicts {option('weights', False)}")

    def columns(self, name: str) -> list[Column]:
        """The value of an option that names columns, as a list."""
        value = getattr(self, name)
        return [] if value is None else [value] if isinstance(value, Column) else list(value)

    @property
    def end_types(self) -> tuple[str, str] | None:
        """Of an edge's source and target."""
        if self.types is None:
            return None
        given = _split_types(self.types) if isinstance(self.types, str) else self.types
        names = [str(name).strip() for name in given] if isinstance(given, Sequence) else []
        if len(names) not in (1, 2) or not all(names):
            raise ValueError(
                f"{option('types', self.types)}: name the types of an edge's two ends, such as "
                "user and film, or give one name for a graph of one type"
            )
        return names[0], names[-1]

    @property
    def by_type(self) -> bool:
        """Whether any option has a value for each type."""
        return any(isinstance(getattr(self, name), Mapping) for name in self.given())

    def files(self) -> list[Path]:
        """Those that hold the nodes, the features and the labels."""
        # A list of labels is no list of paths.
        sources = [*_each(self.nodes), *filter(is_path, _each(self.features) + _each(self.labels))]
        return [file for source in filter(names_files, sources) for file in files_of(source)]

    def given(self) -> list[str]:
        """The names of the options that differ from their defaults."""
        return [
            field.name
            for field in fields(self)
            if not isinstance(value := getattr(self, field.name), str | int | tuple | None)
            or value != field.default
        ]

    def refuse(self, names: Sequence[str], why: str) -> None:
        """An option that would have no effect is a mistake."""
        for name in self.given():
            if name in names:
                value = getattr(self, name)
                raise ValueError(f"{option(name, value if isinstance(value, bool) else ...)} {why}")


def _split_types(text: str) -> list[str]:
    marks = (mark for mark in (r"[,;:|/]", r"\s+", "-+>?") if re.search(mark, text.strip()))
    return re.split(next(marks, ","), text.strip())


def _each(given: Any) -> list[Any]:
    """An option may hold a value for each type."""
    return list(given.values()) if isinstance(given, Mapping) else [given]


EDGE_TABLE_OPTIONS = ("source_column", "target_column", "header", "relation_column", "time_column")
EDGE_COLUMN_OPTIONS = (
    "source_column",
    "target_column",
    "weight_column",
    "relation_column",
    "time_column",
)
FEATURE_OPTIONS = (
    "feature_columns",
    "ignore_columns",
    "categorical_columns",
    "text_columns",
    "list_columns",
)
