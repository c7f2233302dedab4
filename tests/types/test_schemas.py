import re

import pandas as pd
import pytest

import crgnn
from tests.types.shops import counts_of, edges_of

FILMS = """title,director,actor_1,actor_2,tags,genres
Alien,Scott,Weaver,Hurt,space|dark,Horror|Drama
Heat,Mann,Pacino,,dark,Drama|Action
Up,,N/A,Hurt,,Comedy
"""
SCHEMA = """
[nodes.film]
table = "films.csv"
label_column = "genres"
classes = ["Action", "Drama"]
keys = { director = "person", actor_1 = "person", actor_2 = "person", tags = "tag" }

[[edges]]
table = "seen.csv"
types = ["user", "film"]
weight_column = "stars"
"""


@pytest.fixture
def schema(write, tmp_path):
    (tmp_path / "in").mkdir()
    write("in/films.csv", FILMS)
    write("in/seen.csv", "user,film,stars\n1,Up,4\n2,Heat,5\n")
    return lambda text=SCHEMA: write("in/graph.toml", text)


def test_keys_and_lists_become_nodes(schema):
    graph = crgnn.load(schema())
    assert counts_of(graph) == {"film": 3, "user": 2, "person": 5, "tag": 2}
    assert {key: set(edges) for key, edges in edges_of(graph).items()} == {
        ("user", "to", "film"): {("1", "Up"), ("2", "Heat")},
        ("film", "director", "person"): {("Alien", "Scott"), ("Heat", "Mann")},
        ("film", "actor", "person"): {
            ("Alien", "Weaver"), ("Alien", "Hurt"), ("Heat", "Pacino"), ("Up", "Hurt")
        },
        ("film", "tags", "tag"): {("Alien", "space"), ("Alien", "dark"), ("Heat", "dark")},
    }  # fmt: skip
    assert edges_of(graph)["user", "to", "film"]["2", "Heat"] == 5
    assert "2 edges from the key 'director'; skipped 1 empty key" in graph.summary
    assert (graph.classes.tolist(), graph.labels[:3].tolist()) == (["Action", "Drama"], [1, 0, -1])
    assert graph.features is None


def test_a_schema_as_notepad_saves_it(schema):
    wanted = edges_of(crgnn.load(schema()))
    typed = SCHEMA.replace("label_column", "Label-Column").replace(
        '["user", "film"]', '"user, film"'
    )
    assert edges_of(crgnn.load(schema(typed.replace("\n", "\r\n").encode("utf-8-sig")))) == wanted


def test_a_flat_frame_with_no_ids_and_gaps_in_a_numeric_key():
    payments = pd.DataFrame({"amount": [5, 5, 9], "card": [11, None, 12], "shop": list("aab")})
    cards = pd.DataFrame({"card": [11, 12, 13], "limit": [1, 2, 4]})
    nodes = {"payment": {"table": payments, "keys": {"card": "card", "shop": "shop"}}}
    graph = crgnn.load({"nodes": nodes | {"card": {"table": cards}}})
    assert counts_of(graph) == {"payment": 3, "card": 3, "shop": 2}
    assert set(edges_of(graph)["payment", "card", "card"]) == {("0", "11"), ("2", "12")}


@pytest.mark.parametrize("order", [1, -1])
def test_a_column_named_id_comes_before_a_frames_row_numbers(order):
    staff = pd.DataFrame({"id": [1, 2, 3], "boss": [None, 1, 1], "room": [2, 2, 0]})
    rooms = pd.DataFrame({"rank": [0, 1, 2], "id": [2, 1, 0], "sunny": [1, 0, 0]})
    keys = {"boss": "person", "room": "room"}
    nodes = [("person", {"table": staff, "keys": keys}), ("room", {"table": rooms})]
    graph = crgnn.load({"nodes": dict(nodes[::order])})
    assert set(edges_of(graph)["person", "boss", "person"]) == {("1", "2"), ("1", "3")}
    assert graph.ids[graph.nodes_of_type("room")].tolist() == [2, 1, 0]


def test_real_lists_and_a_key_that_is_always_empty():
    tags = [[f"a{n}", f"b{n}"][: 1 + (n % 9 == 0)] for n in range(45)]
    table = pd.DataFrame({"tags": tags, "shop": None})
    graph = crgnn.load({"nodes": {"x": {"table": table, "keys": {"tags": "tag", "shop": "shop"}}}})
    assert counts_of(graph) == {"x": 45, "tag": 50}
    assert "skipped 45 empty keys" in graph.summary
    assert len(crgnn.Embedder(dim=8, epochs=1).fit_transform(graph)) == 95


def test_rows_are_numbered_where_no_column_holds_ids(write):
    write("p.csv", "amount,card\n5,11.0\n6,\n9,12.0\n")
    graph = crgnn.load(write("g.toml", '[nodes.pay]\ntable="p.csv"\nkeys={card="card"}'))
    assert set(edges_of(graph)["pay", "card", "card"]) == {("1", "11"), ("3", "12")}
    assert "pay: features (number): 'amount'" in graph.summary


def test_tables_between_the_same_types_are_relations_of_their_own(schema):
    section = '[[edges]]\ntable = "seen.csv"\ntypes = ["user", "film"]\n'
    assert len(crgnn.load(schema(section * 2)).relations) == 2
    assert len(crgnn.load(schema(f'{section}name = "saw"\n' * 2)).relations) == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "label_column",
            "lable_column",
            "nodes.film: there is no key 'lable_column'; did you mean",
        ),
        ("[nodes.film]", "[node.film]", "there is no key 'node'; did you mean 'nodes'"),
        ('"films.csv"', "3", "nodes.film: 'table' must be a path, not '3'"),
        ("films.csv", "flims.csv", "nodes.film: there is no file in/flims.csv"),
        ("director =", "directors =", "nodes.film: keys: in/films.csv has no column 'directors'"),
        ('"genres"', '"genre"', "nodes.film: label_column: in/films.csv has no column 'genre'"),
        ('"stars"', '"star"', "edges no. 1: weight_column: in/seen.csv has no column 'star'"),
        ('"Action"', '"Akshun"', "nodes.film: 'classes': no cell of 'genres' has 'Akshun'"),
        ('types = ["user", "film"]', "", "edges no. 1: it lacks the key 'types'"),
        ('["user", "film"]', '["a", "b", "c"]', "edges no. 1: types="),
        ('label_column = "genres"', "", "nodes.film: 'classes' needs"),
        ("[[edges]]", "[nodes.users]\n[[edges]]", "nodes.users: no edges or keys lead to it"),
        ('tags = "tag"', 'genres = "tag"', "'genres' cannot be the label and one of the keys"),
        ('["user", "film"]', '["user", "Film"]', "has the types 'Film', 'film': spell them alike"),
        ("[[edges]]", "[[edges]", "is not valid TOML"),
    ],
)
def test_a_mistake_names_its_key(schema, run, old, new, message):
    status, _, log = run(f"embed {schema(SCHEMA.replace(old, new))} -o z.csv")
    assert status == 1
    assert re.match(f"error: in/graph.toml.*{re.escape(message)}", log)


def test_a_schemas_tables_are_inputs(schema, run):
    assert "in/films.csv" in run(f"embed {schema()} -o in/films.csv")[2]
    assert len(pd.read_csv("in/films.csv")) == 3
    assert "--types does not go with a schema" in run(f"embed {schema()} --types a,b -o z.csv")[2]
