"""SQLite, DuckDB and PostgreSQL, and which of them a source is."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from crgnn.tables.databases.database import CELLS_A_CHUNK, Database, sql_name
from crgnn.tables.databases.urls import without_password
from crgnn.tables.file_bytes import check_is_file
from crgnn.tables.file_sets import is_path
from crgnn.tables.readers import NamedCells

# With SQLAlchemy's +driver.
_SCHEME = re.compile(
    r"(?i)(?:jdbc:)?(postgres|postgresql|sqlite|duckdb|mysql|mariadb|mssql|oracle|snowflake)"
    r"(?:\+\w+)?://"
)
_SECONDS_TO_CONNECT = 30


class SQLite(Database):
    """By Python's own driver, since any cell may have any type, and ADBC's wants one a column."""

    DRIVER = "sqlite3"
    _OWN = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
    TABLES = f"SELECT '' AS space, name FROM ({_OWN}) WHERE name NOT GLOB 'sqlite_*'"
    KEYS = f"""
        SELECT '' AS space, own, number, part, '' AS their_space, parent, theirs FROM (
            SELECT t.name AS own, -1 AS number, c.name AS part, NULL AS parent, NULL AS theirs,
                c.pk AS place
            FROM ({_OWN}) AS t, pragma_table_info(t.name) AS c WHERE c.pk
            UNION ALL SELECT t.name, k.id, k."from", p.name, k."to", k.seq
            FROM ({_OWN}) AS t, pragma_foreign_key_list(t.name) AS k
            JOIN ({_OWN}) AS p ON p.name = k."table" COLLATE NOCASE
        ) ORDER BY place"""
    LATEST, AS_TIME = "nullif(max({}), '')", "coalesce({}, '')"
    FROM_SECONDS = "datetime({}, 'unixepoch')"
    # Tables that were imported from text have "" or \N for NULL.
    HAS_VALUE, HAS_DATE = "{} NOT IN ('', '\\N')", "{} GLOB '*[1-9]*'"

    def connect(self) -> Any:
        address = f"{Path(self.address).absolute().as_uri()}?mode=ro"
        connection = self.driver.connect(address, uri=True)
        connection.execute("BEGIN")
        return connection

    def chunks(self, connection: Any, query: str) -> Iterator[NamedCells]:
        cursor = connection.execute(f"SELECT * FROM {query}")
        names = [name for name, *_ in cursor.description]
        rows = cursor.fetchmany(count := max(CELLS_A_CHUNK // len(names), 1))
        if not rows:
            yield [(name, []) for name in names]
        while rows:
            yield list(zip(names, zip(*rows, strict=True), strict=True))
            rows = cursor.fetchmany(count)


class DuckDB(Database):
    DRIVER = "duckdb"
    TABLES = """
        SELECT schema_name, table_name FROM duckdb_tables()
        WHERE database_name = current_database()"""
    KEYS = """
        SELECT schema_name, table_name, constraint_index, unnest(constraint_column_names) AS part,
            schema_name AS their_space, referenced_table, unnest(referenced_column_names) AS theirs
        FROM duckdb_constraints() WHERE database_name = current_database()
        AND constraint_type IN ('PRIMARY KEY', 'FOREIGN KEY')"""

    def connect(self) -> Any:
        settings = {"autoinstall_known_extensions": False}
        connection = self.driver.connect(str(Path(self.address).absolute()), True, settings)
        connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'; BEGIN")
        return connection

    def chunks(self, connection: Any, query: str) -> Iterator[NamedCells]:
        if len(connection.extract_statements(f"SELECT * FROM {query}")) != 1:
            raise OSError("give a single query")
        form = connection.sql(f"SELECT * FROM {query} LIMIT 0").to_arrow_reader().schema
        result = connection.sql(f"SELECT {_readable(form)} FROM {query}")
        yield from _named(result.to_arrow_reader(max(CELLS_A_CHUNK // len(form), 1)))


class PostgreSQL(Database):
    DRIVER = "adbc_driver_postgresql.dbapi"
    # Those of every schema, unless the connection sets a search path.
    TABLES = """
        SELECT nspname::text, relname::text
        FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p') AND NOT relispartition
        AND nspname !~ '^pg_' AND nspname <> 'information_schema'
        AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
        AND (nspname = ANY(current_schemas(false))
            OR (SELECT source FROM pg_settings WHERE name = 'search_path') <> 'client')"""
    # The views of information_schema show a table's keys only to those who may change it.
    KEYS = """
        SELECT n.nspname::text AS space, t.relname::text AS own, conname::text AS number,
            a.attname::text AS part, m.nspname::text AS their_space, p.relname::text AS parent,
            b.attname::text AS theirs
        FROM pg_constraint
        CROSS JOIN unnest(conkey, confkey) WITH ORDINALITY AS k(own, theirs, place)
        JOIN pg_class AS t ON t.oid = conrelid JOIN pg_namespace AS n ON n.oid = t.relnamespace
        JOIN pg_attribute AS a ON a.attrelid = conrelid AND a.attnum = k.own
        LEFT JOIN pg_class AS p ON p.oid = confrelid
        LEFT JOIN pg_namespace AS m ON m.oid = p.relnamespace
        LEFT JOIN pg_attribute AS b ON b.attrelid = confrelid AND b.attnum = k.theirs
        WHERE contype IN ('p', 'f') ORDER BY place"""

    def __init__(self, url: str) -> None:
        public, self._secrets = without_password(url)
        super().__init__(public)

    def connect(self) -> Any:
        place, _, given = _SCHEME.sub("postgresql://", str(self), count=1).partition("?")
        secrets = (f"{name}={quote(own, safe='')}" for name, own in self._secrets.items())
        parameters = filter(None, [f"connect_timeout={_SECONDS_TO_CONNECT}", given, *secrets])
        connection = self.driver.connect(f"{place}?{'&'.join(parameters)}", autocommit=True)
        with connection.cursor() as cursor:
            cursor.executescript("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            cursor.executescript("SET LOCAL TIME ZONE 'UTC'")
        return connection

    def chunks(self, connection: Any, query: str) -> Iterator[NamedCells]:
        with connection.cursor() as cursor:
            form = cursor.adbc_execute_schema(f"SELECT * FROM {query}")
            cursor.execute(f"SELECT {_readable(form)} FROM {query}")
            yield from _named(cursor.fetch_record_batch())

    def explained(self, error: Exception) -> str:
        text = super().explained(error)
        for secret in filter(None, self._secrets.values()):
            text = text.replace(quote(secret, safe=""), "...").replace(secret, "...")
        return re.sub(r"^.*?(\[libpq] (Failed to connect: )?)(.*ERROR: +)?", "", text)


def is_database(source: Any) -> bool:
    return _SCHEME.match(source) is not None if _is_url(source) else _kind_of(source) is not None


def database_at(source: Any, folder: Path = Path()) -> Database:
    """It does not connect yet. A file's path is relative to the folder."""
    if _is_url(source):
        kind = scheme[1].lower() if (scheme := _SCHEME.match(source)) else ""
        if kind.startswith("postgres"):
            return PostgreSQL(source)
        if not scheme or kind not in ("sqlite", "duckdb"):
            raise ValueError(
                f"cannot open {without_password(source).public}: crgnn reads SQLite, DuckDB and "
                "PostgreSQL, so export the tables, and name their files in a schema"
            )
        source = source[scheme.end() :].removeprefix("/")
    check_is_file(path := folder / Path(without_password(str(source)).public).expanduser())
    if not (driver := _kind_of(path)):
        raise ValueError(f"{path} is neither a SQLite nor a DuckDB file")
    return driver(path)


