"""Dense products, and the layer that is built on them."""

import importlib

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from crgnn import ops
from crgnn.ops import _cpu
from crgnn.ops.product import float32_product, times
from crgnn.ops.samples import Call, calls, kernel, reference, results_and_gradients
from tests.ops.assertions import assert_matches_reference, assert_same_bits

linear = importlib.import_module("crgnn.ops.linear_contrast_reg")
sides = st.integers(0, 20) | st.integers(60, 300)


def own_product(a, transposed, b, accumulate, out):
    _cpu.launch(a.device, "dense_product", (a, transposed, b, accumulate, out), check=False)


@given(rows=sides, depth=sides, width=sides, transposed=st.booleans(), accumulate=st.booleans())
def test_the_product_kernel_at_any_shape(rows, depth, width, transposed, accumulate):
    a, b = torch.randn(rows, depth), torch.randn(depth, width)
    guarded = torch.randn(rows + 2, width)
    expected = guarded.double()
    expected[1:-1] = a.double() @ b.double() + accumulate * expected[1:-1]
    own_product(a.T if transposed else a, transposed, b, accumulate, guarded[1:-1])
    torch.testing.assert_close(guarded.double(), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize(("rows", "width"), [(9000, 70), (300, 531), (1, 1), (0, 3)])
def test_a_float32_product_reads_some_columns_of_any_type(dtype, rows, width):
    wide, turn = torch.randn(rows, width + 5).to(dtype), torch.randn(width, 21)
    x, shifted = wide[:, 2:-3], wide[:, 3:-2]
    for a, b in ((x, turn), (x.T, x), (x.T, shifted), (x.T[: width // 2], x), (turn.T, x.T)):
        expected = (a.double() @ b.double()).float()
        torch.testing.assert_close(float32_product(a, b), expected, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("accumulate", [False, True])
def test_long_sums_have_the_same_bits_on_any_number_of_threads(accumulate):
    x, start, threads = torch.randn(13_000, 130), torch.randn(130, 130), torch.get_num_threads()
    results = [start.clone(), start.clone()]
    for count, out in zip((5, 1), results, strict=True):
        torch.set_num_threads(count)
        own_product(x, True, x, accumulate, out)
    torch.set_num_threads(threads)
    assert_same_bits(*results)
    expected = x.double().T @ x.double() + accumulate * start
    torch.testing.assert_close(results[0].double(), expected, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("layout", [torch.clone, lambda t: t.T.contiguous().T])
def test_times_has_the_values_and_gradients_of_torchs_product(layout):
    x, weight = (layout(torch.randn(shape)).requires_grad_() for shape in ((500, 131), (131, 70)))
    grad = layout(torch.randn(500, 70))
    ours, expected = (
        (product, *torch.autograd.grad(product, (x, weight), grad))
        for product in (times(x, weight), (x.double() @ weight.double()).float())
    )
    torch.testing.assert_close(ours, expected, rtol=0, atol=2e-4)
    torch.library.opcheck(torch.ops.crgnn.product.default, (x.detach(), weight.detach()))


@pytest.mark.parametrize("name", ["linear", "linear-rising"])
def test_several_blocks_of_rows(backend, monkeypatch, name):
    monkeypatch.setattr(linear, "_CPU_BLOCK", 5 * 19)
    call = calls(rows=13, width=19)[name].map(lambda t: t + 0.01 * torch.rand_like(t))
    assert_matches_reference(call)
    single = results_and_gradients(call.map(torch.Tensor.float), kernel)
    expected = results_and_gradients(call, reference)
    torch.testing.assert_close(single, expected, rtol=1e-4, atol=1e-5, check_dtype=False)


@pytest.mark.parametrize("frozen", [(0, 1), (2,), (0, 1, 2), (3, 4, 5)])
def test_some_inputs_need_no_gradient(frozen):
    args = calls()["linear-rising"].args
    args = tuple(a.detach() if at in frozen else a for at, a in enumerate(args))
    assert_matches_reference(Call("linear_contrast_reg", args, {}))


@pytest.mark.parametrize("used", [0, 1], ids=["embeddings", "loss"])
def test_one_result_can_be_left_unused(used):
    call = calls()["linear"]
    ours, expected = (
        torch.autograd.grad(call.on(module)[used].sum(), call.leaves(), materialize_grads=True)
        for module in (ops, ops.reference)
    )
    torch.testing.assert_close(ours, expected)


@pytest.mark.parametrize("name", ["linear", "nce-anchor-matrix"])
def test_backward_can_run_twice(name):
    call = calls()[name]
    total = sum(result.sum() for result in kernel(call))
    first = torch.autograd.grad(total, call.leaves(), retain_graph=True)
    kept = [grad.clone() for grad in first]
    assert_same_bits(torch.autograd.grad(total, call.leaves()), kept)
    assert_same_bits(first, kept)


def test_a_scaled_loss_saves_float16_gradients_from_underflow():
    x, corrupted = (torch.randint(-4, 5, (50_000, 4)) / 2 for _ in range(2))
    weight, bias, slope = torch.randint(-4, 5, (4, 8)) / 8, torch.randn(8), torch.full((8,), 0.25)
    direction = torch.randn(8) / 500

    def gradients(module, dtype):
        leaves = [t.to(dtype).requires_grad_() for t in (x, corrupted, weight)]
        vectors = (t.to(torch.promote_types(dtype, t.dtype)) for t in (bias, slope, direction))
        return torch.autograd.grad(2**16 * module.linear_contrast_reg(*leaves, *vectors)[1], leaves)

    expected = gradients(ops.reference, torch.float64)
    for ours, wanted in zip(gradients(ops, torch.float16), expected, strict=True):
        assert (ours - wanted).norm() < 0.01 * wanted.norm()


def test_autocast_around_the_backward_pass_alone_costs_no_precision():
    x, weight = torch.randn(50, 30), torch.randn(30, 20, requires_grad=True)
    total = times(x, weight).sum()
    with torch.autocast("cpu", torch.bfloat16):
        total.backward()
    torch.testing.assert_close(weight.grad, x.sum(0)[:, None].expand(30, 20))
