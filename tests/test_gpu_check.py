import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from benchmarks import gpu_check, tuning
from crgnn.runtime.gpu_verdicts import WITHOUT_TF32


@pytest.mark.slow
def test_the_rehearsal_runs_every_step_and_claims_no_gpu_figure(tmp_path, monkeypatch):
    monkeypatch.delenv("CRGNN_DATA", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Several steps run at once.
    flags = ["--rehearse", "--no-build", "--output", tmp_path]
    command = [sys.executable, "-m", "benchmarks.gpu_check", *flags]
    done = subprocess.run(command, cwd=gpu_check.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["ok"], result["rehearsal"], len(result["steps"])) == (True, True, 9)
    assert [row["met"] for row in result["figures"]] == [None] * 5
    assert len(result["tuning"]) == len(tuning.IN_PYTHON) - 1  # Pubmed is no workload of one.
    assert "A rehearsal on the CPU" in done.stdout


def test_a_step_that_fails_or_hangs_is_reported(tmp_path):
    check = gpu_check.Check(tmp_path, rehearsal=True)
    assert not check.run("wrong", ["sh", "-c", "echo why; exit 3"])
    check.deadline = 0
    assert not check.run("stuck", ["sleep", "100"])
    assert [step["status"] for step in check.steps.values()] == ["failed", "timed out"]
    assert (tmp_path / "wrong.log").read_text() == "why\n"


def test_a_missing_sanitizer_is_no_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check, "shutil", SimpleNamespace(which=lambda name: None))
    check = gpu_check.Check(tmp_path, rehearsal=False)
    check.sanitize("memcheck")
    assert check.steps["memcheck"]["status"] == "no compute-sanitizer"


@pytest.mark.parametrize("flag", ["--kernel-regex", "--kernel-name"])
def test_the_sanitizer_gets_the_flag_that_it_knows(tmp_path, monkeypatch, flag):
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text(f'#!/bin/sh\n[ "$1" = --help ] && echo "  {flag} arg" || echo "$@"\n')
    sanitizer.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    gpu_check.Check(tmp_path, rehearsal=False).sanitize("memcheck")
    assert f" {flag} kns=crgnn " in (tmp_path / "memcheck.log").read_text()


def test_no_step_has_tf32(tmp_path, monkeypatch):
    for name in WITHOUT_TF32:
        monkeypatch.setenv(name, "1")
    gpu_check.Check(tmp_path, rehearsal=True).run("step", ["printenv", *WITHOUT_TF32])
    assert (tmp_path / "step.log").read_text() == "0\n0\n"


def test_figures_take_the_fastest_peer_and_leave_out_unfinished_runs():
    def rows(ratios, **rest):
        return [{"contender": name, "times_crgnns": ratio, **rest} for name, ratio in ratios]

    spmm = rows([("crgnn", 1), ("torch CSR", 1), ("torch CSR", 4)], timed="call")
    epoch = rows([("crgnn", 1), ("PyG", 9), ("PyG, one X W", 4)], graph="cora")
    steps = {
        "kernels": {"status": "passed", "rows": spmm},
        "epoch": {"status": "passed", "rows": epoch},
        "memory": {"status": "timed out", "rows": [{"graph": "arxiv", "peak_so_far_gb": 1}]},
    }
    found = [(row["measured"], row["met"]) for row in gpu_check.figures(steps)]
    assert found == [(pytest.approx(2), True), (4, False)]


def test_the_best_size_is_right_and_gains_more_than_the_noise():
    def rows(size, speed_ups, wrong=None):
        return [
            {"size": size, "now": 16, "value": value, "speed_up": speed_up, "fault": value == wrong}
            | {"workload": workload}
            for value, on_workloads in speed_ups.items()
            for workload, speed_up in enumerate(on_workloads)
        ]

    swept = rows("clear", {4: [9, 9], 8: [1, 4], 32: [5, 0.5], 16: [1.01, 0.98]}, wrong=4)
    swept += rows("noisy", {8: [1.1, 1.1], 16: [0.8, 1]}) + rows("stopped", {8: [2]})
    found = [(row["size"], row["best"], row["speed_up"]) for row in gpu_check.best_sizes(swept)]
    assert found == [("clear", 8, pytest.approx(2)), ("noisy", 16, 1)]


def test_op_tests_that_would_all_skip_are_no_pass(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    check = gpu_check.Check(tmp_path, rehearsal=False)
    check.op_tests()
    assert check.steps["op-tests"]["status"] == "failed"
    assert "no usable GPU" in (tmp_path / "op-tests.log").read_text()
