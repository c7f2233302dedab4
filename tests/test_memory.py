import gzip

import pytest

import crgnn
from crgnn.runtime import memory


@pytest.fixture
def free(monkeypatch):
    return lambda size: monkeypatch.setattr(memory, "available_bytes", lambda: size)


def test_training_is_refused_before_it_starts_and_a_narrower_run_is_not(free):
    graph = crgnn.load("generated")
    free(30e6)
    with pytest.raises(MemoryError, match=r"3,000 nodes at width 512 needs .* 0.03 GB is free"):
        crgnn.Embedder(batch_size=0).fit(graph)
    crgnn.Embedder(dim=128, epochs=1).fit(graph)


def test_files_and_graphs_that_cannot_fit_are_refused(free, write):
    free(20e6)
    text = b"1,2\n" * 1_000_000
    for name, content in (("e.csv", text), ("e.csv.gz", gzip.compress(text))):
        with pytest.raises(MemoryError, match=f"reading {name} needs"):
            crgnn.load(write(name, content))
    with pytest.raises(MemoryError, match="a graph of 2,000,000,001 nodes"):
        crgnn.Graph([[0], [2_000_000_000]])


@pytest.mark.parametrize(("limit", "bounded"), [("3000", True), ("max", False)])
def test_a_containers_limit_counts(write, tmp_path, monkeypatch, limit, bounded):
    write("memory.max", f"{limit}\n"), write("memory.stat", "anon 1000\nfile 1500\n")
    monkeypatch.setattr(memory, "_CGROUPS", [(tmp_path, "memory.max", "anon")])
    assert (memory.available_bytes() == 2000) == bounded
