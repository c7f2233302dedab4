"""A database's keys and dates give its graph."""

import os
import re
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import crgnn
from tests.databases.shop import EVERY_KIND, LINES, SHOP, edges_of, ids_by_type, rows_of

RACES = """
CREATE TABLE races (id INTEGER PRIMARY KEY, practice_date DATE, date DATE);
CREATE TABLE drivers (id INTEGER PRIMARY KEY, dob DATE, debut_date DATE);
CREATE TABLE teams (id INTEGER PRIMARY KEY, name TEXT, country TEXT);
CREATE TABLE results (
    id INTEGER PRIMARY KEY, driver INTEGER REFERENCES drivers (id),
    race INTEGER REFERENCES races (id), team INTEGER REFERENCES teams (id), points INTEGER);
CREATE TABLE appeals (result INTEGER REFERENCES results (id), fine INTEGER);
INSERT INTO races VALUES (1, NULL, '2020-03-01'), (2, '2021-02-27', '2021-03-01');
INSERT INTO drivers VALUES (7, '1990-01-01', '2015-01-01'), (8, '1995-01-01', '2020-06-01');
INSERT INTO teams VALUES (5, 'Red', 'IT');
INSERT INTO results VALUES (1, 7, 1, 5, 25), (2, 8, 1, NULL, 18), (3, 7, 2, 5, 10);
"""


@EVERY_KIND
def test_tables_are_types_and_a_table_that_only_joins_is_dated_edges(make, kind):
    graph = crgnn.load(make(SHOP, kind))
    assert ids_by_type(graph) == {
        "customers": ["1", "2", "3", "4"],
        "orders": ["10", "11", "12", "13"],
        "products": ["NA", "ink", "pen"],
    }
    assert rows_of(graph, "orders", "products", "quantity") == LINES
    assert rows_of(graph, "orders", "customers", "total") == [
        ("10", "1", "2024-01-05", 7.5),
        ("11", "2", "2024-02-05", 4),
        ("12", "1", "2024-03-05", 1.25),
    ]
    assert "left out the tables 'settings'" in graph.summary


@pytest.mark.parametrize(
    ("column", "options", "edges"),
    [
        ("rating", {}, [("7", "5")]),
        ("rating", {"ratings": False}, [("7", "5"), ("8", "5")]),
        ("points", {"rating_column": "points"}, [("7", "5")]),
    ],
)
def test_a_dislike_is_no_edge_between_any_two_of_three_keys(make, column, options, edges):
    script = RACES.replace("NULL, 18", "5, 1").replace("points", column) + "DROP TABLE appeals;"
    graph = crgnn.load(make(script), **options)
    (rows,) = (own.likes() for own in graph.edge_rows if "races" not in own.key)
    found = zip(
        graph.ids[rows.sources].astype(str), graph.ids[rows.targets].astype(str), strict=True
    )
    assert sorted(set(found)) == edges


def test_as_of_leaves_out_the_rows_whose_parent_is_later(make):
    graph = crgnn.load(make(SHOP), as_of="2024-02-10")
    assert rows_of(graph, "orders", "products", "quantity") == LINES[:3]
    assert len(ids_by_type(graph)["customers"]) == 4  # A birth dates no row.


@EVERY_KIND
def test_three_keys_give_an_edge_for_each_pair_at_the_latest_parent_s_date(make, kind):
    graph = crgnn.load(make(RACES, kind))
    assert rows_of(graph, "drivers", "races", "points") == [
        ("7", "1", "2020-03-01", 25),
        ("7", "2", "2021-03-01", 10),
        ("8", "1", "2020-06-01", 18),
    ]
    assert rows_of(graph, "races", "teams", "points") == [
        ("1", "5", "2020-03-01", 25),
        ("2", "5", "2021-03-01", 10),
    ]
    assert rows_of(graph, "drivers", "teams") == [
        ("7", "5", "2020-03-01"),
        ("7", "5", "2021-03-01"),
    ]


def test_a_date_is_handed_down_through_a_parent_without_one(make):
    graph = crgnn.load(make(RACES + "INSERT INTO appeals VALUES (3, 100), (1, 50)"))
    assert rows_of(graph, "appeals", "results", "fine") == [
        ("1", "3", "2021-03-01", 100),
        ("2", "1", "2020-03-01", 50),
    ]


