"""The keywords of `crgnn.load`. The command line makes a flag of each."""

from collections.abc import Sequence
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

    def files(self) -> list[Path]:
        """Those that hold the nodes, the features and the labels."""
        # A list of labels is no list of paths.
        sources = [self.nodes, *filter(is_path, [self.features, self.labels])]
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


EDGE_TABLE_OPTIONS = ("source_column", "target_column", "header")
FEATURE_OPTIONS = (
    "feature_columns",
    "ignore_columns",
    "categorical_columns",
    "text_columns",
    "list_columns",
)
