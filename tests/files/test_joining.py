"""Edges, nodes and labels come together by id."""

from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import crgnn
from crgnn.tables import ids
from crgnn.tables.table import TEXT
from tests.files.samples import EDGES, NODES, assert_same_graph, dense, edges_of


@pytest.fixture
def edges(write):
    return write("e.csv", EDGES)


def test_nodes_follow_the_node_table_and_isolated_ones_stay(edges, write):
    graph = crgnn.load(edges, nodes=write("n.csv", NODES))
    assert graph.ids.tolist() == ["ann", "bob", "cy", "dee", "eve", "zed"]
    assert edges_of(graph) == {
        ("ann", "bob"): 1.5,
        ("bob", "cy"): 2,
        ("ann", "cy"): 1,
        ("cy", "dee"): 1234.25,
        ("dee", "eve"): 1,
    }
    assert (graph.classes.tolist(), graph.labels.tolist()) == (["x", "y"], [0, 1, 0, 1, -1, 0])
    assert "6 nodes (1 isolated), 5 weighted undirected edges" in graph.summary


def test_ids_stay_as_typed(write):
    ids = ["007", "7", "7.0", "1e3", "1000", "12345678901234567890123", "12345678901234567890124"]
    ids += ["Ann", "ann", "a b", "é", "-5"]
    rows = "".join(f"{u},{v}\n" for u, v in zip(ids, np.roll(ids, 1), strict=True))
    assert crgnn.load(write("e.csv", rows), odd_ids="keep").ids.tolist() == sorted(ids)
    assert crgnn.load(write("e.csv", "10,9\n9,100\n")).ids.tolist() == ["9", "10", "100"]


@given(
    rows=st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(0, 3)), min_size=1),
    directed=st.booleans(),
    repeated=st.sampled_from(["sum", "max"]),
    random=st.randoms(),
)
def test_repeats_are_merged_alike_in_any_order(write, rows, directed, repeated, random):
    def load():
        text = "".join(f"n{u} n{v} {w}\n" for u, v, w in rows)
        return crgnn.load(write("e.txt", text), directed=directed, header=False, repeated=repeated)

    wanted = {}
    for u, v in {(u, v) for u, v, weight in rows if weight and u != v}:
        weight = {"sum": sum, "max": max}[repeated](row[2] for row in rows if row[:2] == (u, v))
        edge = tuple(f"n{end}" for end in ((u, v) if directed else sorted((u, v))))
        wanted[edge] = max(weight, wanted.get(edge, 0))
    graph = load()
    assert edges_of(graph) == wanted
    random.shuffle(rows)
    assert_same_graph(load(), graph)


def test_the_summary_counts_what_went(write):
    text = "Title\nfrom,to,weight,note\n1,2,1,a\n2,1,3,b\n2,2,1,c\n2,3,0,d\n"
    summary = crgnn.load(write("e.csv", text)).summary
    for part in (
        "skipped 1 title row",
        "ignored the edge columns 'note'",
        "merged 1 repeated or reversed edge",
        "dropped 1 self-loop",
        "dropped 1 edge of weight 0",
    ):
        assert part in summary


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("1,2\nx7,2\n2,3\n", "kept 1 id of another form, such as 'x7'"),
        ("1,2\n#2,4\n2,3\n", "skipped 1 comment, from '#2,4'"),
        ("ann,bob\nbob,Ann\n", "kept apart the spellings of 1 id, such as 'ann'"),
    ],
)
def test_ids_that_look_like_slips_are_pointed_out(write, text, line):
    graph = crgnn.load(write("e.csv", text))
    assert line in graph.summary


def test_columns_are_named_or_numbered(write):
    edges = write("e.csv", "when,Seller,n,Buyer\n5,ann,2,bob\n")
    named = {"source_column": "buyer", "target_column": "seller", "weight_column": "n"}
    for columns in (named, {"source_column": -1, "target_column": "2", "weight_column": 3}):
        assert edges_of(crgnn.load(edges, directed=True, **columns)) == {("bob", "ann"): 2}
    with pytest.raises(ValueError, match="no column 'price'; it has 'when', 'Seller'"):
        crgnn.load(edges, **named | {"weight_column": "price"})
    assert not crgnn.load(write("e.csv", EDGES), weights=False).weighted


