import json
import pickle
import warnings

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp

import crgnn
from crgnn.tasks import Clustering, cluster
from crgnn.tasks.clustering import communities, modularity
from crgnn.tasks.clustering.communities import code_length
from crgnn.tasks.clustering.modularity import Network


def planted(groups, size, features=False):
    """Vectors around a centre for each group, and a ring of cliques."""
    rng, y = np.random.default_rng(0), np.arange(groups * size) // size
    z = rng.normal(size=(groups, 8))[y] + rng.normal(0, 0.05, (len(y), 8))
    cliques = sp.block_diag([np.ones((size, size))] * groups) + sp.eye(len(y), k=1)
    return z, crgnn.Graph(sp.csr_array(cliques) != 0, z if features else None), y


@pytest.mark.parametrize("features", [False, True])
def test_many_small_groups_become_communities(features):
    z, graph, y = planted(80, 5, features)
    result = cluster(z, graph)
    assert (result.method, result.k, result.at_limit) == ("communities", 80, False)
    assert len(set(zip(result.clusters, y, strict=True))) == 80
    graph.labels = y % 2
    assert np.array_equal(cluster(z, graph).clusters, result.clusters)


def test_a_few_large_groups_go_to_k_means():
    result = cluster(*planted(4, 80)[:2])
    assert (result.method, result.k, result.resolution) == ("kmeans", 4, None)


def test_small_communities_that_form_groups_become_broad_ones():
    z, graph, y = planted(120, 5)
    rng, topic = np.random.default_rng(0), y // 30
    sources = rng.integers(600, size=900)
    within_topics = np.stack([sources, 150 * topic[sources] + rng.integers(150, size=900)])
    cliques, z = graph.edge_index.numpy(), z + np.eye(8)[topic] * 3
    broad = cluster(z, graph := crgnn.Graph(np.hstack([cliques, within_topics]), labels=topic))
    assert (broad.method, broad.k, broad.accuracy) == ("broad", 4, 1)
    assert cluster(z, graph, method="communities").k > 60
    with warnings.catch_warnings(action="ignore"):  # Of the limit on k.
        assert cluster(z, crgnn.Graph(graph.edge_index, z)).method == "kmeans"
    at_random = crgnn.Graph(np.hstack([cliques, rng.integers(600, size=(2, 900))]))
    assert cluster(z, at_random).method == "communities"


def test_a_close_call_between_small_and_broad_communities_takes_more_searches(monkeypatch):
    z, graph, _ = planted(80, 5)
    for measures, method in ([0.15] + [0.12] * 7, "communities"), ([0.13] + [0.16] * 7, "broad"):
        monkeypatch.setattr(communities, "_excess_modularity", lambda *_, m=measures: m.pop(0))
        assert cluster(z, graph).method == method


def test_a_reversed_view_is_clustered_and_zeros_of_either_sign_are_one_cluster():
    z, _, y = planted(4, 20)
    assert cluster(z.astype(np.float32)[::-1, ::-1], y[::-1]).accuracy == 1
    assert cluster(z * 0).k == 1


def test_k_means_says_that_it_stopped_at_its_limit():
    with pytest.warns(RuntimeWarning, match="limit of 50"):
        result = cluster(*planted(80, 5)[:2], method="kmeans")
    assert (result.k, result.at_limit) == (50, True)


def test_the_vectors_split_what_the_edges_cannot():
    side = np.arange(21) % 2
    graph = crgnn.Graph(sp.block_diag([np.ones((20, 20)), [[0]]]).tocsr(), labels=side)
    result = cluster(np.eye(2)[side], graph, resolution=1)
    assert result.k == 3  # The node without edges is alone.
    assert len(set(zip(result.clusters[:20], side, strict=False))) == 2
    _, _, _, nmi, _ = copy = pickle.loads(pickle.dumps(result))
    assert isinstance(copy, Clustering)
    assert (copy.method, copy.resolution) == ("communities", 1)
    assert 0.5 < copy.ami < nmi


def test_the_map_equation_by_hand():
    path = Network.of(sp.csr_array(np.eye(4, k=1) + np.eye(4, k=-1)))
    assert code_length(path.merged(np.zeros(4, int))) == pytest.approx(0)
    halves, of_nodes = np.log(2) / 3 + 4 / 3 * 1.5 * np.log(2), np.log(6) / 3 + np.log(3) * 2 / 3
    assert of_nodes + code_length(path.merged(np.array([0, 0, 1, 1]))) == pytest.approx(halves)


@pytest.mark.parametrize("resolution", [0.5, 8])
def test_a_large_graphs_method_finds_as_much_modularity_as_leidens(monkeypatch, resolution):
    rng, nodes = np.random.default_rng(0), np.arange(2000)
    partners = np.r_[nodes // 50 * 50 + rng.integers(50, size=(3, 2000)), [rng.permutation(2000)]]
    graph = crgnn.Graph([np.tile(nodes, 4), partners.ravel()], num_nodes=2001)
    network, peer = Network.of(edges := graph.topology.undirected), nx.Graph(edges.astype(float))
    leidens = network.modularity(network.communities(resolution, rng), resolution)
    monkeypatch.setattr(modularity, "_MOST_FOR_LEIDEN", 0)
    found = network.communities(resolution, rng)
    groups = [np.flatnonzero(found == at).tolist() for at in range(found.max() + 1)]
    ours = nx.community.modularity(peer, groups, resolution=resolution)
    assert network.modularity(found, resolution) == pytest.approx(ours)
    assert ours > leidens - 0.005
    assert [2000] in groups
    assert all(nx.is_connected(peer.subgraph(own)) for own in groups)


def test_communities_of_one_type(run, write):
    rows = [f"{u},{f}\n" for u in range(12) for f in range(9) if u % 3 == f % 3]
    graph = f"{write('e.csv', 'user,film' + chr(10) + ''.join(rows))} --types user,film"
    flags = "--dim 8 --epochs 2 --type film --method communities -o c.csv --json"
    result = json.loads(run(f"cluster {graph} {flags}")[1])
    assert (result["method"], result["k"]) == ("communities", 3)
    found = np.loadtxt("c.csv", int, delimiter=",", skiprows=1, usecols=(1, 2))
    assert (len(found), len({(film % 3, number) for film, number in found})) == (9, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "louvain"}, "must be one of"),
        ({"method": "communities", "k": 2}, "is for k-means"),
        ({"method": "kmeans", "resolution": 2}, "is for communities"),
        ({"resolution": float("nan")}, "above 0"),
        ({"method": "communities"}, "the graph has none"),
    ],
)
def test_arguments_that_cannot_serve_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        cluster(np.eye(4), crgnn.Graph([], np.eye(4)), **arguments)


def test_communities_need_the_graph():
    with pytest.raises(TypeError, match="need the graph"):
        cluster(np.eye(4), method="communities")
