"""The fixtures that run a test on each set of kernels, and on each device."""

import importlib.util
import os
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from crgnn import ops
from crgnn.ops import _cpu, _native, cuda
from crgnn.ops._arguments import Window
from crgnn.runtime.gpu_verdicts import WITHOUT_TF32

os.environ |= WITHOUT_TF32  # Before CUDA starts.
GPUS = [] if cuda.obstacle(torch.device("cuda")) else ["cuda"]


def pytest_addoption(parser):
    parser.addoption(
        "--emulator", help="a module from tests/emulator/build.py; CPU tensors use its kernels"
    )
    parser.addoption("--require-gpu", action="store_true", help="fail where GPU tests would skip")


def pytest_configure(config):
    if config.getoption("require_gpu") and not GPUS:
        raise pytest.UsageError(f"no usable GPU: {cuda.obstacle(torch.device('cuda'))}")


def pytest_generate_tests(metafunc):
    choices = {"backend": [*_cpu.SUPPORTED_SETS, *GPUS], "device": ["cpu", *GPUS]}
    for fixture, names in choices.items():
        if fixture in metafunc.fixturenames:
            emulated = metafunc.config.getoption("emulator")
            metafunc.parametrize(fixture, ["emulated"] if emulated else names, indirect=True)


def pytest_collection_modifyitems(config, items):
    if config.getoption("emulator"):
        items[:] = [i for i in items if {"backend", "device", "emulator"} & set(i.fixturenames)]


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def backend(request, monkeypatch, two_threads):
    """The kernels that serve the test's CPU tensors."""
    if request.param == "emulated":
        request.getfixturevalue("emulator")
    elif request.param == "cuda":
        monkeypatch.setitem(_native.LAUNCHERS, "cpu", through(torch.device("cuda", 0)))
    else:
        monkeypatch.setenv("CRGNN_ISA", request.param)
        _cpu.instruction_set.cache_clear()
        assert ops.instruction_set() == request.param
    yield request.param
    _cpu.instruction_set.cache_clear()


@pytest.fixture
def device(request, two_threads):
    """Where the test should put its tensors."""
    if request.param != "emulated":
        return torch.empty(0, device=request.param).device
    request.getfixturevalue("emulator")
    return torch.device("cpu")


@pytest.fixture(params=["cuda"])  # So that `-k cuda` selects every test that uses a GPU.
def gpu():
    """For what only hardware can show."""
    if not GPUS:
        pytest.skip("needs a GPU")
    return torch.device("cuda", 0)


@pytest.fixture
def card():
    """A pretended device, which is "cuda" for the length of the test."""
    from benchmarks.pretended import pretending  # It leans on the internals of a recent torch.

    with pretending() as pretended:
        yield pretended


@pytest.fixture(scope="session")
def emulated_kernels(pytestconfig):
    path = pytestconfig.getoption("emulator")
    if not path:
        pytest.skip("runs inside tests/test_emulated_cuda.py")
    spec = importlib.util.spec_from_file_location("emulated_cuda", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def emulator(emulated_kernels, monkeypatch):
    """Sends CPU tensors through the real CUDA launcher, to the emulated kernels."""
    monkeypatch.setitem(_native.LAUNCHERS, "cpu", cuda.launch)
    monkeypatch.setattr(cuda, "kernels", emulated_kernels)
    stand_ins = SimpleNamespace(
        device=nullcontext,
        current_device=lambda: 0,
        current_stream=lambda: SimpleNamespace(cuda_stream=7),
        is_current_stream_capturing=lambda: False,
    )
    as_seen = SimpleNamespace(cuda=stand_ins, empty=torch.empty, uint8=torch.uint8)
    monkeypatch.setattr(cuda, "torch", as_seen)
    torch.use_deterministic_algorithms(True)  # Fills new outputs and scratch with NaN or all ones.
    yield emulated_kernels
    torch.use_deterministic_algorithms(False)


def through(device):
    """A launcher that runs a CUDA kernel on copies of its arguments, and copies them back."""

    def launch(_, kernel, arguments, check):
        copies = []

        def copied(value):
            value = value.columns if (window := isinstance(value, Window)) else value
            if isinstance(value, torch.Tensor):
                copy = value.detach().contiguous().to(device, copy=True)
                if window or value.is_contiguous():  # Outputs are one or the other.
                    copies.append((value, copy))
                return copy
            return tuple(map(copied, value)) if isinstance(value, tuple) else value

        cuda.launch(device, kernel, copied(arguments), check)
        for original, copy in copies:
            original.data.copy_(copy)  # Through .data, autograd sees no change.

    return launch
