import functools
import inspect

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from crgnn import ops
from crgnn.ops.samples import calls, kernel, reference, results_and_gradients, sampler_calls
from tests.ops.assertions import all_calls, assert_matches_reference, assert_same_bits

pytestmark = pytest.mark.usefixtures("backend")
each_call = pytest.mark.parametrize("name", list(calls()))


@functools.cache
def shared_calls(**sizes):
    """Making all the calls takes longer than checking one, and no test changes them."""
    torch.manual_seed(0)
    return calls(**sizes)


def test_every_public_op_has_a_sample_and_a_reference():
    functions = {name for name in ops.__all__ if inspect.isfunction(getattr(ops, name))}
    assert functions - {"reuse_buffers", "defer_checks"} == {
        call.op for call in all_calls().values()
    }


@each_call
def test_values_and_gradients_at_awkward_widths(name):
    for width in (1, 3, 17, 100, 264, 513):
        assert_matches_reference(shared_calls(width=width)[name])


@each_call
@pytest.mark.parametrize(
    "sizes",
    [{"density": 0}, {"rows": 0}, {"rows": 0, "cols": 0}, {"cols": 0}, {"width": 0}],
    ids=["no-edges", "no-rows", "nothing", "no-columns", "no-width"],
)
def test_empty_inputs(name, sizes):
    assert_matches_reference(shared_calls(**sizes)[name])


@each_call
def test_inputs_large_enough_for_several_threads(name):
    assert_matches_reference(shared_calls(rows=400, cols=350, width=150, density=0.03)[name])


@each_call
def test_hubs(name):
    for width in (2, 40):
        assert_matches_reference(
            shared_calls(rows=300, cols=700, width=width, density=0.002, hubs=3)[name]
        )


@pytest.mark.parametrize("name", list(sampler_calls()))
def test_samplers_give_the_draws_of_the_reference(name):
    assert_matches_reference(sampler_calls()[name])


@given(
    rows=st.integers(1, 30),
    cols=st.integers(1, 30),
    width=st.integers(1, 300),
    density=st.floats(0, 1),
)
def test_any_shape(rows, cols, width, density):
    torch.manual_seed(width)
    for call in calls(rows, cols, width, density).values():
        assert_matches_reference(call)


@each_call
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 3e-3), (torch.bfloat16, 2e-2)]
)
def test_narrow_types_are_close_to_float64(name, dtype, tolerance):
    for width in (3, 100, 264, 513):
        call = shared_calls(width=width)[name].map(lambda t: t.to(dtype))
        ours = results_and_gradients(call, kernel)
        expected = results_and_gradients(call.map(torch.Tensor.double), reference)
        for result, wanted in zip(ours, expected, strict=True):
            assert (result.double() - wanted).norm() <= tolerance * wanted.double().norm()


def transposed(tensor):
    return tensor.T.contiguous().T if tensor.ndim == 2 else tensor


def sliced(tensor):
    return torch.stack([tensor + 1, tensor], dim=-1)[..., 1]


@each_call
@pytest.mark.parametrize("layout", [transposed, sliced])
def test_strided_operands_and_gradients_equal_their_copies(name, layout):
    call = shared_calls()[name]
    strided = results_and_gradients(call.map(layout), kernel, layout)
    torch.testing.assert_close(strided, results_and_gradients(call, kernel), rtol=1e-14, atol=1e-14)


@each_call
def test_same_bits_on_every_run_and_any_number_of_threads(name, backend):
    side = 200 if backend == "emulated" else 600  # Several blocks there, several threads here.
    call = shared_calls(rows=side, cols=side, width=130, density=0.02)[name].map(torch.Tensor.float)
    threads = torch.get_num_threads()
    first = results_and_gradients(call, kernel)
    assert_same_bits(results_and_gradients(call, kernel), first)
    if name in ("entropy", "entropy-sampled", "spmm-bias", "linear", "linear-rising"):
        return  # A part of these is, or may be, torch's own sum or product.
    if backend in ("cuda", "emulated"):
        return  # They use none of torch's threads.
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert_same_bits(results_and_gradients(call, kernel), first)
    finally:
        torch.set_num_threads(threads)
