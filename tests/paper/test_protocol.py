import itertools

import numpy as np
import pytest
import torch

from crgnn import Graph
from crgnn.paper.authors import with_authors_scaling
from crgnn.paper.baselines.descent import descend
from crgnn.paper.curves import class_products
from crgnn.paper.graphs import paper_graph
from crgnn.paper.protocols import NODE_TASKS, link_auc
from crgnn.paper.theorem import variance_falls
from crgnn.tasks import split_edges


@pytest.mark.parametrize(
    ("name", "size"), [("computers", (13381, 245778)), ("photo", (7487, 119043))]
)
def test_the_largest_components_are_the_papers(load_real, name, size):
    graph = paper_graph(name)
    assert (graph.num_nodes, graph.num_edges) == size


@pytest.mark.usefixtures("miniature")
def test_the_test_edges_do_not_choose_the_scorer(graph):
    split = split_edges(graph)
    z = graph.adjacency.to_dense().matrix_power(3).numpy()
    swapped = split._replace(test=split.test_negatives, test_negatives=split.test)
    (auc,), (mirrored,) = (link_auc(z, s)["auc"] for s in (split, swapped))
    assert auc > 90
    assert auc + mirrored == pytest.approx(100)


def test_class_products_follow_their_definition():
    z, labels = torch.randn(6, 4, dtype=torch.float64), torch.tensor([0, 0, 0, 1, 1, 2])
    products, pairs = (z @ z.T).abs().numpy(), list(itertools.product(range(6), repeat=2))
    alike = np.mean([products[i, (labels == labels[i]).numpy()].mean() for i in range(6)])
    unlike = np.mean([products[i, j] for i, j in pairs if labels[i] != labels[j]])
    assert class_products(z, labels) == pytest.approx((alike, unlike))


def test_theorem_5_2_needs_equal_lengths_across_v():
    v = torch.tensor([1.0, 0])
    assert variance_falls(torch.tensor([[1.5, 3], [4, 3]]), v)
    assert not variance_falls(torch.tensor([[1.5, 5], [4, 0]]), v)


def test_descent_stops_when_patience_ends_and_keeps_the_best_weights():
    module, losses, seen = torch.nn.Linear(1, 1), iter([3, 1, 2, 2, 2, 0]), []

    def loss():
        seen.append(module.bias.item())
        return module.bias.sum() - module.bias.item() + next(losses)

    assert descend(module, loss, 0.1, epochs=100, patience=3) == 5
    assert module.bias.item() == seen[1] != seen[2]


def test_the_fixed_probe_keeps_c_at_1(graph):
    labels = (np.arange(300) % 10 == 0).astype(int)
    split = np.split(np.arange(300), 3)
    graph, faint = Graph(graph.edge_index, labels=labels, split=split), 0.2 * labels[:, None]
    assert NODE_TASKS["fixed-probe"](faint, graph) == {"accuracy": [90]}
    assert NODE_TASKS["tuned-probe"](faint, graph) == {"tuned": [100]}


def test_the_authors_scale_citeseers_features_and_two_graphs_vectors(graph):
    def embed(scaled):
        sums.append(scaled.features.sum(axis=1).max())
        return np.full((300, 4), 3.0)

    sums = []
    lengths = [
        with_authors_scaling(name, graph, embed)[0, 0] for name in ("cora", "citeseer", "pubmed")
    ]
    assert lengths == [3, 0.5, 0.5]
    assert sums[0] == sums[2] > sums[1] == pytest.approx(1)