def test_an_edge_to_an_unknown_node_is_an_error_or_dropped_or_added(write):
    edges, nodes = write("e.csv", EDGES + "max,ann,1\nmax,kim,1\n"), write("n.csv", NODES)
    message = (
        r"n.csv lacks 2 nodes, on 2 edges, such as 'max' \(e.csv, line 7, .*unknown_nodes='drop'"
    )
    with pytest.raises(ValueError, match=message):
        crgnn.load(edges, nodes)
    dropped, added = (crgnn.load(edges, nodes, unknown_nodes=rule) for rule in ("drop", "add"))
    assert_same_graph(dropped, crgnn.load(write("e.csv", EDGES), nodes))
    assert "dropped 2 edges to 2 nodes" in dropped.summary
    assert (added.ids[6:].tolist(), added.num_edges) == (["kim", "max"], 7)
    assert np.isfinite(dense(added.features)).all()


def test_a_wrong_id_column_is_pointed_out(write):
    edges, nodes = write("e.csv", "from,to\nann,bob\n"), write("n.csv", "age,who\n1,ann\n2,bob\n")
    with pytest.raises(ValueError, match="if its ids are in 'who'"):
        crgnn.load(edges, nodes, nodes_header=True, unknown_nodes="drop")
    assert crgnn.load(edges, nodes, id_column="who").ids.tolist() == ["ann", "bob"]


def test_a_node_twice_is_merged_only_if_the_rows_agree(edges, write):
    clean = crgnn.load(edges, write("n.csv", NODES))
    for extra in (NODES.splitlines()[2], "Total,175.5,,,"):
        assert_same_graph(crgnn.load(edges, write("n.csv", NODES + extra)), clean)
    with pytest.raises(
        ValueError, match="line 8: the id 'bob' is also on line 3, with another 'age'"
    ):
        crgnn.load(edges, write("n.csv", NODES + "bob,43,Rome,likes red wine,y"))


def test_a_few_labels_come_from_their_own_table(edges, write):
    graph = crgnn.load(edges, labels=write("l.csv", "dee,spam\nann,ok\n"))
    assert (graph.classes.tolist(), graph.labels.tolist()) == (["ok", "spam"], [0, -1, -1, 1, -1])
    assert_same_graph(crgnn.load(edges, labels=pd.Series({"dee": "spam", "ann": "ok"})), graph)
    labels = write("l.csv", "id,city\ndee,Rome\nmax,Oslo\n")
    with pytest.raises(ValueError, match=r"labels 1 node that the graph lacks, such as 'max'"):
        crgnn.load(edges, labels=labels)
    graph = crgnn.load(edges, write("n.csv", NODES), labels=labels, unknown_nodes="drop")
    assert graph.classes.tolist() == ["Rome"]
    assert "features (category)" not in graph.summary  # The node table has the labels too.


@pytest.mark.parametrize("sparse", [False, True])
def test_a_feature_matrix_follows_the_node_table_or_the_ids(write, edges, sparse):
    x, path = np.eye(6, 40) * np.arange(1, 7)[:, None], "x.npz" if sparse else "x.npy"
    sp.save_npz(path, sp.csr_array(x)) if sparse else np.save(path, x)
    graph = crgnn.load(edges, write("n.csv", NODES), features=path)
    np.testing.assert_array_equal(dense(graph.features)[:, -40:], x)

    graph = crgnn.load(write("numbers.csv", "4,1\n"), features=path)
    assert (graph.ids.tolist(), edges_of(graph)) == (list("012345"), {("1", "4"): 1})
    assert sp.issparse(graph.features) == sparse
    with pytest.raises(ValueError, match="rows 0 to 5, and the id '6' is not one"):
        crgnn.load(write("numbers.csv", "6,1\n"), features=path)
    with pytest.raises(ValueError, match="has 6 rows, and the graph has 2 nodes"):
        crgnn.load("numbers.csv", write("n.csv", "id,a\n6,1\n1,2\n"), features=path)


def test_a_list_of_ids_names_the_rows_of_a_feature_matrix(write, edges):
    np.save("x.npy", np.eye(5))
    for header in ("", "id\n"):
        nodes = write("ids.txt", header + "eve\ndee\ncy\nbob\nann\n")
        graph = crgnn.load(edges, nodes, features="x.npy")
        assert graph.ids.tolist() == ["eve", "dee", "cy", "bob", "ann"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_column": "a"}, "label_column=... needs nodes"),
        ({"unknown_nodes": "keep"}, "use error, drop or add"),
        ({"source_column": 1, "target_column": "source"}, "are one column"),
        ({"weights": False, "weight_column": 3}, "contradicts"),
    ],
)
def test_an_option_that_cannot_apply_is_named(edges, options, message):
    with pytest.raises(ValueError, match=message):
        crgnn.load(edges, **options)
    with pytest.raises(ValueError, match="does not apply to the named graph"):
        crgnn.load("generated", directed=True)


