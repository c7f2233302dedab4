import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from crgnn import ops
from crgnn.ops.samples import calls, kernel, results_and_gradients
from tests.ops.assertions import assert_same_bits


def test_memory_is_reused_only_after_its_last_view_is_gone():
    x = torch.randn(1000, 100)
    with ops.reuse_buffers():
        first = ops.shuffle_rows(x, 0)
        address, view = first.data_ptr(), first[5].numpy()
        del first
        second = ops.shuffle_rows(x, 1)
        assert second.data_ptr() != address
        assert (view == ops.reference.shuffle_rows(x, 0)[5].numpy()).all()
        del view
        assert ops.shuffle_rows(x, 2).data_ptr() == address
    assert_same_bits(second, ops.reference.shuffle_rows(x, 1))


def test_dirty_buffers_change_no_result():
    for call in calls(rows=300, cols=300, width=130, density=0.02).values():
        expected = results_and_gradients(call, kernel)
        with ops.reuse_buffers():
            dirty = [ops.shuffle_rows(torch.full((300, 260), torch.nan)) for _ in range(8)]
            del dirty
            assert_same_bits(results_and_gradients(call, kernel), expected)


def test_a_pooled_output_can_be_changed_in_place():
    x = torch.randn(1000, 100, requires_grad=True)
    with ops.reuse_buffers():
        ops.shuffle_rows(x).mul_(3).sum().backward()
    assert (x.grad == 3).all()


def test_outputs_of_many_sizes_do_not_pile_up():
    x = torch.randn(8000, 100)
    tracemalloc.start()
    try:
        with ops.reuse_buffers():
            for rows in range(1000, 8001, 250):
                ops.shuffle_rows(x[:rows])
            held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert x.nbytes <= held < 2.5 * x.nbytes


def test_large_outputs_come_from_the_given_allocator_in_inner_blocks_too():
    def allocate(size):
        given.append(np.empty(size, np.uint8))
        return given[-1]

    given, x = [], torch.ones(8192, 1024)
    with ops.reuse_buffers(allocate), ops.reuse_buffers():
        large, _ = ops.shuffle_rows(x), ops.shuffle_rows(x[:4096])
    ops.shuffle_rows(x)
    assert [block.ctypes.data for block in given] == [large.data_ptr()]


def test_a_block_leaves_other_threads_alone():
    def refuse(size):
        raise AssertionError("another thread's allocator was used")

    x = torch.ones(8192, 1024)
    with ops.reuse_buffers(refuse), ThreadPoolExecutor(1) as pool:
        assert pool.submit(ops.shuffle_rows, x).result().equal(x)


def test_a_large_output_outside_a_block_is_numpys_and_is_freed():
    """NumPy asks for huge pages, and tracemalloc sees its memory."""
    x = torch.ones(8192, 1024, requires_grad=True)
    tracemalloc.start()
    try:
        ops.shuffle_rows(x).mul_(3).sum().backward()
        assert (x.grad == 3).all()
        x.grad = None
        held, most = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < x.nbytes <= most
