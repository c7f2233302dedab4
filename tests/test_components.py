import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from crgnn import Embedder, Graph
from crgnn.features import components
from crgnn.features.components import Components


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


@pytest.mark.parametrize(("name", "hops"), [("auto", 12), ("ml", 13)])
def test_a_change_reaches_so_many_hops_and_no_further(name, hops):
    rng, nodes = np.random.default_rng(0), np.arange(60)
    x = rng.normal(size=(60, 4)).cumsum(axis=0)
    model = Embedder(name, epochs=2, random_state=0)
    z = model.fit_transform(Graph([nodes[1:], nodes[:-1]], x))
    changed = model.transform(Graph([nodes[1:], nodes[:-1]], np.vstack([-50 * x[:1], x[1:]])))
    assert np.flatnonzero((changed != z).any(axis=1)).max() == hops


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_narrow_vectors_still_tell_the_nodes_apart(graph, dim):
    z = Embedder(dim=dim, epochs=2, random_state=0).fit_transform(graph)
    assert len(np.unique(z.round(5), axis=0)) > 250