@pytest.mark.parametrize("counter", ["index", "rank"])
def test_a_column_named_id_beats_one_that_counts_the_rows(write, counter):
    nodes = write("n.csv", f"{counter},id,f\n0,2,1\n1,0,2\n2,1,3\n")
    assert crgnn.load(write("e.csv", "0,1\n1,2\n"), nodes).ids.tolist() == ["2", "0", "1"]


@pytest.mark.parametrize("saved", [False, True])
def test_a_frames_index_has_no_position(write, saved):
    frame = pd.DataFrame({"key": [2, 0, 1], "f": [1, 2, 4], "team": [" a", "b", "a "]})
    nodes = write("n.parquet", frame.to_parquet()) if saved else frame
    graph = crgnn.load(write("e.csv", "0,1\n1,2\n"), nodes, id_column=1, label_column=3)
    assert (graph.ids.tolist(), graph.classes.tolist()) == ([2, 0, 1], ["a", "b"])


def test_a_copy_of_the_labels_is_no_feature(write):
    nodes = write("n.csv", "id,team,f\n0,a,-$1.00\n1,b,$2.00\n2,a,$4.00\n")
    graph = crgnn.load(write("e.csv", "0,1\n1,2\n"), nodes, labels=write("l.csv", "0,a\n1,b\n"))
    assert "ignored 'team': may be labels" in graph.summary
    assert graph.features[:, 0].argsort().tolist() == [0, 1, 2]


def test_a_label_tables_ids_can_be_named(write):
    edges, labels = write("e.csv", "0,1\n1,2\n"), write("l.csv", "team,who\na,2\nb,0\n")
    options = {"labels": labels, "labels_header": True}
    with pytest.raises(ValueError, match="labels no node of the graph: id_column"):
        crgnn.load(edges, unknown_nodes="drop", **options)
    assert crgnn.load(edges, id_column="who", **options).labels.tolist() == [1, -1, 0]


def test_plus_and_minus_one_are_two_classes():
    graph = crgnn.load(np.array([[0, 1], [1, 2]]), labels=[1, -1, 1])
    assert graph.classes[graph.labels].tolist() == [1, -1, 1]


def test_added_nodes_take_no_rows_of_a_matrix(write):
    edges, nodes = write("e.csv", "0,1\n1,2\n"), write("n.csv", "id\n0\n1\n")
    with pytest.raises(ValueError, match="nodes that have no row in features"):
        crgnn.load(edges, nodes, features=np.eye(3), unknown_nodes="add")


def test_bytes_are_ignored_and_a_npy_file_may_list_edges(write):
    np.save(write("e.npy", ""), [[0, 1, 2], [1, 2, 0]])
    table = pa.table({"id": [0, 1, 2], "raw": pa.array([b"\xff"] * 3, pa.binary(1))})
    pyarrow.parquet.write_table(table, "n.parquet")
    graph = crgnn.load("e.npy", "n.parquet")
    assert graph.num_edges == 3
    assert "ignored 'raw': neither text nor numbers" in graph.summary


def test_ids_get_the_same_numbers_on_several_threads(monkeypatch):
    cells = np.random.default_rng(0).integers(60, size=(2, 101)).astype(str)
    columns = [pa.chunked_array([column[:30], column[30:]], TEXT) for column in cells.tolist()]
    monkeypatch.setattr(ids, "_LEAST_CELLS_A_PART", 10)
    monkeypatch.setattr(pa, "cpu_count", lambda: 3)
    numbers, found = ids.number(columns, ordered=False)
    assert found.to_pylist() == list(dict.fromkeys(cells.flat))
    assert found.take(np.concatenate(numbers)).to_pylist() == cells.ravel().tolist()


@pytest.mark.parametrize("forms", [("NFC", "NFD"), ("NFD", "NFC")])
def test_unicode_forms_of_an_id_or_a_class_are_one_as_first_typed(write, forms):
    zoe, other_zoe, cafe, other_cafe = (normalize(f, w) for w in ("Zoë", "café") for f in forms)
    edges = write("e.csv", f"source,target\nann,{zoe}\n{other_zoe},bob\n")
    assert crgnn.load(edges).ids.tolist() == [zoe, "ann", "bob"]
    nodes = write("n.csv", f"id,label\nann,{cafe}\n{other_zoe},{other_cafe}\nbob,tea\n")
    graph = crgnn.load(edges, nodes)
    assert (graph.ids.tolist(), graph.num_edges) == (["ann", other_zoe, "bob"], 2)
    assert (graph.classes.tolist(), graph.labels.tolist()) == ([cafe, "tea"], [0, 0, 1])
    assert crgnn.load(edges, labels=nodes).labels.tolist() == [0, 0, 1]
    assert crgnn.load(write("e.csv", "source,target\nx²,x2\n")).num_nodes == 2
