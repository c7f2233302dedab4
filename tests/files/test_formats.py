"""Adjacency lists, SIF, JSON and the files of NetworkX."""

import gzip
import json
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import crgnn
from tests.files.samples import EDGES, assert_same_graph, dense, edges_of, standardised

LISTED = {("1", "2"), ("1", "3"), ("1", "10"), ("2", "3")}


@pytest.mark.parametrize(
    "text",
    [
        "1 2 3 10\n2 3\n3\n7\n",
        "#-c\n# GMT Mon\n# \n1  2 3 10 \r\n\r\n2 3\r\n7\r\n",
        "1\t2\t3\t10\n2\t3\t\t\n7\t\t\t\n",
        "\ufeffnode,neighbors\n1,2,3,10\n2,3\n7",
        "1: 2 3 10\n2: 3\n7:\n",
        "1: 2, 3, 10\n2: 3\n7:\n",
        "1: 2 3 10\n2: 3\n7\n",
        "1 2 3 10 # a hub\n2 3\n7\n",
        "1 -> 2 3 10\n2 -> 3\n7\n",
        "1\t2,3,10\n2\t3\n7\n",
        'id,friends\n1,"[2, 3, 10]"\n2,[3]\n7,[]\n',
    ],
)
def test_an_adjacency_list_by_suffix_or_flag(write, text):
    by_flag = crgnn.load(write("g.txt", text), format="AdjList", directed=True)
    assert edges_of(by_flag) == dict.fromkeys(LISTED, 1)
    assert by_flag.ids.tolist() == ["1", "2", "3", "7", "10"]
    packed = write("g.ADJLIST.gz", gzip.compress(text.encode()))
    assert edges_of(crgnn.load(packed, directed=True)) == edges_of(by_flag)


@pytest.mark.parametrize(
    "text",
    [
        "New York\tLos Angeles\tSan José\nSan José\tNew York\n",
        "New York, Los Angeles, San José\nSan José, New York\n",
        '"New York" "Los Angeles" "San José"\n',
    ],
)
def test_ids_with_spaces_stay_whole_in_an_adjacency_list(write, text):
    graph = crgnn.load(write("g.adjlist", text))
    assert (graph.ids.tolist(), graph.num_edges) == (["Los Angeles", "New York", "San José"], 2)


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("a: b, c\nb: d\n", "a>b a>c b>d"),
        ("a\tb,c\nb\td,e\nc\tf,g\n", "a>b a>c b>d b>e c>f c>g"),
        ("1:100\t1:200\t2:300\n1:200\t2:300\n", "1:100>1:200 1:100>2:300 1:200>2:300"),
        ("user_a user_b\nuser_c user_d\n", "user_a>user_b user_c>user_d"),
    ],
)
def test_trees_and_odd_ids_in_an_adjacency_list(write, text, edges):
    graph = crgnn.load(write("g.adjlist", text), directed=True)
    assert set(edges_of(graph)) == {tuple(edge.split(">")) for edge in edges.split()}


def test_a_json_record_may_be_longer_than_arrow_takes(write):
    rows = [{"source": 1, "target": 2, "note": "x" * (20 << 20)}, {"source": 2, "target": 3}]
    assert crgnn.load(write("g.jsonl", "\n".join(map(json.dumps, rows)))).num_edges == 2


@pytest.mark.parametrize("gap", [" ", "\t"])
def test_sif_has_the_kind_of_edge_second(write, gap):
    text = "1 pp 2 3\n1 pd 10\n2 pp 3\n7\n".replace(" ", gap)
    graph = crgnn.load(write("g.sif", text), directed=True)
    assert (set(edges_of(graph)), graph.num_nodes) == (LISTED, 5)


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("g.txt", "1 2\n2 3 4\n3 4 5 6\n4 5\n", {}, "line 2.*format='adjlist'"),
        ("g.txt", "1 2\n", {"format": "dot"}, "format='dot': use csv.*adjlist"),
        ("g.adjlist", "1 2\n", {"weight_column": 3}, "is for edge tables"),
        ("g.adjlist", "(0, 0) (0, 1)\n(0, 1)\n", {}, "is cut in pieces"),
        ("g.adjlist", "0 1\n1 {}\n", {}, "line 2: an adjacency list holds ids"),
        ("g.adjlist", "0 1:0.5\n", {}, "line 1: an adjacency list holds ids"),
        ("g.adjlist", "hub x y\n1 2\n", {}, "cannot tell whether 'hub', 'x', 'y' is a header"),
        ("g.csv", 'node,neighbors\n0,"[1, 2]"\n1,[2]\n2,[0]\n', {}, "other ids.*'adjlist'"),
        ("g.txt", "0: 1 2\n1: 2 0\n2: 0 1\n", {}, "other ids.*'adjlist'"),
        ("g.txt", "(np.int64(0), 1) (np.int64(1), 1)\n", {}, "is cut in pieces"),
        ("g.json", '{"0": [1, 2], "1": [2, 0]}', {}, "one object of lists"),
        ("g.json", '{"nodes": [{"id": 1}, {"id": 1}], "links": []}', {}, "lists a node twice"),
        ("g.xml", "<graphml/>", {}, "GraphML or GEXF, give that as its format"),
        ("g.adjlist", "# nothing\n", {}, "has no rows"),
        ("g.adjlist", "1\n2\n", {}, "no edges"),
        ("g.adjlist", "1 2\n2 é\n".encode("latin-1"), {}, "line 2: this is not UTF-8"),
        ("g.sif", "a pp b\nb c\n", {}, "line 2: a line of SIF"),
        ("g.graphml", "<graphml><graph", {}, "cannot read g.graphml as GraphML"),
        ("g.gexf", "<html/>", {}, "cannot read g.gexf as GEXF"),
        ("g.gml", "graph [ node [ id", {}, "cannot read g.gml as GML"),
        ("g.json", '{"nodes": [{"id": 1}]}', {}, "g.json as node-link JSON: it lacks 'edges'"),
        ("g.json", '{"nodes": [1, 2], "links": []}', {}, "not laid out as node-link JSON"),
        ("g.json", '{"nodes": [{"id": "a"}], "links": [{"source": "a", "target": 0}]}', {}, "list"),
        ("g.json", "[[1, 2]]", {}, "cannot read g.json as JSON records"),
        ("g.jsonl", '{"a": 1, "b": 2}\n{"a": ', {}, "g.jsonl as JSON records: line 2"),
    ],
)
def test_a_faulty_file_names_the_cause(write, name, text, options, message):
    with pytest.raises(ValueError, match=message):
        crgnn.load(write(name, text), **options)


