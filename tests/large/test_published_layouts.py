import functools
import gzip
import http.server
import shutil
import sys
import threading

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch_geometric.datasets import Reddit

import crgnn
from benchmarks.planted import planted, write_ogb, write_reddit
from crgnn.ingest import named_graphs as named
from crgnn.paper import authors
from crgnn.paper.graphs import paper_graph
from crgnn.tasks import linear_probe


@pytest.fixture(scope="module")
def small():
    return planted("products", scale=2e-4)


@pytest.fixture
def data(tmp_path, monkeypatch, small):
    write_ogb(tmp_path / "ogbn_products", small)
    write_ogb(tmp_path / "ogbn_arxiv", small, "time")
    write_reddit(tmp_path / "Reddit" / "raw", small)
    monkeypatch.setenv("CRGNN_DATA", str(tmp_path))
    monkeypatch.setattr(sys, "stdin", None)  # A prompt would fail.
    return tmp_path


def assert_same(graph, edge_index, x, labels, split):
    pairs = {(u, v) for u, v in edge_index.T.tolist()}
    assert set(map(tuple, graph.edge_index.T.tolist())) == pairs | {(v, u) for u, v in pairs}
    np.testing.assert_array_equal(graph.features, x)
    np.testing.assert_array_equal(graph.classes[graph.labels], labels)
    assert [part.tolist() for part in graph.split] == [part.tolist() for part in split]


@pytest.mark.parametrize("name", ["ogbn-arxiv", "ogbn-products"])
def test_ogbs_reader_and_evaluator_agree(data, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "outdated", None)  # Or ogb asks the network for its version.
    from ogb.nodeproppred import Evaluator, NodePropPredDataset

    folder, graph = data / name.replace("-", "_"), crgnn.load(name)
    (folder / "RELEASE_v1.txt").touch()
    (folder / "processed").mkdir()
    shutil.copy(folder / "raw/node-label.csv.gz", folder / "raw/node_year.csv.gz")  # ogb needs it.
    theirs = NodePropPredDataset(name, str(data))
    (arrays, labels), split = theirs[0], theirs.get_idx_split()
    for ours in (graph, crgnn.load(folder), crgnn.load(folder / "raw")):
        assert_same(ours, arrays["edge_index"], arrays["node_feat"], labels[:, 0], split.values())
    probe = LogisticRegression(max_iter=1000, tol=1e-8).fit(
        graph.features[split["train"]], labels[split["train"], 0]
    )
    guessed = probe.predict(graph.features[split["test"]])[:, None]
    score = Evaluator(name).eval({"y_true": labels[split["test"]], "y_pred": guessed})["acc"]
    one_node = 1.01 / len(guessed)  # Two solvers may part over a node on a boundary.
    assert linear_probe(graph.features, graph, Cs=[1]).test == pytest.approx(score, abs=one_node)


def test_pygs_reddit_reader_agrees(data):
    theirs = Reddit(str(data / "Reddit"))[0]
    masks = (theirs.train_mask, theirs.val_mask, theirs.test_mask)
    split = [torch.nonzero(mask)[:, 0] for mask in masks]
    for ours in (crgnn.load("reddit"), crgnn.load(data / "Reddit")):
        assert_same(ours, theirs.edge_index, theirs.x, theirs.y, split)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("edge", lambda text: text + b"0,1\n", r"edge.csv.gz has [\d,]+ rows, and should have"),
        ("edge", lambda text: b"-1" + text[text.index(b",") :], "such as -1"),
        ("edge", lambda text: b"x" + text, "cannot read .*edge.csv.gz"),
        ("node-feat", lambda text: text[text.index(b",") :], "row 0, column 0 is nan"),
        ("num-node-list", lambda text: text * 2, "the size of one graph"),
        ("num-edge-list", lambda _: b"9" * 12 + b"\n", "too short"),
    ],
)
def test_a_damaged_table_is_named(data, name, change, cause):
    path = data / "ogbn_arxiv" / "raw" / f"{name}.csv.gz"
    path.write_bytes(gzip.compress(change(gzip.decompress(path.read_bytes())), 1))
    with pytest.raises(ValueError, match=cause):
        crgnn.load(data / "ogbn_arxiv")


def test_cut_off_files_and_other_folders_are_named(data):
    for folder, name in (("ogbn_arxiv", "node-feat.csv.gz"), ("Reddit", "reddit_graph.npz")):
        path = data / folder / "raw" / name
        path.write_bytes(path.read_bytes()[:-50])
        with pytest.raises(ValueError, match=f"cannot read .*{name}"):
            crgnn.load(data / folder)
    with pytest.raises(ValueError, match="is a folder with neither"):
        crgnn.load(data)


def test_an_archive_is_downloaded_once_and_a_cut_off_one_leaves_nothing(data, monkeypatch, small):
    shutil.make_archive(data / "arxiv", "zip", data, "ogbn_arxiv")
    shutil.make_archive(data / "reddit", "zip", data / "Reddit" / "raw")
    (data / "products.zip").write_bytes((data / "arxiv.zip").read_bytes()[:-99])
    monkeypatch.delenv("CRGNN_DATA")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=data)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in named.LARGE:
            url = f"http://127.0.0.1:{server.server_port}/{name.removeprefix('ogbn-')}.zip"
            monkeypatch.setitem(named._ARCHIVES, name, url)
        crgnn.load("reddit"), crgnn.load("ogbn-arxiv")
        with pytest.raises(OSError, match=r"could not download ogbn-products .* Unpack http"):
            crgnn.load("ogbn-products")
        server.shutdown()
    assert sorted(p.name for p in (data / "cache" / "crgnn").iterdir()) == ["ogbn-arxiv", "reddit"]
    for name in ("Reddit", "ogbn_arxiv"):
        assert crgnn.load(name).num_edges == small.edges.shape[1]


def test_they_join_reproduce_when_they_are_named(data, run, monkeypatch):
    full = authors.Embedder
    monkeypatch.setattr(authors, "Embedder", lambda *a, **k: full(*a, **k, dim=16, epochs=2))
    paper_graph.cache_clear()
    flags = "--graphs reddit,ogbn-arxiv --methods untrained,lc --runs 1"
    status, out, _ = run(f"reproduce table3 table6 {flags}")
    paper_graph.cache_clear()
    assert status == 0
    assert all(figure in out for figure in ("[94.43 ±", "[69.94 ±", "[92.52 ±", "[90.44 ±"))
