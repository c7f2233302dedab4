"""Array files, and the objects of other libraries."""

import gzip
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

import crgnn
from tests.files.samples import EDGES, NODES, assert_same_graph, dense, edges_of

ADJACENCY = sp.csr_array(([2.0, 3.0], ([0, 2], [1, 1])), shape=(4, 4))
WANTED = {(0, 1): 2, (2, 1): 3}
ENDS, WEIGHTS = torch.tensor([[0, 2], [1, 1]]), torch.tensor([2.0, 3.0])
X = np.arange(8.0).reshape(4, 2)


def csr_parts(stem, matrix):
    return {f"{stem}_{p}": getattr(matrix, p) for p in ("data", "indices", "indptr", "shape")}


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("g.npz", lambda p: np.savez(p, edge_index=ENDS, edge_weight=WEIGHTS, x=X, y=[1, 2, 2, 1])),
        (
            "g.npz",
            lambda p: np.savez(
                p,
                **csr_parts("adj", ADJACENCY),
                **csr_parts("attr", sp.csr_array(X)),
                labels=[1, 2, 2, 1],
                names={"a": "pickle"},
            ),
        ),
        ("g.MAT", lambda p: scipy.io.savemat(p, {"W": ADJACENCY, "fea": X, "gnd": [1, 2, 2, 1]})),
        (
            "g.mat",
            lambda p: scipy.io.savemat(
                p, {"Problem": {"links": ADJACENCY}, "X": X, "group": np.eye(2)[[0, 1, 1, 0]]}
            ),
        ),
    ],
)
def test_a_file_of_arrays_gives_edges_features_and_labels(tmp_path, name, save):
    with open(tmp_path / name, "wb") as file:
        save(file)
    graph = crgnn.load(tmp_path / name, directed=True)
    assert (edges_of(graph), graph.labels.tolist()) == (WANTED, [0, 1, 1, 0])
    np.testing.assert_array_equal(dense(graph.features), X)


def test_a_bare_matrix_keeps_its_own_numbering_or_takes_a_node_tables(write):
    sp.save_npz("g.npz", ADJACENCY)
    assert edges_of(crgnn.load("g.npz", directed=True)) == WANTED
    assert not crgnn.load("g.npz", weights=False).weighted
    scipy.io.mmwrite("g.mtx", ADJACENCY)
    packed = write("g.mtx.gz", gzip.compress(Path("g.mtx").read_bytes()))
    assert edges_of(crgnn.load(packed, directed=True)) == {(1, 2): 2, (3, 2): 3}

    graph = crgnn.load("g.npz", write("n.csv", "id,a\n3,1\n2,0\n1,0\n0,0\n"))
    assert dense(graph.features)[:, 0].tolist() == [0, 0, 0, 1]
    graph = crgnn.load("g.npz", write("n.csv", "id,a\nd,1\nc,0\nb,0\na,0\n"), directed=True)
    assert edges_of(graph) == {("d", "c"): 2, ("b", "c"): 3}


def test_faulty_array_files_are_named(write):
    np.savez("two.npz", p=np.eye(3), q=np.eye(3))
    np.save("objects.npy", np.array([{}], object))
    np.save("nan.npy", [[1, 2], [3, np.nan]])
    sp.save_npz("negative.npz", -ADJACENCY)
    banner = "%%MatrixMarket matrix coordinate pattern general\n"
    for source, options, message in [
        ("two.npz", {}, "needs one square matrix"),
        ("negative.npz", {}, "negative.npz: weights must be finite and not negative"),
        (write("cut.npz", Path("two.npz").read_bytes()[:-30]), {}, "cannot read cut.npz"),
        (write("text.mat", "x" * 200), {}, "cannot read text.mat"),
        (write("short.mtx", banner + "3 3 2\n1 2\n"), {}, "cannot read short.mtx"),
        ([[0], [1]], {"features": "objects.npy"}, "cannot read objects.npy"),
        ([[0], [1]], {"features": "nan.npy"}, "nan.npy: .* row 1, column 1 is nan"),
    ]:
        with pytest.raises(ValueError, match=message):
            crgnn.load(source, **options)
    with pytest.raises(MemoryError, match="GB is free"):
        crgnn.load(write("huge.mtx", banner + "3 3 1000000000000\n1 2\n"))


