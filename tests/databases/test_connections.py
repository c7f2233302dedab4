"""Connections only read, drivers' types arrive whole, and a password stays with the driver."""

import os
import sys
import traceback
from pathlib import Path
from urllib.parse import quote

import pytest

import crgnn
from crgnn.tables.databases.urls import without_password
from tests.databases.conftest import PASSWORD
from tests.databases.shop import EVERY_KIND, SHOP, edges_of


@EVERY_KIND
def test_a_query_cannot_write(make, kind):
    counter = "CREATE SEQUENCE counter;" * (kind != "sqlite")
    before = edges_of(crgnn.load(source := make(counter + SHOP, kind)))
    for query in (
        "SELECT 1 AS a, 2 AS b) AS q; COMMIT; DELETE FROM lines; SELECT * FROM (SELECT 1, 2",
        "WITH gone AS (DELETE FROM lines RETURNING *) SELECT * FROM gone",
        "SELECT nextval('counter') AS source, 2 AS target",
    ):
        with pytest.raises(ValueError, match="cannot read a query"):
            crgnn.load({"database": source, "edges": [{"table": query, "types": ["a", "b"]}]})
    assert edges_of(crgnn.load(source)) == before


def test_no_output_replaces_the_database(make, run):
    Path(make(SHOP)).rename("shop.csv")
    Path("g.toml").write_text('database = "shop.csv"\n[[edges]]\ntable = "lines"\ntypes = "a,b"')
    before = Path("shop.csv").read_bytes()
    assert run("embed shop.csv -o shop.csv")[0] == run("embed g.toml -o shop.csv")[0] == 1
    assert Path("shop.csv").read_bytes() == before


@pytest.mark.parametrize("kind", ["duckdb", "postgresql"])
def test_columns_of_other_types(make, kind):
    ids = [f"00000000-0000-0000-0000-00000000000{n}" for n in range(3)]
    script = f"""
    CREATE TYPE mood AS ENUM ('glad', 'sad');
    CREATE SCHEMA hr;
    CREATE TABLE hr.people (id UUID PRIMARY KEY, mood mood, wait INTERVAL, about JSON, tags TEXT[],
        starts TIME, photo BYTEA, active BOOLEAN);
    CREATE TABLE hr.calls (a UUID REFERENCES hr.people (id), b UUID REFERENCES hr.people (id),
        "at" TIMESTAMPTZ, cost NUMERIC(9, 3), length INTERVAL);
    INSERT INTO hr.people VALUES
        ('{ids[0]}', 'glad', '1 day', '{{}}', ARRAY['a', 'b'], '09:00', 'x', true),
        ('{ids[1]}', 'sad', '2 days', '[1]', ARRAY['a'], '10:00', 'y', false),
        ('{ids[2]}', 'sad', NULL, NULL, NULL, NULL, NULL, NULL);
    INSERT INTO hr.calls VALUES ('{ids[0]}', '{ids[1]}', '1970-01-01 02:00:01+02', 1.234, '90 s'),
        ('{ids[1]}', '{ids[2]}', '1970-01-01 00:00:02+00', 2.500, '1 hour');"""
    graph = crgnn.load(make(script, kind))
    (rows,) = graph.edge_rows
    assert (graph.ids.tolist(), rows.times.tolist()) == (ids, [1, 2])
    assert rows.columns.to_pydict() == {"cost": pytest.approx([1.234, 2.5]), "length": [90, 3600]}
    assert graph.num_features > 0


def test_a_sqlite_column_may_change_its_type_late(make, monkeypatch):
    monkeypatch.setattr("crgnn.tables.databases.drivers.CELLS_A_CHUNK", 3)
    rows = "(1, 2, NULL), (2, 3, 1), (3, 'x', 2.5)"
    graph = crgnn.load(make(f"CREATE TABLE e (source, target, n); INSERT INTO e VALUES {rows}"))
    assert graph.ids.tolist() == ["1", "2", "3", "x"]
    assert graph.edge_rows[0].columns["n"].to_pylist()[1:] == [1, 2.5]


def test_a_password_reaches_nothing_that_a_command_writes(make, run, monkeypatch):
    monkeypatch.delenv("PGPASSWORD", raising=False)
    url, said = make(SHOP, "postgresql").replace(quote(PASSWORD, safe=""), PASSWORD), ""
    for command, expected in {
        "embed {} --json --dim 8 -o z.parquet --save-model m.safetensors --report r.html": 0,
        "prepare {} --json --shards 1 -o folder": 0,
        "schema {} -o g.toml": 0,
        "embed g.toml -o z.csv": 1,  # The server does ask for it.
        "embed {}x -o z.csv": 1,
        "embed z.parquet --nodes={} -o z.csv": 1,
        "doctor {}": 2,
    }.items():
        status, *texts = run(command.format(f"'{url}'"))
        assert status == expected, texts
        said += "".join(texts)
    files = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    assert "ann@127.0.0.1" in said
    assert not any(b"hush" in own for own in [said.encode(), *files])
    assert "PGPASSWORD" not in os.environ
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert crgnn.load("g.toml").num_nodes == 11


def test_a_password_reaches_no_result_or_error_in_python(make):
    url = make(SHOP, "postgresql")
    graph = crgnn.load(url)
    assert "hush" not in repr([crgnn.infer_schema(url), graph.summary, graph.schema, graph.inputs])
    wrong, edges = url.replace("%23x", "%zz"), [{"table": url, "types": "a,b"}]
    other = url.replace("postgresql", "mysql")
    for source in (wrong, other, [url, url], {"edges": edges}, "dbname=shop password=hush"):
        with pytest.raises((ValueError, FileNotFoundError)) as error:
            crgnn.load(source)
        assert "hush" not in "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize(
    ("url", "public", "password"),
    [
        ("postgresql://me@corp:p%40:s@db:1/x?a=b", "postgresql://me@corp@db:1/x?a=b", "p@:s"),
        ("postgresql://db:1/x?user=me@corp&password=p", "postgresql://db:1/x?user=me@corp", "p"),
        ("postgresql://me:p?a=b@db/x", "postgresql://me@db/x", "p?a=b"),
        ("postgresql://db/x?user=me&password=p?q", "postgresql://db/x?user=me", "p?q"),
        ("postgresql://me@db:1/x", "postgresql://me@db:1/x", None),
    ],
)
def test_where_a_password_ends(url, public, password):
    assert without_password(url) == (public, {"password": password} if password else {})


def test_a_damaged_file_or_a_missing_driver_is_named(make, monkeypatch):
    path = Path(make(SHOP))
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(ValueError, match=f"cannot read {path}"):
        crgnn.load(path)
    source = make(SHOP, "duckdb")
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(ValueError, match=r"install crgnn\[databases]"):
        crgnn.load(source)
