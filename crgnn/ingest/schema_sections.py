"""Where a graph's nodes and edges come from, and how to read them. docs/schemas.md has the keys.

A key that is None or empty is still open. Inference fills in all that the builder needs.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, ClassVar

from crgnn.features.kinds import USED_KINDS
from crgnn.ingest import file_formats
from crgnn.tables import dates, lists, numbers
from crgnn.tables.table import Column
from crgnn.tables.text_layout import SEPARATORS
from crgnn.wording import option

SEPARATOR_NAMES = {mark: mark for mark in SEPARATORS} | {
    "tab": "\t",
    "\\t": "\t",
    "space": " ",
    "::": "::",
}
FEATURE_KEYS = (
    "feature_columns", "ignore_columns", "categorical_columns", "text_columns", "list_columns"
)  # fmt: skip
DATA_KEYS = ("table", "features", "labels")  # Each holds paths, or the data itself.
IGNORE = "ignore"  # In place of a column's kind.
_CHOICES: dict[str, Iterable[str]] = {
    "separator": SEPARATOR_NAMES,
    "decimal": ".,",
    "unknown_nodes": ("error", "drop", "add"),
    "odd_ids": ("error", "drop", "keep"),
    "label_separator": (*lists.MARKS, "none"),
    "format": file_formats.NAMES,
    "formats": numbers.FORMATS | dates.FORMATS | lists.FORMATS,
    "columns": (*USED_KINDS, IGNORE),
}
_ADVICE = {
    "separator": ", ; | :: tab or space",
    "label_separator": ", ; | or none",
    "decimal": "a point or a comma",
}


@dataclass(kw_only=True)
class Section:
    """What every table has."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}
    COLUMN_KEYS: ClassVar[tuple[str, ...]] = ()  # Those that each name one column.

    table: Any = None
    separator: str | None = None
    header: bool | None = None
    decimal: str | None = None
    day_first: bool | None = None
    odd_ids: str | None = None
    formats: dict[str, str] = field(default_factory=dict)  # How each column's cells are parsed.

    def __post_init__(self) -> None:
        for key, choices in _CHOICES.items():
            given = getattr(self, key, None)
            for value in given.values() if isinstance(given, dict) else [given]:
                if value is not None and value not in [*choices]:
                    *others, last = choices
                    advice = _ADVICE.get(key) or f"{', '.join(others)} or {last}"
                    raise ValueError(f"{option(key, value)}: use {advice}")

    def named_columns(self) -> dict[Column, str]:
        """Each with a key that names it."""
        return {getattr(self, k): k for k in self.COLUMN_KEYS if getattr(self, k) is not None}

    def refuse(self, keys: Iterable[str], why: str) -> None:
        refuse({key: getattr(self, key) for key in keys}, why)


@dataclass(kw_only=True)
class EdgeSection(Section):
    COLUMN_KEYS = (
        "source_column", "target_column", "weight_column", "relation_column", "time_column",
        "is_edge_column", "rating_column",
    )  # fmt: skip

    format: str | None = None
    types: tuple[str, str] | None = None  # Of an edge's source and target.
    name: str | None = None  # Of the relation.
    source_column: Column | None = None
    target_column: Column | None = None
    weight_column: Column | None = None
    weights: bool | None = None
    relation_column: Column | None = None
    time_column: Column | None = None
    is_edge_column: Column | None = None
    all_edges: bool | None = None  # Whether every row is one, whatever its label.
    rating_column: Column | None = None
    rating_threshold: float | None = None  # The lowest rating that is a like.
    ratings: bool | None = None
    edge_columns: bool | None = None  # Whether the other columns are summarised.
    ignore_edge_columns: list[Column] = field(default_factory=list)
    keep_edge_columns: list[Column] = field(default_factory=list)  # Even if they tell the labels.
    columns: dict[str, str] = field(default_factory=dict)  # Each other column's kind.
    bipartite: tuple[str, str] | None = None  # The two columns' sets, if they share no id.

    def __post_init__(self) -> None:
        self.format = self.format and str(self.format).lower().lstrip(".")
        super().__post_init__()
        for role in ("weight", "rating"):
            if getattr(self, f"{role}_column") is not None and getattr(self, f"{role}s") is False:
                both = option(f"{role}_column"), option(f"{role}s", False)
                raise ValueError(" contradicts ".join(both))
        if odd := {*self.columns.values()} - {"number", "date", "category", IGNORE}:
            raise ValueError(f"{option('columns', min(odd))}: use number, date, category or ignore")


