import hashlib
import http.server
import os
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.io import read_planetoid_data

import crgnn
from crgnn.io import named
from crgnn.io.download import RemoteFile, fetch

CONTENT = b"0 1\n" * 1000


@pytest.fixture
def server():
    """Serves `server.files` on loopback, and lists the paths asked for in `server.requests`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests.append(self.path)
            if self.path not in httpd.files:
                return self.send_error(404)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(httpd.files[self.path])

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.files, httpd.requests = {"/edges": CONTENT}, []
        httpd.url = f"http://127.0.0.1:{httpd.server_port}"
        httpd.remote = RemoteFile(
            "edges", f"{httpd.url}/edges", hashlib.sha256(CONTENT).hexdigest()
        )
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("cora", (2708, 5278, 1433, 7)),
        ("CiteSeer", (3327, 4552, 3703, 6)),
        ("pubmed", (19717, 44324, 500, 3)),
        ("wiki", (2405, 11596, 4973, 17)),
        ("computers", (13752, 245861, 767, 10)),
        ("photo", (7650, 119081, 745, 8)),
        ("blogcatalog", (5196, 171743, 8189, 6)),
    ],
)
def test_published_sizes(load_real, name, sizes):
    graph = load_real(name)
    assert (graph.num_nodes, graph.num_edges, graph.num_features, graph.labels.max() + 1) == sizes
    assert (graph.edge_weight == 1).all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["cora", "citeseer", "pubmed"])
def test_planetoid_graphs_equal_pygs(load_real, name):
    graph = load_real(name)
    data = read_planetoid_data(str(Path(os.environ["CRGNN_DATA"], name)), name)
    assert graph.feature_tensor(dense=True).equal(data.x)
    assert {*map(tuple, graph.edge_index.T.tolist())} == {*map(tuple, data.edge_index.T.tolist())}
    labelled = graph.labels >= 0
    assert (~labelled).sum() == (15 if name == "citeseer" else 0)
    np.testing.assert_array_equal(graph.labels[labelled], data.y[labelled])
    for part, mask in zip(
        graph.split, (data.train_mask, data.val_mask, data.test_mask), strict=True
    ):
        np.testing.assert_array_equal(part, torch.where(mask)[0])


def test_a_named_graph_downloads_from_its_published_address(load_real, server, monkeypatch):
    address = "/EdisonLeeeee/GraphData/raw/9df4e769b53b6bf953c4227cda0f8b653ffbb815/datasets"
    source = Path(os.environ["CRGNN_DATA"], "photo", "amazon_electronics_photo.npz")
    server.files[f"{address}/amazon_photo.npz"] = source.read_bytes()
    monkeypatch.setattr(named, "_HOST", server.url)
    monkeypatch.delenv("CRGNN_DATA")
    assert load_real("photo").num_nodes == 7650


def test_a_download_goes_to_the_cache_once_and_never_to_the_data_folder(
    server, tmp_path, monkeypatch
):
    monkeypatch.setenv("CRGNN_DATA", str(tmp_path / "data"))
    for _ in range(2):
        path = fetch("toy", [server.remote])["edges"]
    assert path == tmp_path / "cache" / "crgnn" / "toy" / "edges"
    assert server.requests == ["/edges"]
    assert not (tmp_path / "data").exists()
    path.write_bytes(b"damaged")
    assert fetch("toy", [server.remote])["edges"].read_bytes() == CONTENT


def test_a_cut_off_download_leaves_no_file(server, tmp_path):
    server.files["/edges"] = CONTENT[:-4]
    with pytest.raises(OSError, match="wrong checksum"):
        fetch("toy", [server.remote])
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_damaged_file_in_the_data_folder_is_named(server, tmp_path, monkeypatch):
    monkeypatch.setenv("CRGNN_DATA", str(tmp_path))
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy" / "edges").write_bytes(b"damaged")
    with pytest.raises(ValueError, match="toy/edges is cut off or altered"):
        fetch("toy", [server.remote])


def test_offline_the_error_says_which_files_to_put_where(tmp_path, monkeypatch):
    monkeypatch.setenv("CRGNN_DATA", str(tmp_path))
    with pytest.raises(OSError, match="could not download cora") as raised:
        crgnn.load("cora")
    assert f"Put these files in {tmp_path / 'cora'}:" in str(raised.value)
    for part in ("allx", "ally", "tx", "ty", "y", "graph", "test.index"):
        assert f"ind.cora.{part}  from http" in str(raised.value)


def test_a_pickle_cannot_name_other_code(tmp_path):
    (tmp_path / "file").write_bytes(pickle.dumps(os.getcwd))
    with pytest.raises(pickle.UnpicklingError, match="getcwd"):
        named._unpickle(tmp_path / "file")
