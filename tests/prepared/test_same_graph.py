"""A prepared folder holds what loading its files gives."""

import gzip
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import crgnn
from crgnn.ingest.prepare import node_files
from tests.prepared.conftest import assert_same_graph, prepared_like_loaded, shop


def in_parts(frame, folder, write):
    Path(folder).mkdir()
    for at, rows in enumerate(np.array_split(np.arange(len(frame)), 3)):
        write(frame.iloc[rows], Path(folder, f"part-{at}"))
    return folder


def with_title(frame, name):
    text = "Exported on Monday\n\n" + frame.to_csv(index=False, sep=";", decimal=",") + "\n\n"
    Path(name + ".csv").write_bytes(b"\xef\xbb\xbf" + text.replace(";\n", ";\r\n").encode())
    return name + ".csv"


def saved(suffix, write):
    return lambda frame, name: (write(frame, name + suffix), name + suffix)[1]


def by_partition(frame, name):
    frame.assign(day=np.arange(len(frame)) // 300).to_parquet(name, partition_cols=["day"])
    return name


FORMS = {
    "csv": saved(".csv", lambda frame, path: frame.to_csv(path, index=False)),
    "gzip": saved(".tsv.gz", lambda frame, path: frame.to_csv(path, index=False, sep="\t")),
    "title": with_title,
    "parquet": saved(".parquet", lambda frame, path: frame.to_parquet(path, row_group_size=700)),
    "json": saved(".jsonl", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
    "csv parts": lambda frame, name: in_parts(
        frame, name, lambda part, path: part.to_csv(f"{path}.csv", index=False)
    ),
    "parquet parts": lambda frame, name: in_parts(
        frame, name, lambda part, path: part.to_parquet(f"{path}.parquet", index=False)
    ),
    "partitions": by_partition,
    "frame": lambda frame, name: frame,
}


@pytest.mark.parametrize("form", FORMS)
def test_tables_in_every_form(form):
    edges, nodes = (FORMS[form](*named) for named in zip(shop(), ("edges", "nodes"), strict=True))
    prepared, loaded = prepared_like_loaded(edges, nodes=nodes)
    told = [line for line in loaded.summary.splitlines() if "edges from" not in line]
    assert set(told) <= set(prepared.summary.splitlines())


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(
    "ids",
    [
        lambda n: n * 7,
        lambda n: n - 50,
        lambda n: f"{n:03d}" if n % 2 else str(n),
        lambda n: f"é{n // 2}" if n % 2 else f"e\u0301{n // 2}",
        lambda n: np.uint64(2**63 + n),
        lambda n: f"it's; DROP {n}",
    ],
    ids=["numbers", "negative", "padded", "unicode", "unsigned", "sql"],
)
def test_nodes_without_a_table_are_sorted_alike(ids, directed):
    edges = shop()[0]
    for end in ("source", "target"):
        edges[end] = [ids(int(name[1:])) for name in edges[end]]
    edges.to_parquet("edges.parquet")
    prepared_like_loaded("edges.parquet", directed=directed, weights=directed)


@pytest.mark.parametrize("unknown", ["drop", "add"])
def test_unknown_nodes_repeated_rows_and_a_total(unknown):
    edges, nodes = shop()
    edges.to_csv("edges.csv", index=False)
    total = pd.DataFrame({"id": ["Total"], "age": [1e4]})
    pd.concat([nodes[30:], nodes[50:60], total]).to_csv("nodes.csv", index=False)
    prepared, loaded = prepared_like_loaded("edges.csv", nodes="nodes.csv", unknown_nodes=unknown)
    told = [line for line in loaded.summary.splitlines() if line.startswith(("drop", "add", "mer"))]
    assert len(told) > 3
    assert set(told) <= set(prepared.summary.splitlines())


def test_ids_as_integers_in_one_table_and_as_text_in_the_other():
    edges, nodes = shop()
    edges.iloc[:, :2].map(lambda name: int(name[1:])).to_parquet("edges.parquet")
    nodes.assign(id=nodes["id"].str[1:]).to_csv("nodes.csv", index=False)
    prepared_like_loaded("edges.parquet", nodes="nodes.csv")


@pytest.mark.parametrize("with_table", [False, True])
@pytest.mark.parametrize("matrix", ["x.npy", "x.npz"])
def test_a_matrix_of_features_and_a_table_of_labels(matrix, with_table):
    edges, nodes = shop()
    edges.iloc[:, :2].map(lambda name: name[1:]).to_csv(
        "edges.txt", sep=" ", index=False, header=False
    )
    nodes = nodes.assign(id=nodes["id"].str[1:])
    nodes[["id", "age"]].to_csv("nodes.csv", index=False)
    nodes[["id", "tags"]][::2].to_csv("labels.csv", index=False)
    np.save("x.npy", np.random.default_rng(0).random((400, 5)))
    sp.save_npz("x.npz", sp.random_array((400, 50), density=0.1, format="csr"))
    table = {"nodes": "nodes.csv"} if with_table else {}
    assert (
        prepared_like_loaded("edges.txt", features=matrix, labels="labels.csv", **table)[
            0
        ].label_sets
        is not None
    )


def purchases():
    rng = np.random.default_rng(0)
    columns = {"user_id": rng.integers(300, size=3000), "product_id": rng.integers(80, size=3000)}
    columns |= {"kind": rng.choice(["saw", "bought"], 3000), "at": rng.integers(9, size=3000)}
    return pd.DataFrame(columns)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"types": "node"},
        {"types": "node", "relation_column": "kind", "directed": True},
        {"relation_column": "kind", "time_column": "at"},
        {"types": "user,product", "nodes": {"product": "products.csv"}, "directed": True},
        {"nodes": "products.csv", "weight_column": "at"},
    ],
    ids=str,
)
def test_types_relations_and_times(options):
    purchases().to_csv("edges.csv", index=False)
    shop(90)[1].assign(id=range(90)).rename(columns={"id": "product_id"}).to_csv(
        "products.csv", index=False
    )
    prepared_like_loaded("edges.csv", **options)


