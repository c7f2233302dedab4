"""A large graph's encoder output is smoothed along its principal directions alone."""

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.polynomial.polynomial import polyval

from crgnn import Embedder, Graph
from crgnn.inference import smoothing
from crgnn.io.model_file import checksum
from crgnn.ops.series import power_series
from crgnn.runtime import footprint


@pytest.fixture
def as_if_large(monkeypatch):
    return lambda: monkeypatch.setattr("crgnn.graph.topology._FEWEST_ENTRIES", 0)


def fit(graph, **arguments):
    embedder = Embedder("ml", epochs=3, random_state=0, **arguments)
    return embedder, embedder.fit_transform(graph)


@pytest.mark.parametrize("weights", [(1,), (0, 1, 1), (0.5, 0, 2, 0.25)])
@pytest.mark.parametrize("scaled", [False, True])
def test_a_series_is_the_sum_of_its_powers(graph, device, weights, scaled):
    x, scales = torch.randn(300, 19, dtype=torch.float32), torch.rand(19) if scaled else None
    dense, factor = graph.adjacency.to_dense().double(), scales.double() if scaled else 1
    wanted = sum(w * dense.matrix_power(k) @ x.double() * factor**k for k, w in enumerate(weights))
    inputs = (
        graph.adjacency.to(device),
        x.to(device),
        weights,
        scales.to(device) if scaled else None,
    )
    torch.testing.assert_close(power_series(*inputs).cpu(), wanted.float())


def test_fewer_powers_give_nearly_the_same_filter():
    weights, eigenvalues = (1,) * 13, np.linspace(-1, 1, 201)
    fewer = smoothing.with_fewer_powers(weights)
    assert len(fewer) == 9
    np.testing.assert_allclose(
        polyval(eigenvalues, fewer), polyval(eigenvalues, weights), atol=0.03
    )


def test_a_basis_gives_nearly_the_vectors_of_smoothing_every_column(graph, as_if_large):
    small, exact = fit(graph)
    as_if_large()
    large, z = fit(graph)
    assert small.fitted_model_.basis is None
    assert large.fitted_model_.basis.shape[1] < large.settings_.encoder_dim
    assert 0.995 < (z * exact).sum(axis=1).min() < 1 - 1e-6


def test_the_basis_is_saved_and_serves_any_graph_in_any_way(
    graph, as_if_large, monkeypatch, tmp_path
):
    as_if_large()
    embedder, z = fit(graph)
    embedder.save(tmp_path / "model")
    monkeypatch.setattr("crgnn.graph.topology._FEWEST_ENTRIES", 1 << 30)
    opened = Embedder.load(tmp_path / "model")
    np.testing.assert_array_equal(opened.transform(graph), z)
    assert opened.transform(graph.subgraph([])).shape == (0, z.shape[1])
    monkeypatch.setattr(footprint, "suits_whole", lambda *_, **__: False)
    monkeypatch.setattr(footprint, "_VALUES_A_COLUMN_BLOCK", 1)
    np.testing.assert_allclose(opened.transform(graph), z, atol=2e-4)


def test_a_hub_stays_within_float16(as_if_large):
    as_if_large()
    leaves = np.arange(1, 30_000)
    star = Graph(np.stack([0 * leaves, leaves]), np.random.default_rng(0).random((30_000, 4)))
    np.testing.assert_allclose(np.linalg.norm(fit(star)[1], axis=1), 1, atol=1e-5)


def test_extreme_weights_keep_float32(graph, as_if_large):
    as_if_large()
    edges = np.hstack([graph.edge_index, [[300], [0]]])
    weights = np.r_[np.ones(edges.shape[1] - 1), 1e30]
    heavy = Graph(edges, torch.randn(301, 20), weights=weights, directed=True)
    np.testing.assert_allclose(np.linalg.norm(fit(heavy)[1], axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("spoil", [torch.flatten, torch.Tensor.double, lambda basis: basis[1:]])
def test_a_damaged_basis_is_named(graph, as_if_large, tmp_path, spoil):
    as_if_large()
    fit(graph)[0].save(path := tmp_path / "model")
    with safetensors.safe_open(path, "pt") as file:
        tensors, metadata = (
            {n: file.get_tensor(n).clone() for n in file.offset_keys()},
            file.metadata(),
        )
    tensors["basis"] = spoil(tensors["basis"])
    safetensors.torch.save_file(tensors, path, metadata | {"checksum": checksum(metadata, tensors)})
    with pytest.raises(ValueError, match="damaged: the tensor 'basis'"):
        Embedder.load(path)
