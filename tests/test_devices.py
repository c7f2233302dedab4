"""Choosing a device, and training on one."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from benchmarks.training import OnWholeGraph
from crgnn import Embedder, Graph, ops
from crgnn.nn import CO, LC, ML
from crgnn.ops import _cpu, _native, cuda
from crgnn.recipe import Recipe
from crgnn.runtime.devices import choose_device
from crgnn.runtime.kernel_check import check_kernels
from crgnn.training.step import Step
from tests.ops.assertions import assert_same_bits

CPU = torch.device("cpu")
each_model = pytest.mark.parametrize("model", [LC, ML, CO])


def training_on(graph, model, layers=1):
    return OnWholeGraph(graph, model(), Recipe(32, 1, 0.01, layers, unit_features=True))


def step_and_batch(graph, model):
    training = training_on(graph, model)
    learner = training.learner
    return Step(learner, learner, 1e-3, keep_best=True, exact=True), training.batch()


def test_the_doctors_checks_pass(device):
    verdict = check_kernels(device)
    assert (verdict.obstacle, verdict.failures) == (None, [])


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("model", ["lc", "ml", "co"])
def test_training_repeats_and_follows_the_cpu(graph, device, model, layers, monkeypatch):
    def fit(on):
        embedder = Embedder(model, dim=32, layers=layers, epochs=5, random_state=0, device=on)
        return embedder, embedder.fit_transform(graph)

    embedder, z = fit(device)
    np.testing.assert_array_equal(fit(device)[1], z)
    np.testing.assert_array_equal(embedder.transform(graph), z)
    monkeypatch.setitem(_native.LAUNCHERS, "cpu", _cpu.launch)
    # Rounding may swap two of LC's nearly tied neighbours, which moves one pair.
    assert embedder.loss_curve_ == pytest.approx(fit("cpu")[0].loss_curve_, rel=1e-3)
    moved = pickle.loads(pickle.dumps(embedder)).set_params(device="cpu")
    np.testing.assert_allclose(moved.transform(graph), z, atol=1e-5)


@pytest.mark.parametrize("featureless", [False, True])
def test_the_features_are_computed_on_the_card(graph, gpu, featureless, monkeypatch):
    def refuse(_, kernel, *__):
        raise AssertionError(f"{kernel} ran on the CPU")

    graph = Graph(graph.edge_index) if featureless else graph
    wanted = Embedder(epochs=0, random_state=0).fit_transform(graph)
    monkeypatch.setitem(_native.LAUNCHERS, "cpu", refuse)
    z = Embedder(epochs=0, random_state=0, device=gpu).fit_transform(graph)
    # Principal components have no fixed sign, so the cosines between nodes are compared.
    assert np.corrcoef((z @ z.T).ravel(), (wanted @ wanted.T).ravel())[0, 1] > 0.9


@each_model
def test_a_step_needs_no_value_on_the_host_and_no_tensor_there(graph, model):
    """Meta tensors have no values, and do not mix with the CPU's."""
    training = training_on(graph.to("meta"), model, layers=2)
    training.learner(training.batch(share=0.5)).backward()
    assert all(parameter.grad.is_meta for parameter in training.learner.parameters())
    assert graph.adjacency.device == CPU


@each_model
def test_the_kernels_wait_once_for_many_steps(graph, model, emulator):
    step, batch = step_and_batch(graph, model)
    before = emulator.waits()
    with ops.defer_checks():
        step(batch), step(batch)
        assert emulator.waits() == before
    assert emulator.waits() == before + 1


@each_model
def test_torch_does_not_wait_in_a_step(graph, model, gpu):
    step, batch = step_and_batch(graph.to(gpu), model)
    step(batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with ops.defer_checks():
            loss = step(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite().all()


@each_model
def test_a_cuda_graph_gives_the_bits_of_eager_steps(graph, model, gpu):
    replayed, eager = (training_on(graph.to(gpu), model) for _ in range(2))
    assert list(replayed.epochs(50, 5)) == list(eager.epochs(50, 5, may_replay=False))
    assert_same_bits(replayed.learner.state_dict(), eager.learner.state_dict())


def test_a_moved_graph_keeps_its_cached_tensors_apart(graph):
    adjacency = graph.adjacency
    moved = graph.to("meta")
    tensors = (moved.adjacency.values, moved.edge_index, moved.edge_weight)
    assert all(tensor.is_meta for tensor in (*tensors, moved.feature_tensor(dense=True)))
    assert (graph.adjacency, graph.edge_index.device) == (adjacency, CPU)
    assert graph.to("cpu") is graph


@pytest.mark.parametrize("name", ["gpu", "mps", "cuda:", "cuda:-1", "cuda:999", "cpu:x"])
def test_an_unknown_device_is_named(name):
    with pytest.raises(ValueError, match=f"device must be .* not '{name}'"):
        choose_device(name, CPU)


def test_a_build_without_cuda_says_how_to_rebuild(monkeypatch):
    monkeypatch.setattr(cuda, "kernels", None)
    with pytest.raises(ValueError, match=r"no CUDA kernels: put nvcc on PATH.*pip install"):
        choose_device("CUDA", CPU)
    with pytest.raises(RuntimeError, match="no CUDA kernels"):
        cuda.launch(torch.device("cuda"), "spmm", (), check=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto", CPU) == CPU
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.warns(RuntimeWarning, match="using the CPU, not the GPU: this build"):
        assert choose_device("auto", CPU) == CPU


@pytest.mark.parametrize(
    ("built", "count", "cause"),
    [(False, 0, "built without CUDA"), (True, 0, "no CUDA devices"), (True, 2, "2 CUDA devices")],
)
def test_a_missing_gpu_is_named(monkeypatch, built, count, cause):
    monkeypatch.setattr(cuda, "kernels", object())
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    with pytest.raises(ValueError, match=f"cannot use cuda:2: .*{cause}"):
        choose_device("cuda:2", CPU)


@pytest.mark.parametrize(
    ("error", "rebuild"),
    [("no kernel image is available for execution on the device", True), ("out of memory", False)],
)
def test_only_a_mismatched_build_is_told_to_rebuild(monkeypatch, error, rebuild):
    def fail(*arguments):
        raise RuntimeError(f"CUDA error: {error}")

    monkeypatch.setattr(cuda, "kernels", SimpleNamespace(architectures=lambda: [80]))
    monkeypatch.setattr(cuda, "_call", fail)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    obstacle = cuda.obstacle(CPU)
    assert error in obstacle
    assert ("CRGNN_CUDA_ARCHS=75" in obstacle) == rebuild
