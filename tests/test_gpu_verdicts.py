"""The check on a card's first use. The cards are stand-ins; the check's process is a real one."""

import json
import os
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from crgnn import Embedder, ops
from crgnn.base_embedder import on_device
from crgnn.ops import cuda, samples
from crgnn.runtime import gpu_verdicts, kernel_check
from crgnn.runtime.devices import choose_device
from crgnn.runtime.kernel_check import Verdict

CPU, GPU = torch.device("cpu"), torch.device("cuda")
RIGHT, WRONG = Verdict({"spmm": []}), Verdict({"spmm": ["spmm, width 19: off by a relative 0.5"]})
BUSY = Verdict({}, "CUDA error: out of memory", lasting=False)


class Cards:
    """Four of them. `script` is what the check's process runs."""

    def __init__(self, monkeypatch, folder):
        self._patch, self._log = monkeypatch, folder / "checked"
        self.capability, self.model = (8, 6), "a card"
        self._log.touch()
        self.answer(RIGHT)

    def run(self, script):
        logged = f"import sys; print(sys.argv[1], file=open({str(self._log)!r}, 'a'), flush=True)"
        self._patch.setattr(gpu_verdicts, "_CHECK", ("-c", f"{logged}\n{script}"))

    def answer(self, verdict):
        self.run(f"print('a banner'); print({json.dumps(verdict._asdict())!r})")

    @property
    def checked(self):
        return self._log.read_text().split()

    def properties(self, device):
        return SimpleNamespace(name=self.model, uuid=device.index)


