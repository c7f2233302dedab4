import inspect

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from crgnn import ops
from crgnn.ops import _cpu
from crgnn.ops.product import times
from crgnn.ops.samples import calls, kernel, results_and_gradients
from tests.ops.assertions import all_calls, assert_same_bits

each_call = pytest.mark.parametrize("name", list(all_calls()))


class Recorder(TorchDispatchMode):
    """Notes each of crgnn's registered ops that runs, forward or backward, with its arguments."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "crgnn":
            self.seen.append((op, args))
        return op(*args, **(kwargs or {}))


def recorded(call):
    with Recorder() as recorder:
        results_and_gradients(call, kernel)
    return recorder.seen


def test_the_samples_reach_every_registered_op():
    reached = {op.name() for call in all_calls().values() for op, _ in recorded(call)}
    with Recorder() as recorder:  # tests/ops/test_dense.py covers this one.
        times(torch.ones(2, 2), torch.ones(2, 2))
    reached |= {op.name() for op, _ in recorder.seen}
    assert reached == {f"crgnn::{name}" for name in torch.ops.crgnn}


@each_call
def test_opcheck(name):
    call = all_calls()[name]
    with Recorder() as forward:
        kernel(call)
    for index, (op, args) in enumerate(recorded(call)):
        if index >= len(forward.seen):  # The backward ops have no gradients of their own.
            args = tuple(a.detach() if isinstance(a, torch.Tensor) else a for a in args)
        assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}


@each_call
@pytest.mark.slow
def test_compiles_as_one_graph(name):
    """With symbolic shapes. The next test compiles every call with fixed ones."""
    torch.compiler.reset()
    call = all_calls()[name]
    compiled = torch.compile(kernel, fullgraph=True, backend="aot_eager", dynamic=True)
    # Compiled first, so that the transpose is built inside the graph; then from its cache.
    runs = [results_and_gradients(call, run) for run in (compiled, compiled, kernel)]
    assert_same_bits(runs[0], runs[2])
    assert_same_bits(runs[1], runs[2])


@pytest.mark.slow
def test_all_ops_compile_together_with_inductor(monkeypatch):
    # Inductor still orders the calls and checks each op's strides, but leaves torch's own ops
    # to ATen. Searching for vector instructions and compiling their loops would take a minute.
    monkeypatch.setattr("torch._inductor.config.fallback_by_default", True)
    monkeypatch.setattr("torch._inductor.config.cpp.vec_isa_ok", True)
    torch.compiler.reset()
    samples = [call.map(torch.Tensor.float) for call in all_calls().values()]
    leaves = [leaf for call in samples for leaf in call.leaves()]

    def everything():
        return [result for call in samples for result in kernel(call)]

    def with_gradients(results):
        loss = sum(result.float().square().mean() for result in results)
        return *results, *torch.autograd.grad(loss, leaves)

    with ops.reuse_buffers():
        ours = with_gradients(torch.compile(everything, fullgraph=True)())
        torch.testing.assert_close(ours, with_gradients(everything()), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", list(calls()))
def test_autocast_does_not_change_an_op(name):
    call = calls()[name].map(torch.Tensor.float)
    with torch.autocast("cpu", torch.bfloat16):
        cast = results_and_gradients(call, kernel)
    assert_same_bits(cast, results_and_gradients(call, kernel))


def test_a_second_derivative_is_refused():
    call = calls()["nce"]
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(kernel(call), call.leaves(), create_graph=True)


def test_backward_can_run_twice():
    call = calls()["fused-shuffled"]
    z, loss = kernel(call)
    total = z.sum() + loss
    first = torch.autograd.grad(total, call.leaves(), retain_graph=True)
    assert_same_bits(torch.autograd.grad(total, call.leaves()), first)


def test_inputs_on_two_devices_are_named():
    matrix, x = calls()["spmm"].args
    with pytest.raises(ValueError, match="different devices: cpu and meta"):
        ops.spmm(matrix, x.to("meta"))


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("CRGNN_ISA", "sse9")
    with pytest.raises(ValueError, match=r"'sse9', but this CPU runs .*portable"):
        _cpu.instruction_set.__wrapped__()


@pytest.mark.parametrize(
    "name", ["spmm-layer", "reg", "fused-deep", "nce-both", "shuffle", "gather", "join"]
)
def test_a_forward_mode_derivative_is_refused(name):
    call = calls()[name]
    for leaf in call.leaves():

        def function(value, leaf=leaf):
            return kernel(call._with_each(lambda given: value if given is leaf else given))

        with pytest.raises(RuntimeError, match="no forward-mode derivative"):
            torch.func.jvp(function, (leaf.detach(),), (torch.ones_like(leaf),))


@each_call
def test_a_reference_has_the_signature_of_its_op(name):
    op = all_calls()[name].op
    assert inspect.signature(getattr(ops.reference, op)) == inspect.signature(getattr(ops, op))


def test_a_reference_without_a_seed_draws_from_torchs_generator_as_the_op_does():
    def two_shuffles(module):
        torch.manual_seed(3)
        return [module.shuffle_rows(torch.arange(50.0)[:, None]) for _ in range(2)]

    first, second = two_shuffles(ops.reference)
    assert not first.equal(second)
    assert_same_bits([first, second], two_shuffles(ops))
