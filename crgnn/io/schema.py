"""Where the nodes and edges of a graph with several types come from."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from crgnn.io.options import LoadOptions
from crgnn.io.parts import Parts
from crgnn.tables.table import Column
from crgnn.wording import as_flags


@dataclass
class NodeSource:
    place: str  # For errors: its key in a schema, or its type.
    options: LoadOptions  # With its table as `nodes`.
    keys: dict[Column, str] = field(default_factory=dict)  # The type that a column refers to.
    classes: list[str] = field(default_factory=list)  # Those to keep, the preferred one first.
    parts: Parts | None = None  # Of nodes that another library has numbered.


@dataclass
class EdgeSource:
    place: str
    key: tuple[str, str, str]  # The source's type, the relation and the target's type.
    edges: Any  # Files, a data frame, 2 × E ids or a sparse matrix. Parts are numbered already.
    options: LoadOptions


@dataclass
class Schema:
    nodes: dict[str, NodeSource]
    edges: list[EdgeSource]
    directed: bool = False
    is_written: bool = False  # Its keys are then named as keywords, even on the command line.
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def reading(self, place: str) -> Iterator[None]:
        """An error names the place."""
        spelling = as_flags.set(as_flags.get() and not self.is_written)
        try:
            yield
        except (ValueError, TypeError, FileNotFoundError) as error:
            kind = next(
                k for k in (FileNotFoundError, TypeError, ValueError) if isinstance(error, k)
            )
            raise kind(f"{place}: {error}" if place else str(error)) from None
        finally:
            as_flags.reset(spelling)