def _is_url(source: Any) -> bool:
    return isinstance(source, str) and "://" in source


def _kind_of(source: Any) -> type[SQLite | DuckDB] | None:
    """A file's first bytes tell, since .db is the suffix of both."""
    if not is_path(source) or not (path := Path(source).expanduser()).is_file():
        return None
    with path.open("rb") as file:
        start = file.read(16)
    is_duckdb = start[8:12] == b"DUCK" and start.endswith(b"\0")
    return SQLite if start == b"SQLite format 3\0" else DuckDB if is_duckdb else None


def _readable(form: pa.Schema) -> str:
    """The columns, with intervals in seconds, and as text those whose type Arrow lacks."""

    def column(field: pa.Field) -> str:
        name, kind = sql_name(field.name), getattr(field.type, "storage_type", field.type)
        is_foreign = kind != field.type or b"ADBC:postgresql:typname" in (field.metadata or {})
        if pa.types.is_interval(kind) or pa.types.is_duration(kind):
            return f"CAST(extract(epoch FROM q.{name}) AS float8) AS {name}"
        return f"CAST(q.{name} AS text) AS {name}" if is_foreign else f"q.{name}"

    return ", ".join(map(column, form))


def _named(reader: pa.RecordBatchReader) -> Iterator[NamedCells]:
    batches = iter(reader)
    batch = next(batches, reader.schema.empty_table())
    while batch is not None:
        yield list(zip(reader.schema.names, batch.columns, strict=True))
        batch = next(batches, None)
