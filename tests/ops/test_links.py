"""The ops that find and score links, on what the shared samples do not reach."""

import math

import pytest
import torch

from crgnn import ops
from crgnn.ops import SparseMatrix
from crgnn.ops.samples import Call, kernel, random_matrix, reference
from tests.ops.assertions import assert_matches_reference, assert_same_bits

pytestmark = pytest.mark.usefixtures("backend")
each_type = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
ids = torch.tensor


def sparse(rows):
    return SparseMatrix.from_torch(torch.tensor(rows, dtype=torch.float32))


def whole_numbers(matrix, low, high, dtype=torch.float64):
    return matrix.with_values(torch.randint(low, high + 1, (matrix.nnz,)).to(dtype))


def assert_equals_reference(op, *args, **kwargs):
    call = Call(op, args, kwargs)
    assert_same_bits(kernel(call), reference(call))


@each_type
@pytest.mark.parametrize("values", [(1, 1), (1, 9), (-2, 2), (-3, 0)], ids=str)
def test_sparse_topk_with_ties_zeros_and_negative_sums(dtype, values):
    """The rows have from no terms to more than there are columns: a CPU has three ways."""
    present = torch.arange(40) < ids([40, 0, 1, 3, 8, 40, 1, 8])[:, None]
    left = whole_numbers(SparseMatrix.from_torch(present.float()), *values, dtype)
    right = whole_numbers(random_matrix(40, 1100, 0.04), *values, dtype)
    exclude = random_matrix(8, 1100, 0.3)
    for k in (1, 20, 70):
        assert_equals_reference("sparse_product_topk", left, right, k, exclude=exclude)


@pytest.mark.parametrize("k", [400, 900])
def test_more_places_than_are_ranked_by_counting(k):
    scores = torch.randint(1, 50, (1, 880)).double()
    one = torch.ones(1, 1, dtype=torch.float64)
    assert_equals_reference("sparse_product_topk", *map(SparseMatrix.from_torch, (one, scores)), k)
    assert_equals_reference("dense_product_topk", one, scores.T, k)


def test_a_few_terms_among_many_columns():
    left, middle, right = (
        random_matrix(20, 9),
        random_matrix(9, 900, 0.005),
        random_matrix(900, 700, 0.002),
    )
    exclude = random_matrix(20, 700)
    options = {"middle": middle, "exclude": exclude}
    assert_matches_reference(Call("sparse_product_topk", (left, right, 12), options))


@pytest.mark.parametrize("hubs", [0, 2])
def test_sparse_topk_of_real_values(hubs):
    shapes = (30, 50), (50, 70), (70, 300)
    left, middle, right = (random_matrix(*shape, 0.04, hubs) for shape in shapes)
    assert_matches_reference(Call("sparse_product_topk", (middle, right, 7), {}))
    assert_matches_reference(Call("sparse_product_topk", (left, right, 7), {"middle": middle}))


def test_a_sum_of_zero_is_reached_and_the_other_places_are_unfilled():
    left, right = sparse([[1, 1], [0, 0]]), sparse([[0, 2, 0, -1, 5], [0, -2, 0, 0, 0]])
    exclude = sparse([[0, 0, 1, 0, 1], [0, 0, 0, 0, 0]])
    columns, values = ops.sparse_product_topk(left, right, 3, exclude=exclude)
    assert columns.tolist() == [[1, 3, -1], [-1, -1, -1]]
    assert values.tolist() == [[0, -1, -math.inf], [-math.inf] * 3]


def test_scores_that_are_not_finite():
    scores = [1, math.nan, -math.inf, math.inf, -2] * 30
    ours = ops.sparse_product_topk(sparse([[1]]), sparse([scores]), 32)
    assert ours[0].tolist() == [[*range(3, 150, 5), 0, 5]]
    assert_same_bits(ops.dense_product_topk(torch.ones(1, 1), ids(scores)[:, None], 32), ours)
    assert_equals_reference("dense_product_topk", torch.ones(1, 1), ids(scores)[:, None], 100)


@each_type
@pytest.mark.parametrize("order", ["random", "rising", "equal"])
def test_dense_topk_with_ties(dtype, order):
    queries, items = (torch.randint(-3, 4, (rows, 5)).to(dtype) for rows in (4, 500))
    if order != "random":  # Every item then displaces an earlier one, or none does.
        items = items[:1] * (torch.arange(500)[:, None] if order == "rising" else items[:, :1] ** 0)
    for k in (1, 40):
        assert_equals_reference("dense_product_topk", queries, items, k)
    exclude = random_matrix(4, 500, 0.3, hubs=1)
    assert_equals_reference("dense_product_topk", queries, items, 20, exclude=exclude)


def test_equal_items_tie_wherever_they_lie():
    queries, items = torch.randn(70, 37), torch.randn(7, 37).repeat(29, 1)
    columns, values = ops.dense_product_topk(queries, items, 29)
    assert (columns == (queries @ items[:7].T).argmax(1, keepdim=True) + 7 * torch.arange(29)).all()
    assert (values == values[:, :1]).all()


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("through", [False, True])
def test_overlaps_of_hubs_and_short_rows(grouped, through):
    left, right = random_matrix(9, 600, 0.005, hubs=2), random_matrix(11, 600, 0.005, hubs=2)
    middle = random_matrix(600, 600, 0.002) if through else None
    pairs = torch.cartesian_prod(torch.arange(9), torch.arange(11)).T
    pairs = pairs if grouped else pairs[:, torch.randperm(99)]
    weights = torch.randn(600, 3, dtype=torch.float64)
    assert_matches_reference(
        Call("pair_overlaps", (left, right, pairs, weights), {"middle": middle})
    )


