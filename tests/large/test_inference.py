import errno
import os

import numpy as np
import pandas as pd
import pytest
import torch

from crgnn import Embedder, Graph
from crgnn.graph import csr, merging
from crgnn.io import outputs
from crgnn.runtime import footprint, memory, row_blocks


@pytest.fixture
def in_pieces(monkeypatch):
    """From now on even a small graph goes by blocks of columns and of rows, and through files."""

    def start():
        monkeypatch.setattr(footprint, "suits_whole", lambda *_, **__: False)
        monkeypatch.setattr(footprint, "_VALUES_A_COLUMN_BLOCK", 1)
        monkeypatch.setattr(row_blocks, "_VALUES_A_BLOCK", 1)
        monkeypatch.setattr(outputs, "_CELLS_A_BATCH", 1000)
        monkeypatch.setattr("crgnn.runtime.run.LARGEST_IN_MEMORY", 0)

    return start


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("dense", [False, True])
def test_column_blocks_equal_the_whole_graph(graph, in_pieces, preset, dense):
    features = torch.randn(300, 150) if dense else graph.features
    graph = Graph(graph.edge_index[:, ::2], features, directed=True)
    embedder = Embedder(preset=preset, dim=70, layers=2, epochs=2, random_state=0)
    whole = embedder.fit_transform(graph)
    in_pieces()
    np.testing.assert_allclose(embedder.transform(graph), whole, atol=1e-6)
    assert embedder.transform(graph.subgraph([])).shape == (0, 70)


def test_graphsage_takes_the_mean_of_a_node_and_all_its_neighbours(graph, in_pieces, tmp_path):
    in_pieces()
    embedder = Embedder(preset="paper", dim=40, epochs=1, batch_size=99).fit(graph)
    embedder.save(tmp_path / "model")
    looped = (graph.adjacency.to_dense() > 0).float()
    h = torch.from_numpy(graph.features.toarray())
    for layer in embedder.encoder_.layers:
        h = torch.prelu(
            looped @ h / looped.sum(1, keepdim=True) @ layer.weight + layer.bias, layer.slope
        )
    z = Embedder.load(tmp_path / "model").transform(graph)
    np.testing.assert_allclose(z, h.detach(), atol=1e-6)


@pytest.mark.parametrize("rows", [1, 7, 24])
def test_the_curves_give_a_row_the_same_bits_in_any_block(graph, rows):
    encoder = Embedder(dim=40, epochs=1, random_state=0).fit(graph).fitted_model_.module
    encoder.curves.data.normal_(0, 0.02, generator=torch.Generator().manual_seed(0))
    degrees = torch.arange(600.0)
    blocks = [encoder.lengths(block) for block in degrees.split(rows)]
    assert torch.equal(torch.cat(blocks), encoder.lengths(degrees))


@pytest.mark.parametrize("name", ["z.npy", "z.parquet", "z.csv.gz"])
def test_vectors_stream_to_a_file(graph, in_pieces, tmp_path, monkeypatch, name):
    in_pieces()
    embedder = Embedder(dim=40, epochs=1, batch_size=99, random_state=36).fit(graph)
    z = embedder.transform(graph)
    monkeypatch.setattr("crgnn.inference.vectors.Vectors.whole", None)
    embedder.transform_to(graph, tmp_path / name)
    read = {"z.npy": np.load, "z.parquet": pd.read_parquet, "z.csv.gz": pd.read_csv}[name]
    np.testing.assert_array_equal(np.asarray(read(tmp_path / name), np.float32)[:, -40:], z)
    assert {path.name for path in tmp_path.iterdir()} <= {name, f"{name}.record.json", "z.ids.txt"}


def test_a_result_that_would_fill_the_memory_is_mapped(graph, in_pieces, monkeypatch):
    embedder = Embedder(dim=40, epochs=1, batch_size=99)
    z = embedder.fit_transform(graph)
    in_pieces()
    monkeypatch.setattr(memory, "available_bytes", lambda: z.nbytes)
    mapped = embedder.transform(graph)
    assert (type(z), type(mapped)) == (np.ndarray, np.memmap)
    np.testing.assert_allclose(mapped, z, atol=1e-6)


def test_no_room_for_working_files_is_one_line(run, in_pieces, monkeypatch, tmp_path):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    in_pieces()
    monkeypatch.setattr(os, "posix_fallocate", full, raising=False)
    status, _, err = run("embed generated -o z.npy --dim 16")
    assert (status, list(tmp_path.iterdir())) == (1, [])
    assert "set TMPDIR" in err.splitlines()[-1]


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_edges_merged_in_blocks_equal_a_dense_matrix(monkeypatch, directed, weighted):
    monkeypatch.setattr(csr, "_BLOCK", 7)
    monkeypatch.setattr(merging, "_BLOCK", 7)
    edges, weights = torch.randint(30, (2, 400)), torch.rand(400) if weighted else torch.ones(400)
    graph = Graph(edges, weights=weights, num_nodes=33, directed=directed)
    a = (
        torch.zeros(33 * 33)
        .scatter_reduce(0, edges[1] * 33 + edges[0], weights, "sum")
        .view(33, 33)
    )
    a = (a if directed else a.maximum(a.T)).fill_diagonal_(1)
    degrees = a.sum(1, keepdim=True)
    torch.testing.assert_close(graph.adjacency.to_dense(), a / (degrees * degrees.T).sqrt())
    torch.testing.assert_close(graph.mean_adjacency.to_dense(), a / degrees)
    assert torch.equal(graph.edge_index, a.fill_diagonal_(0).nonzero().T.flip(0))
