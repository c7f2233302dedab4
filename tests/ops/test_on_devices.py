"""What depends on where the tensors are: alignment, streams, captures and several GPUs."""

import pytest
import torch

from crgnn import ops
from crgnn.ops.samples import Call, calls, kernel, reference, results_and_gradients
from tests.ops.assertions import all_calls, assert_same_bits

each_call = pytest.mark.parametrize("name", list(all_calls()))


def run(call):
    return [result.cpu() for result in results_and_gradients(call, kernel)]


def shifted(tensor):
    """A contiguous copy that starts one element past an aligned address."""
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)


def delayed(grad):
    """A copy that is all zeros until the current stream has idled."""
    late = torch.zeros_like(grad)
    torch.cuda._sleep(20_000_000)
    return late.copy_(grad)


@each_call
def test_results_are_on_the_inputs_device_and_equal_the_reference(device, name):
    call = all_calls()[name]
    results = results_and_gradients(call.to(device), kernel)
    assert {result.device for result in results} == {device}
    torch.testing.assert_close(results, results_and_gradients(call, reference), check_device=False)


@pytest.mark.parametrize("name", list(calls()))
def test_operands_need_no_alignment(device, name):
    call = calls(width=64)[name].to(device)
    unaligned = results_and_gradients(call.map(shifted), kernel, shifted)
    torch.testing.assert_close(unaligned, results_and_gradients(call, kernel))


def test_more_items_than_one_grid_has_groups(device):
    """At this width a warp takes an item, and a grid has 32,768 warps."""
    z, direction = torch.randn(33_000, 64).double() / 8, torch.randn(64).double()
    lists = torch.randint(50, (3, len(z)))
    for op, args in [
        ("contrast_reg_loss", (z.requires_grad_(), z[:5].detach(), direction)),
        ("nce_loss", (z[:50].detach().requires_grad_(), *lists)),
    ]:
        call = Call(op, args, {})
        torch.testing.assert_close(run(call.to(device)), results_and_gradients(call, reference))


def test_entropy_over_more_than_one_gpu_tile(gpu):
    z = torch.randn(4200, 5, dtype=torch.float64, device=gpu)
    torch.testing.assert_close(ops.similarity_entropy(z), ops.reference.similarity_entropy(z))


def test_a_deferred_error_is_raised_once(device):
    z, good, bad = (torch.tensor(v, device=device) for v in ([[1.0], [2]], [0, 1], [0, 2]))
    with pytest.raises(IndexError, match="negatives holds the index 2"), ops.defer_checks():
        ops.nce_loss(z.requires_grad_(), good, good, bad).backward()
    assert ops.nce_loss(z, good, good, good).isfinite()


@each_call
def test_work_goes_to_the_current_stream(gpu, name):
    call = all_calls()[name].to(gpu)
    expected = results_and_gradients(call, kernel)
    late = call.map(torch.zeros_like)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)  # A kernel on another stream would still see zeros.
        for target, source in zip(late.args, call.args, strict=True):
            if isinstance(target, torch.Tensor):
                target.data.copy_(source)
        for key, source in call.kwargs.items():
            if isinstance(source, torch.Tensor):
                late.kwargs[key].data.copy_(source)
        assert_same_bits(results_and_gradients(late, kernel, delayed), expected)


@each_call
def test_an_op_can_be_captured(gpu, name):
    call = all_calls()[name].to(gpu)
    with torch.no_grad():
        expected, graph = kernel(call), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = kernel(call)
        graph.replay()
    assert_same_bits(results, expected)


@each_call
def test_compiled_and_under_autocast(gpu, name):
    torch.compiler.reset()
    call = all_calls()[name].map(torch.Tensor.float).to(gpu)
    expected = results_and_gradients(call, kernel)
    compiled = torch.compile(kernel, fullgraph=True, backend="aot_eager")
    assert_same_bits(results_and_gradients(call, compiled), expected)
    with torch.autocast("cuda"):
        assert_same_bits(results_and_gradients(call, kernel), expected)


def test_a_second_gpu(gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    for call in all_calls().values():
        assert_same_bits(run(call.to("cuda:1")), run(call.to(gpu)))
        assert torch.cuda.current_device() == 0


def test_inputs_on_the_cpu_and_a_gpu_are_named(gpu):
    matrix, x = calls()["spmm"].args
    with pytest.raises(ValueError, match="different devices: cpu and cuda:0"):
        ops.spmm(matrix, x.to(gpu))
