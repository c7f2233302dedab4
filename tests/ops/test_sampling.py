from collections import Counter

import pytest
import torch
from scipy.stats import chisquare

from crgnn import ops
from crgnn.ops.samples import random_matrix
from tests.ops.assertions import assert_same_bits


def assert_uniform(outcomes, kinds):
    counts = Counter(outcomes)
    assert len(counts) == kinds
    assert chisquare(list(counts.values())).pvalue > 1e-3


def adjacency(rows):
    return ops.SparseMatrix.from_torch(torch.tensor(rows, dtype=torch.float32))


@pytest.mark.parametrize("size", [0, 1, 2, 255, 256, 257, 100_003])
def test_a_permutation_holds_each_index_once(backend, size):
    permutation = ops.random_permutation(size, seed=3)
    assert_same_bits(permutation.sort().values, torch.arange(size))
    assert_same_bits(permutation, ops.reference.random_permutation(size, seed=3))


def test_permutations_from_consecutive_seeds_are_uniform():
    assert_uniform((tuple(ops.random_permutation(4, s).tolist()) for s in range(4800)), 24)
    large = torch.stack([ops.random_permutation(1000, seed)[:2] for seed in range(4000)])
    assert_uniform(map(tuple, (large // 125).tolist()), 64)


def test_integers_and_floats_are_uniform():
    assert_uniform(map(tuple, ops.random_integers(7, (20_000, 2), seed=0).tolist()), 49)
    assert_uniform((ops.random_uniform(20_000, seed=0) * 10).ceil().tolist(), 10)


def test_choosing_2_of_3_neighbours_gives_each_pair_equally_often(backend):
    nodes = torch.ones(6000, dtype=torch.int64)
    chosen, counts = ops.sample_neighbours(adjacency([[0] * 4, [1] * 4]), 2, nodes, seed=0)
    assert (counts == 2).all()
    assert set(chosen.flatten().tolist()) == {0, 2, 3}
    assert_uniform(map(frozenset, chosen.tolist()), 3)


@pytest.mark.parametrize("self_loop", [0, 1])
def test_negatives_are_uniform_over_the_non_adjacent_nodes(backend, self_loop):
    matrix = adjacency([[0] * 8] * 3 + [[0, 1, 0, self_loop, 1, 0, 1, 0]])
    drawn = ops.sample_non_neighbours(matrix, 4000, torch.tensor([3]), seed=0)[0].tolist()
    assert set(drawn) == {0, 2, 5, 7}
    assert_uniform(drawn, 4)


def test_on_a_complete_graph_negative_sampling_ends_and_says_why(backend):
    complete = ops.SparseMatrix.from_torch(torch.ones(50, 50))
    with pytest.raises(ValueError, match="adjacent to every other node"):
        ops.sample_non_neighbours(complete, 1000)


def test_topk_orders_by_product_breaks_ties_by_id_and_pads_with_the_node(backend):
    matrix = adjacency([[1, 1, 1, 1, 1], [0, 0, 1, 0, 0], [0, 0, 1, 0, 0]])
    z = torch.tensor([[9.0], [1], [3], [-5], [1]])
    chosen, counts = ops.topk_neighbours(matrix, z, 3)
    assert chosen.tolist() == [[2, 1, 4], [2, 1, 1], [2, 2, 2]]
    assert counts.tolist() == [3, 1, 0]


@pytest.mark.parametrize(
    "sample",
    [
        lambda matrix, seed: ops.random_permutation(50, seed),
        lambda matrix, seed: ops.random_integers(50, 50, seed),
        lambda matrix, seed: ops.shuffle_rows(torch.eye(50), seed),
        lambda matrix, seed: ops.sample_neighbours(matrix, 2, seed=seed)[0],
        lambda matrix, seed: ops.sample_non_neighbours(matrix, 2, seed=seed),
    ],
)
def test_the_seed_decides_the_sample(sample):
    matrix = random_matrix(50, 50)
    assert_same_bits(sample(matrix, 5), sample(matrix, torch.tensor(5)))
    assert not sample(matrix, 5).equal(sample(matrix, 6))
    torch.manual_seed(1)
    first, second = sample(matrix, None), sample(matrix, None)
    torch.manual_seed(1)
    assert_same_bits(sample(matrix, None), first)
    assert not first.equal(second)


def test_seed_sequences_repeat_and_do_not_overlap():
    def first_seeds(seed):
        sequence = ops.SeedSequence(seed)
        return torch.stack([next(sequence) for _ in range(100)]).tolist()

    assert first_seeds(0) == first_seeds(0)
    assert len({*first_seeds(0), *first_seeds(1)}) == 200