@EVERY_KIND
def test_unix_times_are_dates_and_an_unknown_time_is_the_latest(make, kind):
    script = """
    CREATE TABLE users (id INTEGER PRIMARY KEY, last_login DATE);
    CREATE TABLE follows (a INTEGER REFERENCES users (id), b INTEGER REFERENCES users (id),
        created_at BIGINT);
    INSERT INTO users VALUES (1, '2030-01-01'), (2, '2030-01-01'), (3, '2030-01-01');
    INSERT INTO follows VALUES (1, 2, 1704412800000), (2, 3, NULL), (3, 1, 1707091200000);"""
    graph = crgnn.load(make(script, kind), as_of="2025-01-01")
    assert rows_of(graph, "users", "users") == [
        ("1", "2", "2024-01-05"),
        ("2", "3", "2024-02-05"),
        ("3", "1", "2024-02-05"),
    ]


@EVERY_KIND
def test_keys_of_two_columns_keys_to_other_columns_and_any_names(make, kind):
    script = """
    CREATE TABLE "a ""b""; --.csv" ("x y" TEXT, "select" TEXT, PRIMARY KEY ("x y", "select"));
    CREATE TABLE "from" (id INTEGER PRIMARY KEY, code TEXT UNIQUE);
    CREATE TABLE "it's" (p TEXT, q TEXT, "c""d" TEXT REFERENCES "from" (code),
        FOREIGN KEY (p, q) REFERENCES "a ""b""; --.csv" ("x y", "select"));
    INSERT INTO "a ""b""; --.csv" VALUES ('a/b', 'c'), ('a', 'b/c');
    INSERT INTO "from" VALUES (1, '2'), (2, '1');
    INSERT INTO "it's" VALUES ('a/b', 'c', '1'), ('a', 'b/c', '2');"""
    expected = {('a "b"; --.csv', "it's", "from"): [("a%2Fb/c", "2"), ("a/b%2Fc", "1")]}
    assert edges_of(crgnn.load(source := make(script, kind))) == expected
    assert edges_of(crgnn.load(crgnn.infer_schema(source) | {"database": source})) == expected


def test_a_table_with_an_optional_key_or_with_names_keeps_its_rows_as_nodes(make):
    script = """
    CREATE TABLE gifts (customer REFERENCES CUSTOMERS, coupon REFERENCES products, note);
    CREATE TABLE kits (id INTEGER PRIMARY KEY, a REFERENCES products, b REFERENCES products, name);
    INSERT INTO gifts VALUES (1, NULL, 'x'), (2, 'pen', 'y'), (9, '', 'z');
    INSERT INTO kits VALUES (1, 'pen', 'ink', 'Starter');"""
    found = ids_by_type(crgnn.load(make(SHOP + script)))
    assert (found["gifts"], found["kits"]) == (["1", "2", "3"], ["1"])
    assert found["customers"] == ["1", "2", "3", "4", "9"]  # SQLite lets a key lead nowhere.


@pytest.mark.parametrize("kind", ["sqlite", "duckdb"])
def test_without_declared_keys_names_and_values_show_them(make, kind):
    bare = re.sub(r" PRIMARY KEY| REFERENCES \w+ \(\w+\)", "", SHOP).replace("sku", "product_id")
    unrelated = "CREATE TABLE ads (customer_id INTEGER); INSERT INTO ads VALUES (1), (77)"
    graph = crgnn.load(make(bare + unrelated, kind))
    assert rows_of(graph, "orders", "products", "quantity") == LINES
    assert "orders.customer_id -> customers" in graph.summary
    assert "ads" not in graph.node_types.names


def test_ids_without_a_table_make_a_type(make):
    script = """CREATE TABLE films (filmId, year); CREATE TABLE views (userId, filmId, timestamp);
    INSERT INTO films VALUES (1, 1999), (2, 2005);
    INSERT INTO views VALUES (1, 2, 1704412800), (1, 1, 1707091200);"""
    graph = crgnn.load(make(script))
    assert rows_of(graph, "user", "films") == [("1", "1", "2024-02-05"), ("1", "2", "2024-01-05")]
    assert graph.edge_rows[0].columns.column_names == []


