import numpy as np
import pytest
import scipy.sparse as sp

from crgnn import Embedder, Graph
from crgnn.features import structural
from crgnn.nn import GCN
from crgnn.tasks import linear_probe


def embed(graph, **arguments):
    return Embedder(**{"dim": 32, "epochs": 5, "random_state": 0} | arguments).fit_transform(graph)


def test_planted_classes_are_found_from_the_edges_alone(graph, caplog):
    z = embed(Graph(graph.edge_index, num_nodes=300))
    assert z.shape == (300, 32)
    np.testing.assert_allclose(np.linalg.norm(z, axis=1), 1, atol=1e-5)
    assert linear_probe(z, graph).test > 0.7
    assert "no features, so structural" in caplog.text


@pytest.mark.parametrize(
    "x", [np.ones((300, 3)), sp.csr_array((300, 3)), sp.csr_array([[0, 2]] * 300)]
)
def test_features_that_are_the_same_on_every_node_count_as_none(graph, x, caplog):
    z = embed(Graph(graph.edge_index, x))
    assert "the same features on every node, so structural" in caplog.text
    np.testing.assert_array_equal(z, embed(Graph(graph.edge_index, num_nodes=300)))


def test_one_differing_node_keeps_the_features():
    x = np.ones((300, 2))
    x[-1, 0] = 2
    assert not structural.are_uninformative(x)
    assert not structural.are_uninformative(sp.csr_array(x))
    assert not structural.are_uninformative(sp.eye_array(3, format="csr"))


def test_parts_that_no_landmark_is_near_are_told_apart(monkeypatch):
    monkeypatch.setattr(structural, "_LANDMARKS_WITH_DEGREES", 70)
    pairs = Graph(np.arange(600).reshape(-1, 2).T)
    x = structural.structural_features(pairs.topology, seed=0)
    cosines = np.corrcoef(x)
    assert np.diag(cosines, 1)[::2].min() > 0.99
    assert np.quantile(cosines[np.triu_indices(600, 2)], 0.99) < 0.6


@pytest.mark.parametrize("dim", [1, 2, 200])
@pytest.mark.parametrize(
    "graph",
    [
        Graph([], num_nodes=3),
        Graph([[0, 0], [1, 2]], directed=True, num_nodes=4),
        Graph([[0, 1], [1, 2]], weights=[1e-30, 1e30]),
    ],
)
def test_tiny_graphs_give_finite_vectors_of_the_width_asked_for(graph, dim):
    z = embed(graph, dim=dim)
    assert z.shape == (graph.num_nodes, dim)
    assert np.isfinite(z).all()


def test_another_encoder_needs_features(graph):
    with pytest.raises(ValueError, match="another encoder needs node features"):
        Embedder(encoder=GCN(3, 4)).fit(Graph(graph.edge_index))


def test_a_periodic_numbering_hides_no_part_of_the_graph(graph, monkeypatch):
    monkeypatch.setattr(structural, "_SAMPLED_ROWS", 300)
    even = 2 * graph.edge_index.numpy()
    z = embed(Graph(np.hstack([even, even + 1]), num_nodes=600), dim=128, epochs=0)
    scores = [linear_probe(z[start::2], graph).test for start in (0, 1)]
    assert min(scores) > max(0.7, max(scores) - 0.1)


def test_the_unit_of_the_weights_may_be_subnormal(graph):
    weights = np.full(graph.edge_index.shape[1], 1e-44)
    tiny = Graph(graph.edge_index, weights=weights)
    found, wanted = (structural.structural_features(g.topology, 0) for g in (tiny, graph))
    np.testing.assert_allclose(found, wanted, atol=1e-5)
