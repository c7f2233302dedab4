"""A database's tables with their keys: those that it declares, or else those that names show."""

from dataclasses import dataclass, field

from crgnn.ingest.guesses.type_names import are_of_one_kind, id_columns_of, type_name
from crgnn.tables.column_names import is_id_name
from crgnn.tables.databases.database import Database, DatabaseTable, Key, sql_name
from crgnn.tables.table import Table, folded, words_of
from crgnn.wording import abridged

_SAMPLED_ROWS = 1_000
_LEAST_MATCHED = 0.9  # Of the values of a key that was not declared.


@dataclass(eq=False)
class Entry:
    """A table that has rows."""

    database: Database
    name: str
    sample: Table
    id: tuple[str, ...]  # The columns that tell its rows apart, if any do.
    keys: list["Reference"] = field(default_factory=list)
    is_parent: bool = False
    is_implied: bool = False  # Whether it is no table, and only the keys to it show its ids.
    time_column: str | None = None  # If the user or a saved model names it.
    _gaps: dict[str, bool] = field(default_factory=dict)

    @property
    def sql(self) -> str:
        return self.database.tables[self.name]

    def spelled(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        """SQLite keeps a key's columns in whatever letter case they were typed."""
        return tuple(self.sample.names[self.sample.find(column)] for column in columns)

    def has(self, column: object) -> bool:
        return folded(str(column)) in self.sample.positions

    def always(self, condition: str, joins: str = "") -> bool:
        """Whether it holds for every row t."""
        query = f"SELECT 1 AS x FROM {self.sql} AS t{joins} WHERE ({condition}) IS NOT TRUE LIMIT 1"
        if query not in self._gaps:
            self._gaps[query] = bool(self.database.rows(query))
        return not self._gaps[query]


@dataclass(frozen=True, eq=False)
class Reference:
    """A foreign key."""

    table: Entry
    columns: tuple[str, ...]
    parent: Entry
    parent_columns: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.table.name}.{'+'.join(self.columns)} -> {self.parent.name}"

    @property
    def is_filled(self) -> str:
        """As a condition on the row t."""
        test = self.table.database.HAS_VALUE
        return " AND ".join(test.format(f"t.{sql_name(own)}") for own in self.columns)

    @property
    def is_complete(self) -> bool:
        return self.table.always(self.is_filled)


def linked_tables(database: Database, apart: set[str], notes: list[str]) -> dict[str, Entry]:
    """Those that a key leads to or from, without the tables that are kept `apart`."""
    entries = {}
    for name in (name for name in database.tables if name not in apart):
        if len(sample := DatabaseTable.named(database, name).read(None, _SAMPLED_ROWS)):
            entries[name] = Entry(database, name, sample, database.primary_key(name))
    declared = [key for key in database.keys if key.parent and key.table not in apart]
    for key in declared or _keys_by_name(entries):
        if (table := entries.get(key.table)) and (parent := entries.get(key.parent or "")):
            theirs = parent.spelled(key.parent_columns or parent.id)
            if len(theirs) == len(key.columns):
                parent.id, parent.is_parent = parent.id or theirs, True
                table.keys.append(Reference(table, table.spelled(key.columns), parent, theirs))
    for entry in entries.values():
        entry.keys.sort(key=lambda key: key.table.sample.find(key.columns[0]))
    keys = [key for entry in entries.values() for key in entry.keys]
    if keys and not declared:
        notes.append(f"no foreign key is declared; names and values show {abridged(keys)}")
    return {name: own for name, own in entries.items() if own.keys or own.is_parent}


def _keys_by_name(entries: dict[str, Entry]) -> list[Key]:
    """customer_id refers to customers, and so does billing_customer_id, if their values agree."""
    tables, keys = [*entries.values()], []
    for entry in tables:
        entry.id = entry.id or _id_by_name(entry)
    for entry in tables:
        for at, column in enumerate(entry.sample.names):
            is_id = (column,) == entry.id
            others = (own for own in tables if not (is_id and own is entry))
            parents = [own for own in others if _is_named_after(column, own, wholly=is_id)]
            parents.sort(key=lambda own: -len(own.name))
            if parent := next((own for own in parents if _matches(entry, column, own)), None):
                keys.append(Key(entry.name, (column,), parent.name, parent.id))
            elif not (is_id or parents) and (name := _implied_type(column, entry.database)):
                ids = Entry(entry.database, name, entry.sample.only(at), (column,), is_implied=True)
                keys.append(Key(entry.name, (column,), name, entries.setdefault(name, ids).id))
    return keys


def _implied_type(column: str, database: Database) -> str | None:
    """user for user_id, though there is no table of users."""
    names_things = is_id_name(column) and are_of_one_kind(column, column)
    return type_name(column) if names_things and not database.find(type_name(column)) else None


def _id_by_name(entry: Entry) -> tuple[str, ...]:
    names = entry.sample.names
    named = [names[at] for at in id_columns_of(entry.name, names, bare_id=True)]
    for column in dict.fromkeys(named + names[:1] * is_id_name(names[0])):
        counts = f"count(*) AS a, count(DISTINCT t.{sql_name(column)}) AS b"
        ((rows, distinct),) = entry.database.rows(f"SELECT {counts} FROM {entry.sql} AS t")
        if rows == distinct:
            return (column,)
    return ()


def _is_named_after(column: str, parent: Entry, wholly: bool) -> bool:
    if len(parent.id) != 1:
        return False
    words, name = words_of(column), "".join(words_of(parent.name.rpartition(".")[2]))
    tails = {"".join(words[at:]) for at in range(1 if wholly else len(words))}
    singulars = {name, name.removesuffix("s"), name.removesuffix("es"), name[:-3] + "y"}
    own = "".join(words_of(parent.id[0]))
    wanted = {noun + end for noun in singulars for end in ("id", "key", own)}
    is_its_own = own != "id" and any(noun in own for noun in singulars)
    return bool(tails & (wanted | {own} if is_its_own else wanted)) or "".join(words) in singulars


def _matches(entry: Entry, column: str, parent: Entry) -> bool:
    """As text, since the two columns may have any types."""
    if entry.sample.is_opaque(entry.sample.find(column)):
        return False
    cell, database = f"t.{sql_name(column)}", entry.database
    found = database.rows(
        f"SELECT DISTINCT {cell} FROM {entry.sql} AS t WHERE {database.HAS_VALUE.format(cell)} "
        f"LIMIT {_SAMPLED_ROWS}"
    )
    ids = database.rows(f"SELECT t.{sql_name(parent.id[0])} FROM {parent.sql} AS t")
    values, known = ({str(own).removesuffix(".0") for (own,) in rows} for rows in (found, ids))
    return bool(values) and len(values & known) >= _LEAST_MATCHED * len(values)