def test_without_any_key_the_error_starts_a_schema_and_a_single_table_is_an_edge_table(make):
    calls = "CREATE TABLE calls (source, target); INSERT INTO calls VALUES ('a', 'b'), ('b', 'c');"
    assert crgnn.load(make(calls)).ids.tolist() == ["a", "b", "c"]
    with pytest.raises(ValueError, match="no key links") as error:
        crgnn.load(make(calls + "CREATE TABLE notes (x); INSERT INTO notes VALUES (1)"))
    schema = str(error.value).partition("\n")[2].replace("TYPE", "person")
    Path("g.toml").write_text(schema.replace("COLUMN", "source", 1).replace("COLUMN", "target"))
    assert crgnn.load("g.toml").num_edges == 2


@pytest.mark.parametrize("kind", ["sqlite", "duckdb"])
def test_the_printed_schema_gives_the_same_graph_from_another_folder(make, run, kind):
    os.mkdir("schemas")
    source = make(SHOP + RACES, kind)
    assert run(f"schema {source} -o schemas/g.toml")[0] == 0
    assert tomllib.loads(Path("schemas/g.toml").read_text())["database"] == f"../{source}"
    graph = crgnn.load("schemas/g.toml")
    assert edges_of(graph) == edges_of(crgnn.load(source))
    assert rows_of(graph, "orders", "products", "quantity") == LINES


@EVERY_KIND
def test_a_schema_joins_queries_views_and_files(make, kind):
    source = make(SHOP + "CREATE VIEW cheap AS SELECT * FROM products WHERE price < 3", kind)
    Path("people.csv").write_text("id,age\n1,30\n2,40\n")
    query = """-- Who bought what
        SELECT customer_id, sku FROM lines JOIN orders ON id = order_id WHERE sku <> 'ink';"""
    nodes = {"person": {"table": "people.csv"}, "product": {"table": "cheap"}}
    edges = [{"table": query, "types": ["person", "product"], "odd_ids": "keep"}]
    graph = crgnn.load({"database": source, "nodes": nodes, "edges": edges})
    assert [*edges_of(graph).values()] == [[("1", "NA"), ("1", "pen")]]
    nodes["product"]["table"] = "prodcts"
    with pytest.raises(ValueError, match=r"nodes\.product.*'prodcts'.*'products'"):
        crgnn.load({"database": source, "nodes": nodes, "edges": edges})


def test_labels_come_from_a_file_a_column_or_a_table_that_is_then_no_part_of_the_graph(make):
    script = """CREATE TABLE churn (customer_id REFERENCES customers, label);
    INSERT INTO churn VALUES (2, 'left'), (3, 'stayed')"""
    source = make(SHOP + script)
    Path("churn.csv").write_text("customer_id,label\n2,left\n3,stayed\n")
    for labels in ("churn.csv", {"customers": "churn"}):
        graph = crgnn.load(source, labels=labels)
        assert graph.labels[graph.nodes_of_type("customers")].tolist() == [-1, 0, 1, -1]
    assert "churn" not in graph.node_types.names
    graph = crgnn.load(source, label_column="quantity")
    assert graph.classes[graph.labels[graph.nodes_of_type("lines")]].tolist() == [2, 2, 1, 1, 2]
    assert all("quantity" not in own.columns.column_names for own in graph.edge_rows)


def test_flags_reach_the_table_that_has_their_column(make):
    source = make(SHOP)
    graph = crgnn.load(source, ignore_columns=["quantity", "total"])
    assert not any({"quantity", "total"} & {*own.columns.column_names} for own in graph.edge_rows)
    graph = crgnn.load(source, time_column="shipped_date")
    assert rows_of(graph, "orders", "products")[0] == ("10", "NA", "2024-01-09")
    with pytest.raises(ValueError, match="has a column 'totl'"):
        crgnn.load(source, ignore_columns="totl")
    with pytest.raises(ValueError, match="does not go with a database"):
        crgnn.load(source, types="a,b")


