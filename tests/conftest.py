import os
import socket

import pytest
import torch
from hypothesis import HealthCheck, settings

import crgnn
from crgnn.io import named
from crgnn.io.generated import generated_graph
from crgnn.ops import _native

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    """Sends downloads to a loopback port that refuses them, and keeps off the user's cache."""
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache" / name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(named, "_HOST", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


@pytest.fixture(params=["avx512", "avx2", "portable"])
def isa(request, monkeypatch):
    """Runs a test on each instruction set."""
    if request.param not in _native.SUPPORTED_SETS:
        pytest.skip(f"this CPU has no {request.param}")
    monkeypatch.setenv("CRGNN_ISA", request.param)
    _native.instruction_set.cache_clear()
    assert crgnn.ops.instruction_set() == request.param
    yield request.param
    _native.instruction_set.cache_clear()


@pytest.fixture
def load_real():
    if not os.environ.get("CRGNN_DATA"):
        pytest.skip("set CRGNN_DATA to a folder with the real graphs")
    return crgnn.load


@pytest.fixture
def graph():
    return generated_graph(num_nodes=300, num_classes=3, num_features=90)
