"""What the databases share: a connection that only reads, and tables and queries as a `Table`."""

import importlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import pyarrow as pa

from crgnn.runtime.memory import require_memory
from crgnn.tables.parts import joined_by_name
from crgnn.tables.readers import NamedCells, plain_table, with_plain_columns
from crgnn.tables.table import Storage, Table, folded
from crgnn.wording import listed, quoted

QUERY = re.compile(r"(?is)\s*(--|/\*|\(|(select|with|from|values)[\s*(\"])")
_FILE = re.compile(r"(?i)[/\\*]|\.(csv|tsv|txt|parquet|(nd)?jsonl?|gz|np[yz]|edgelist|adjlist)$")
CELLS_A_CHUNK = 1 << 18
_BYTES, _LONGEST_ID = (pa.binary(), pa.large_binary()), 64


class Key(NamedTuple):
    """A foreign key, or without a `parent` a primary key."""

    table: str
    columns: tuple[str, ...]
    parent: str | None = None
    parent_columns: tuple[str, ...] = ()  # If there are none, it refers to the primary key.


class Database(ABC):
    """It connects when it is first asked, and sees one state of the data until its `with` ends."""

    DRIVER: str  # A module.
    # A row for each table: its namespace and name.
    TABLES: str
    # A row for each column of a key, in order: the table, the key, the column, and the parent's.
    KEYS: str
    LATEST, AS_TIME = "greatest({})", "CAST({} AS timestamp)"  # Of several, without the NULLs.
    FROM_SECONDS = "to_timestamp({})"
    HAS_VALUE = HAS_DATE = "{} IS NOT NULL"

    def __init__(self, address: str | Path) -> None:
        self.address, self._connection = address, None  # The address has no password.

    def __repr__(self) -> str:
        return str(self.address)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with self._explaining(f"cannot read {self}"):
                connection.close()

    @property
    def driver(self) -> Any:
        try:
            return importlib.import_module(self.DRIVER)
        except ImportError:
            raise ValueError(f"reading {self} needs a driver: install crgnn[databases]") from None

    @abstractmethod
    def connect(self) -> Any:
        """In a transaction that cannot write."""

    @abstractmethod
    def chunks(self, connection: Any, query: str) -> Iterator[NamedCells]:
        """At least one, so that a result without rows has its columns."""

    def explained(self, error: Exception) -> str:
        return str(error).strip().partition("\n")[0]

    @cached_property
    def _names(self) -> dict[tuple[str, str], str]:
        """A table's name has its namespace only if another has the same name."""
        found = self.rows(self.TABLES)
        names = [folded(name) for _, name in found]
        return {
            (space, name): name if names.count(folded(name)) == 1 else f"{space}.{name}"
            for space, name in sorted(found)
        }

    @cached_property
    def tables(self) -> dict[str, str]:
        """Each with how a query names it."""
        return {name: sql_name(*filter(None, parts)) for parts, name in self._names.items()}

    @cached_property
    def keys(self) -> list[Key]:
        found: dict[tuple[str, Any], Key] = {}
        for space, own, key, column, their_space, their, theirs in self.rows(self.KEYS):
            table, parent = self._names.get((space, own)), self._names.get((their_space, their))
            if table and (parent or not their):
                so_far = found.get((table, key), Key(table, (), parent))
                found[table, key] = so_far._replace(
                    columns=(*so_far.columns, column),
                    parent_columns=so_far.parent_columns + (theirs,) * bool(theirs),
                )
        return list(dict.fromkeys(found.values()))

    def primary_key(self, table: str) -> tuple[str, ...]:
        return next((k.columns for k in self.keys if k.table == table and not k.parent), ())

    def find(self, name: str) -> str | None:
        alike = [own for own in self.tables if folded(own) == folded(name)]
        return name if name in self.tables else next(iter(alike), None)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        chunks = self._chunks(query, f"cannot read {self}")
        columns = ([_as_list(cells) for _, cells in chunk] for chunk in chunks)
        return [row for own in columns for row in zip(*own, strict=True)]

    def read(self, query: str, name: str, storage: Storage | None = None) -> Table:
        def chunks() -> Iterator[Table]:
            size = 0
            for cells in self._chunks(query, f"cannot read {name}"):
                yield (chunk := plain_table(name, [(n, _without_bytes(own)) for n, own in cells]))
                size += 0 if storage else sum(own.nbytes for own in chunk.columns)
                require_memory(f"reading {name}", size)  # Building takes as much again.

        table = joined_by_name(storage.hold(chunks()) if storage else list(chunks()))
        return with_plain_columns(replace(table, locate=None))

    def _chunks(self, query: str, failure: str) -> Iterator[NamedCells]:
        if self._connection is None:
            with self._explaining(f"cannot open {self}"):
                self._connection = self.connect()
        with self._explaining(failure):
            # Only a single query can stand in brackets, and no statement that writes.
            yield from self.chunks(self._connection, f"(\n{query.rstrip().rstrip(';')}\n) AS q")

    @contextmanager
    def _explaining(self, failure: str) -> Iterator[None]:
        errors = self.driver.Error, pa.ArrowException, OSError
        try:
            yield
        except errors as error:
            raise ValueError(f"{failure}: {self.explained(error)}") from None


@dataclass(frozen=True, eq=False)
class DatabaseTable:
    database: Database
    text: str  # The name of a table or a view, or a query.
    name: str | None = None  # For messages.

    @classmethod
    def named(cls, database: Database, name: str) -> Self:
        """As a query, if a schema would take its name for a file's or for a query."""
        if names_a_table(name) and not QUERY.match(name):
            return cls(database, name)
        order = in_order(database.primary_key(name))
        return cls(database, f"SELECT * FROM {database.tables[name]} AS t{order}", name)

    def read(self, storage: Storage | None, most: int | None = None) -> Table:
        """A table's rows come in the order of its key, since they have none of their own."""
        database, query, name = self.database, self.text, self.name or "a query"
        if not QUERY.match(query):
            name = database.find(self.text) or self.text
            known = database.tables.get(name) or sql_name(*name.split(".", 1))
            query = f"SELECT * FROM {known} AS t{in_order(database.primary_key(name))}"
        query += "" if most is None else f" LIMIT {most}"
        try:
            return database.read(query, f"{name} in {database}", storage)
        except ValueError as error:
            if QUERY.match(self.text) or name in database.tables:
                raise
            tables = listed([*database.tables])
            raise ValueError(f"{error}; for {quoted(name)}, use a view or {tables}") from None


def names_a_table(text: Any) -> bool:
    """Whether a schema with a database means a table or a query by it, and no file."""
    return isinstance(text, str) and bool(QUERY.match(text) or not _FILE.search(text))


def sql_name(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def in_order(columns: tuple[str, ...]) -> str:
    """Of the table t."""
    return "\nORDER BY " * bool(columns) + ", ".join(f"t.{sql_name(own)}" for own in columns)


def _without_bytes(cells: Any) -> Any:
    """Short ones may be ids, and become hexadecimal. Long ones, such as pictures, are left out."""
    is_arrow = isinstance(cells, pa.Array | pa.ChunkedArray)
    if not (cells.type in _BYTES if is_arrow else bytes in set(map(type, cells))):
        return cells
    return [
        own if not isinstance(own, bytes) else own.hex() if len(own) <= _LONGEST_ID else None
        for own in _as_list(cells)
    ]


def _as_list(cells: Any) -> list[Any]:
    return cells.to_pylist() if isinstance(cells, pa.Array | pa.ChunkedArray) else list(cells)
