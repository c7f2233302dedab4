import logging
import time

import pytest

from crgnn import Embedder, Graph
from crgnn.ingest.loading import read_graph
from crgnn.runtime import progress


@pytest.fixture
def lines(caplog):
    caplog.set_level(logging.INFO, "crgnn.runtime.progress")
    return lambda: [r.message for r in caplog.records if r.name == "crgnn.runtime.progress"]


def test_a_phase_speaks_after_a_second_and_then_every_five(lines, monkeypatch):
    now = [0]
    monkeypatch.setattr(progress, "_FIRST_LINE", 1)
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    for _ in progress.counting("sorting", range(20)):
        now[0] += 0.5
    assert lines() == ["sorting: 10%", "sorting: 60%"]


def test_slow_reading_tells_its_time(run, monkeypatch):
    def slowly(*arguments):
        time.sleep(0.3)
        return read_graph(*arguments)

    monkeypatch.setattr(progress, "_FIRST_LINE", 0)
    monkeypatch.setattr("crgnn.cli.job.read_graph", slowly)
    assert "reading generated: 0 s so far" in run("embed generated -o z.npy --epochs 0")[2]


def test_the_phases_of_the_default_report(graph, lines, monkeypatch):
    monkeypatch.setattr(progress, "_FIRST_LINE", 0)
    Embedder(dim=16, epochs=0).fit_transform(Graph(graph.edge_index))
    assert {line.split(":")[0] for line in lines()} >= {"positions", "smoothing"}
