"""The plan's estimates against measured peaks."""

import ctypes
import itertools
import platform
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch

from benchmarks.peaks import peak_bytes
from crgnn import Embedder, Graph
from crgnn.graph import csr, memory_topology
from crgnn.graph.csr import edge_list
from crgnn.nn import CO, LC, ML
from crgnn.ops import buffers
from crgnn.ops.sparse import unchecked_matrix
from crgnn.recipe import Recipe
from crgnn.runtime import footprint, memory
from crgnn.runtime.plan import Plan, Workload
from crgnn.wording import SEE_PREPARE
from tests.large.processes import _CONTEXT

CPU = torch.device("cpu")
# A peak over its estimate. The plan leaves a fifth of the memory free.
LEAST, MOST = 0.5, 1.25
RULES = {"ml": ML(), "lc": LC(rounds=2), "co": CO()}
# Nodes, edges and whether they are directed; then the arguments.
MANY_EDGES, MANY_NODES = ((2000, 300_000, False), {"dim": 8}), ((6000, 9000, False), {"dim": 256})
CASES = {
    **{f"{name}-edges": (rule, *MANY_EDGES) for name, rule in RULES.items()},
    **{f"{name}-nodes": (rule, *MANY_NODES) for name, rule in RULES.items()},
    "co-directed": (CO(), (2000, 400_000, True), {"dim": 8}),
    "co-negatives": (CO(negatives=4), (2000, 100_000, False), {"dim": 8}),
    "ml-negatives": (ML(negatives=100), (8000, 9000, False), {"dim": 8}),
    "ml-deep": (ML(), MANY_NODES[0], {"dim": 128, "preset": "paper", "layers": 2}),
}
BATCHED = {"dim": 64, "batch_size": 512, "steps_per_epoch": 1}
ON_THE_CPU = CASES | {
    "ml-batches": (ML(), (30_000, 50_000, False), BATCHED),
    "lc-batches": (LC(rounds=1), (30_000, 50_000, False), BATCHED),
    "co-batches": (CO(), (30_000, 50_000, False), BATCHED),
    "hidden-edges": ("auto", (30_000, 100_000, False), {"dim": 128}),
}


def estimate_and_peak(rule, size, arguments, device=CPU, measure=peak_bytes):
    (nodes, edges, directed), rng = size, np.random.default_rng(0)
    ends, x = rng.integers(nodes, size=(2, edges)), rng.standard_normal((nodes, 16), np.float32)
    graph = Graph(ends, x, directed=directed)
    embedder = Embedder(rule, epochs=2, random_state=0, device=device, **arguments)
    with mock.patch.object(memory, "require_memory") as required:
        peak = measure(lambda: embedder.vectors(graph, fit=True), device)
    (estimate,) = (c.args[1] for c in required.call_args_list if "training" in c.args[0])
    return estimate, peak


def scaled(case, factor):
    rule, (nodes, edges, directed), arguments = CASES[case]
    return rule, (int(nodes * factor), int(edges * factor), directed), arguments


def warm_up():
    # Freed blocks then leave the process at once, as the large ones of a real graph do.
    ctypes.CDLL(None).mallopt(-3, 1 << 16)  # M_MMAP_THRESHOLD
    torch.set_num_threads(1)
    for rule, arguments in itertools.product(RULES.values(), ({"dim": 64}, BATCHED)):
        estimate_and_peak(rule, (600, 2000, False), arguments)


def resident(case):
    return estimate_and_peak(*ON_THE_CPU[case])


@pytest.fixture(scope="module")
def own_process():
    with ProcessPoolExecutor(1, _CONTEXT, warm_up) as process:
        yield process


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="sets glibc's allocator")
@pytest.mark.parametrize("case", ON_THE_CPU)
def test_the_estimate_fits_the_resident_peak(case, own_process):
    estimate, peak = own_process.submit(resident, case).result()
    assert LEAST < peak / estimate < MOST


@pytest.mark.parametrize("case", CASES)
def test_the_estimate_is_enough_on_a_card(case, gpu):
    estimate, peak = estimate_and_peak(*scaled(case, 10), gpu)
    assert peak / estimate < MOST


def matrix_of_copies(*parts, **options):
    return unchecked_matrix(*(part.clone() for part in parts[:3]), *parts[3:], **options)


def peak_of_tensors(run, device):
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events))


@pytest.mark.parametrize("case", ["ml-nodes", "lc-nodes", "co-edges", "co-negatives"])
def test_the_estimate_fits_the_cuda_kernels_tensors(case, emulator, monkeypatch):
    monkeypatch.setitem(footprint._BYTES_A_PRODUCT, "cpu", footprint._BYTES_A_PRODUCT["cuda"])
    monkeypatch.setattr(buffers, "_SMALLEST_POOLED_BYTES", 1 << 60)  # A GPU has no pool.
    # A GPU has copies of what NumPy makes, which torch does not count.
    monkeypatch.setattr(memory_topology, "edge_list", lambda a: torch.tensor(edge_list(a)).numpy())
    monkeypatch.setattr(csr, "unchecked_matrix", matrix_of_copies)
    estimate, peak = estimate_and_peak(*scaled(case, 0.1), measure=peak_of_tensors)
    assert 0.7 < peak / estimate < 1.1  # No allocator blurs this count.


@pytest.mark.parametrize(
    ("entries", "dim", "place", "advice"),
    [
        (10**5, 10**4, "cpu", "lower dim=... (batch_size=... alone would not be enough)"),
        (10**7, 16, "cpu", "train in mini-batches with batch_size=512"),
        (10**7, 10**4, "cpu", "lower dim=... and pass batch_size=16"),
        (
            10**8,
            16,
            "cpu",
            f"its 50,000,000 edges leave no room at any width or batch_size=...; {SEE_PREPARE}",
        ),
        (10**8, 16, "cuda", "pass device='cpu'"),
    ],
)
def test_the_advice_is_what_would_make_it_fit(entries, dim, place, advice, monkeypatch):
    monkeypatch.setattr(footprint, "free_bytes", lambda device: 2 * 10**8)
    work, recipe = Workload(10**4, entries, 8, None, torch.device(place)), Recipe(dim, 1, 0.1)
    in_batches = lambda size: (recipe, Plan(batch_size=size, fanouts=(10,)))  # noqa: E731
    with pytest.raises(MemoryError) as refusal:
        footprint.check_training_fits(work, recipe, Plan(), in_batches)
    assert str(refusal.value).endswith(f"is free: {advice}")
