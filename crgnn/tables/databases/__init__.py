"""Tables and queries of SQLite, DuckDB and PostgreSQL, read as Arrow columns."""
