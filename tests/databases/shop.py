"""A small shop in SQL that all three databases take, and ways to look at a graph of it."""

from datetime import UTC, datetime

import pytest

EVERY_KIND = pytest.mark.parametrize("kind", ["sqlite", "duckdb", "postgresql"])
SHOP = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, city TEXT, birth_date DATE);
CREATE TABLE products (sku TEXT PRIMARY KEY, price NUMERIC(8, 2));
CREATE TABLE orders (
    id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customers (id),
    shipped_date DATE, order_date DATE, total NUMERIC(8, 2));
CREATE TABLE lines (
    order_id INTEGER REFERENCES orders (id), sku TEXT REFERENCES products (sku), quantity INTEGER);
CREATE TABLE settings (name TEXT, setting TEXT);
INSERT INTO customers VALUES
    (3, 'Oslo', '1990-05-01'), (1, 'Oslo', '1980-01-01'), (2, 'Rome', NULL), (4, 'Rome', NULL);
INSERT INTO products VALUES ('NA', 2.5), ('pen', 1.25), ('ink', 4);
INSERT INTO orders VALUES
    (10, 1, '2024-01-09', '2024-01-05', 7.5), (11, 2, NULL, '2024-02-05', 4),
    (12, 1, NULL, '2024-03-05', 1.25), (13, NULL, NULL, '2024-04-05', 8);
INSERT INTO lines VALUES
    (10, 'NA', 2), (10, 'pen', 2), (11, 'ink', 1), (12, 'pen', 1), (13, 'ink', 2);
INSERT INTO settings VALUES ('theme', 'dark');
"""
LINES = [
    ("10", "NA", "2024-01-05", 2),
    ("10", "pen", "2024-01-05", 2),
    ("11", "ink", "2024-02-05", 1),
    ("12", "pen", "2024-03-05", 1),
    ("13", "ink", "2024-04-05", 2),
]


def ids_by_type(graph):
    names = graph.node_types.names
    return {name: [*map(str, graph.ids[graph.nodes_of_type(name)])] for name in names}


def rows_of(graph, source, target, *columns):
    """Each row's two ids, its day if it has one, and some of its cells."""
    (rows,) = (own for own in graph.edge_rows if own.key[::2] == (source, target))
    found = [map(str, graph.ids[rows.sources]), map(str, graph.ids[rows.targets])]
    if rows.times is not None:
        found.append(str(datetime.fromtimestamp(time, UTC).date()) for time in rows.times)
    return sorted(zip(*found, *(rows.columns[name].to_pylist() for name in columns), strict=True))


def edges_of(graph):
    return {
        own.key: sorted(
            zip(*(map(str, graph.ids[n]) for n in (own.edges.row, own.edges.col)), strict=True)
        )
        for own in graph.relations
    }
