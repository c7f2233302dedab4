"""Folders and patterns of part files, and several edge files."""

import gzip
import io
import json
from pathlib import Path

import pandas as pd
import pytest

import crgnn
from tests.files.samples import EDGES, NODES, assert_same_graph, edges_of

SAVERS = {
    "csv": lambda part, at: part.to_csv(index=False),
    "csv.gz": lambda part, at: gzip.compress(part.to_csv(index=False).encode()),
    "split": lambda part, at: part.to_csv(index=False, header=not at),
    "snappy.parquet": lambda part, at: part.reset_index(drop=True).to_parquet(index=False),
    "json": lambda part, at: part.to_json(orient="records", lines=True),
}


@pytest.fixture
def put(write):
    def in_its_folder(name, content):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        return write(name, content)

    return in_its_folder


def export(put, folder, text, suffix):
    frame = pd.read_csv(io.StringIO(text))
    for at, rows in enumerate([frame[:2], frame[2:2], frame[2:4], frame[4:]]):
        put(f"{folder}/part-{at * 4}-7f3a-c000.{suffix}", SAVERS[suffix](rows, at))
    put(f"{folder}/_SUCCESS", "")
    put(f"{folder}/.part-0.crc", b"crc\x00\xff")


@pytest.mark.parametrize("suffix", SAVERS)
def test_the_parts_of_an_export_are_one_table(put, suffix):
    wanted = crgnn.load(put("e.csv", EDGES), put("n.csv", NODES))
    export(put, "edges", EDGES, suffix)
    export(put, "nodes", NODES, suffix)
    assert_same_graph(crgnn.load("edges", "nodes"), wanted)
    assert_same_graph(
        crgnn.load("edges/*", sorted(Path("nodes").glob("part*"), key=number)), wanted
    )
    labelled = crgnn.load("ed*/", labels="nodes/part-*", unknown_nodes="drop")
    assert labelled.labels.tolist() == [0, 1, 0, 1, -1]


def number(path):
    return int(path.name.split("-")[1])


def test_parts_without_a_header_lose_no_row(put):
    put("out/part-00000", "ann\tbob\nbob\tcy\n")
    put("out/part-00001", "dee\teve\n")
    assert crgnn.load("out").num_edges == 3


def test_hives_parts_and_a_header_that_only_its_repeats_show(put):
    for at, rows in enumerate(["ann\x01bob\n", "cy\x01di\n"]):
        put(f"hive/00000{at}_0", f"payer\x01payee\n{rows}")
    put("hive/000000_0.metadata", b"\xff")
    assert crgnn.load("hive").ids.tolist() == ["ann", "bob", "cy", "di"]


def test_an_error_names_the_part_and_its_line(put):
    put("out/0.csv", "source,target,weight\na,b,1\n")
    put("out/1.csv", "source,target,weight\nb,c,1\n\nc,d,-2\n")
    with pytest.raises(ValueError, match=r"out/1.csv, line 4, column 3 \('weight'\).*negative"):
        crgnn.load("out")
    with pytest.raises(ValueError, match=r"'d' \(out/1.csv, line 4, column 2"):
        crgnn.load("out", put("n.csv", "id\na\nb\nc\n"), weights=False)


@pytest.mark.parametrize("suffix", ["csv", "snappy.parquet"])
def test_the_names_of_partitions_are_columns(put, suffix):
    wanted = crgnn.load(put("e.csv", EDGES), put("n.csv", NODES))
    frame = pd.read_csv("n.csv").fillna({"city": "__HIVE_DEFAULT_PARTITION__"})
    for city, part in frame.groupby("city"):
        put(f"nodes/city={city}/part-0.{suffix}", SAVERS[suffix](part.drop(columns="city"), 0))
    graph = crgnn.load("e.csv", "nodes")
    rows = [graph.ids.tolist().index(node) for node in wanted.ids]
    assert abs(graph.features[rows] - wanted.features).max() < 1e-6


def test_several_edge_files_are_one_graph(put, run):
    files = [
        put("calls.csv", "when,from,to,weight\n2024-01-01,a,b,3\n"),
        put("mails.tsv", "target\tsource\nb\tc\n"),
        put("more.adjlist", "c d e\nf\n"),
    ]
    graph = crgnn.load([*files, files[0]])
    assert edges_of(graph) == {("a", "b"): 3, ("b", "c"): 1, ("c", "d"): 1, ("c", "e"): 1}
    assert "have no weights, and weigh 1" in graph.summary
    status, out, _ = run(f"embed {' '.join(map(str, files))} -o z.csv --dim 4 --epochs 1 --json")
    assert (status, json.loads(out)["nodes"], json.loads(out)["graph"][1]) == (0, 6, "mails.tsv")


def test_a_folder_of_different_tables_is_refused_unless_they_are_named(put, run):
    put("data/edges.csv", EDGES)
    put("data/nodes.csv", NODES)
    with pytest.raises(ValueError, match="not the parts of one table, so name the edge files"):
        crgnn.load("data")
    with pytest.raises(ValueError, match="not the parts of one node table"):
        crgnn.load("data/edges.csv", "data")
    with pytest.raises(ValueError, match=r"ages.csv has one row for each 'id'.*nodes=\.\.\."):
        crgnn.load(["data/edges.csv", put("ages.csv", "id,age\n1,30\n2,40\n")])
    for source in ("data", "data/*.csv"):
        assert crgnn.load(source, "data/nodes.csv").num_edges == 5
    status, _, err = run("embed data/*.csv -o data/edges.csv")
    assert status == 1
    assert "is also an input" in err


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("t/_delta_log/0.json", "t", "is a Delta table"),
        ("t/_temporary/0/part-1.csv", "t", "has not finished"),
        ("t/g.graphml", "t", "a whole graph, not a table or a part"),
        ("t/_SUCCESS", "t/*.parquet", "no file matches"),
    ],
)
def test_what_is_no_plain_export_is_refused(put, name, source, message):
    put("t/part-0.csv", EDGES)
    put(name, "x")
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        crgnn.load(source)


def test_a_file_whose_name_looks_like_a_pattern_is_that_file(put):
    put("e1.csv", "1,2\n")
    assert crgnn.load(put("e[1].csv", EDGES)).num_edges == 5