@dataclass(kw_only=True)
class LabelSection(Section):
    COLUMN_KEYS = ("id_column", "label_column", "label_time_column")

    id_column: Column | None = None
    label_column: Column | None = None
    label_time_column: Column | None = None
    label_separator: str | None = None
    missing_labels: list[Column] = field(default_factory=list)
    # By column of labels or keys: the doubtful values that stand for none.
    missing: dict[str, list[str]] = field(default_factory=dict)


@dataclass(kw_only=True)
class NodeSection(LabelSection):
    features: Any = None
    labels: Any = None  # Inference makes a `LabelSection` of a table.
    labels_header: bool | None = None
    row_numbers: bool | None = None  # Whether they are the ids, since no column holds any.
    unknown_nodes: str | None = None
    time_column: Column | None = None  # It dates the nodes, and the edges of their keys.
    classes: list[str] = field(default_factory=list)  # Those to keep, the preferred one first.
    feature_columns: list[Column] = field(default_factory=list)
    ignore_columns: list[Column] = field(default_factory=list)
    categorical_columns: list[Column] = field(default_factory=list)
    text_columns: list[Column] = field(default_factory=list)
    list_columns: list[Column] = field(default_factory=list)
    keys: dict[Column, str] = field(default_factory=dict)  # The type that a column refers to.
    columns: dict[str, str] = field(default_factory=dict)  # Each one's kind. The lists override it.

    def named_columns(self) -> dict[Column, str]:
        listed = {column: key for key in (*FEATURE_KEYS, "keys") for column in getattr(self, key)}
        listed |= {} if self.time_column is None else {self.time_column: "time_column"}
        # With labels from elsewhere, the columns of the labels are not this table's.
        own = super().named_columns().items()
        return listed | {c: key for c, key in own if self.labels is None or key == "id_column"}


@dataclass
class Schema:
    edges: list[EdgeSection]
    nodes: dict[str, NodeSection] = field(default_factory=dict)  # In the order of the graph.
    directed: bool | None = None
    repeated: str | None = None
    as_of: Any = None  # Later rows are left out.
    database: Any = None  # That of the sections' tables and queries.
    notes: list[str] = field(default_factory=list)  # On how a database's keys were read.


def as_dict(value: Any) -> Any:
    """A schema or a section as `crgnn.load` takes it, without the keys that are open."""
    if isinstance(value, list | tuple) and any(map(is_dataclass, value)):
        return list(map(as_dict, value))
    if isinstance(value, dict):
        return {key: as_dict(own) for key, own in value.items()}
    if not isinstance(value, Section | Schema):
        return value
    given = {own.name: getattr(value, own.name) for own in fields(value)}
    return {key: as_dict(own) for key, own in given.items() if is_given(own)}


def is_given(value: Any) -> bool:
    return value is not None and not (isinstance(value, list | tuple | dict) and not value)


def refuse(given: Mapping[str, Any], why: str) -> None:
    """An option that would have no effect is a mistake."""
    for name, value in given.items():
        if is_given(value):
            raise ValueError(f"{option(name, value if isinstance(value, bool) else ...)} {why}")


def normalised(key: str, value: Any) -> Any:
    """One column may stand for a list of them, and two types may be one text, as in "a,b"."""
    if key == "missing_labels" and isinstance(value, str):
        return [word.strip() for word in value.split(",")]
    if key in (*FEATURE_KEYS, "missing_labels", "ignore_edge_columns", "keep_edge_columns"):
        return [value] if isinstance(value, Column) else list(value)
    if key == "classes":
        names = value.split(",") if isinstance(value, str) else value
        return [str(name).strip() for name in names] if isinstance(names, Sequence) else value
    return _endpoint_types(value) if key == "types" else value


def _endpoint_types(given: Any) -> tuple[str, str]:
    found = given
    if isinstance(given, str):
        marks = (mark for mark in (r"[,;:|/]", r"\s+", "-+>?") if re.search(mark, given.strip()))
        found = re.split(next(marks, ","), given.strip())
    names = [str(name).strip() for name in found] if isinstance(found, Sequence) else []
    if len(names) not in (1, 2) or not all(names):
        raise ValueError(
            f"{option('types', given)}: name the types of an edge's source and target, such as "
            "user and film, or give one name for a graph of one type"
        )
    return names[0], names[-1]