@pytest.fixture
def cards(monkeypatch, tmp_path):
    cards = Cards(monkeypatch, tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    monkeypatch.delenv(gpu_verdicts.UNCHECKED, raising=False)
    monkeypatch.setattr(gpu_verdicts, "_known", {})
    monkeypatch.setattr(cuda, "kernels", SimpleNamespace(architectures=lambda: [86]))
    monkeypatch.setattr(cuda, "obstacle", cuda.evident_obstacle)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    for name, stand_in in {
        "is_available": lambda: True,
        "device_count": lambda: 4,
        "current_device": lambda: 0,
        "get_device_name": lambda device: cards.model,
        "get_device_capability": lambda device: cards.capability,
        "get_device_properties": cards.properties,
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    return cards


def in_a_new_run(name="auto"):
    gpu_verdicts._known.clear()
    return choose_device(name, CPU)


def test_each_card_is_checked_once(cards):
    assert in_a_new_run() == in_a_new_run("cuda") == GPU
    assert choose_device("auto", torch.device("cuda:3")) == torch.device("cuda:3")
    assert cards.checked == ["cuda:0", "cuda:3"]


@pytest.mark.parametrize("changed", ["card", "driver", "torch", "kernels"])
def test_a_verdict_is_of_one_card_driver_and_build(cards, changed, monkeypatch, write, request):
    request.addfinalizer(gpu_verdicts._build.cache_clear)
    in_a_new_run()
    if changed == "card":
        cards.model = "another"
    elif changed == "driver":
        write("maps", "7f00-7f01 r-xp 0 08:01 1 /usr/lib/libcuda.so.1.2.3\n")
        monkeypatch.setattr(gpu_verdicts, "_MAPPED_FILES", Path("maps"))
    elif changed == "torch":
        monkeypatch.setattr(torch, "__version__", "0")
    else:
        monkeypatch.setattr(cuda, "COMPILED_MODULE", Path(write("_C.so", "other")))
        gpu_verdicts._build.cache_clear()
    in_a_new_run()
    assert len(cards.checked) == 2


def test_a_wrong_kernel_keeps_training_off_the_card(cards, graph, monkeypatch):
    """The real check, on a CPU kernel with a small mistake."""
    cards.run(
        "import runpy; from crgnn import ops\n"
        "right, sys.argv[1] = ops.nce_loss, 'cpu'\n"
        "ops.nce_loss = lambda *given, **named: 1.001 * right(*given, **named)\n"
        "runpy.run_module('crgnn.diagnosis', run_name='__main__')"
    )
    monkeypatch.setattr("crgnn.base_embedder.choose_device", choose_device)

    def states():
        tensors = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()  # noqa: NPY002
        return tensors, random.getstate(), dict(os.environ), torch.get_float32_matmul_precision()

    before = states()
    with pytest.warns(RuntimeWarning, match=r"using the CPU.* wrong on this card \(nce, width 19"):
        assert on_device(Embedder(), graph).device == CPU
    assert states() == before
    with pytest.raises(ValueError, match=r"cannot use cuda: .*0.001.*`crgnn doctor` checks again"):
        in_a_new_run("cuda")
    assert len(cards.checked) == 1
    assert [op for op, wrong in gpu_verdicts.verdict_on(GPU).ops.items() if wrong] == ["nce_loss"]


def test_a_wrong_fit_keeps_training_off_the_card_unless_the_user_insists(cards, run, monkeypatch):
    cards.answer(RIGHT._replace(fits={"the default": ["the default: it is off"], "a GCN": []}))
    with pytest.raises(ValueError, match=r"wrong on this card \(the default: it is off"):
        in_a_new_run("cuda")
    monkeypatch.setenv("CRGNN_SKIP_GPU_CHECK", "1")
    assert in_a_new_run("cuda") == GPU
    monkeypatch.setattr("crgnn.diagnosis.check_kernels", lambda device: RIGHT)
    status, out, _ = run("doctor")
    assert (status, out.count("1 of 2 small runs with the CPU's\n  the default: it is")) == (1, 4)


def test_the_check_has_no_tf32(cards, monkeypatch):
    for name in ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"):
        monkeypatch.setenv(name, "1")
    cards.run("import os; sys.exit(' '.join(v for k, v in os.environ.items() if 'TF32' in k))")
    assert gpu_verdicts.verdict_on(GPU).obstacle.endswith("status 1: 0 0")


@pytest.mark.parametrize(
    ("script", "cause", "checks"),
    [
        (f"print({json.dumps(BUSY._asdict())!r})", "out of memory", 2),
        ("import os; os.kill(os.getpid(), 9)", "ended with status -9", 2),
        ("""print('{"ops": {}}')""", "did not finish", 2),
        ("import time; time.sleep(100)", "took over 1 seconds", 1),
    ],
    ids=["full", "killed", "empty", "stuck"],
)
def test_an_unfinished_check_is_no_pass(cards, script, cause, checks, monkeypatch):
    cards.run(script)
    if checks == 1:
        monkeypatch.setattr(gpu_verdicts, "_LONGEST_CHECK_SECONDS", 1)
    with pytest.warns(RuntimeWarning, match=cause):
        assert in_a_new_run() == CPU
    cards.answer(RIGHT)
    assert gpu_verdicts.verdict_on(GPU).passed == (checks == 2)
    gpu_verdicts._known.clear()
    assert gpu_verdicts.verdict_on(GPU).passed


@pytest.mark.parametrize(
    ("error", "lasting"),
    [("an illegal memory access", True), ("out of memory", False), ("std::bad_alloc", False)],
)
def test_a_crash_tells_of_the_kernels_and_a_full_card_does_not(error, lasting, monkeypatch):
    def fail(*given, **named):
        raise RuntimeError(f"CUDA error: {error}\nMore advice")

    monkeypatch.setattr(samples, "calls", lambda *given, **named: {})
    monkeypatch.setattr(samples, "long_calls", lambda device: {})
    monkeypatch.setattr(ops, "random_uniform", fail)
    verdict = kernel_check.check_kernels(CPU)
    assert (verdict.passed, verdict.lasting) == (False, lasting)
    assert verdict.obstacle.endswith(f"at random_uniform: CUDA error: {error}")


@pytest.mark.parametrize("content", ["", '{"ops": {"spmm": [', "[]", '{"ops": {"spmm": null}}'])
def test_a_damaged_verdict_is_earned_again(cards, content):
    in_a_new_run()
    (file,) = gpu_verdicts.cache_folder().iterdir()
    file.write_text(content)
    assert in_a_new_run() == in_a_new_run() == GPU
    assert len(cards.checked) == 2


def test_a_cache_that_cannot_be_written_costs_one_check_a_process(cards, write, caplog):
    write("caches", "a file")
    assert choose_device("auto", CPU) == choose_device("auto", CPU) == GPU
    assert len(cards.checked) == 1
    assert "the next run will check the kernels again" in caplog.text


def test_the_doctor_replaces_the_verdict(cards, run, monkeypatch):
    monkeypatch.setattr("crgnn.diagnosis.check_kernels", lambda device: RIGHT)
    in_a_new_run()
    cards.answer(WRONG)
    status, out, _ = run("doctor")
    assert (status, out.count(WRONG.failures[0])) == (1, 4)
    with pytest.raises(ValueError, match="wrong on this card"):
        in_a_new_run("cuda")
    cards.answer(RIGHT)
    assert run("doctor")[0] == 0
    assert in_a_new_run() == GPU


@pytest.mark.parametrize("built", [True, False])
def test_an_old_card_is_not_told_to_rebuild(cards, built, run, monkeypatch):
    cards.capability = (6, 1)
    if not built:
        monkeypatch.setattr(cuda, "kernels", None)
    status, _, err = run("embed generated -o z.npy --device cuda")
    assert (status, cards.checked) == (1, [])
    assert "sm_61" in err
    assert err.endswith("or later: choose a newer card, or --device cpu\n")


def test_a_worker_takes_its_own_card_or_warns(cards, monkeypatch):
    graph = SimpleNamespace(device=CPU, to=lambda device: device)
    monkeypatch.setattr("crgnn.base_embedder.Graph", SimpleNamespace)
    monkeypatch.setattr("crgnn.base_embedder.choose_device", choose_device)
    monkeypatch.setenv("LOCAL_RANK", "2")
    for asked, taken in (("auto", "cuda:2"), ("cuda", "cuda:2"), ("cuda:1",) * 2, ("cpu",) * 2):
        assert str(on_device(Embedder(device=asked, distributed=True), graph)) == taken
    monkeypatch.setattr(cuda, "kernels", None)
    with pytest.warns(RuntimeWarning, match="using the CPU.* no CUDA kernels"):
        assert on_device(Embedder(distributed=True), graph) == CPU
    with pytest.raises(ValueError, match="cannot use cuda:2"):
        on_device(Embedder(device="cuda", distributed=True), graph)
