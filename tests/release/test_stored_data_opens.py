import shutil
from pathlib import Path

import numpy as np
import pytest

from crgnn import Embedder
from crgnn.io.model_file import read_model
from tests.release import runs

RELEASES = sorted(path.parent for path in Path(__file__).parents[1].glob("fixtures/*/surface.json"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
each_run = pytest.mark.parametrize("name", runs.RUNS)


def assert_released_vectors(z, release, name):
    """Up to rounding, which differs between processors."""
    np.testing.assert_allclose(z, np.load(release / f"{name}.vectors.npy"), atol=1e-4)


@each_run
def test_a_model_gives_its_vectors_and_is_saved_again_whole(release, name, tmp_path):
    graph, unfitted = runs.graph_and_embedder(name)
    path = release / f"{name}.model.safetensors"
    loaded = Embedder.load(path, encoder=unfitted.encoder)
    assert_released_vectors(loaded.transform(graph), release, name)
    loaded.save(tmp_path / "again")
    (tensors, description), (again, described_again) = map(read_model, (path, tmp_path / "again"))
    assert described_again == description
    np.testing.assert_equal(*({n: t.numpy() for n, t in ts.items()} for ts in (again, tensors)))


@each_run
def test_a_checkpoint_goes_on_to_the_end_of_its_run(release, name, tmp_path, capsys):
    shutil.copy(release / f"{name}.checkpoint.safetensors", tmp_path / "checkpoint.safetensors")
    graph, embedder = runs.graph_and_embedder(name, checkpoint=tmp_path, verbose=True)
    assert_released_vectors(embedder.fit_transform(graph), release, name)
    assert capsys.readouterr().err.startswith("epoch 7/8")


# The default is left out: the signs of its principal components differ between machines.
@pytest.mark.parametrize("name", ["rounds", "graphsage", "dropout"])
def test_a_seed_gives_the_vectors_that_it_gave(release, name):
    graph, embedder = runs.graph_and_embedder(name)
    assert_released_vectors(embedder.fit_transform(graph), release, name)


def test_what_was_the_default_is_now_v1(release, tmp_path):
    assert Embedder.load(release / "table.model.safetensors").preset == "v1"
    shutil.copy(release / "table.checkpoint.safetensors", tmp_path / "checkpoint.safetensors")
    graph, embedder = runs.graph_and_embedder("table", checkpoint=tmp_path, preset="v1")
    assert_released_vectors(embedder.fit_transform(graph), release, "table")
