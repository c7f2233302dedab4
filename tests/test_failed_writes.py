"""A full disk, a closed stream and a lack of memory."""

import errno
import io
import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch

from crgnn import Embedder, Graph
from crgnn.features.components import Components
from crgnn.runtime.run import Run
from crgnn.training.step import Step
from tests.files.samples import EDGES, NODES

QUICK = "e.csv --nodes n.csv --dim 64 --epochs 2"


@pytest.fixture(autouse=True)
def _tables(write):
    write("e.csv", EDGES)
    write("n.csv", NODES)


@contextmanager
def files_of_at_most(size):
    """The system itself refuses the write, wherever a library makes it."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "dont_write_bytecode", True)  # Python would keep a cut-off file.
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    "flag",
    [
        *(f"-o z.{suffix}" for suffix in ("csv", "csv.gz", "parquet", "npy", "vec")),
        "-o z.csv --save-model m.safetensors",
    ],
)
def test_a_refused_write_names_its_file_and_keeps_the_earlier_one(run, write, flag):
    name = write(flag.split()[-1], "earlier")
    with files_of_at_most(500):
        status, _, err = run(f"embed {QUICK} {flag}")
    assert status == 1
    assert err.splitlines()[-1].startswith(f"error: cannot write {name}: File too large; raise")
    assert (Path(name).read_text(), set(os.listdir())) == ("earlier", {"e.csv", "n.csv", name})


def test_a_full_disk_keeps_its_error_number(graph, monkeypatch):
    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"write m\.safetensors: No space.*free some") as caught:
        Embedder(dim=8, epochs=0).fit(graph).save("m.safetensors")
    assert caught.value.errno == errno.ENOSPC


def test_a_working_file_names_its_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("TMPDIR", raising=False)
    cause = f"a working file .* in {tmp_path}: .* set TMPDIR"
    with pytest.raises(OSError, match=cause), files_of_at_most(500):
        Run(scratch=tmp_path).in_a_file(100, 100)


@contextmanager
def pipe_with_no_reader():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        yield pipe


def test_a_reader_that_leaves_loses_no_output():
    line = f"-m crgnn embed {QUICK} -o z.npy --device cpu"
    with pipe_with_no_reader() as pipe:
        done = subprocess.run([sys.executable, *line.split()], stdout=pipe, stderr=pipe)
    assert (done.returncode, np.load("z.npy").shape) == (0, (6, 64))


@pytest.mark.parametrize("name", ["stdout", "stderr"])
def test_a_stream_that_began_closed_loses_no_output(run, monkeypatch, name):
    with monkeypatch.context() as patch:
        patch.setattr(sys, name, None)
        status, out, _ = run(f"embed {QUICK} -o z.npy")
    assert (status, np.load("z.npy").shape, "epoch 1" in out) == (0, (6, 64), False)


def test_a_result_that_could_not_be_printed_is_an_error(run, monkeypatch):
    with open("result.json", "w") as result, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", result)
        result.write(" " * 2000)
        with files_of_at_most(2000):
            status, _, err = run("embed e.csv --nodes n.csv --dim 2 --epochs 1 -o z.npy --json")
    assert (status, np.load("z.npy").shape) == (1, (6, 2))
    assert err.endswith("error: cannot write to standard output: File too large\n")


def test_a_fit_outlives_the_reader_of_its_progress(graph, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb", buffering=0) as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", io.TextIOWrapper(pipe, write_through=True))
        assert len(Embedder(dim=8, epochs=2, verbose=True).fit(graph).loss_curve_) == 2


def exhaust(*_, **__):
    torch.empty(1 << 60, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("stage", "flags", "message"),
    [
        ("crgnn.cli.job.read_graph", "", "reading e.csv: run `crgnn prepare` first"),
        ((Components, "fit"), "", "preparing the features: give the job more"),
        ((Step, "descend"), "", "training: lower --dim or train in small batches"),
        ((Step, "descend"), "--batch-size 4", "training: lower --dim or --batch-size, or"),
        (
            "crgnn.model.one_hop_vectors",
            "--from-model m.safetensors",
            "applying m.safetensors: give the",
        ),
    ],
)
def test_advice_on_memory_fits_the_stage_that_lacked_it(run, monkeypatch, stage, flags, message):
    run(f"embed {QUICK} -o z.npy --save-model m.safetensors")
    monkeypatch.setattr(*([stage] if isinstance(stage, str) else stage), exhaust)
    status, _, err = run(f"embed e.csv --nodes n.csv -o z.npy {flags}")
    assert status == 1
    assert err.splitlines()[-1].startswith(f"error: out of memory while {message}")


def test_the_learning_rate_is_not_blamed_before_it_has_acted():
    edges, x = [[0, 1, 2], [1, 2, 3]], np.arange(1.0, 33).reshape(4, 8)
    embedder = Embedder(preset="paper", dim=64, epochs=2, random_state=0)
    with pytest.raises(FloatingPointError, match="epoch 1: scale the features down"):
        embedder.fit(Graph(edges, 1e37 * x))
    embedder.fit(Graph(edges, x)).encoder_.layers[0].weight.data.mul_(1e6)
    with pytest.raises(FloatingPointError, match="not finite: scale the features down"):
        embedder.transform(Graph(edges, 1e37 * x))
