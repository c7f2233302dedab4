import contextlib
import errno
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.nn import GCN

from crgnn import Embedder, Graph
from crgnn.nn import LC, ML
from crgnn.runtime import footprint
from crgnn.training import checkpoint
from crgnn.training.step import Step
from tests.large.processes import run_workers

LINE = "embed generated --dim 16 --epochs 3 --batch-size 1000 --steps-per-epoch 3"
SMALL = {"dim": 16, "epochs": 6, "random_state": 0}


class Crash(Exception):
    pass


@pytest.fixture
def crash_every(monkeypatch):
    """Saves after every step, and ends a run at the start of its n-th."""
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(checkpoint, "_MOST_TIME_SAVING", np.inf)
    descend, calls = Step.descend, []

    def start(n):
        def crashing(*arguments):
            calls.append(None)
            if len(calls) % n == 0:
                raise Crash
            return descend(*arguments)

        monkeypatch.setattr(Step, "descend", crashing)
        return calls

    return start


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"model": LC(rounds=2, bilinear=True), "preset": "paper", "patience": 1, "lr": 0.1},
        {"model": LC(rounds=3), "batch_size": 120, "patience": 1},
        {"model": "co", "preset": "paper", "fanouts": [3, 3], "steps_per_epoch": 2},
        {"encoder": GCN(90, 16, 2, dropout=0.5, norm="batch_norm")},
    ],
    ids=["default", "rounds", "batches", "edges", "dropout"],
)
def test_a_crash_at_any_step_changes_no_bit(graph, tmp_path, crash_every, arguments):
    plain = Embedder(**SMALL, **arguments)
    wanted, calls, z = plain.fit_transform(graph), crash_every(2), None
    embedder = Embedder(**SMALL, **arguments, checkpoint=tmp_path / "new" / "folder")
    while z is None:
        assert len(calls) < 100
        with contextlib.suppress(Crash):
            z = embedder.fit_transform(graph)
    assert len(calls) > 6
    np.testing.assert_array_equal(z, wanted)
    assert (embedder.loss_curve_, embedder.norm_curve_) == (plain.loss_curve_, plain.norm_curve_)
    calls.clear()
    np.testing.assert_array_equal(embedder.fit_transform(graph), wanted)
    assert not calls


def test_a_resumed_run_keeps_its_seed_its_features_and_its_choice(graph, tmp_path, monkeypatch):
    graph, embedder = Graph(graph.edge_index), Embedder(dim=16, epochs=2, checkpoint=tmp_path)
    z = embedder.fit_transform(graph)
    monkeypatch.setattr(footprint, "suits_whole", lambda *_, **__: False)
    np.testing.assert_array_equal(embedder.fit_transform(graph), z)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uninterrupted")
    run_workers(folder, f"{LINE} -o z.npy")
    return (folder / "z.npy").read_bytes()


@pytest.mark.parametrize(
    ("number", "status", "saved"),
    [
        (signal.SIGKILL, -9, "after 1 epoch\n"),
        (signal.SIGTERM, 143, "after 2 epochs and 2 steps"),
        (signal.SIGINT, 130, "after 2 epochs and 2 steps"),
    ],
)
def test_the_same_command_goes_on_after_a_signal(tmp_path, uninterrupted, number, status, saved):
    line = f"{LINE} -o z.npy --checkpoint kept"
    ((stopped, log),) = run_workers(tmp_path, line, signalled=(0, number, 8))
    assert (stopped, (tmp_path / "z.npy").exists(), "Traceback" in log) == (status, False, False)
    ((finished, log),) = run_workers(tmp_path, line)
    assert finished == 0
    assert saved in log
    assert (tmp_path / "z.npy").read_bytes() == uninterrupted


def test_another_graph_or_other_settings_are_refused(graph, tmp_path):
    Embedder(**SMALL, checkpoint=tmp_path).fit(graph)
    before = (tmp_path / checkpoint.FILE_NAME).read_bytes()
    edges, x = graph.edge_index, graph.features
    weights = torch.full(edges.shape[1:], 2)
    for other in (Graph(edges[:, ::2], x), Graph(edges, 2 * x), Graph(edges, x, weights=weights)):
        with pytest.raises(ValueError, match="is of another graph"):
            Embedder(**SMALL, checkpoint=tmp_path).fit(other)
    for change, cause in (
        ({"epochs": 7}, "epochs: 6 there, 7 here"),
        ({"random_state": 1}, "seed: 0 there"),
        ({"random_state": np.random.RandomState(1)}, "seed: 0 there, [1-9]"),
        ({"model": "lc"}, "model: auto there"),
        ({"model": "ml"}, "model: auto there"),
        ({"batch_size": 9}, "batch size: not given there, 9 here"),
    ):
        with pytest.raises(ValueError, match=cause):
            Embedder(**SMALL | change, checkpoint=tmp_path).fit(graph)
    assert (tmp_path / checkpoint.FILE_NAME).read_bytes() == before
    Embedder("ml", **SMALL, checkpoint=tmp_path / "ml").fit(graph)
    with pytest.raises(ValueError, match="model options: "):
        Embedder(type("ML", (ML,), {})(negatives=2), **SMALL, checkpoint=tmp_path / "ml").fit(graph)


def test_a_damaged_checkpoint_is_named_and_kept(graph, tmp_path):
    embedder, path = Embedder(**SMALL, checkpoint=tmp_path), tmp_path / checkpoint.FILE_NAME
    embedder.fit(graph)
    with pytest.raises(ValueError, match="is a checkpoint, but not a crgnn model"):
        Embedder.load(path)
    path.write_bytes(cut := path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="cut off"):
        embedder.fit(graph)
    assert path.read_bytes() == cut


def test_a_full_disk_loses_no_checkpoint_and_ends_no_run(graph, tmp_path, monkeypatch):
    wanted, synced = Embedder(**SMALL).fit_transform(graph), []

    def fill_up(_):
        synced.append(None)
        if len(synced) > 1:
            raise OSError(errno.ENOSPC, "No space left on device")

    embedder = Embedder(**SMALL, checkpoint=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        with pytest.warns(RuntimeWarning, match="No space left.*the earlier one is intact"):
            np.testing.assert_array_equal(embedder.fit_transform(graph), wanted)
    assert os.listdir(tmp_path) == [checkpoint.FILE_NAME]
    np.testing.assert_array_equal(embedder.fit_transform(graph), wanted)


def test_links_keeps_its_two_trainings_apart(run):
    line = "links generated --method cosine -o l.csv --dim 8 --epochs 2 --checkpoint kept"
    assert run(line)[0] == 0
    assert run(line)[2].count("resuming") == 2


def test_a_checkpoint_of_format_1_goes_on(tmp_path):
    """It was stopped in the middle of the third epoch. Never write this fixture again."""
    fixtures = Path(__file__).parents[1] / "fixtures"
    shutil.copy(fixtures / "checkpoint1.safetensors", tmp_path / checkpoint.FILE_NAME)
    embedder = Embedder(dim=8, epochs=4, patience=9, batch_size=8, random_state=0)
    z = embedder.set_params(checkpoint=tmp_path).fit_transform(fixture_graph())
    np.testing.assert_allclose(z, np.loadtxt(fixtures / "checkpoint1.txt"), atol=1e-4)


def fixture_graph():
    nodes = np.arange(20)
    return Graph([nodes, (3 * nodes + 1) % 20], nodes[:, None] ** [1, 2, 3] % 11)
