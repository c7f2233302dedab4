import itertools
import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from crgnn import Graph, ops
from crgnn.ops import blocks, reference
from crgnn.presets import resolve
from crgnn.runtime.run import Run
from crgnn.runtime.workers import Workers
from crgnn.sampling.mini_batches import MiniBatches


def weighted_graph(nodes, edges, directed=False):
    rng = np.random.default_rng(0)
    ends = (rng.random((2, edges)) ** 3 * nodes).astype(int)
    x = rng.normal(size=(nodes, 5))
    return Graph(ends, x, weights=rng.random(edges) + 0.1, directed=directed)


def canonical(block):
    """The constructor checks the order and the range of the columns."""
    return ops.SparseMatrix(block.indptr, block.indices, block.values, block.shape).to_dense()


def new_sampler(graph, rank=0, count=1, **arguments):
    recipe, plan = resolve("paper", "ml", dim=4, **arguments)
    workers = Workers(torch.device("cpu"), rank, count)
    return MiniBatches(graph, recipe, plan, Run(workers.device, workers), partners=3, seed=5)


@given(
    st.sampled_from([(1, 0), (40, 300), (700, 900)]),
    st.integers(0, 30),
    st.sampled_from([0, 1, 3, blocks.ALL]),
    st.booleans(),
    st.booleans(),
)
def test_blocks_equal_the_reference(size, count, fanout, mean, directed):
    graph = weighted_graph(*size, directed)
    adjacency = graph.mean_adjacency if mean else graph.adjacency
    nodes = torch.randperm(graph.num_nodes)[:count]
    block, sources = blocks.sample_block(adjacency, nodes, fanout, 7, mean=mean)
    wanted, wanted_sources = reference.sample_block(adjacency, nodes, fanout, 7, mean=mean)
    assert sources.tolist() == wanted_sources.tolist()
    torch.testing.assert_close(canonical(block), wanted.float())
    induced = canonical(blocks.induced_block(adjacency, nodes))
    assert torch.equal(induced, adjacency.to_dense()[nodes][:, nodes])


def test_a_hubs_induced_row_is_searched_to_the_same_result():
    adjacency, nodes = Graph([[0] * 499, range(1, 500)]).adjacency, torch.tensor([9, 0, 4])
    induced = canonical(blocks.induced_block(adjacency, nodes))
    assert torch.equal(induced, adjacency.to_dense()[nodes][:, nodes])


def test_a_sampled_row_is_an_unbiased_estimate():
    adjacency, total = weighted_graph(12, 60).adjacency, torch.zeros(12, 12)
    for seed in range(2000):
        block, sources = blocks.sample_block(adjacency, torch.arange(12), 2, seed)
        total[:, sources] += block.to_dense() / 2000
    torch.testing.assert_close(total, adjacency.to_dense(), atol=0.03, rtol=0)


def test_the_threads_change_nothing():
    adjacency, before, results = weighted_graph(5000, 50000).adjacency, torch.get_num_threads(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        block, sources = blocks.sample_block(adjacency, torch.arange(0, 5000, 2), 5, 1)
        results.append((block.indices, block.values, sources))
    torch.set_num_threads(before)
    assert all(map(torch.equal, *results))


def test_bad_nodes_are_refused():
    adjacency = weighted_graph(10, 20).adjacency
    for nodes, error in (([1, 1], ValueError), ([10], IndexError), ([-2], IndexError)):
        with pytest.raises(error):
            blocks.sample_block(adjacency, torch.tensor(nodes), 2, 0)
        with pytest.raises(error):
            blocks.induced_block(adjacency, torch.tensor(nodes))


def test_a_slice_of_a_permutation():
    whole = ops.random_permutation(1000, 3)
    assert torch.equal(blocks.permutation_slice(1000, 3, 990, 10), whole[990:])
    with pytest.raises(IndexError):
        blocks.permutation_slice(1000, 3, 991, 10)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_workers_share_each_example_of_an_epoch_once(count):
    graph, examples = weighted_graph(61, 200), torch.arange(61)
    samplers = [new_sampler(graph, r, count, batch_size=10, epochs=1) for r in range(count)]
    orders = []
    for epoch in range(2):
        steps = list(
            zip(*(s.batches(examples, range(epoch, epoch + 1)) for s in samplers), strict=True)
        )
        assert all(sum(batch.share for batch in step) == pytest.approx(1) for step in steps)
        counted = [batch for batch in itertools.chain(*steps) if batch.share]
        orders.append(np.concatenate([b.graph.ids[b.examples.numpy()] for b in counted]).tolist())
        assert sorted(orders[-1]) == list(range(61))
    assert orders[0] != orders[1]


@pytest.mark.parametrize("directed", [False, True])
def test_a_batch_of_edges_knows_which_of_its_nodes_are_adjacent(directed):
    graph = weighted_graph(60, 900, directed)
    batch = new_sampler(graph, batch_size=8).batch(graph.edge_index, 0, 0)
    nodes = torch.from_numpy(batch.graph.ids)
    sources, targets = nodes[batch.examples]
    assert (graph.adjacency.to_dense()[targets, sources] > 0).all()
    adjacent = graph.undirected_adjacency.to_dense()[nodes][:, nodes] > 0
    assert torch.equal(batch.graph.undirected_adjacency.to_dense() > 0, adjacent)
    assert not adjacent.all()


def test_sampling_ahead_makes_the_next_batch_while_this_one_is_in_use(monkeypatch):
    sampler, second = new_sampler(weighted_graph(61, 200), batch_size=10), threading.Event()
    make = sampler.batch
    monkeypatch.setattr(sampler, "batch", lambda *at: (at[2] and second.set(), make(*at))[1])
    batches = sampler.ahead(sampler.batches(torch.arange(61), range(1)))
    next(batches)
    assert second.wait(timeout=30)
    batches.close()
    assert not any(thread.name.startswith("crgnn-sampler") for thread in threading.enumerate())
