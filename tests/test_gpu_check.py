import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from benchmarks import both_devices, gpu_check, gpu_figures, tuning
from benchmarks.gpu_steps import Steps
from crgnn.nn.one_hop import OneHop
from crgnn.runtime.gpu_verdicts import WITHOUT_TF32


@pytest.fixture
def steps(tmp_path):
    return Steps(
        gpu_check.ROOT, tmp_path, 5, lambda all: gpu_check.write_result(tmp_path, True, all)
    )


@pytest.fixture
def check(steps, tmp_path):
    return gpu_check.Check(steps, rehearsal=False, scratch=tmp_path)


@pytest.mark.slow
def test_the_rehearsal_runs_the_steps_and_claims_no_gpu_figure(tmp_path, monkeypatch):
    monkeypatch.delenv("CRGNN_DATA", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    # The doctor and the ops have tests of their own.
    only = ["commands", *gpu_check.TIMED, "accuracy", *gpu_check.LAST]
    flags = ["--rehearse", "--no-build", "--output", tmp_path, "--only", *only]
    command = [sys.executable, "-m", "benchmarks.gpu_check", *flags]
    done = subprocess.run(command, cwd=gpu_check.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["ok"], result["rehearsal"]) == (True, True)
    assert [step["status"] for step in result["steps"].values()] == ["passed"] * 15
    assert list(result["steps"])[:7] == [f"crgnn {name}" for name in both_devices.COMMANDS]
    assert [row["met"] for row in result["figures"]] == [None] * 4
    assert len(result["tuning"]) == len(tuning.IN_PYTHON) - 1  # Pubmed is no workload of one.
    assert "A rehearsal on the CPU" in done.stdout


@pytest.mark.parametrize(
    ("script", "status", "note", "ok"),
    [
        ("exit('why')", "failed", "why", False),
        ("import no_such_peer.part", "skipped", "it needs no_such_peer", True),
        ("import json.no_such_part", "failed", "ModuleNotFoundError", False),
    ],
)
def test_only_a_missing_package_excuses_a_step(steps, tmp_path, script, status, note, ok):
    steps.record("step", steps.run("step", [sys.executable, "-c", script]))
    result = json.loads((tmp_path / "result.json").read_text())  # It is there before the end.
    assert (result["steps"]["step"]["status"], result["ok"]) == (status, ok)
    assert f"| {note}" in (tmp_path / "summary.md").read_text()


def test_a_step_that_hangs_is_told_from_one_that_the_deadline_cuts(steps):
    steps.step_seconds = 0.05
    assert steps.run("stuck", ["sleep", "100"])["status"] == "timed out"
    steps.step_seconds, steps.deadline = 100, steps.deadline - 5 * 60 + 0.3
    assert [steps.run("late", ["sleep", "100"])["status"] for _ in range(2)] == ["out of time"] * 2


@pytest.mark.parametrize(("doctor", "first"), [("passed", "kernels"), ("failed", "memcheck")])
def test_after_a_wrong_result_its_cause_comes_before_the_speed(check, doctor, first, monkeypatch):
    monkeypatch.setattr(check, "step", lambda name: check.steps.record(name, {"status": doctor}))
    check.run(["memcheck", "kernels", "doctor"])
    assert list(check.steps.results)[:2] == ["doctor", first]


def test_a_missing_sanitizer_is_named(check, monkeypatch):
    monkeypatch.setattr(gpu_check, "shutil", SimpleNamespace(which=lambda name: None))
    check.step("memcheck")
    step = check.steps.results["memcheck"]
    assert (step["status"], step["note"]) == ("skipped", "it needs compute-sanitizer")


@pytest.mark.parametrize("flag", ["--kernel-regex", "--kernel-name"])
def test_the_sanitizer_gets_the_flag_that_it_knows(check, tmp_path, monkeypatch, flag):
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text(f'#!/bin/sh\n[ "$1" = --help ] && echo "  {flag} arg" || echo "$@"\n')
    sanitizer.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    check.step("memcheck")
    assert f" {flag} kns=crgnn " in (tmp_path / "memcheck.log").read_text()


def test_no_step_has_tf32(steps, tmp_path, monkeypatch):
    for name in WITHOUT_TF32:
        monkeypatch.setenv(name, "1")
    steps.run("step", ["printenv", *WITHOUT_TF32])
    assert (tmp_path / "step.log").read_text() == "0\n0\n"


def test_a_command_that_writes_other_vectors_on_the_card_fails(card, tmp_path, monkeypatch):
    files, right = both_devices.Files(tmp_path, scale=0.01), OneHop.join
    assert both_devices.compared("embed", files, "cuda")["status"] == "passed"

    def wrong(self, x, *others, **named):
        return right(self, x.roll(1, 0) if x.is_cuda else x, *others, **named)

    monkeypatch.setattr(OneHop, "join", wrong)
    found = both_devices.compared("embed", files, "cuda")
    assert (found["status"], found["note"][:10]) == ("failed", "it differs")


@pytest.mark.slow
def test_a_bare_machine_embeds_and_has_the_benchmarks(tmp_path):
    lacking = "pooch platformdirs pydantic graspologic_native lightgbm duckdb tomlkit"
    script = f"""
import sys
sys.modules |= dict.fromkeys({lacking.split()} + ["torch_geometric", "pytest", "hypothesis"])
from benchmarks import both_devices, gpu_check
import crgnn.cli.job, crgnn.diagnosis
del sys.modules["pydantic"]  # Typer itself parses the flags with it.
sys.argv[1:] = ["embed", "prepare", "--scale", "0.01"]
try:
    both_devices.main()
finally:
    print("sklearn" in sys.modules)
    sys.modules["pydantic"] = None
    from benchmarks import accuracy, kernels, link_kernels, memory, pipeline, row_summaries, tuning
"""
    environment = os.environ | {"PYTHONPATH": str(gpu_check.ROOT)}
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    embed, prepare, imported_more = done.stdout.splitlines()[-3:]
    assert (embed[:16], prepare[:19]) == ("| embed | passed", "| prepare | skipped")
    assert imported_more == "False"


def test_figures_take_the_fastest_peer_and_leave_out_unfinished_runs():
    def rows(ratios, **rest):
        return [{"contender": name, "times_crgnns": ratio, **rest} for name, ratio in ratios]

    spmm = rows([("crgnn", 1), ("torch CSR", 1), ("torch CSR", 4)], timed="call")
    epoch = rows([("crgnn", 1), ("PyG", 9), ("PyG, one X W", 4)], graph="cora")
    fits = [{"run": "default", "seconds": 2}, {"run": "on the CPU", "seconds": 16}]
    steps = {
        "products": {"status": "passed", "rows": [row | {"graph": "large"} for row in fits]},
        "kernels": {"status": "passed", "rows": spmm},
        "epoch": {"status": "passed", "rows": epoch},
        "memory": {"status": "timed out", "rows": [{"graph": "arxiv", "peak_so_far_gb": 1}]},
    }
    found = [(row["measured"], row["met"]) for row in gpu_figures.figures(steps)]
    assert found == [(8, False), (4, False), (pytest.approx(2), True)]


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
    found = [(row["size"], row["best"], row["speed_up"]) for row in gpu_figures.best_sizes(swept)]
    assert found == [("clear", 8, pytest.approx(2)), ("noisy", 16, 1)]


def test_op_tests_that_would_all_skip_are_no_pass(check, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    check.step("op-tests")
    assert check.steps.results["op-tests"]["status"] == "failed"
    assert "no usable GPU" in (tmp_path / "op-tests.log").read_text()
