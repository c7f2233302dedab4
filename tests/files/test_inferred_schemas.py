"""`crgnn schema` prints every choice, and a saved model makes them again."""

import tomllib
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import tomlkit

import crgnn
from crgnn.ingest import schema_inference
from crgnn.ingest.guesses import edge_columns, id_columns, node_columns
from tests.files.samples import EDGES, NODES, edges_of
from tests.prepared.conftest import assert_same_graph, shop

PAYMENTS = "txn;payer;payee;sum;day\n" + "".join(
    f"t{n};{n % 23};{n * 7 % 19};1.25{n % 10};0{1 + n % 9}/0{1 + n % 7}/2024\n" for n in range(90)
)
PAYMENT_FLAGS = (
    "--source-column payee --target-column payer --weight-column sum --time-column day "
    "--decimal , --day-first --directed"
)
QUICK = "--dim 8 --epochs 1"


@pytest.fixture
def files(write):
    edges, nodes = shop(120, 600)
    Path("in").mkdir()
    edges.to_csv("in/e.csv", index=False)
    nodes.to_csv("in/n.csv", index=False, sep=";", decimal=",")
    nodes.drop(columns="label").to_parquet("in/n.parquet")
    nodes[["id", "tags"]][::2].to_csv("in/l.tsv", index=False, sep="\t")
    write("in/pay.csv", PAYMENTS)
    write("in/seen.csv", "user,film\n" + "".join(f"{n % 9},{n % 7}\n" for n in range(40)))
    write("in/films.csv", "film_id,year\n" + "".join(f"{n},{1990 + n}\n" for n in range(7)))
    write("in/sets.txt", "".join(f"u{n % 9} i{n % 7}\n" for n in range(40)))
    write("in/more.adjlist", "n1 n2 n3\nalone\n")
    nx.write_graphml(nx.karate_club_graph(), "in/g.graphml")


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    "flags",
    [
        "in/e.csv --nodes in/n.csv",
        "in/e.csv --nodes in/n.parquet --labels in/l.tsv --no-weights --ignore-columns city",
        f"in/pay.csv {PAYMENT_FLAGS}",
        "in/seen.csv --nodes in/films.csv",
        "in/sets.txt",
        "in/e.csv in/more.adjlist",
        "in/g.graphml --label-column club",
        "generated",
    ],
)
def test_the_printed_schema_gives_the_same_graph_with_nothing_guessed(run, flags, monkeypatch):
    Path("out").mkdir()
    assert run(f"prepare {flags} -o wanted --shards 1")[0] == 0
    assert run(f"schema {flags} -o out/g.toml")[0] == 0
    assert tomllib.loads(run("schema out/g.toml")[1]).keys() >= {"directed", "edges", "nodes"}
    for module, guess in [
        (edge_columns, "edges_have_header"),
        (id_columns, "nodes_have_header"),
        (id_columns, "_find_ids"),
        (node_columns, "kind_of"),
        (schema_inference.endpoint_types, "infer"),
    ]:
        monkeypatch.setattr(module, guess, lambda *_, **__: pytest.fail("it guessed"))
    assert_same_graph(crgnn.load("out/g.toml"), crgnn.load("wanted"))


@pytest.mark.usefixtures("files")
def test_an_edited_schema_is_obeyed(run):
    schema = tomlkit.parse(run("schema in/e.csv --nodes in/n.csv")[1])
    edges, nodes = schema["edges"][0], schema["nodes"]["node"]
    assert (edges["source_column"], edges["weight_column"]) == ("source", "weight")
    assert (nodes["id_column"], nodes["label_column"], nodes["separator"]) == ("id", "label", ";")
    assert nodes["formats"]["joined"] == "day first"
    assert nodes["columns"] == {
        **{"age": "number", "city": "category", "joined": "date"},
        **{"about": "text", "tags": "list", "vector": "vector"},
    }
    schema["directed"], nodes["label_column"] = True, "city"
    nodes["columns"].update({"about": "ignore", "age": "category"})
    Path("g.toml").write_text(tomlkit.dumps(schema))
    options = {"label_column": "city", "ignore_columns": "about", "categorical_columns": "age"}
    wanted = crgnn.load("in/e.csv", "in/n.csv", directed=True, **options)
    assert_same_graph(crgnn.load("g.toml"), wanted)


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"day first"', '"month first"', "line .* another order"),
        ('"day first"', '"soon"', "nodes.node: formats='soon': use .*day first"),
        ('"category"', '"colour"', "nodes.node: columns='colour': use number, .* or ignore"),
        ("city =", "town =", "nodes.node: .*has no column 'town'"),
        ("header = true", "header = [1]", "'header' is '\\[1\\]'"),
    ],
)
def test_a_wrong_edit_is_named(run, old, new, cause):
    Path("g.toml").write_text(run("schema in/e.csv --nodes in/n.csv")[1].replace(old, new))
    with pytest.raises(ValueError, match=cause):
        crgnn.load("g.toml")


