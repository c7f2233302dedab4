import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from crgnn import Embedder, Graph
from crgnn.features import components
from crgnn.features.components import Components
from crgnn.inference.trust import edge_agreement


def reduced(x, most=8):
    return Components.fit(x, most, seed=0).apply(x)


def assert_same_geometry(a, b, atol):
    np.testing.assert_allclose(a @ a.T, b @ b.T, atol=atol)


def test_counts_get_the_components_of_their_weighted_roots(graph):
    counts = sp.csr_array(
        graph.features.toarray() * np.random.default_rng(0).integers(1, 5, (300, 90))
    )
    expected = PCA(80).fit_transform(TfidfTransformer().fit_transform(counts.sqrt()).toarray())
    assert_same_geometry(reduced(counts, 80), normalize(expected), 1e-3)


def test_the_iteration_finds_the_leading_directions_of_wide_features():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 5)) @ rng.normal(size=(5, 300)) + 0.01 * rng.normal(size=(200, 300))
    z = reduced(x.astype(np.float32), 6)
    assert_same_geometry(normalize(z[:, 1:]), normalize(PCA(5).fit_transform(x)), 1e-2)


def test_dense_and_sparse_features_give_the_same_bits(graph):
    np.testing.assert_array_equal(reduced(graph.features), reduced(graph.features.toarray()))


def test_a_row_depends_on_itself_alone(graph, monkeypatch):
    fitted = Components.fit(graph.features, 8, seed=0)
    whole = fitted.apply(graph.features)
    monkeypatch.setattr(components, "_ROWS_A_BLOCK", 7)
    np.testing.assert_allclose(fitted.apply(graph.features[100:]), whole[100:], atol=1e-6)


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_one_column_keeps_its_order_in_any_unit(unit):
    z = reduced(np.arange(50, dtype=np.float32)[:, None] * np.float32(unit))
    assert (np.abs(np.sign(np.diff(z[:, 1])).sum()) == 49).all()


def test_a_column_in_large_units_does_not_drown_the_others():
    x = np.random.default_rng(0).normal(size=(500, 5)).astype(np.float32)
    x[:, 0] *= 1e6
    assert reduced(x).std(axis=0)[2:].min() > 0.05


def test_v1_trusts_edges_as_far_as_their_ends_agree():
    x = np.random.default_rng(0).normal(size=(20_000, 2)) * [2, 1]
    order = x[:, 0].argsort()
    alike, random = (Graph([nodes[1:], nodes[:-1]], x) for nodes in (order, np.arange(len(x))))
    assert edge_agreement(alike) == pytest.approx([1, 0], abs=0.02)
    assert edge_agreement(random) == pytest.approx([0, 0], abs=0.02)
    assert edge_agreement(Graph([], x)).tolist() == [0, 0]
    trusting, wary = (
        Embedder(preset="v1", dim=8, epochs=0).fit(g).settings_ for g in (alike, random)
    )
    assert trusting.own_trust[1:] == pytest.approx((1, 0), abs=0.2)
    assert 0.75 < trusting.own_weight < 1.5
    assert (wary.own_trust, wary.own_weight) == ((0, 0, 0), 3)


def test_a_change_reaches_thirteen_hops_and_no_further():
    rng, nodes = np.random.default_rng(0), np.arange(60)
    x = rng.normal(size=(60, 4)).cumsum(axis=0)
    model = Embedder(dim=16, epochs=2, random_state=0)
    z = model.fit_transform(Graph([nodes[1:], nodes[:-1]], x))
    changed = model.transform(Graph([nodes[1:], nodes[:-1]], np.vstack([-50 * x[:1], x[1:]])))
    assert np.flatnonzero((changed != z).any(axis=1)).max() == 13


def test_a_few_random_edges_earn_no_trust_by_chance():
    rng = np.random.default_rng(0)
    graphs = (Graph(rng.integers(60, size=(2, 80)), rng.normal(size=(60, 10))) for _ in range(10))
    assert {Embedder(preset="v1", dim=8, epochs=0).fit(g).settings_.own_weight for g in graphs} == {
        3
    }


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_narrow_vectors_still_tell_the_nodes_apart(graph, dim):
    z = Embedder(dim=dim, epochs=2, random_state=0).fit_transform(graph)
    assert len(np.unique(z.round(5), axis=0)) > 250


@pytest.mark.parametrize(("same_class", "weight"), [(0.9, 1.5), (0.1, 3)])
def test_a_faint_likeness_counts_among_many_neighbours(same_class, weight):
    rng = np.random.default_rng(0)
    labels, sources = np.arange(2000) % 10, rng.integers(2000, size=150_000)
    shifts = np.where(rng.random(len(sources)) < same_class, 0, rng.integers(1, 10, len(sources)))
    targets = (sources + shifts + 10 * rng.integers(200, size=len(sources))) % 2000
    x = rng.normal(size=(2000, 100)) + 0.12 * rng.normal(size=(10, 100))[labels]
    x[:, :8] = 3 * rng.normal(size=(2000, 8))
    settings = (
        Embedder(preset="v1", epochs=0, random_state=0).fit(Graph([sources, targets], x)).settings_
    )
    assert settings.own_weight == pytest.approx(weight, abs=0.15)
