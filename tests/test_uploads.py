"""How a graph's edges reach a card."""

import numpy as np
import pytest
import torch

from crgnn import Graph
from crgnn.graph import changed, stored_edges
from crgnn.graph.disk_topology import DiskTopology
from crgnn.graph.stored_edges import Rows, StoredEdges
from crgnn.ops.series import product
from crgnn.runtime.row_partition import RowPartition
from crgnn.runtime.run import Run

NODES, EDGES = 600, 20_000


def random_graph(weighted=True, directed=False):
    rng = np.random.default_rng(0)
    weights = rng.random(EDGES) if weighted else None
    ends = rng.integers(NODES, size=(2, EDGES))
    return Graph(ends, weights=weights, directed=directed, repeated="max")


@pytest.fixture
def stored(monkeypatch):
    """Makes a topology of several blocks and strips, with so many bytes of room on the card."""
    monkeypatch.setattr(stored_edges, "_ENTRIES_A_BLOCK", 8000)
    monkeypatch.setattr(stored_edges, "_BYTES_A_STRIP", 60_000)
    a = random_graph().topology.incoming

    def with_room(device, room):
        spare = stored_edges._SPARE + stored_edges._SPARE_A_NODE * NODES
        run = Run(torch.empty(0, device=device).device, budget=spare + room)
        rows = Rows(0, a.indptr.astype(np.int64), a.indices, a.data)
        return DiskTopology(StoredEdges([rows], RowPartition((0, NODES), run)), False, run)

    return with_room


def test_stored_edges_stay_where_they_fit_and_give_the_same_bits(stored, card):
    operands = [torch.randn(NODES, 64).to("cuda"), torch.randn(NODES, 8).half().to("cuda")]
    results, again = [], []
    for room in (10**7, 200_000, 0):
        before, topology = card.allocated, stored("cuda", room)
        matrix = topology.layer_matrix()
        product(matrix, operands[0])
        assert card.allocated - before <= room + 8 * NODES  # With the scales.
        card.uploaded.clear()
        results.append([product(matrix, x).cpu() for x in operands])
        again.append(card.uploaded.total() / len(operands))
        del matrix
        assert card.allocated == before  # Although the topology lives.
    assert again[0] == 0 < again[1] < again[2] < 10 * (topology.entries + NODES)
    for others in results[1:]:
        assert all(map(torch.equal, others, results[0]))
    torch.testing.assert_close(
        results[0][0], random_graph().adjacency.to_dense() @ operands[0].cpu()
    )


def test_a_full_card_keeps_no_stored_edges(stored, card):
    card.capacity, x = stored_edges._SPARE, torch.ones(NODES, 4, device="cuda")
    before, matrix = card.allocated, stored("cuda", 10**7).operator()
    product(matrix, x)
    assert card.allocated == before


def test_no_copy_overtakes_a_slow_product(stored, gpu, monkeypatch):
    def late(*arguments):
        torch.cuda._sleep(5_000_000)  # Cycles.
        return product(*arguments)

    x = torch.randn(NODES, 64, device=gpu)
    wanted = product(stored(gpu, 10**7).layer_matrix(), x)
    monkeypatch.setattr(stored_edges, "product", late)
    assert torch.equal(product(stored(gpu, 0).layer_matrix(), x), wanted)


@pytest.mark.parametrize(("weighted", "directed"), [(False, False), (True, True)])
def test_a_graph_in_memory_uploads_its_edges_once(weighted, directed, card):
    def matrices(graph):
        for topology in (changed(graph).topology, changed(graph).topology.without_directions()):
            yield from (topology.operator(), topology.scaled(np.linspace(1, 2, NODES)))
            yield from (topology.layer_matrix(), topology.layer_matrix(mean=True))

    graph = random_graph(weighted, directed)
    for ours, wanted in zip(matrices(graph.to("cuda")), matrices(graph), strict=True):
        assert ours.device.type == "cuda"
        assert torch.equal(ours.to("cpu").to_dense(), wanted.to_dense())
    entries = graph.topology.entries + directed * graph.topology.undirected.nnz
    assert card.uploaded.total() <= (4 + 4 * weighted) * entries + 64 * NODES
    del ours
    assert card.allocated == 0  # The caller's graph holds nothing there.