def test_labels_that_are_added_to_a_schema_leave_their_copy_out(write):
    schema = crgnn.infer_schema(write("e.csv", EDGES), write("n.csv", NODES.replace("label", "z")))
    schema["nodes"]["node"]["labels"] = write("l.csv", "id,city\nann,Paris\nbob,Rome\n")
    assert "ignored 'city': may be labels" in crgnn.load(schema).summary


def test_a_schema_of_frames_in_python():
    edges, nodes = shop(120, 600)
    schema = crgnn.infer_schema(edges, nodes, weights=False)
    assert schema["nodes"]["node"]["columns"]["about"] == "text"
    assert_same_graph(crgnn.load(schema), crgnn.load(edges, nodes, weights=False))


@pytest.mark.usefixtures("files")
def test_the_command_overwrites_no_input(run):
    assert run("schema in/e.csv -o g.toml")[0] == 0
    assert "is also an input" in run("schema g.toml -o g.toml")[2]
    assert "end in/e.csv in .toml" in run("schema in/e.csv -o in/e.csv")[2]


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (PAYMENTS, PAYMENT_FLAGS),
        ("a b c\nb c d\nc a d\n", "--format adjlist"),
        ("ann,bob\ncy,dee\n", "--no-header"),
        ("user,film\n1,2\n2,3\n3,1\n", "--types node"),
        ("1,1,a\n1,2,b\n2,2,a\n3,1,b\n", "--types user,film --relation-column 3"),
        ("s|1,s|2\ns|2,s|3\n", "--separator ,"),
        (EDGES, "--no-weights"),
    ],
)
def test_a_saved_model_needs_no_input_flags_again(run, write, text, flags):
    write("e.txt", text)
    assert run(f"embed e.txt {flags} {QUICK} -o z.csv --save-model m.safetensors")[0] == 0
    status, _, log = run(f"embed {write('next.txt', text)} --from-model m.safetensors -o again.csv")
    assert (status, "warning" in log) == (0, False), log
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), pd.read_csv("z.csv"), atol=1e-5)
    model = crgnn.Embedder.load("m.safetensors")
    z = model.transform(crgnn.load("next.txt", from_model=model))
    np.testing.assert_allclose(z, pd.read_csv("z.csv").filter(like="z"), atol=1e-5)


def test_a_saved_model_reads_the_node_table_as_it_did(write):
    nodes = "joined,who,team\n13/02/2024,ann,a\n01/02/2024,bob,b\n02/01/2024,cy,a\n"
    options = {"id_column": "who", "label_column": "team", "unknown_nodes": "drop"}
    model = crgnn.Embedder(dim=8, epochs=1)
    model.fit(graph := crgnn.load(write("e.csv", EDGES), write("n.csv", nodes), **options))
    later = write("n.csv", nodes.replace("13/02", "12/02"))  # No date shows its order now.
    again = crgnn.load("e.csv", later, from_model=model)
    assert (again.ids.tolist(), again.label_column) == (graph.ids.tolist(), "team")
    np.testing.assert_array_equal(again.features[1:], graph.features[1:])
    assert "n.csv" not in str(model.fitted_model_.schema)


def test_a_table_of_another_form_is_inferred_afresh(write):
    model = crgnn.Embedder(dim=8, epochs=1)
    model.fit(crgnn.load(write("e.txt", "9 1 2\n9 2 3\n"), source_column=2, target_column=3))
    for text in ("1 2\n2 3\n", "payer,payee,fee\n1,2,5\n2,3,5\n"):
        found = edges_of(crgnn.load(write("next.txt", text), from_model=model))
        assert found == {("1", "2"): 1, ("2", "3"): 1}


def test_a_flag_overrides_the_saved_choice(run, write):
    run(f"embed {write('e.csv', EDGES)} --no-weights {QUICK} -o z.csv --save-model m.safetensors")
    log = run("embed e.csv --weight-column weight --from-model m.safetensors -o z.csv")[2]
    assert "weighted undirected" in log


def test_a_model_of_a_prepared_folder_keeps_the_flags_of_prepare(run, write):
    run(f"prepare {write('e.csv', PAYMENTS)} {PAYMENT_FLAGS} -o g")
    run(f"embed g {QUICK} -o z.csv --save-model m.safetensors")
    assert run("embed e.csv --from-model m.safetensors -o again.csv")[0] == 0
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), pd.read_csv("z.csv"), atol=1e-3)
