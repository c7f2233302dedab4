"""The estimates of memory against the peak on the pretended device."""

from unittest import mock

import numpy as np
import pytest

from benchmarks.pretended import pretending
from crgnn import Embedder, Graph, presets
from crgnn.nn import CO, LC
from crgnn.runtime import footprint, memory
from crgnn.runtime.plan import Workload

BATCHED = {"dim": 64, "batch_size": 128, "steps_per_epoch": 1}
# Nodes, edges and columns; then the arguments.
CASES = {
    "positions": ((4000, 4000, 0), {"dim": 16, "batch_size": 16}),
    "wide": ((8000, 8000, 0), {"dim": 256, "batch_size": 16}),
    "structural": ((3000, 3000, 0), {"dim": 8, "model": "ml", "preset": "paper"}),
    "columns": ((500, 500, 2000), {"dim": 16, "batch_size": 16}),
    "edges": ((1000, 200_000, 16), {"dim": 16, "batch_size": 16}),
    "hidden edges": ((2000, 10_000, 16), {"dim": 256}),
    "ml": ((3000, 5000, 16), {"dim": 256, "model": "ml", "batch_size": 0}),
    "lc": ((1000, 100_000, 16), {"dim": 8, "model": LC(rounds=1), "batch_size": 0}),
    "co": ((1000, 50_000, 16), {"dim": 8, "model": CO(negatives=4), "batch_size": 0}),
    "batches": ((4000, 8000, 16), {"model": "ml", "preset": "paper"} | BATCHED),
}


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    """What has a fixed size shrinks with the graph, or it would hide all that grows."""
    monkeypatch.setattr(footprint, "_GPU_SCRATCH", 1 << 19)
    monkeypatch.setattr("crgnn.runtime.row_blocks._VALUES_A_BLOCK", 1 << 15)
    monkeypatch.setattr("crgnn.features.concatenation._SAMPLED_ROWS", 512)
    for name in ("_SAMPLED_ROWS", "_SAMPLED_EDGES"):
        monkeypatch.setattr(f"crgnn.features.graph_statistics.{name}", 256)
    for name in ("_LANDMARKS", "_LANDMARKS_WITH_DEGREES"):
        monkeypatch.setattr(f"crgnn.features.structural.{name}", 256)
    for module in ("runtime.footprint", "features.structural", "features.free_vectors"):
        monkeypatch.setattr(f"crgnn.{module}._SAMPLED_ROWS", 256)
    for name in ("_SAMPLED_ROWS", "_ROWS_A_BLOCK"):
        monkeypatch.setattr(f"crgnn.features.components.{name}", 256)


def estimate_and_peak(case, capacity=11 << 30):
    ((nodes, edges, columns), arguments), rng = CASES[case], np.random.default_rng(0)
    x = rng.standard_normal((nodes, columns), np.float32) if columns else None
    graph = Graph(rng.integers(nodes, size=(2, edges)), x, num_nodes=nodes, repeated="max")
    with pretending(capacity) as card, mock.patch.object(memory, "require_memory") as required:
        Embedder(epochs=2, random_state=0, device="cuda", **arguments).fit_transform(graph)
    (estimate,) = (c.args[1] for c in required.call_args_list if "training" in c.args[0])
    return estimate, card.peak


@pytest.mark.parametrize("case", CASES)
def test_the_estimate_fits_the_peak(case, monkeypatch):
    monkeypatch.setattr("crgnn.runtime.residence._MARGIN", 1e9)  # No matrix stays for convenience.
    estimate, peak = estimate_and_peak(case)
    assert 0.4 < peak / estimate < 1.25


def test_matrices_that_stay_on_the_card_leave_the_work_its_room(monkeypatch):
    """The card would refuse to go past its capacity."""
    monkeypatch.setattr(footprint, "_MOST_MOVING_VALUES", 0)  # As on a large graph.
    estimate, roomy = estimate_and_peak("wide")
    assert estimate < roomy
    assert estimate_and_peak("wide", capacity=roomy - 1)[1] < roomy


@pytest.mark.parametrize(
    ("nodes", "edges", "fits"),
    [(2_449_029, 61_859_140, True), (16_000_000, 16_000_000, False), (10**6, 3 * 10**8, False)],
    ids=["ogbn-products", "positions", "edges"],
)
def test_what_an_11_gb_card_takes(card, nodes, edges, fits):
    work = Workload(nodes, 2 * edges, 100, None, card.device)
    default = presets.resolve(None, presets.AUTO)
    if fits:
        assert footprint.check_training_fits(work, *default, lambda _: default) < card.capacity / 2
    else:
        with pytest.raises(MemoryError, match=r"11\.81 GB is free: pass device='cpu'"):
            footprint.check_training_fits(work, *default, lambda _: default)