def test_data_frames_give_what_their_files_do(write):
    clean = crgnn.load(write("e.csv", EDGES), write("n.csv", NODES))
    edges, nodes = pd.read_csv("e.csv"), pd.read_csv("n.csv")
    nodes.set_index("id").to_parquet("indexed.parquet")
    for table in (nodes, nodes.set_index("id").astype({"city": "category"}), "indexed.parquet"):
        assert_same_graph(crgnn.load(edges.sample(frac=1, random_state=0), table), clean)


def test_typed_columns_keep_integer_ids_and_spread_vectors():
    edges = pd.DataFrame({"a": [10, 2**62], "b": [2**62, 3]})
    assert crgnn.load(edges).ids.tolist() == [3, 10, 2**62]
    nodes = pd.DataFrame({"v": list(np.eye(3)), "ok": [True, False, True]}, index=[10, 3, 2**62])
    graph = crgnn.load(edges, nodes)
    assert graph.ids.tolist() == [10, 3, 2**62]
    assert dense(graph.features).tolist() == [[1, 1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 1]]
    with pytest.raises(ValueError, match=r"row 2, column 1 \('a'\).*may have lost digits"):
        crgnn.load(edges.astype(float))


def test_networkx_nodes_keep_their_order_and_attributes():
    given = nx.MultiGraph([("b", (1, 2), {"weight": 2}), ((1, 2), "b", {"weight": 5}), ("b", 7)])
    nx.set_node_attributes(given, {"b": "red", (1, 2): "blue", 7: "red"}, "team")
    graph = crgnn.load(given)
    assert graph.ids.tolist() == ["b", (1, 2), 7]
    assert edges_of(graph) == {((1, 2), "b"): 7, (7, "b"): 1}
    assert dense(graph.features).tolist() == [[0, 1], [1, 0], [0, 1]]
    assert crgnn.load(given, directed=True).num_edges == 4
    assert edges_of(crgnn.load(nx.DiGraph([(5, 3)]), directed=True)) == {(5, 3): 1}
    assert crgnn.load(nx.karate_club_graph(), label_column="club").features is None
    assert crgnn.Embedder(dim=4, epochs=1).fit_transform(given).shape == (3, 4)
    with pytest.raises(TypeError, match=r"pass a MultiGraph to crgnn\.load"):
        crgnn.Graph(given)


def test_pygs_data_brings_its_labels_and_split():
    masks = {
        f"{part}_mask": torch.arange(4) == at for at, part in enumerate(("train", "val", "test"))
    }
    rest = {"x": torch.tensor(X), "y": torch.tensor([1, 0, -1, 1]), **masks}
    transposed = torch.tensor(ADJACENCY.T.toarray()).to_sparse_csr()
    for data in (
        Data(edge_index=ENDS, edge_weight=WEIGHTS, **rest),
        Data(adj_t=transposed, **rest),
    ):
        graph = crgnn.load(data, directed=True)
        assert (edges_of(graph), graph.labels.tolist()) == (WANTED, [1, 0, -1, 1])
        assert [part.tolist() for part in graph.split] == [[0], [1], [2]]
        np.testing.assert_array_equal(graph.features, X)


def test_sparse_tensors(monkeypatch):
    try:
        from torch_sparse import SparseTensor
    except ImportError:  # It takes half an hour to compile.

        class SparseTensor:
            def __init__(self, row, col, value, sparse_sizes):
                self.coo, self.sparse_sizes = lambda: (row, col, value), lambda: sparse_sizes

        monkeypatch.setitem(sys.modules, "torch_sparse", SimpleNamespace(SparseTensor=SparseTensor))

    theirs, bare = (
        SparseTensor(row=ENDS[0], col=ENDS[1], value=value, sparse_sizes=(4, 4))
        for value in (WEIGHTS, None)
    )
    for source in (theirs, ADJACENCY, torch.sparse_coo_tensor(ENDS, WEIGHTS, (4, 4))):
        assert edges_of(crgnn.load(source, directed=True)) == WANTED
    assert edges_of(crgnn.Graph(bare, directed=True)) == dict.fromkeys(WANTED, 1)


def test_no_optional_package_is_needed(write):
    script = """
import sys

class Absent:
    def find_spec(self, name, *_):
        if name in ("pandas", "networkx", "torch_geometric", "torch_sparse"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
import crgnn
print(crgnn.Embedder(dim=4, epochs=0).fit_transform(crgnn.load(*sys.argv[1:])).shape)
"""
    command = [sys.executable, "-c", script, write("e.csv", EDGES), write("n.csv", NODES)]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "(6, 4)\n"
