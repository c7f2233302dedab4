import functools
import logging
import os
import shlex
import socket
import sys

import pytest
import torch
import typer.main
from hypothesis import HealthCheck, settings

import crgnn
from crgnn.cli import main
from crgnn.ingest import named_graphs as named
from crgnn.io import download
from crgnn.io.generated import generated_graph
from crgnn.runtime.devices import choose_device

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")
# Building the commands takes longer than most of them run here.
typer.main.get_command = functools.cache(typer.main.get_command)


@pytest.fixture(autouse=True)
def _seeded():
    torch.default_generator.manual_seed(0)
    if torch.cuda.is_available():  # Otherwise torch queues the call, with a costly traceback.
        torch.cuda.manual_seed_all(0)


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    """Sends downloads to a loopback port that refuses them, and keeps off the user's cache."""
    monkeypatch.setattr(download, "cache_folder", lambda: tmp_path / "cache" / "crgnn")
    monkeypatch.setattr(download, "_RETRIES", 0)  # Each would wait for seconds.
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refusing = f"http://127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setattr(named, "_HOST", refusing)
        monkeypatch.setattr(named, "_ARCHIVES", dict.fromkeys(named.LARGE, refusing))
        yield


@pytest.fixture(autouse=True)
def _auto_is_the_cpu(monkeypatch):
    """A test that wants a GPU asks for it."""

    def choose(device, inputs_on):
        return choose_device("cpu" if device == "auto" else device, inputs_on)

    monkeypatch.setattr("crgnn.base_embedder.choose_device", choose)


@pytest.fixture(autouse=True)
def _no_progress(monkeypatch):
    """What a command prints must not depend on how busy the machine is."""
    monkeypatch.setattr("crgnn.runtime.progress._FIRST_LINE", 3600)


@pytest.fixture(autouse=True)
def _few_rounds_of_ranking(monkeypatch):
    """On a small graph the ranker would train ten networks to reach its number of examples."""
    monkeypatch.setattr("crgnn.tasks.linking.training_examples._LISTS", 500)


@pytest.fixture
def load_real():
    if not os.environ.get("CRGNN_DATA"):
        pytest.skip("set CRGNN_DATA to a folder with the real graphs")
    return crgnn.load


@pytest.fixture
def graph():
    return generated_graph(num_nodes=300, num_classes=3, num_features=90)


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs a command in an empty folder, and returns its status, output and error output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.formatwarning", None)  # main() sets it; this puts it back.
    monkeypatch.setattr(logging.getLogger("crgnn"), "handlers", [])

    def command(line):
        logging.getLogger("crgnn").handlers.clear()
        monkeypatch.setattr(sys, "argv", ["crgnn", *shlex.split(line)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or 0, *capsys.readouterr()

    return command


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes text or bytes to a file in the working folder, and returns its name."""
    monkeypatch.chdir(tmp_path)

    def to_file(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return to_file
