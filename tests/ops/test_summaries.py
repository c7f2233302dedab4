"""summarize_rows, on what the shared samples do not reach."""

import math

import pytest
import torch

from crgnn import ops

pytestmark = pytest.mark.usefixtures("backend")
NAN, HALF_LIVES = math.nan, (3.0, 400.0, math.inf)


def random_log(rows, nodes, span=1000):
    """Half of the rows are node 2's, and a third of the values are missing."""
    torch.manual_seed(0)
    owners = torch.randint(nodes, (rows,)).masked_fill(torch.rand(rows) < 0.5, 2)
    values = torch.randn(rows, 2, dtype=torch.float64).masked_fill(torch.rand(rows, 2) < 0.3, NAN)
    return owners, torch.randint(-span, span, (rows,)), values, torch.randint(-40, 40, (rows,))


def summarize(log, nodes, module=ops, **options):
    *columns, partners = log
    options = {"half_lives": HALF_LIVES} | options
    return module.summarize_rows(*columns, num_nodes=nodes, partners=partners, **options)


def assert_close(ours, expected, tolerance=0.0):
    torch.testing.assert_close(
        list(ours), list(expected), rtol=tolerance, atol=tolerance, equal_nan=True
    )


def test_a_small_log_by_hand():
    nodes, times = torch.tensor([0, 0, 2, 0, 0]), torch.tensor([20, 10, 10, 30, 20])
    values = torch.tensor([[4.0], [8], [NAN], [100], [math.inf]])
    log = nodes, times, values, torch.tensor([7, 7, 7, 9, 8])
    found = summarize(log, 3, cutoffs=20, half_lives=(10, math.inf))
    expected = {
        "count": [3, 0, 1],
        "distinct": [2, 0, 1],
        "since_first": [10, NAN, 10],
        "since_last": [0, NAN, 10],
        "time_std": [200**0.5 / 3, NAN, 0],
        "decayed_count": [2.5, 3, 0, 0, 0.5, 1],
        "min": [4, NAN, NAN],
        "max": [8, NAN, NAN],
        "last": [4, NAN, NAN],
        "sum": [8, 12, 0, 0, 0, 0],
        "mean": [16 / 3, 6, *[NAN] * 4],
        "std": [32**0.5 / 3, 2, *[NAN] * 4],
    }
    for name, result in found._asdict().items():
        assert result.flatten().tolist() == pytest.approx(expected[name], nan_ok=True), name


@pytest.mark.parametrize("as_times", [torch.Tensor.long, lambda times: times.double() / 7])
def test_dated_queries_at_a_hub_and_at_nodes_without_rows(as_times):
    nodes, times, *rest = random_log(9000, 5000)
    queries = torch.cat([torch.randint(5000, (25,)), torch.full((25,), 2)])
    options = {"queries": queries, "cutoffs": as_times(torch.randint(-1100, 1100, (50,)))}
    log = nodes, as_times(times), *rest
    assert_close(
        summarize(log, 5000, **options), summarize(log, 5000, ops.reference, **options), 1e-9
    )


def test_more_half_lives_than_a_vector_has_lanes():
    log, options = random_log(100, 4), {"half_lives": [1e-320, *range(50, 550, 50)]}
    assert_close(summarize(log, 4, **options), summarize(log, 4, ops.reference, **options), 1e-9)


def test_the_defaults_are_every_node_at_the_latest_time():
    log = random_log(200, 9)
    explicit = summarize(log, 9, queries=torch.arange(9), cutoffs=int(log[1].max()))
    assert_close(summarize(log, 9), explicit)
    bare = ops.summarize_rows(log[0], num_nodes=10)
    assert bare.count.equal(log[0].bincount(minlength=10))
    assert bare.mean.shape == (10, 1, 0)


def test_later_rows_never_change_a_querys_bits():
    log = random_log(3000, 30)
    options = {"queries": torch.arange(30).repeat(3), "cutoffs": torch.randint(-500, 0, (90,))}
    earlier = [column[log[1] < 0] for column in log]
    assert_close(summarize(earlier, 30, **options), summarize(log, 30, **options))


def test_blocks_of_nodes_and_threads_give_the_same_bits(backend):
    rows = 2000 if backend == "emulated" else 150_000  # Several chunks and buckets on a CPU.
    log = random_log(rows, 300)
    whole = summarize(log, 300, cutoffs=500)
    assert whole.count.equal(log[0][log[1] <= 500].bincount(minlength=300))
    torch.set_num_threads(1)
    for first in (0, 150):
        nodes, *rest = (column[log[0] // 150 == first // 150] for column in log)
        block = summarize((nodes - first, *rest), 150, cutoffs=500)
        assert_close(block, [result[first : first + 150] for result in whole])


def test_nanoseconds_and_large_amounts_keep_their_precision():
    nodes, times, values, partners = random_log(300, 5)
    near = summarize((nodes, times, values, partners), 5)
    far = summarize((nodes, times + 1_700_000_000 * 10**9, values + 1e9, partners), 5)
    assert_close(far[:6], near[:6])
    assert_close([far.std], [near.std], 1e-5)


def test_a_mean_outlives_weights_that_have_decayed_to_zero():
    values = torch.full((40, 1), NAN, dtype=torch.float64)
    values[15:17, 0] = torch.tensor([3.0, 6])
    times = torch.arange(40) + 10**6 * (torch.arange(40) > 16)
    found = ops.summarize_rows(times * 0, times, values, num_nodes=1, half_lives=[1])
    assert (found.sum.item(), found.mean.item()) == (0, pytest.approx(5))


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"nodes": torch.tensor([0, 2])}, IndexError, "nodes holds the index 2"),
        ({"queries": torch.tensor([-1])}, IndexError, "queries holds the index -1"),
        ({"times": torch.tensor([NAN, 1]), "cutoffs": 1}, ValueError, "finite"),
        ({"times": torch.tensor([0.0, 1]), "cutoffs": math.inf}, ValueError, "finite"),
        ({"times": torch.tensor([1])}, ValueError, "times must have shape"),
        ({"cutoffs": 0.5}, TypeError, "must be integers"),
        ({"half_lives": [0]}, ValueError, "must be positive"),
    ],
)
def test_bad_input_is_named(change, error, words):
    with pytest.raises(error, match=words):
        ops.summarize_rows(**{"nodes": torch.tensor([0, 1]), "num_nodes": 2} | change)
