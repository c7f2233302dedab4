import itertools
import sys

import networkx as nx
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import crgnn
from crgnn import Embedder, Graph
from crgnn.tasks import evaluate_links, links, split_edges
from crgnn.tasks.linking import link_evaluation, link_lists, nearest


def pairs(array):
    return [tuple(sorted(pair)) for pair in np.asarray(array).T.tolist()]


@pytest.mark.parametrize("k", [3, 1000])
def test_partners_are_the_closest_nodes_with_no_edge_either_way(monkeypatch, k):
    monkeypatch.setattr(link_lists, "_NODES_A_BLOCK", 64)
    rng = np.random.default_rng(0)
    z, edges = rng.normal(size=(150, 5)), rng.integers(150, size=(2, 2000))
    found = links(z, Graph(edges, num_nodes=150, directed=True), k=k)
    unit = z / np.linalg.norm(z, axis=1, keepdims=True)
    cosines = unit @ unit.T
    cosines[tuple(edges)] = cosines[tuple(edges[::-1])] = cosines[np.diag_indices(150)] = -np.inf
    best = -np.sort(-cosines, axis=1)[:, :k]
    np.testing.assert_allclose(found.scores, best[best > -np.inf], atol=1e-5)
    np.testing.assert_allclose(cosines[found.nodes, found.partners], found.scores, atol=1e-5)
    np.testing.assert_allclose(best[found.nodes, found.ranks - 1], found.scores, atol=1e-5)


@pytest.fixture
def clustered(monkeypatch):
    """Enough vectors for the index, once its threshold is lowered. Node 0 is a hub."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(40, 16)).repeat(75, axis=0) + 0.5 * rng.normal(size=(3000, 16))
    near = np.arange(2999) + np.array([[0], [1]])
    graph = Graph(np.hstack([near, [[0] * 2900, range(1, 2901)]]))
    exact = links(z, graph)
    monkeypatch.setattr(nearest, "MOST_EXACT", 100)
    return z, graph, exact


def test_the_index_finds_nearly_the_same_partners(clustered, monkeypatch):
    z, graph, exact = clustered
    monkeypatch.setattr(nearest, "_PROBES", 3)
    rough = links(z, graph)
    found, wanted = (set(zip(r.nodes, r.partners, strict=True)) for r in (rough, exact))
    assert len(found) == len(wanted) == len(rough.nodes)
    assert 0.9 < len(found & wanted) / len(wanted) < 1
    assert not found & set(zip(*graph.edge_index.numpy(), strict=True))
    assert (rough.nodes != rough.partners).all()


def test_without_faiss_the_search_is_exact_and_says_so(clustered, monkeypatch):
    z, graph, exact = clustered
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.warns(RuntimeWarning, match=r"crgnn\[index\]"):
        np.testing.assert_array_equal(links(z, graph).partners, exact.partners)


@given(
    nodes=st.integers(5, 20),
    edges=st.integers(10, 80),
    directed=st.booleans(),
    seed=st.integers(0, 99),
)
def test_a_split_leaks_nothing(nodes, edges, directed, seed):
    ends = np.random.default_rng(seed).integers(nodes, size=(2, edges))
    graph = Graph(ends, weights=1 + ends[0], num_nodes=nodes, directed=directed)
    known = set(pairs(graph.edge_index))  # This also fills the graph's caches.
    assume(3 < len(known) < 0.6 * nodes * (nodes - 1) / 2)
    split = split_edges(graph, validation=0.2, test=0.3, random_state=seed)
    held = pairs(split.validation) + pairs(split.test)
    negatives = pairs(split.validation_negatives) + pairs(split.test_negatives)
    assert len(set(held)) == len(held) == len(set(negatives)) == len(negatives)
    assert set(held) <= known
    assert set(negatives) <= set(itertools.combinations(range(nodes), 2)) - known
    kept = ends[:, [pair not in held for pair in pairs(ends)]]
    wanted = Graph(kept, weights=1 + kept[0], num_nodes=nodes, directed=directed)
    assert split.train.adjacency.to_dense().equal(wanted.adjacency.to_dense())
    assert split.train.edge_index.equal(wanted.edge_index)


def test_a_graph_that_cannot_be_split_says_why():
    with pytest.raises(ValueError, match="the graph is complete"):
        split_edges(crgnn.load(nx.complete_graph(9)))
    with pytest.raises(ValueError, match="too few"):
        split_edges(Graph([[0], [5]]))


def test_a_typed_split_has_pairs_of_the_right_types():
    rng = np.random.default_rng(0)
    bought, knows = rng.integers(12, size=(2, 2, 60))
    graph = crgnn.load({("user", "item"): bought, ("user", "knows", "user"): knows})
    known = set(pairs(graph.edge_index))
    for relation, types in {
        None: ("user", "item"),
        "item": ("item", "user"),
        "knows": ("user",) * 2,
    }.items():
        split = split_edges(graph, validation=0, test=0.4, relation=relation)
        both = np.hstack([split.test, split.test_negatives])
        assert set(map(tuple, graph.types[both].T)) == {types}
        assert set(pairs(split.train.edge_index)) == known - set(pairs(split.test))
        assert len(set(pairs(split.test_negatives)) - known) == split.test.shape[1]


def test_adamic_adar_equals_networkxs():
    karate, wanted = nx.karate_club_graph(), list(itertools.combinations(range(34), 2))
    np.testing.assert_allclose(
        link_evaluation.adamic_adar(crgnn.load(karate), np.array(wanted).T),
        [score for *_, score in nx.adamic_adar_index(karate, wanted)],
    )


def test_ties_earn_nothing():
    assert link_evaluation.score_links(np.ones(20), np.ones(20), 5) == (0.5, 0.5, 0)
    scores = link_evaluation.score_links(np.array([9, 5, 3, 1]), np.array([7, 3, 2, 0]), 2)
    assert (scores.auc, scores.hits) == (10.5 / 16, 0.5)


def test_a_random_graph_scores_at_chance_even_with_a_fitted_embedder():
    graph = Graph(np.random.default_rng(0).integers(1500, size=(2, 9000)))
    result = evaluate_links(graph, Embedder(dim=64, epochs=5, random_state=0).fit(graph), test=0.2)
    assert result.embeddings.auc == pytest.approx(0.5, abs=0.03)
    assert result.adamic_adar.auc == pytest.approx(0.5, abs=0.03)


def test_communities_score_well():
    graph = crgnn.load(
        nx.planted_partition_graph(10, 30, 0.3, 0.002, seed=0), ignore_columns="block"
    )
    result = evaluate_links(graph, Embedder(dim=32, epochs=5, random_state=0))
    assert result.embeddings.auc > 0.9
    assert result.adamic_adar.auc > 0.8
