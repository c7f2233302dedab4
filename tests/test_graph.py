import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_dense_adj

from crgnn import Embedder, Graph, ops


def dense(graph):
    return graph.adjacency.to_dense()


def test_the_adjacency_by_hand_with_an_isolated_last_node():
    graph = Graph([[0, 1], [1, 2]], np.ones((4, 1)))
    s = 6**-0.5
    expected = [[1 / 2, s, 0, 0], [s, 1 / 3, s, 0], [0, s, 1 / 2, 0], [0, 0, 0, 1]]
    torch.testing.assert_close(dense(graph), torch.tensor(expected))
    assert repr(graph) == "Graph(nodes=4, edges=2, features=1)"


@pytest.mark.parametrize("directed", [False, True])
def test_the_adjacency_equals_pygs(directed):
    graph = Graph(torch.randint(30, (2, 100)), weights=torch.rand(100), directed=directed)
    edges, weights = gcn_norm(graph.edge_index, graph.edge_weight, graph.num_nodes)
    torch.testing.assert_close(dense(graph), to_dense_adj(edges, edge_attr=weights)[0].T)


def test_a_directed_edge_feeds_its_target_and_gradients_follow():
    graph = Graph([[0, 0], [1, 2]], directed=True)
    expected = torch.tensor([[1, 0, 0], [0.5**0.5, 0.5, 0], [0.5**0.5, 0, 0.5]])
    x = torch.randn(3, 2, requires_grad=True)
    out = ops.spmm(graph.adjacency, x)
    out.backward(torch.ones(3, 2))
    torch.testing.assert_close(out, expected @ x)
    torch.testing.assert_close(x.grad, expected.T @ torch.ones(3, 2))


def test_repeats_keep_the_largest_weight_and_loops_weigh_one_on_every_path():
    edges, weights = np.array([[0, 1, 0, 2, 1], [1, 0, 1, 2, 2]]), np.array([1.0, 3, 2, 9, 1])
    clean = dense(Graph([[0, 1], [1, 2]], weights=[3, 1]))
    forms = [
        Graph(edges, weights=weights),
        Graph(torch.tensor(edges[:, ::-1].copy()), weights=torch.tensor(weights[::-1].copy())),
        Graph(edges.astype(np.uint8), weights=weights),
        Graph(sp.coo_array((weights, tuple(edges)))),
        Graph(torch.sparse_coo_tensor(edges, weights, check_invariants=True)),
        Graph(torch.tensor([[0.0, 3, 0], [0, 0, 1], [0, 0, 9]]).to_sparse_csr()),
    ]
    for graph in forms:
        assert dense(graph).equal(clean)
        assert graph.num_edges == 2


@pytest.mark.parametrize("model", ["ml", "lc", "co"])
def test_isolated_nodes_and_zero_weights_give_finite_vectors(model):
    features = np.eye(6)
    features[5] = 0
    graph = Graph([[0, 1, 2], [1, 2, 3]], features, weights=[1, 1, 0])
    z = Embedder(model, dim=8, epochs=10, random_state=0).fit_transform(graph)
    assert z.shape == (6, 8)
    assert np.isfinite(z).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edges": [[0], [-1]]}, "such as -1"),
        ({"edges": [[0, 3], [3, 1]]}, r"\[0, 3\), but 2 do not, such as 3"),
        ({"edges": [[0.5], [1]]}, "integer"),
        ({"edges": [[0, 1], [1, 2], [2, 0]]}, "transpose"),
        ({"edges": sp.eye_array(4)}, "3 nodes cannot have shape"),
        ({"edges": sp.eye_array(3), "weights": [1, 1, 1]}, "its own weights"),
        ({"weights": [1, -2]}, r"edge 1 \(1 → 2\) weighs -2"),
        ({"weights": [np.nan, 1]}, "weighs nan"),
        ({"weights": [1, np.inf]}, "weighs inf"),
        ({"weights": [1]}, "shape"),
        ({"features": [[1, 2], [3, np.nan], [5, 6]]}, "row 1, column 1 is nan"),
        ({"features": sp.csr_array([[1, 0], [0, 0], [0, 1e300]])}, "row 2, column 1 is inf"),
        ({"features": [["a"], ["b"], ["c"]]}, "real numbers"),
        ({"features": np.ones(3)}, "nodes × columns"),
        ({"num_nodes": 4}, "do not fit 4 nodes"),
        ({"labels": [0, 1]}, "labels of shape"),
        ({"split": ([0], [1], [3])}, "split must hold"),
        ({"edges": [[0], [2**40]], "features": None}, "such as 1099511627776"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        Graph(**{"edges": [[0, 1], [1, 2]], "features": np.ones((3, 2)), **arguments})


@pytest.mark.parametrize("density", [0.1, 0.9])
def test_the_form_of_the_features_does_not_change_the_result(density):
    x = torch.randn(40, 20) * (torch.rand(40, 20) < density)
    edges = torch.randint(40, (2, 80))
    forms = [x, x.double().numpy(), np.asfortranarray(x), sp.csc_matrix(x.numpy()), x.to_sparse()]
    embedder = Embedder(dim=8, epochs=3, random_state=0)
    first, *others = (embedder.fit_transform(Graph(edges, form)) for form in forms)
    for z in others:
        np.testing.assert_array_equal(z, first)


@pytest.mark.parametrize("dense", [False, True])
def test_unit_rows_survive_extreme_scales(dense):
    x = np.zeros((3, 9))
    x[0, :2], x[1, :2] = (3e30, 4e30), (3e-30, 4e-30)
    unit = Graph([], x).feature_tensor(dense=dense, unit_rows=True).to_dense()
    torch.testing.assert_close(unit[:, :2], torch.tensor([[0.6, 0.8], [0.6, 0.8], [0, 0]]))


def test_the_arguments_are_copied():
    features = np.ones((2, 1), np.float32)
    graph = Graph([[0], [1]], features)
    features[0] = np.nan
    assert (graph.features == 1).all()


def test_a_graph_first_used_in_inference_mode_still_trains(graph):
    with torch.inference_mode():
        Embedder(dim=4, epochs=0).fit_transform(graph)
        adjacency = Graph([[0], [1]]).adjacency
    assert len(Embedder(dim=4, epochs=2).fit(graph).loss_curve_) == 2
    assert not adjacency.values.is_inference()


def test_the_number_of_nodes_is_any_kind_of_integer():
    edges = torch.tensor([[0], [2]])
    assert Graph(edges, num_nodes=edges.max() + 2).num_nodes == 4
    with pytest.raises(TypeError, match="num_nodes must be an integer"):
        Graph(edges, num_nodes=4.0)


@pytest.mark.parametrize("directed", [False, True])
def test_only_a_symmetric_matrix_is_its_own_transpose(directed):
    graph = Graph(torch.randint(50, (2, 400)), weights=torch.rand(400), directed=directed)
    adjacency = graph.adjacency
    assert (adjacency.transpose() is adjacency) == (not directed)
    reweighted = adjacency.with_values(torch.rand(adjacency.nnz))
    for matrix in (adjacency, graph.mean_adjacency, graph.undirected_adjacency, reweighted):
        assert matrix.transpose().to_dense().equal(matrix.to_dense().T)