def test_an_adjacency_list_joins_a_node_table(write):
    edges, nodes = write("g.adjlist", "a b\nb c d\n"), write("n.csv", "id,x\nc,1\nb,0\na,1\n")
    with pytest.raises(ValueError, match=r"such as 'd' \(g.adjlist, line 2\)"):
        crgnn.load(edges, nodes)
    assert crgnn.load(edges, nodes, unknown_nodes="drop").num_edges == 2


def write_json(graph, path, edges="links"):
    Path(path).write_text(json.dumps(nx.node_link_data(graph, edges=edges)))


@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        ("graphml", nx.write_graphml),
        ("gml", nx.write_gml),
        ("gexf", nx.write_gexf),
        ("json", write_json),
        ("json", lambda graph, path: write_json(graph, path, "edges")),
    ],
)
def test_the_files_of_networkx_keep_their_attributes(tmp_path, suffix, save):
    given = nx.Graph([("zoë", "007", {"weight": 2.5, "since": 3}), ("007", "bo", {"weight": 1.0})])
    given.add_node("alone")
    nx.set_node_attributes(given, dict(zip(given, [10, 20, 30, 60], strict=True)), "age")
    nx.set_node_attributes(given, dict(zip(given, "abab", strict=True)), "team")
    save(given, path := tmp_path / f"g.{suffix}")
    graph = crgnn.load(path, label_column="team")
    assert graph.ids.tolist() == list(given)
    assert edges_of(graph) == {("007", "zoë"): 2.5, ("007", "bo"): 1}
    np.testing.assert_allclose(dense(graph.features)[:, 0], standardised([10, 20, 30, 60]), 1e-6)
    assert graph.labels.tolist() == [0, 1, 0, 1]
    assert "ignored the edge attributes 'since'" in graph.summary
    (packed := tmp_path / "download").write_bytes(gzip.compress(path.read_bytes()))
    assert_same_graph(crgnn.load(packed, format=suffix, label_column="team"), graph)


def test_gml_as_others_write_it(write):
    text = """Creator "someone"
graph
[
  node [ id 1 label "é" ] node [ id 2 label "é" ] node [ id 3 label "c" ]
  edge [ source 1 target 2 Weight "1.5" value 7 ] edge [ source 1 target 2 Weight "2" value 1 ]
]"""
    table = crgnn.load(write("e.csv", "source,target,weight\n1,2,1.5\n1,2,2\n"))
    assert list(edges_of(crgnn.load(write("g.gml", text))).values()) == [*edges_of(table).values()]
    assert "the edge attribute 'value'" in crgnn.load("g.gml", weight_column="value").summary


def test_graphml_defaults_are_values(write):
    text = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="c" for="node" attr.name="big" attr.type="int"><default>1</default></key>
<key id="w" for="edge" attr.name="weight" attr.type="double"><default>4</default></key>
<graph edgedefault="directed"><node id="a"><data key="c">0</data></node><node id="b"/>
<edge source="b" target="a"/></graph></graphml>"""
    graph = crgnn.load(write("g.graphml", text), directed=True)
    assert (edges_of(graph), dense(graph.features).tolist()) == ({("b", "a"): 4}, [[0], [1]])


@pytest.mark.parametrize(
    ("name", "lines"), [("e.json", False), ("e.json", True), ("e.jsonl", True)]
)
def test_json_records_are_a_table(write, name, lines):
    wanted = crgnn.load(write("e.csv", EDGES))
    records = pd.read_csv("e.csv").to_json(orient="records", lines=lines)
    assert edges_of(crgnn.load(write(name, records))) == edges_of(wanted)


def test_the_flag_names_an_array_or_a_table_under_another_suffix(write):
    assert crgnn.load(write("e.net", EDGES), format="csv").num_edges == 5
    with Path("matrix.bin").open("wb") as file:
        np.save(file, np.array([[0, 1, 2], [1, 2, 3]]))
    assert crgnn.load("matrix.bin", format="npy").num_edges == 3