def test_overlaps_give_the_usual_heuristics():
    """Nodes 0 and 1 share 2 and 3. Node 4 has one neighbour, so its 1 / log degree is infinite."""
    edges = ids([[0, 0, 1, 1, 3, 0], [2, 3, 2, 3, 5, 4]])
    dense = torch.zeros(6, 6).index_put(tuple(torch.cat([edges, edges.flip(0)], 1)), ids(1.0))
    adjacency, degrees = SparseMatrix.from_torch(dense), dense.sum(1)
    weights = torch.stack([degrees**0, 1 / degrees.log(), 1 / degrees], 1)
    found = ops.pair_overlaps(adjacency, adjacency, ids([[0, 4], [1, 5]]), weights)
    expected = [[2, 1 / math.log(2) + 1 / math.log(3), 1 / 2 + 1 / 3], [0, 0, 0]]
    torch.testing.assert_close(found, ids(expected))


def test_rounding_does_not_depend_on_the_threads(backend):
    """The shared samples of these ops have sums that need no rounding."""
    if backend in ("cuda", "emulated"):
        return
    a, z = random_matrix(300, 300, 0.03, hubs=1), torch.randn(300, 20)
    a, pairs = a.with_values(a.values.float()), torch.randint(300, (2, 3000))
    samples = [
        Call("sparse_product_topk", (a, a, 9), {"middle": a, "exclude": a}),
        Call("dense_product_topk", (z, z, 9), {"exclude": a}),
        Call("pair_overlaps", (a, a, pairs, z), {}),
        Call("pair_overlaps", (a, a, pairs, z), {"middle": a}),
    ]
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append([kernel(call) for call in samples])
    finally:
        torch.set_num_threads(threads)
    assert_same_bits(*results)


def test_mistaken_arguments_are_named():
    a, b, x = random_matrix(4, 5), random_matrix(5, 6), torch.ones(5, 3)
    topk, dense, overlaps = ops.sparse_product_topk, ops.dense_product_topk, ops.pair_overlaps
    pairs = ids([[0], [1]])
    attempts = {
        "left must be a SparseMatrix": lambda: topk(x, b, 1),
        "right must have 5 rows, not 4": lambda: topk(a, a, 1),
        "middle must have 5 rows, not 4": lambda: topk(a, b, 1, middle=a),
        "right must have 6 rows, not 5": lambda: topk(a, b, 1, middle=b),
        "exclude must have 6 columns, not 5": lambda: topk(a, b, 1, exclude=a),
        "k must be at least 1": lambda: topk(a, b, 0),
        "k must be an integer": lambda: dense(x, x, 1.5),
        "items must have 3 columns": lambda: dense(x, x[:, :2], 1),
        "items must have at most": lambda: dense(x, x[:1].expand(2**31, 3), 1),
        "queries must be a dense floating-point": lambda: dense(x.long(), x, 1),
        "exclude must have 5 rows, not 4": lambda: dense(x, x, 1, exclude=a),
        "exclude must be a SparseMatrix": lambda: dense(x, x, 1, exclude=x),
        "right must have 5 columns, not 6": lambda: overlaps(a, b, pairs, x),
        "pairs must have 2 rows, not 1": lambda: overlaps(a, a, pairs.T, x),
        "pairs must be an int32": lambda: overlaps(a, a, pairs.float(), x),
        "weights must have 5 rows": lambda: overlaps(a, a, pairs, x[:4]),
        "weights must have two dimensions": lambda: overlaps(a, a, pairs, x[:, 0]),
    }
    for message, attempt in attempts.items():
        with pytest.raises((ValueError, TypeError), match=message):
            attempt()


@pytest.mark.parametrize(("u", "v", "bad"), [(-1, 0, -1), (4, 0, 4), (0, -1, -1), (0, 7, 7)])
def test_a_pair_outside_the_rows_is_an_error(u, v, bad):
    left, right = random_matrix(4, 5), random_matrix(7, 5)
    with pytest.raises(IndexError, match=f"pairs holds the index {bad}, outside"):
        ops.pair_overlaps(left, right, ids([[0, u], [6, v]]), torch.ones(5, 1))


@pytest.mark.parametrize("array", ["indices", "indptr"])
@pytest.mark.parametrize("which", range(4))
def test_a_matrix_damaged_after_it_was_checked_is_refused(array, which):
    left, middle, right, exclude = matrices = [sparse([[1.0] * 3] * 3) for _ in range(4)]
    getattr(matrices[which], array)[1] = 10**6
    x, pairs = torch.ones(3, 2), ids([[0], [0]])
    attempts = [
        lambda: ops.sparse_product_topk(left, right, 2, middle=middle, exclude=exclude),
        (lambda: ops.dense_product_topk(x, x, 2, exclude=exclude))
        if matrices[which] is exclude
        else lambda: ops.pair_overlaps(left, right, pairs, x, middle=middle),
    ]
    for attempt in attempts:
        with pytest.raises((IndexError, ValueError), match=r"1000000|indptr"), ops.defer_checks():
            attempt()
