"""The query that gives a table's rows with their ids, their parents' ids and their times."""

from crgnn.ingest.databases.catalog import Entry, Reference
from crgnn.ingest.databases.row_times import Clock
from crgnn.tables.databases.database import DatabaseTable, in_order, sql_name


class Query:
    """Each method returns the name of a column, which it adds if the table lacks it."""

    def __init__(self, entry: Entry) -> None:
        self._entry, self._database = entry, entry.database
        self._added: dict[str, str] = {}
        self._rows: dict[tuple[Reference, ...], str] = {(): "t"}  # By the keys that lead to them.
        self._joins: list[str] = []

    def id(self) -> str:
        columns = self._entry.id
        return self._add("id", _one_id("t", columns)) if columns[1:] else columns[0]

    def key(self, key: Reference) -> str:
        if key.parent_columns == key.parent.id and len(key.columns) == 1:
            return key.columns[0]
        name = key.parent.name if key.columns[1:] else key.columns[0]
        return self._add(f"{name} id", _one_id(self._row((key,)), key.parent.id))

    def time(self, clocks: list[Clock]) -> str:
        """A row whose time is unknown counts as the latest, so that no earlier date sees it.

        But a parent counts as the earliest, or its children would be missing at every date.
        """
        first, database = clocks[0], self._database
        if not (first.path or first.ticks) and first.is_complete:
            return first.column
        edge = "min" if self._entry.is_parent and not first.path else "max"
        fills = [f"(SELECT {edge}({own.sql('p')}) FROM {own.table.sql} AS p)" for own in clocks]
        times = [own.sql(self._row(own.path)) for own in clocks]
        time, fill = (
            database.LATEST.format(", ".join(map(database.AS_TIME.format, own)))
            if len(own) > 1
            else own[0]
            for own in (times, fills)
        )
        if not self._entry.always(f"{time} IS NOT NULL", "".join(self._joins)):
            time = f"coalesce({time}, {fill})"
        return self._add(str(first) if len(clocks) == 1 else "time", time)

    def table(
        self, needed: tuple[Reference, ...] = (), only: list[str] | None = None
    ) -> DatabaseTable:
        """The rows that have the `needed` keys, with all columns or `only` some."""
        entry, added = self._entry, self._added
        conditions = [key.is_filled for key in needed if not key.is_complete]
        if not (added or conditions or only):
            return DatabaseTable.named(self._database, entry.name)
        cells = {name: f"{value} AS {sql_name(name)}" for name, value in added.items()}
        columns = [cells.get(name, f"t.{sql_name(name)}") for name in only or ()]
        query = f"SELECT {', '.join(columns or ['t.*', *cells.values()])}\nFROM {entry.sql} AS t"
        query += "".join(self._joins) + "\nWHERE " * bool(conditions) + " AND ".join(conditions)
        order = in_order(self._database.primary_key(entry.name))
        return DatabaseTable(self._database, query + order, entry.name)

    def _add(self, name: str, value: str) -> str:
        while self._entry.has(name) or self._added.get(name, value) != value:
            name += "_"
        self._added[name] = value
        return name

    def _row(self, path: tuple[Reference, ...]) -> str:
        if path not in self._rows:
            child, key = self._row(path[:-1]), path[-1]
            row = self._rows[path] = f"p{len(self._rows)}"
            pairs = zip(key.parent_columns, key.columns, strict=True)
            same = " AND ".join(f"{row}.{sql_name(a)} = {child}.{sql_name(b)}" for a, b in pairs)
            self._joins.append(f"\nLEFT JOIN {key.parent.sql} AS {row} ON {same}")
        return self._rows[path]


def _one_id(row: str, columns: tuple[str, ...]) -> str:
    """Such as 7/2 for a key of two columns. A slash within a part is escaped, as in a URL."""
    cells = [f"{row}.{sql_name(column)}" for column in columns]
    texts = (f"replace(replace(CAST({c} AS text), '%', '%25'), '/', '%2F')" for c in cells)
    return " || '/' || ".join(texts) if cells[1:] else cells[0]