@pytest.mark.parametrize("last_row", ["", "p3,p4\n"], ids=["two sides", "one shared id"])
def test_the_last_row_may_decide_the_types(last_row):
    rows = [f"u{user},p{product}\n" for user, product in purchases().iloc[:, :2].to_numpy()]
    Path("edges.csv").write_text("user_id,product_id\n" + "".join(rows) + last_row)
    prepared, _ = prepared_like_loaded("edges.csv")
    assert prepared.types_or_sets.names == ("user", "product")
    assert prepared.node_types.several == bool(last_row)


@pytest.mark.parametrize("keys", ["", 'keys = { city = "city" }'], ids=["edge tables", "keys"])
def test_a_schema(keys, caplog):
    edges, nodes = shop()
    edges.to_csv("knows.csv", index=False)
    nodes.to_parquet("people.parquet")
    pd.DataFrame({"who": nodes["id"], "item": np.arange(400) % 9}).to_parquet("owns.parquet")
    Path("graph.toml").write_text(f"""
        [nodes.person]
        table = "people.parquet"
        {keys}
        [[edges]]
        table = "knows.csv"
        types = ["person", "person"]
        [[edges]]
        table = "owns.parquet"
        types = ["person", "item"]
    """)
    prepared_like_loaded("graph.toml", shards=5)
    assert "loaded whole" not in caplog.text


def test_other_sources_are_loaded_first(write):
    prepared_like_loaded("generated")
    prepared_like_loaded(write("g.adjlist", "a b c\nb c\nd\n"), shards=16)
    assert_same_graph(crgnn.prepare("prepared", "one", shards=1), crgnn.load("prepared"))
    assert [path.name for path in Path("one").glob("shard-*")] == ["shard-0000"]
    graph = crgnn.Graph([[0], [1]], np.eye(3), labels=["a", "b", "a"], directed=True)
    assert_same_graph(crgnn.prepare(graph, "other"), graph)


def test_one_cell_decides_for_its_whole_column():
    """Without it, the dates could start with the month, and the amounts could be thousands."""
    edges, nodes = shop(3000)
    nodes = nodes[["id"]].assign(joined="01/02/2024", amount=["1,234", "7"] * 1500)
    nodes.loc[2001, ["joined", "amount"]] = "13/02/2024", "1,5"
    nodes.to_parquet("nodes.parquet")
    prepared_like_loaded(edges, nodes="nodes.parquet")


def test_a_decimal_mark_that_shows_only_in_the_last_rows(write):
    weights = ["2"] * 3000
    weights[1000], weights[2900] = "1.250", "1,5"
    rows = "".join(f"{n}\t{n + 1}\t{w}\n" for n, w in enumerate(weights))
    prepared, _ = prepared_like_loaded(write("e.tsv", "a\tb\tweight\n" + rows))
    assert prepared.edge_weight.max() == 1250


