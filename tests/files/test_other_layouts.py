"""Tables whose rows are not simply edges give the right graph, or advice that leads to it."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

import crgnn
from crgnn.tables import file_bytes
from crgnn.tasks.linking import given_edges
from tests.files.samples import dense, edges_of

RANDOM = np.random.default_rng(0)
MATRIX = np.triu(RANDOM.random((12, 12)) < 0.4, 1).astype(int)
MATRIX += MATRIX.T
PAIRS = "a,b,1\nb,c,0\nc,d,1\nd,a,0\n"


@pytest.mark.parametrize(
    ("text", "weight"),
    [
        ("from,to,weight\n" + "a,b,10\n" * 3, 30),
        ("from,to\n" + "a,b\n" * 3, 3),
        ("from,to,weight\na,b,10\nb,a,10\n", 10),
        ("from,to\na,b\nb,a\n", 1),
    ],
)
def test_repeated_rows_add_up_and_the_two_directions_do_not(write, text, weight):
    assert edges_of(crgnn.load(write("e.csv", text))) == {("a", "b"): weight}
    assert edges_of(crgnn.load("e.csv", repeated="max")) == {("a", "b"): 10 if "10" in text else 1}
    assert edges_of(crgnn.load("e.csv", weights=False)) == {("a", "b"): 1}


def test_a_model_keeps_its_rule_for_repeats_unless_another_is_named(write):
    path = write("e.csv", "from,to,weight\na,b,1\na,b,5\nb,c,2\nc,d,3\nd,a,1\nd,a,1\nd,e,4\n")
    model = crgnn.Embedder(dim=4, epochs=1)
    z = model.fit_transform(crgnn.load(path, repeated="max"))
    np.testing.assert_allclose(model.transform(crgnn.load(path)), z, atol=1e-5)
    assert not np.allclose(model.transform(crgnn.load(path, repeated="sum")), z, atol=1e-3)


@pytest.mark.parametrize("names", [None, list("abcdefghijkl"), range(12)])
def test_an_adjacency_matrix_is_no_edge_table(write, names):
    frame = pd.DataFrame(MATRIX, names, names)
    path = write("m.csv", frame.to_csv(header=bool(names), index=bool(names)))
    with pytest.raises(ValueError, match="format='matrix'"):
        crgnn.load(path)
    graph = crgnn.load(path, format="matrix")
    assert list(map(str, graph.ids)) == list(map(str, frame.index))
    np.testing.assert_array_equal(graph.topology.incoming.toarray(), MATRIX)


def test_matrix_market_counts_from_one_with_types_too(write):
    scipy.io.mmwrite("m.mtx", sp.coo_array(MATRIX[:3, :5]))
    assert crgnn.load("m.mtx", types="row,column").ids.tolist() == [1, 2, 3, 1, 2, 3, 4, 5]


def test_amounts_between_the_endpoints_become_no_nodes(write):
    rows = RANDOM.integers([200, 5000, 200], size=(600, 3))
    with pytest.raises(ValueError, match=r"perhaps 'column 1', 'column 3'$"):
        crgnn.load(write("e.csv", "".join(f"{a},{b},{c}\n" for a, b, c in rows)))


def test_double_colons_separate_cells(write):
    edges = write("r.dat", "1::7::5\n2::7::3\n2::8::4\n")
    films = write("m.dat", "7::Up, Again: Part 2::Drama\n8::Down::Comedy\n")
    graph = crgnn.load(edges, {"film": films}, types="user,film")
    assert graph.ids.tolist() == ["1", "2", "7", "8"]
    assert graph.relations[0].edges.data.tolist() == [5, 3, 4]


def test_n_triples_give_relations_between_resources(write):
    text = '<e:a> <e:knows> <e:b> .\n<e:a> <e:name> "Ann \\"A\\" Lee" .\n<e:b> <e:likes> <e:c> .\n'
    graph = crgnn.load(write("g.nt", text))
    assert edges_of(graph) == {("<e:a>", "<e:b>"): 1, ("<e:b>", "<e:c>"): 1}


def test_only_an_adjacency_list_is_advised_that_format(write):
    lists = [" ".join(map(str, RANDOM.permutation(40)[: 2 + n * 7 % 13])) for n in range(30)]
    with pytest.raises(ValueError, match="format='adjlist'"):
        crgnn.load(write("a.txt", "".join(f"{n} {own}\n" for n, own in enumerate(lists))))
    path = write("c.txt", "".join(f"{len(own.split())} {own}\n" for own in lists))
    for options in ({}, {"format": "adjlist"}):
        with pytest.raises(ValueError, match=r"number of its items\. [^=]*$"):
            crgnn.load(path, **options)


def test_pairs_that_are_labelled_zero_are_no_edges(write):
    path = write("e.csv", f"source,target,label\n{PAIRS}")
    with pytest.raises(ValueError, match=r"is_edge_column='label'.*all_edges=True"):
        crgnn.load(path)
    assert edges_of(crgnn.load(path, is_edge_column="label")) == {("a", "b"): 1, ("c", "d"): 1}
    assert crgnn.load(path, all_edges=True).num_edges == 4


@pytest.mark.parametrize("header", ["source,target,label\n", "source,target,gt\n", ""])
def test_nor_are_they_test_edges(write, header):
    graph = crgnn.load(write("e.csv", "source,target\na,c\nb,d\n"))
    pairs = given_edges.read(Path(write("t.csv", header + PAIRS)), graph, None, {})[0].pairs
    assert graph.ids[pairs].T.tolist() == [["a", "b"], ["c", "d"]]


def test_test_edges_that_were_saved_as_floats_name_the_same_nodes(write):
    graph = crgnn.load(write("e.csv", "source,target\n1,2\n2,3\n"))
    path = Path(write("t.csv", "source,target\n1,3.0\n"))
    assert graph.ids[given_edges.read(path, graph, None, {})[0].pairs].T.tolist() == [["1", "3"]]


def test_a_partition_does_not_show_the_direction(write):
    frame = pd.DataFrame({"payer": list("abcab"), "payee": list("bcaca")})
    frame.to_parquet("parts", partition_cols=["payer"])
    with pytest.raises(ValueError, match=r"'payer' in the names of its folders.*source_column"):
        crgnn.load("parts", directed=True)
    graph = crgnn.load("parts", directed=True, source_column="payer")
    assert edges_of(graph).keys() == {*zip(frame.payer, frame.payee, strict=True)}


def test_partitions_may_start_with_an_underscore(write):
    frame = pd.DataFrame({"source": list("abc"), "target": list("bcd"), "_day": [1, 1, 2]})
    frame.to_parquet("parts", partition_cols=["_day"])
    assert crgnn.load("parts").num_edges == 3


def test_a_json_object_of_lists_is_a_list_column(write):
    nodes = write("f.json", json.dumps({"a": [5, 9], "b": [9], "c": [5, 700]}))
    graph = crgnn.load(write("e.csv", "from,to\na,b\nb,c\n"), nodes)
    assert (dense(graph.features) != 0).sum(axis=1).tolist() == [2, 1, 2]
    assert (graph.num_features, graph.labels) == (3, None)


def test_a_line_inside_quotes_is_no_comment(write):
    rows = "".join(f'{name},"first\n# heading, {name}",{n}\n' for n, name in enumerate("abc"))
    graph = crgnn.load(write("e.csv", "from,to\na,b\nb,c\n"), write("n.csv", f"id,note,n\n{rows}"))
    assert graph.ids.tolist() == ["a", "b", "c"]


def test_a_column_of_bytes_is_named_and_left_out(write):
    frame = pd.DataFrame({"id": list("abc"), "photo": [b"\xff\xd8\x00", b"\x89P", b"\xfe"]})
    frame.assign(age=[1.5, 2.5, 4]).to_parquet("n.parquet")
    graph = crgnn.load(write("e.csv", "from,to\na,b\nb,c\n"), "n.parquet")
    assert "ignored 'photo'" in graph.summary
    assert "(number): 'age'" in graph.summary


def test_a_file_that_unpacks_without_end_is_refused(write, monkeypatch):
    monkeypatch.setattr(file_bytes, "_SURELY_FITS", 1 << 20)
    with pytest.raises(ValueError, match="unpacks to over"):
        crgnn.load(write("e.csv.gz", gzip.compress(b"a,b\n" * (1 << 24))))


def test_a_schema_with_an_endless_key_is_refused(write):
    with pytest.raises(ValueError, match=r"g\.toml.*key"):
        crgnn.load(write("g.toml", "a." * 60_000 + "a = 1\n"))
