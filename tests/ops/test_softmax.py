import math

import pytest
import torch

from crgnn import ops
from crgnn.ops.samples import Call, kernel, results_and_gradients
from tests.ops.assertions import assert_matches_reference, assert_same_bits

pytestmark = pytest.mark.usefixtures("backend")
ids = torch.tensor


def call(rows, width, pairs, negatives, temperature=0.5, dtype=torch.float64):
    z = torch.randn(rows, width, dtype=dtype).requires_grad_()
    lists = (*torch.randint(rows, (2, pairs)), torch.randint(rows, (negatives,)))
    return Call("softmax_loss", (z, *lists), {"temperature": temperature})


@pytest.mark.parametrize(
    "sizes",
    [(9, 5, 200, 1), (9, 5, 20, 0), (9, 5, 0, 4), (40, 6, 30, 512), (3000, 3, 900, 17)],
    ids=["one-negative", "no-negatives", "no-pairs", "repeated-negatives", "few-pairs"],
)
def test_against_the_reference(sizes):
    assert_matches_reference(call(*sizes))


def test_equal_logits_give_the_log_of_their_number():
    loss = ops.softmax_loss(torch.ones(3, 2), ids([0]), ids([1]), ids([2, 2, 1]), temperature=0.1)
    assert loss.item() == pytest.approx(math.log(4), rel=1e-5)


def test_huge_logits_give_a_finite_loss_and_gradient():
    sample = call(30, 8, 50, 20, temperature=1e-4)
    assert_matches_reference(sample)
    narrow = results_and_gradients(sample.map(torch.Tensor.float), kernel)
    assert all(result.isfinite().all() for result in narrow)


def test_a_row_that_is_not_a_number_shows_in_the_loss_only_if_it_is_used():
    z, pair = torch.ones(4, 2).index_fill(0, ids(0), math.nan), (ids([1]), ids([2]))
    assert ops.softmax_loss(z, *pair, ids([3, 0]), temperature=1).isnan()
    ops.softmax_loss(z.requires_grad_(), *pair, ids([3]), temperature=1).backward()
    assert z.grad.isfinite().all()


def test_many_chunks_give_the_same_bits_on_any_number_of_threads(backend):
    if backend in ("cuda", "emulated"):
        return
    sample, threads = call(3000, 20, 9000, 100, dtype=torch.float32), torch.get_num_threads()
    results = []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(results_and_gradients(sample, kernel))
    finally:
        torch.set_num_threads(threads)
    assert_same_bits(*results)
    assert_matches_reference(sample.map(torch.Tensor.double))


@pytest.mark.parametrize("bad", [-1, 5])
@pytest.mark.parametrize("name", ["anchors", "positives", "negatives"])
def test_an_index_outside_the_rows_is_an_error(name, bad):
    lists = dict.fromkeys(["anchors", "positives", "negatives"], ids([0, 1]))
    with pytest.raises(IndexError, match=rf"{name} holds the index {bad}, outside \[0, 5\)"):
        ops.softmax_loss(torch.ones(5, 4), **lists | {name: ids([0, bad])}, temperature=1)


def test_mistaken_arguments_are_named():
    good = dict.fromkeys(["anchors", "positives", "negatives"], ids([0]))
    good |= {"z": torch.ones(2, 2), "temperature": 1}
    mistakes = [
        ("z must have two dimensions", {"z": torch.ones(2)}),
        ("positives must have length 1", {"positives": ids([0, 1])}),
        ("negatives must have 1 dimension", {"negatives": ids([[0]])}),
        ("temperature must be a number", {"temperature": torch.ones(())}),
        *(("must be positive and finite", {"temperature": t}) for t in (0, -1, math.nan, math.inf)),
    ]
    for message, mistake in mistakes:
        with pytest.raises((ValueError, TypeError), match=message):
            ops.softmax_loss(**good | mistake)