@pytest.mark.parametrize("header", ["txn,payer,payee,amount\n", ""])
def test_the_endpoints_of_a_table_that_is_sorted_by_its_sources(write, header):
    """In its first rows one column has few values, and the other shares none of them."""
    rng = np.random.default_rng(0)
    payers, payees = np.sort(rng.integers(30, size=6000)), rng.integers(30, size=6000)
    payees[:3000] = np.maximum(payees[:3000], 20)
    rows = (
        f"t{n},a{u},a{v},{n % 90}.5\n" for n, (u, v) in enumerate(zip(payers, payees, strict=True))
    )
    prepared, _ = prepared_like_loaded(write("e.csv", header + "".join(rows)))
    assert prepared.num_nodes == 30


def test_two_spellings_of_a_relation_are_one(write):
    rows = (f"a{n % 50},a{n % 41},{('é', 'e' + chr(0x301), 'x')[n % 3]}\n" for n in range(3000))
    prepared, _ = prepared_like_loaded(
        write("e.csv", "from,to,r\n" + "".join(rows)), relation_column="r"
    )
    assert [own.name for own in prepared.relations] == ["x", "é"]


def test_lists_are_vectors_or_tags_by_the_whole_column():
    edges, nodes = shop(3000)
    lists = {
        "late": [None] * 1500 + [[at / 7, 1.0 / (1 + at)] for at in range(1500)],
        "tags": [[at % 5, 7] for at in range(2999)] + [[3]],
        "uneven": [[0.5, at] for at in range(2999)] + [[3.0]],
    }
    nodes[["id"]].assign(**lists).to_parquet("nodes.parquet")
    prepared_like_loaded(edges, nodes="nodes.parquet")


def test_a_late_record_may_bring_a_column_or_a_type(write):
    rows = [{"source": at, "target": at + 1, "weight": 1} for at in range(900)]
    rows.append({"source": "007", "target": 5, "weight": 1.5, "note": "new"})
    prepared_like_loaded(write("e.jsonl", "\n".join(map(json.dumps, rows))))


def test_a_stray_quote_before_cells_of_several_lines(write):
    rows = [f'{at},"{"some words" + chr(10)}more words {at % 9}"' for at in range(1, 2000)]
    write("nodes.csv", "\n".join(["id,about", '0,5" disk', *rows]))
    prepared_like_loaded(write("edges.csv", "a,b\n0,1\n1,2\n"), nodes="nodes.csv")


def test_columns_too_long_for_memory_are_fitted_on_a_sample(monkeypatch):
    edges, nodes = shop(3000)
    with gzip.open("nodes.csv.gz", "wt") as file:
        nodes[["id", "age", "city", "label"]].to_csv(file, index=False)
    monkeypatch.setattr(node_files, "_BYTES_A_ROW", 200_000)
    prepared, loaded = (
        crgnn.prepare(edges, "p", "nodes.csv.gz", memory="500MB"),
        crgnn.load(edges, "nodes.csv.gz"),
    )
    assert "fitted the columns on" in prepared.summary
    np.testing.assert_allclose(prepared.features, loaded.features, atol=0.1)
    np.testing.assert_array_equal(prepared.labels, loaded.labels)


def test_a_part_is_read_only_when_it_is_used_even_in_a_pickled_copy():
    loaded = crgnn.load(*shop())
    prepared = pickle.loads(pickle.dumps(crgnn.prepare(loaded, "g", shards=2)))
    for path in Path("g").glob("shard-*/[ef]*.npy"):
        path.unlink()
    assert set(prepared.summary.splitlines()) == set(loaded.summary.splitlines())
    assert prepared.ids.tolist() == loaded.ids.tolist()
    for part in ("features", "edge_index"):
        with pytest.raises(FileNotFoundError, match="shard-0000"):
            getattr(prepared, part)


def test_a_saved_model_s_choices_hold_in_a_folder_and_in_a_schema():
    edges, nodes = shop()
    edges = pd.concat([edges, edges[:50]])
    model = crgnn.Embedder(dim=4, epochs=1)
    z = model.fit_transform(graph := crgnn.load(edges, nodes, directed=True, repeated="max"))
    assert_same_graph(crgnn.load(crgnn.infer_schema(edges, nodes, from_model=model)), graph)
    assert_same_graph(prepared := crgnn.prepare(edges, "p", nodes, from_model=model), graph)
    np.testing.assert_allclose(model.transform(prepared), z, atol=1e-4)