@EVERY_KIND
def test_a_prepared_database_is_the_loaded_one(make, kind):
    prepared = crgnn.prepare(source := make(SHOP, kind), "folder", shards=2)
    assert edges_of(prepared) == edges_of(crgnn.load(source))


def test_a_new_table_does_not_turn_a_saved_model_s_edges_into_nodes(make):
    graph = crgnn.load(make(RACES + "DROP TABLE appeals;"))
    model = crgnn.Embedder(dim=8, epochs=0).fit(graph)
    later = crgnn.load(make(RACES + "INSERT INTO appeals VALUES (1, 50);"), from_model=model)
    assert edges_of(later) == edges_of(graph)
    assert "left out the tables 'appeals'" in later.summary


def test_a_saved_model_reads_next_month_s_database_as_it_read_its_own(make, run):
    assert run(f"embed {make(SHOP)} -o z.csv --dim 8 --save-model m.safetensors")[0] == 0
    later = make(
        SHOP + "INSERT INTO lines VALUES (12, NULL, 1); INSERT INTO products VALUES ('x', 1)"
    )
    status, _, errors = run(f"embed {later} -o next.csv --from-model m.safetensors")
    assert status == 0, errors
    assert pd.read_csv("next.csv")["type"].value_counts().to_dict() == dict.fromkeys(
        ["customers", "orders", "products"], 4
    )


def test_chinook_needs_no_flags(load_real):
    graph = load_real(Path(os.environ["CRGNN_DATA"], "chinook/Chinook_Sqlite.sqlite"))
    assert (graph.num_nodes, len(graph.node_types.names)) == (4_652, 9)
    edges = edges_of(graph)
    assert len(edges["Playlist", "PlaylistTrack", "Track"]) == 8_715
    assert len(edges["Employee", "reports_to", "Employee"]) == 7
    assert rows_of(graph, "Invoice", "Track", "UnitPrice")[0] == ("1", "2", "2021-01-01", 0.99)


def test_cells_that_nobody_chose_do_not_stop_a_run(make):
    script = """
    CREATE TABLE shops (id BLOB PRIMARY KEY, postcode TEXT, end_date TEXT, area REAL);
    CREATE TABLE trips (a REFERENCES shops, b REFERENCES shops, weight);
    INSERT INTO shops VALUES (x'0a', '1234', '01/02/2020', 9e999), (x'ff00', '5678', '', 2),
        (x'01', 'K1A', '03/04/2020', 3);
    INSERT INTO trips VALUES (x'0a', x'ff00', 2.5), (x'0a', x'01', NULL);"""
    source = make(script)
    kinds = crgnn.infer_schema(source)["nodes"]["shops"]["columns"]
    assert kinds == {"postcode": "category", "end_date": "ignore", "area": "ignore"}
    assert [*edges_of(crgnn.load(source)).values()] == [[("01", "0a"), ("0a", "ff00")]]


REVIEWS = """
CREATE TABLE users (id INTEGER PRIMARY KEY, created_at DATE);
CREATE TABLE shows (id INTEGER PRIMARY KEY, show_date INTEGER);
CREATE TABLE reviews (id INTEGER PRIMARY KEY, author INTEGER REFERENCES users (id),
    show_id INTEGER REFERENCES shows (id), title TEXT, rating INTEGER);
INSERT INTO users VALUES (1, '2024-01-01'), (2, '2024-01-02');
INSERT INTO shows VALUES (7, 20240314), (8, 20240401);
INSERT INTO reviews VALUES (1, 1, 7, 'Fine', 5), (2, 2, 8, 'Dull', 1);
"""


@EVERY_KIND
def test_a_review_with_a_title_is_a_rated_edge_and_a_compact_date_dates_it(make, kind):
    (rows,) = crgnn.load(make(REVIEWS, kind)).edge_rows
    assert rows.liked.tolist() == [True, False]
    assert rows.times.astype("M8[s]").astype("M8[D]").astype(str).tolist() == [
        "2024-03-14",
        "2024-04-01",
    ]


def test_the_summary_says_that_a_rated_thing_marks_no_dislikes(make):
    graph = crgnn.load(make(REVIEWS.replace("reviews", "films")))
    assert "films" in graph.node_types.names
    assert "'rating' marks no dislikes" in graph.summary
