import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest

import crgnn
from crgnn.io.generated import generated_graph
from crgnn.tasks import linear_probe
from tests.large.processes import run_workers


@pytest.mark.slow
def test_torchrun_writes_once_what_one_worker_would_embed(tmp_path):
    command = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d"
    command += " --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 -m crgnn embed generated"
    command += " -o z.npy --dim 64 --save-model m.safetensors --device cpu --json"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    done = subprocess.run(
        [sys.executable, *command.split()],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["epochs"] == 20
    assert done.stderr.count("on each of 2 workers") == done.stderr.count("epoch 20/20") == 1
    graph, z = crgnn.load("generated"), np.load(tmp_path / "z.npy")
    alone = crgnn.Embedder.load(tmp_path / "m.safetensors").transform(graph)
    np.testing.assert_allclose(z, alone, atol=1e-6)
    whole = crgnn.Embedder(dim=64, random_state=0).fit_transform(graph)
    assert linear_probe(z, graph).test > linear_probe(whole, graph).test - 0.02


@pytest.mark.parametrize(
    ("count", "number"), [(2, signal.SIGKILL), (3, signal.SIGTERM)], ids=["killed", "stopped"]
)
def test_uneven_batches_and_a_lost_worker(tmp_path, count, number):
    # 301 seeds leave one for the last step of an epoch, so that the first worker has none.
    graph = generated_graph(num_nodes=301)
    np.savez(tmp_path / "g.npz", edge_index=graph.edge_index, x=graph.features.toarray())
    line = "embed g.npz -o z.npy --dim 40 --epochs 10 --model lc --batch-size 50"
    assert [status for status, _ in run_workers(tmp_path, line, count)] == [0] * count
    wanted = (tmp_path / "z.npy").read_bytes()
    (tmp_path / "z.npy").unlink()

    line += " --checkpoint kept"
    (status, log), *_ = run_workers(tmp_path, line, count, signalled=(1, number, 12))
    assert status == (1 if number == signal.SIGKILL else 130)
    assert ("lost contact" if number == signal.SIGKILL else "saved kept") in log.splitlines()[-1]
    assert not (tmp_path / "z.npy").exists()
    assert "workers: " in run_workers(tmp_path, line)[0][1]
    (status, log), (_, quiet), *_ = run_workers(tmp_path, line, count)
    assert (status, "resuming" in log, quiet) == (0, True, "")
    assert (tmp_path / "z.npy").read_bytes() == wanted


def test_every_worker_reports_a_mistake(tmp_path):
    (tmp_path / "file").touch()
    for line, cause in (
        ("embed generated -o z.npy --checkpoint file", "file is a file"),
        ("embed generated -o z.npy --batch-size 0", "several workers needs mini-batches"),
        ("classify generated", "only embed runs on several workers"),
    ):
        for status, log in run_workers(tmp_path, line, 2):
            assert status == 1
            assert cause in log.splitlines()[-1]
