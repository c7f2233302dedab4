import json
import re
import subprocess
import sys

import numpy as np
import pytest

import crgnn
from tests.ops.assertions import all_calls


def test_embed_writes_what_the_library_gives(run):
    flags = (
        "--model LC --preset paper --dim 8 --layers 2 --epochs 6 --lr 0.01 --reg-weight 2 --seed 3"
    )
    status, out, err = run(f"embed generated -o z.npy {flags} --json")
    embedder = crgnn.Embedder(
        "lc", preset="paper", dim=8, layers=2, epochs=6, lr=0.01, reg_weight=2, random_state=3
    )
    np.testing.assert_array_equal(np.load("z.npy"), embedder.fit_transform(crgnn.load("generated")))
    result = json.loads(out)
    assert (status, result["nodes"], result["dim"], result["epochs"]) == (0, 3000, 8, 6)
    assert "epoch 6/6: loss" in err
    assert "\x1b" not in err


def test_a_terminal_gets_a_progress_bar(run, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    _, out, err = run("embed generated -o z.npy --dim 8 --epochs 4")
    assert out.startswith("wrote z.npy: 3,000 x 8, 4 epochs")
    assert "training" in err
    assert "4/4" in err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("embed corra -o z.npy", "no graph named 'corra'; choose from cora"),
        ("embed generated", "--output"),
        ("embed generated -o z.xlsx", "must end in one of .csv"),
        ("embed generated -o missing/z.npy", "the folder missing does not exist"),
        ("embed generated -o z.npy --dim many", "--dim"),
        ("embed generated -o z.npy --dim 0", "dim must be"),
        ("embed generated -o z.npy --dim 100000000000", "GB is free: lower --dim"),
        ("embed generated -o z.npy --model dgi", "model must be"),
        ("embed generated -o z.npy --device cuda:99", "cannot use cuda:99"),
        ("embed generated -o z.npy --preset paper --dim 8 --lr 1e30", "lower the learning rate"),
    ],
)
def test_a_mistake_ends_in_one_line_and_writes_nothing(run, tmp_path, line, cause):
    status, out, err = run(line)
    assert status != 0
    assert out == ""
    assert err.splitlines()[-1].startswith("error: ")
    assert cause in err.splitlines()[-1]
    assert list(tmp_path.iterdir()) == []


def test_doctor_describes_the_build_and_checks_every_op(run):
    status, out, _ = run("doctor --json")
    report = json.loads(out)
    assert (status, report["ok"]) == (0, True)
    assert report["instruction_set"] == crgnn.ops.instruction_set()
    assert all(type(number) is int and number >= 75 for number in report["cuda_architectures"])
    assert report["devices"][0]["ops"] == {call.op: [] for call in all_calls().values()}


def test_doctor_names_a_wrong_kernel(run, monkeypatch):
    right = crgnn.ops.contrast_reg_loss
    monkeypatch.setattr(crgnn.ops, "contrast_reg_loss", lambda *args: 1.001 * right(*args))
    status, out, _ = run("doctor")
    assert status == 1
    agreeing, every = map(int, re.findall(r"(\d+) of (\d+) ops agree", out)[0])
    assert agreeing == every - 1 > 0
    assert "reg, width 19, torch.float32: off by a relative 0.001" in out


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "crgnn", "embed", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--preset" in done.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "sklearn"}


def test_embed_imports_only_what_it_uses(tmp_path):
    (edges := tmp_path / "edges.tsv").write_text("".join(f"n{n}\tn{n // 2}\n" for n in range(50)))
    words = ["embed", edges, "--epochs", "1", "-o", tmp_path / "z.npy"]
    command = [sys.executable, "-X", "importtime", "-m", "crgnn", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "torch" in imported
    assert not imported & {"sklearn", "matplotlib", "torch._dynamo", "sympy", "duckdb", "pooch"}
    assert not imported & {"pandas.core", "scipy.io._mmio", "pyarrow.parquet"}
