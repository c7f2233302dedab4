import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch_geometric.nn import GAT

from crgnn import Embedder, Graph
from crgnn.nn import LC, ML

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(
    "arguments", [{}, {"model": "lc", "preset": "paper", "layers": 2, "dim": np.int64(8)}]
)
def test_a_loaded_model_is_the_saved_one(graph, path, arguments):
    saved = Embedder(epochs=3, random_state=5, **arguments).fit(graph)
    saved.save(path)
    loaded = Embedder.load(str(path))
    assert loaded.get_params() == saved.get_params()
    assert loaded.loss_curve_ == saved.loss_curve_
    assert loaded.norm_curve_ == saved.norm_curve_
    np.testing.assert_array_equal(loaded.transform(graph), saved.transform(graph))


@pytest.mark.parametrize("kind", [ML, LC])
def test_a_model_object_is_saved_with_its_options(graph, path, kind):
    saved = Embedder(kind(bilinear=True, negatives=2), dim=8, epochs=3, random_state=0).fit(graph)
    saved.save(path)
    np.testing.assert_array_equal(Embedder.load(path).fit_transform(graph), saved.transform(graph))


def test_a_model_with_its_own_encoder_asks_for_it(graph, path):
    saved = Embedder(encoder=GAT(90, 8, 1), epochs=3).fit(graph)
    saved.save(path)
    with pytest.raises(ValueError, match="its own encoder, a GAT"):
        Embedder.load(path)
    with pytest.raises(ValueError, match="do not fit the encoder"):
        Embedder.load(path, encoder=GAT(90, 4, 1))
    loaded = Embedder.load(path, encoder=GAT(90, 8, 1))
    np.testing.assert_array_equal(loaded.transform(graph), saved.transform(graph))


def test_format_1_opens_and_gives_the_vectors_it_gave():
    graph = Graph([[0, 1, 2], [1, 2, 3]], np.arange(15).reshape(5, 3) % 4)
    z = Embedder.load(FIXTURES / "format1.safetensors").transform(graph)
    np.testing.assert_allclose(z, np.loadtxt(FIXTURES / "format1.txt"), atol=1e-6)


def test_files_that_are_not_whole_models_are_named(graph, path):
    with pytest.raises(FileNotFoundError, match="no model file"):
        Embedder.load(path)
    Embedder(dim=8, epochs=0).fit(graph).save(path)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(ValueError, match="cut off"):
        Embedder.load(path)
    safetensors.torch.save_file({"w": torch.ones(1)}, path)
    with pytest.raises(ValueError, match="not a crgnn model"):
        Embedder.load(path)
    safetensors.torch.save_file({"w": torch.ones(1)}, path, {"crgnn_format": "99"})
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        Embedder.load(path)


def test_a_failed_save_keeps_the_earlier_file(graph, path, monkeypatch):
    def full_disk(_):
        raise OSError("no space left")

    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        Embedder(dim=8, epochs=0).fit(graph).save(path)
    assert path.read_bytes() == b"earlier"
    assert list(path.parent.iterdir()) == [path]


def test_arguments_that_were_set_after_fitting_are_not_saved(graph, path):
    saved = Embedder(encoder=GAT(90, 8, 1), epochs=3).fit(graph)
    saved.set_params(encoder=None, model="co", layers=3).save(path)
    loaded = Embedder.load(path, encoder=GAT(90, 8, 1))
    assert (loaded.model, loaded.layers) == ("auto", None)
    np.testing.assert_array_equal(loaded.transform(graph), saved.transform(graph))


def test_the_graphs_schema_is_saved_and_is_no_part_of_a_checkpoint(graph, path, tmp_path):
    embedder = Embedder(dim=8, epochs=1, checkpoint=tmp_path / "run")
    assert embedder.fit(graph).fitted_model_.schema is None
    graph.schema = {"edges": [{"table": "e.csv", "header": None, "types": ["a", "b"]}]}
    embedder.fit(graph).save(path)
    assert Embedder.load(path).fitted_model_.schema == graph.schema
    assert Embedder.load(FIXTURES / "format1.safetensors").fitted_model_.schema == {
        "repeated": "max"
    }


def test_a_subclass_opens_its_own_file(graph, path):
    class Tagged(Embedder):
        def __init__(self, model="ml", tag="", encoder=None):
            super().__init__(model, dim=8, epochs=1, encoder=encoder)
            self.tag = tag

    Tagged(tag="first").fit(graph).save(path)
    assert Tagged.load(path).tag == "first"
