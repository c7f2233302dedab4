"""What earlier releases stored gives what it gave, up to the rounding of another processor."""

import json
import logging
import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open

from crgnn import Embedder
from crgnn.graph.graph import with_largest_weights
from crgnn.tasks import Classifier, LinkRanker
from tests.release import runs
from tests.test_text_model import _own_cache, snapshot  # noqa: F401


def each(pattern):
    paths = sorted(runs.FIXTURES.glob(pattern))
    assert paths
    ids = [str(path.relative_to(runs.FIXTURES)) for path in paths]
    return pytest.mark.parametrize("path", paths, ids=ids)


def run_of(path):
    return path.name.partition(".")[0]


def assert_released_vectors(z, path):
    then = np.load(path.with_name(f"{run_of(path)}.vectors.npy"))
    in_float16 = run_of(path) == "basis"
    np.testing.assert_allclose(z[: len(then)], then, atol=2e-3 if in_float16 else 1e-4)


def contents(path):
    with safe_open(path, "np") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return tensors, json.loads(file.metadata()["description"])


@each("*/*.model.safetensors")
def test_a_model_gives_its_vectors_and_is_saved_again_whole(path, tmp_path, request):
    if run_of(path) == "text":
        request.getfixturevalue("snapshot")
    graph, unfitted = runs.graph_and_embedder(run_of(path))
    loaded = Embedder.load(path, encoder=unfitted.encoder)
    assert_released_vectors(z := loaded.transform(graph), path)
    assert loaded.loss_curve_ == contents(path)[1]["loss_curve"]
    loaded.save(tmp_path / "again")
    again = Embedder.load(tmp_path / "again", encoder=unfitted.encoder)
    np.testing.assert_array_equal(again.transform(graph), z)
    for name in ("settings_", "summary_", "loss_curve_", "norm_curve_", "preset", "dim"):
        assert getattr(again, name) == getattr(loaded, name)


@each("*/*.checkpoint.safetensors")
def test_a_checkpoint_goes_on_to_the_end_of_its_run(path, tmp_path, caplog):
    shutil.copy(path, tmp_path / "checkpoint.safetensors")
    for file in path.parent.glob(f"{run_of(path)}.checkpoint.*.npy"):
        shutil.copy(file, tmp_path / file.name.partition(".checkpoint.")[2])
    graph, embedder = runs.graph_and_embedder(run_of(path), checkpoint=tmp_path)
    with caplog.at_level(logging.INFO, "crgnn"):
        assert_released_vectors(embedder.fit_transform(graph), path)
    assert "after 6 epochs" in caplog.text
    is_v1 = contents(path)[1].get("settings", {}).get("smoothing") == [1] * 9
    assert ("preset v1" in caplog.text) == is_v1
    # The run has saved its end, in the current format.
    assert_released_vectors(embedder.fit_transform(graph), path)


@pytest.mark.parametrize("name", ["947ccd6/table", "017a80e/v1"])
def test_a_model_of_v1_is_not_fitted_again_as_something_else(name):
    loaded = Embedder.load(runs.FIXTURES / f"{name}.model.safetensors")
    with pytest.raises(ValueError, match="not 'v1': use preset='default'"):
        loaded.fit(runs.with_table())
    assert loaded.set_params(preset="default").fit(runs.with_table()).summary_


# The default is left out: the signs of its principal components differ between machines.
@each("947ccd6/[rgd]*.vectors.npy")
def test_a_seed_gives_the_vectors_that_it_gave(path):
    graph, embedder = runs.graph_and_embedder(run_of(path))
    assert_released_vectors(embedder.fit_transform(with_largest_weights(graph)), path)


def apply_task(run, model, path):
    """What the command writes now, and what it wrote then."""
    runs.write_tables()
    status, _, errors = run(f"{runs.TASKS[run_of(path)][1]} --from-model {model} -o now.csv")
    assert status == 0, errors
    return pd.read_csv("now.csv"), pd.read_csv(path.with_name(f"{run_of(path)}.output.csv"))


@each("*/classifier.task.safetensors")
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_classifier_gives_its_probabilities(path, saved_again, run):
    embedder = Embedder.load(path)
    Classifier.saved_with(embedder).save_with(embedder)
    embedder.save("again.safetensors")
    now, then = apply_task(run, "again.safetensors" if saved_again else path, path)
    pd.testing.assert_frame_equal(now, then, atol=1e-4)


@each("*/ranker*.task.safetensors")
def test_a_ranker_gives_its_lists(path, run):
    assert LinkRanker.saved_with(Embedder.load(path))
    now, then = apply_task(run, path, path)
    # Rounding may swap partners whose scores tie.
    pd.testing.assert_frame_equal(*(t.drop(columns="partner") for t in (now, then)), atol=2e-3)
    assert (now["partner"] == then["partner"]).mean() > 0.8


@pytest.mark.parametrize("name", ["table", "paper-typed"])
@pytest.mark.parametrize("file", runs.VECTOR_FILES)
def test_a_file_of_vectors_has_its_ids_and_values(name, file, run):
    path, graph = runs.FIXTURES / "017a80e" / f"{name}.{file}", runs.RUNS[name][0]()
    z = np.load(path.with_name(f"{name}.vectors.npy"))
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    typed = name == "paper-typed"
    nodes = graph.nodes_of_type("user") if typed else np.arange(graph.num_nodes)
    status, printed, errors = run(f"similar {path} 3 -k 39 --json" + " --type user" * typed)
    assert status == 0, errors
    found = {row["partner"]: row["score"] for row in json.loads(printed)["similar"]}
    cosines = dict(zip(map(str, graph.ids[nodes]), z[nodes], strict=True))
    wanted = {key: row @ cosines["3"] for key, row in cosines.items() if key != "3"}
    assert {str(key): score for key, score in found.items()} == pytest.approx(wanted, abs=1e-4)
