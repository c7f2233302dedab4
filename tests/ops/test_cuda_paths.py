"""The paths of the CUDA kernels that only large operands take, reached with smaller sizes."""

import gc
import weakref

import pytest
import torch
from torch._subclasses import FakeTensorMode

from benchmarks.tuning import adjusted
from crgnn import ops
from crgnn.ops import SparseMatrix, _workspace, cuda
from crgnn.ops.samples import Call, kernel, random_matrix, reference
from tests.ops.assertions import assert_matches_reference, assert_same_bits
from tests.ops.test_links import assert_equals_reference, whole_numbers
from tests.ops.test_softmax import call as softmax_call


@pytest.fixture
def on_cuda(backend):
    if backend not in ("cuda", "emulated"):
        pytest.skip("needs a GPU or the emulator")


@pytest.fixture
def small_tables(on_cuda):
    with adjusted("most_table_slots", 128):
        yield


@pytest.fixture
def small_tiles(on_cuda):
    with adjusted("tile_side", 9):
        yield


def crowded(rows, cols):
    """Most entries lie in a few columns, so the first guess at a range's width is too wide."""
    density = torch.where((torch.arange(cols) // 300) % 5 == 1, 0.3, 0.004)
    return SparseMatrix.from_torch(
        torch.randn(rows, cols).double() * (torch.rand(rows, cols) < density)
    )


def rising(rows, cols):
    """The rows have from no entries to all."""
    lengths = (torch.linspace(0, 1, rows) ** 3 * cols).ceil()[:, None]
    return SparseMatrix.from_torch(
        torch.randn(rows, cols).double() * (torch.arange(cols) < lengths)
    )


@pytest.mark.parametrize("k", [5, 300])
def test_a_row_that_overflows_its_table_goes_by_ranges(small_tables, k):
    left, right = whole_numbers(rising(6, 40), -2, 2), whole_numbers(crowded(40, 2500), -2, 2)
    assert_equals_reference("sparse_product_topk", left, right, k, exclude=random_matrix(6, 2500))


def test_both_products_of_three_factors_go_by_ranges(small_tables):
    left, middle, right = rising(4, 12), crowded(12, 900), random_matrix(900, 700, 0.004)
    assert_matches_reference(Call("sparse_product_topk", (left, right, 9), {"middle": middle}))
    pairs = torch.cartesian_prod(torch.arange(4), torch.arange(20)).T
    operands = left, crowded(20, 900), pairs, torch.randn(900, 35).double()
    assert_matches_reference(Call("pair_overlaps", operands, {"middle": middle}))


def test_the_size_of_a_table_changes_no_bit(on_cuda):
    call = Call("sparse_product_topk", (rising(6, 40), crowded(40, 2500), 20), {})
    with adjusted("most_table_slots", 128):
        by_ranges = kernel(call)
    assert_same_bits(by_ranges, kernel(call))


def test_a_million_columns_leave_a_table_for_every_warp_of_a_large_card(emulator):
    """A 2080 Ti holds 68 × 32 warps."""
    rows, cols = 68 * 32, 10**6
    ends = torch.arange(rows + 1)
    left = SparseMatrix(ends, ends[:-1], torch.ones(rows), (rows, rows))
    right = SparseMatrix(ends, 400 * ends[:-1], torch.ones(rows), (rows, cols))
    before = emulator.blocks_run()
    assert_same_bits(ops.sparse_product_topk(left, right, 1)[0][:, 0], 400 * ends[:-1])
    assert (emulator.blocks_run() - before) * emulator.tuning()["CRGNN_BLOCK"] == 32 * rows


@pytest.mark.parametrize("k", [3, 260])
def test_dense_topk_over_several_tiles(small_tiles, k):
    queries, items = (torch.randint(-3, 4, (rows, 4)).float() for rows in (11, 290))
    call = Call("dense_product_topk", (queries, items, k), {"exclude": random_matrix(11, 290, 0.1)})
    assert_same_bits(kernel(call), reference(call))


def test_softmax_over_several_tiles(small_tiles):
    assert_matches_reference(softmax_call(rows=30, width=5, pairs=40, negatives=12))


@pytest.fixture
def blocks_of_product(emulator, monkeypatch):
    monkeypatch.setattr(_workspace.Workspace, "keeps", True)  # An earlier test may have compiled.

    def count(matrix):
        x, before = torch.randn(matrix.shape[1], 3).double(), emulator.blocks_run()
        torch.testing.assert_close(ops.spmm(matrix, x), matrix.to_dense() @ x)
        return emulator.blocks_run() - before

    return count


def test_segments_are_cut_once_and_freed_with_their_matrix(blocks_of_product):
    matrix = random_matrix(30, 30)
    first = blocks_of_product(matrix)
    assert blocks_of_product(matrix.with_values(2 * matrix.values)) == first - 1
    (segments,) = map(weakref.ref, _workspace._KEPT[matrix.indptr][1].values())
    del matrix
    gc.collect()
    assert segments() is None


def test_no_segments_are_kept_once_an_op_has_been_traced(blocks_of_product):
    matrix, earlier = random_matrix(30, 30), random_matrix(30, 30)
    cutting = blocks_of_product(earlier)
    with FakeTensorMode(allow_non_fake_inputs=True):
        ops.spmm(matrix, torch.empty(30, 3, dtype=torch.float64))
    assert blocks_of_product(matrix) == blocks_of_product(matrix)
    assert blocks_of_product(earlier) == cutting - 1  # A CUDA graph may have their address.


def test_segments_are_cut_again_where_the_kept_ones_may_be_wrong(blocks_of_product, monkeypatch):
    matrix, stand_in = random_matrix(30, 30), cuda.torch.cuda
    with monkeypatch.context() as patch:
        patch.setattr(stand_in, "is_current_stream_capturing", lambda: True)
        cutting = blocks_of_product(matrix)
    assert blocks_of_product(matrix) == cutting
    matrix.indptr.add_(0)
    assert blocks_of_product(matrix) == cutting
    other = stand_in.current_stream()
    other.cuda_stream += 1
    monkeypatch.setattr(stand_in, "current_stream", lambda: other)
    assert blocks_of_product(matrix) == cutting
    with torch.inference_mode():
        assert blocks_of_product(random_matrix(30, 30)) == cutting
