"""Workers that each have only their own shards."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import crgnn
from crgnn.inference.origins import origins_of
from crgnn.io.prepared.manifest import MANIFEST, shard_name, shards_of
from crgnn.io.vector_files import read_vectors
from crgnn.tasks import linear_probe
from tests.large.processes import run_workers
from tests.prepared.conftest import GRAPHS, assert_alike

SMALL = "--dim 48 --batch-size 32 --epochs 6 --steps-per-epoch 2"


def machines(folder, graph, count, shards=6):
    """A folder for each worker, with the manifest and its own shards."""
    crgnn.prepare(graph, "whole", shards=shards)
    places = [folder / f"machine-{rank}" for rank in range(count)]
    for rank, place in enumerate(places):
        for name in map(shard_name, shards_of(rank, count, shards)):
            shutil.copytree(Path("whole", name), place / "g" / name)
        shutil.copy(Path("whole", MANIFEST), place / "g")
    return places


def gathered(places):
    for place in places:
        assert len(list((place / "z.parquet").iterdir())) == 2  # Its part, and the mark.
        shutil.copytree(place / "z.parquet", "z.parquet", dirs_exist_ok=True)
    return read_vectors("z.parquet")


def succeed(places, line):
    results = run_workers(places, line)
    assert [status for status, _ in results] == [0] * len(places), results
    return results[0][1]


@pytest.mark.parametrize(
    ("name", "count"), [("table", 2), ("featureless", 2), ("types, directed", 3)]
)
def test_they_train_and_infer_as_one_would(tmp_path, name, count):
    graph = GRAPHS[name]()
    places = machines(tmp_path, graph, count)
    log = succeed(places, f"embed g {SMALL} -o z.parquet --save-model m.safetensors --json")
    assert json.loads(log.splitlines()[-1])["parts"] == count
    vectors, model = gathered(places), crgnn.Embedder.load(places[0] / "m.safetensors")
    assert vectors.ids.to_pylist() == list(map(str, graph.ids))
    assert len(pd.read_parquet("z.parquet")) == graph.num_nodes
    np.testing.assert_allclose(vectors.values, z := model.transform(graph), atol=1e-4)
    assert origins_of(z) == [model.fitted_model_.origin]  # The workers' record is that of one.
    assert model.fitted_model_.origin.packed_edges.encode() in vectors.record
    alone = crgnn.Embedder(**model.get_params() | {"batch_size": 32 * count})
    assert_alike(vectors.values, alone.fit_transform(graph), model, alone)

    alone.save("m.safetensors")
    succeed(places, "embed g --from-model ../m.safetensors -o z.parquet")
    np.testing.assert_allclose(gathered(places).values, alone.transform(graph), atol=1e-4)


def test_their_vectors_are_as_good(tmp_path):
    graph = crgnn.load("generated")
    succeed(places := machines(tmp_path, graph, 2), "embed g --dim 64 -o z.parquet")
    alone = crgnn.Embedder(dim=64, random_state=0).fit_transform(graph)
    assert (
        linear_probe(gathered(places).values, graph).test > linear_probe(alone, graph).test - 0.02
    )


def test_a_killed_worker_ends_the_job_and_the_same_command_resumes(tmp_path):
    places, line = machines(tmp_path, GRAPHS["few columns"](), 3), f"embed g {SMALL} -o z.parquet"
    succeed(places, line)
    wanted = gathered(places).values
    for place in places:
        shutil.rmtree(place / "z.parquet")

    line += " --checkpoint kept"
    (status, log), *_ = run_workers(places, line, signalled=(2, signal.SIGKILL, 7))
    assert (status, "lost contact" in log.splitlines()[-1]) == (1, True), log
    assert not list(tmp_path.glob("machine-*/z.parquet/[!.]*"))
    assert "resuming" in succeed(places, line)
    np.testing.assert_array_equal(gathered(places).values, wanted)

    next((places[1] / "kept").iterdir()).unlink()
    assert all("positions-1.npy is missing" in log for _, log in run_workers(places, line))


def test_a_silent_worker_ends_the_job(tmp_path):
    places, stop = machines(tmp_path, GRAPHS["table"](), 2), (1, signal.SIGSTOP, 2)
    line = f"embed g {SMALL} -o z.parquet"
    (status, log), _ = run_workers(places, line, signalled=stop, CRGNN_TIMEOUT="3")
    assert (status, "raise CRGNN_TIMEOUT" in log.splitlines()[-1]) == (1, True), log


def test_workers_on_one_machine_share_the_folders(tmp_path):
    crgnn.prepare(graph := GRAPHS["types"](), "g")
    for count in (3, 2):
        succeed([tmp_path] * count, f"embed g {SMALL} --type item -o z.parquet")
    names = sorted(path.name for path in Path("z.parquet").iterdir())
    assert names == ["_SUCCESS", "part-00000-of-00002.parquet", "part-00001-of-00002.parquet"]
    assert len(read_vectors("z.parquet").ids) == len(graph.nodes_of_type("item"))
    shutil.copy(Path("z.parquet", names[1]), Path("z.parquet", names[2]))
    with pytest.raises(ValueError, match="of another run"):
        read_vectors("z.parquet")
    Path("z.parquet", names[2]).unlink()
    with pytest.raises(ValueError, match="it lacks 'part-00001"):
        read_vectors("z.parquet")
    Path("z.parquet", names[0]).unlink()
    with pytest.raises(ValueError, match="has not finished"):
        read_vectors("z.parquet")
    succeed([tmp_path] * 2, "embed g --model lc --dim 8 --epochs 1 -o z.npy")
    assert len(np.load("z.npy")) == graph.num_nodes


def test_every_worker_reports_a_mistake(tmp_path):
    places = machines(tmp_path, GRAPHS["featureless"](), 2, shards=2)
    for workers, line, cause in (
        (places, "embed g -o z.npy", "end its name in .parquet"),
        (places, "embed g -o z.parquet --report r.html", "--report needs every node"),
        (places[::-1], "embed g -o z.parquet", "of 2 needs shard-000"),
        ([tmp_path] * 3, "embed whole -o z.parquet", "prepare it with --shards 3"),
    ):
        for status, log in run_workers(workers, line):
            assert (status, cause in log.splitlines()[-1]) == (1, True), log


def test_a_worker_that_fails_before_they_meet_is_not_waited_for(tmp_path):
    places = machines(tmp_path, GRAPHS["featureless"](), 2, shards=2)
    shutil.rmtree(places[1] / "g")
    (status, log), _ = run_workers(places, "embed g -o z.parquet", CRGNN_TIMEOUT="2")
    assert (status, "lost contact" in log.splitlines()[-1]) == (1, True), log
