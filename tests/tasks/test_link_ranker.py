from copy import deepcopy

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from sklearn.base import clone

import crgnn
from crgnn import Embedder, Graph
from crgnn.ops import SparseMatrix
from crgnn.tasks import LinkRanker, Links, evaluate_suggestions, explain_links, split_edges
from crgnn.tasks.linking import (
    candidates,
    device_rows,
    link_evaluation,
    sparse_rows,
    training_examples,
)
from crgnn.tasks.linking.edge_split import hide
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.scorer import Scorer

UNTRAINED = Embedder(dim=8, epochs=0, random_state=0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def within_groups(rng, nodes, size, edges):
    sources = rng.integers(nodes, size=edges)
    return np.stack([sources, sources // size * size + rng.integers(size, size=edges)])


def as_set(pairs):
    pairs = (pairs.nodes, pairs.partners) if isinstance(pairs, Links) else pairs
    return set(zip(*np.asarray(pairs[:2]).tolist(), strict=True))


def suggested(graph, k=5, **arguments):
    return (
        LinkRanker(vectors=bool(graph.num_features), embedder=UNTRAINED, **arguments)
        .fit(graph)
        .suggest(graph, k)
    )


def share_found(links, hidden):
    return len(as_set(links) & as_set(hidden)) / len(as_set(hidden))


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(("nodes", "edges"), [(2, 0), (2, 1), (5, 40), (30, 60), (80, 110)])
def test_a_long_list_has_every_free_node_once_and_the_best_first(rng, nodes, edges, directed):
    graph = Graph(
        rng.integers(nodes, size=(2, edges)),
        rng.normal(size=(nodes, 3)),
        weights=rng.random(edges),
        directed=directed,
    )
    found = suggested(graph, k=1000)
    free = as_set(np.nonzero(1 - np.eye(nodes))) - as_set(graph.edge_index)
    assert as_set(found) == free
    assert len(found.nodes) == len(free)
    assert (np.diff(found.scores)[found.ranks[1:] > 1] <= 0).all()
    np.testing.assert_allclose(np.bincount(found.nodes, found.scores)[found.nodes], 1, atol=1e-4)


def test_it_learns_a_rule_that_no_baseline_knows(rng):
    """Edges join opposite halves of a group, so nodes with common neighbours are never linked."""
    edges = within_groups(rng, 400, 20, 3000)
    result = evaluate_suggestions(Graph(edges[:, edges.sum(axis=0) % 2 == 1]), None, UNTRAINED, k=5)
    recalls = {name: scores.recall for name, scores in result.methods.items()}
    assert recalls.pop("ranker") > 0.8
    assert max(recalls.values()) < 0.5


def test_nothing_leaks_in_a_random_graph(rng, monkeypatch):
    """Not into the examples, where one feature would foretell the edge, nor into the test."""
    graph = Graph(rng.integers(300, size=(2, 2000)), rng.normal(size=(300, 32)))
    seen = []
    fit = Scorer.fit
    monkeypatch.setattr(
        Scorer, "fit", lambda *given: seen.append(deepcopy(given[1])) or fit(*given)
    )
    result = evaluate_suggestions(graph, test=0.2)
    ((features, _, credit),) = seen
    deviations = (features - features.mean(dim=2, keepdim=True)) / (
        features.std(dim=(0, 2))[:, None]
    )
    assert deviations.transpose(1, 2)[credit > 0].mean(dim=0).abs().max() < 0.25
    assert result.methods["ranker"].recall == pytest.approx(10 / 290, abs=0.025)


def test_a_node_without_edges_gets_partners_by_its_features(rng):
    x = rng.normal(size=(15, 8)).repeat(20, axis=0) + 0.2 * rng.normal(size=(300, 8))
    edges, new = within_groups(rng, 300, 20, 1200), np.arange(0, 300, 20)
    graph = Graph(edges[:, ~np.isin(edges, new).any(axis=0)], x)
    for vectors, (least, most) in {True: (0.9, 1), False: (0, 0.2)}.items():
        found = LinkRanker(vectors=vectors).fit(graph).suggest(graph, 5, nodes=new)
        assert len(found.nodes) == 5 * len(new)
        assert least <= np.mean(found.nodes // 20 == found.partners // 20) <= most


def test_new_films_get_their_share_of_the_lists_of_those_who_like_their_genre(rng):
    """A few films have most of the ratings, so a new one is nobody's best bet."""
    users = np.arange(200).repeat(10)
    films = users % 4 * 50 + (45 * rng.random(2000) ** 2).astype(int)
    table = pd.DataFrame({"id": np.arange(200), "genre": np.array([*"abcd"]).repeat(50)})
    ratings = pd.DataFrame({"user": users, "film": films}).drop_duplicates()
    graph = crgnn.load(ratings, {"film": table}, types="user,film")
    ranker = LinkRanker(embedder=UNTRAINED, new_share=0.08).fit(graph)
    found = ranker.suggest(graph).to_frame().astype({"id": int, "partner": int})
    new = found[~found.partner.isin(films)]
    assert len(new) / len(found) == pytest.approx(0.08, abs=0.005)
    assert (new.partner // 50 == new.id % 4).mean() > 0.95
    one = ranker.suggest(graph, nodes=[7]).to_frame()
    assert one.partner.astype(int).tolist() == found.partner[70:80].tolist()
    without = ranker.set_params(new_share=0).suggest(graph).to_frame()
    assert without.partner.astype(int).isin(films).mean() > 0.95


def test_weights_tell_real_edges_from_noise(rng):
    real, noise = within_groups(rng, 300, 15, 700), rng.integers(300, size=(2, 3000))
    edges, weights = np.hstack([real, noise]), np.repeat([5e6, 1e4], [700, 3000])
    weighted, plain = (suggested(Graph(edges, weights=w)) for w in (weights, None))
    shares = [np.mean(found.nodes // 15 == found.partners // 15) for found in (weighted, plain)]
    assert shares[0] > shares[1] + 0.3


def test_directions_are_learned(rng):
    """Edges lead from each group to the next, round a ring."""
    sources, targets = within_groups(rng, 240, 12, 1400)
    found = suggested(Graph([sources, (targets + 12) % 240], directed=True), k=3)
    assert np.mean(found.partners // 12 == (found.nodes // 12 + 1) % 20) > 0.9


def test_an_edge_back_is_suggested_where_most_edges_have_one(rng):
    edges = rng.integers(300, size=(2, 900))
    graph = Graph(np.hstack([edges, edges[::-1, 100:]]), directed=True)
    ranker = LinkRanker(vectors=False).fit(graph)
    assert share_found(ranker.suggest(graph, 2), edges[::-1, :100]) > 0.8
    assert share_found(ranker.suggest(graph, 2, strangers=True), edges[::-1, :100]) == 0


def test_times_favour_a_users_latest_taste(rng):
    tastes = rng.permuted(np.tile(np.arange(12), (150, 1)), axis=1)[:, :2]
    items = [12 * taste + rng.permutation(12)[:8] for taste in tastes.ravel()]
    table = pd.DataFrame({"user": np.arange(150).repeat(16), "item": np.concatenate(items)})
    table["time"] = np.tile(np.arange(16), 150)
    graph = crgnn.load(table.sample(frac=1, random_state=0), types="user,item", time_column="time")
    found = suggested(graph, k=3)
    users, items = (graph.ids[nodes].astype(int) for nodes in (found.nodes, found.partners))
    assert np.mean(items // 12 == tastes[users, 1]) > 0.85

    hidden = hide(graph, None, 0.25, None, 0)
    assert as_set(graph.ids[hidden.pairs].astype(int)) == as_set(table[table.time >= 12].T.values)
    assert hidden.train.edge_times.times.max() == 11


@pytest.fixture
def shop(rng):
    """Purchases are random, but for half of those items the user is in a second table too."""
    pairs = rng.integers(100, size=(2, 1000))
    return crgnn.load(
        {("user", "buys", "item"): pairs[:, 40:], ("user", "views", "item"): pairs[:, :500]}
    )


def test_a_user_gets_new_items_and_other_relations_count(shop):
    found, (buys, views) = suggested(shop, k=3), (r.edges.nonzero() for r in shop.relations)
    assert set(map(tuple, shop.types[np.stack((found.nodes, found.partners))].T)) == {
        ("user", "item")
    }
    assert len(found.nodes) == 300
    assert not as_set(found) & as_set(buys)
    assert len(as_set(found) & as_set(views)) > 0.8 * len(as_set(views) - as_set(buys))


def test_choosing_a_relation(shop):
    buys, views = (as_set(relation.edges.nonzero()) for relation in shop.relations)
    assert as_set(Edges.of(shop, "Views").pairs) == views
    assert as_set(Edges.of(shop, ("user", "item")).pairs) == buys
    assert as_set(Edges.of(shop, "item").pairs[::-1]) == buys
    with pytest.raises(ValueError, match=r"no type or relation 'film'.*user,buys,item"):
        Edges.of(shop, "film")
    with pytest.raises(ValueError, match="one kind of node"):
        Edges.of(Graph([[0], [1]]), "user")


def test_a_scorer_is_saved_with_the_model_and_checked(rng, tmp_path):
    edges, x = within_groups(rng, 60, 10, 150), rng.normal(size=(60, 4))
    graph, embedder = Graph(edges, x), Embedder(dim=8, epochs=2, random_state=1)
    assert LinkRanker.saved_with(embedder.fit(graph)) is None
    state = torch.get_rng_state()
    with torch.inference_mode():
        ranker = LinkRanker(random_state=3, embedder=embedder).fit(graph)
    assert torch.get_rng_state().equal(state)
    with pytest.raises(ValueError, match="another embedder"):
        ranker.save_with(clone(UNTRAINED).fit(graph))
    ranker.save_with(embedder)
    embedder.save(tmp_path / "model")
    loaded = Embedder.load(tmp_path / "model")
    again = LinkRanker.saved_with(loaded)
    np.testing.assert_equal(*(r.suggest(graph).to_columns() for r in (again, ranker)))
    with pytest.raises(ValueError, match=r"features; this graph has undirected edges(, weights)?$"):
        again.suggest(Graph(edges))

    tensors = loaded.fitted_model_.task_tensors
    for name, whole in dict(tensors).items():
        for damaged in (whole.double(), whole * torch.nan, None):
            tensors.pop(name)
            tensors |= {} if damaged is None else {name: damaged}
            with pytest.raises(ValueError, match="scorer of links is damaged"):
                LinkRanker.saved_with(loaded)
            tensors[name] = whole


def test_a_hubs_row_is_thinned_and_the_others_are_kept(monkeypatch):
    monkeypatch.setattr(device_rows, "_WIDEST_HUB", 4)
    matrix = np.array([range(1, 9), [0] * 8, [0, 5, 0, 6, 7, 0, 0, 0]])
    wanted = np.vstack([matrix[0] * (matrix[0] % 2), matrix[1:]])
    np.testing.assert_array_equal(
        device_rows.thinned(SparseMatrix.from_scipy(sp.csr_array(matrix))).to_dense(), wanted
    )


@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_lists_are_merged_and_turned_into_rows(card, where):
    lists = torch.tensor([[4, -1, 2, 4, 0], [-1, -1, 3, 3, -1]]).to(where)
    merged = device_rows.first_distinct(lists, 3)
    assert merged.tolist() == [[4, 2, 0], [3, -1, -1]]
    matrix = device_rows.from_lists(merged, merged - 2.5, 5)
    assert matrix.indices.tolist() == [0, 2, 4, 3]
    some = device_rows.columns_of(matrix, torch.tensor([1, 2, 3]).to(where))
    assert some.to_dense().tolist() == [[0, -0.5, 0], [0, 0, 0.5]]


def test_a_ranker_runs_on_its_device_and_its_scorer_serves_another(rng, card, monkeypatch):
    monkeypatch.setattr(training_examples, "_LISTS", 50)
    graph = Graph(within_groups(rng, 100, 10, 300), rng.normal(size=(100, 4)))
    ranker = LinkRanker(embedder=clone(UNTRAINED), device="cuda").fit(graph)
    card.kernels.clear()
    there = ranker.suggest(graph)
    assert {"sparse_product_topk", "dense_product_topk", "pair_overlaps"} <= {*card.kernels}
    card.kernels.clear()
    here = ranker.set_params(device="cpu", embedder__device="cpu").suggest(graph)
    assert not card.kernels
    np.testing.assert_allclose(there.scores, here.scores, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "columns", "embeds"),
    [({}, 0, False), ({}, 4, True), ({"vectors": True}, 0, True)],
)
def test_a_large_graph_without_features_needs_no_embedder(
    rng, monkeypatch, options, columns, embeds
):
    monkeypatch.setattr(candidates, "_MOST_OF_A_SMALL_GRAPH", 50)
    monkeypatch.setattr(training_examples, "_LISTS", 20)
    x = rng.normal(size=(60, columns)) if columns else None
    graph = Graph(within_groups(rng, 60, 10, 150), x)
    embedder = clone(UNTRAINED).fit(graph)
    LinkRanker(**options, embedder=embedder).fit(graph).save_with(embedder)
    _, lists = next(LinkRanker.saved_with(embedder).index(graph).in_blocks(np.arange(2)))
    assert ("vectors: embeddings 0 0" in lists.names) == embeds


def test_a_large_graphs_lists_come_back_in_the_order_of_the_nodes(rng, monkeypatch):
    monkeypatch.setattr(candidates, "_MOST_OF_A_SMALL_GRAPH", 50)
    monkeypatch.setattr(training_examples, "_LISTS", 100)
    graph = Graph(within_groups(rng, 200, 10, 600))
    ranker = LinkRanker().fit(graph)
    every, few = ranker.suggest(graph), ranker.suggest(graph, nodes=np.arange(30))
    np.testing.assert_array_equal(every.nodes[:300], few.nodes)
    np.testing.assert_allclose(every.scores[:300], few.scores, rtol=1e-3)


def test_a_few_repeated_rows_are_no_weights(rng, monkeypatch):
    monkeypatch.setattr(training_examples, "_LISTS", 20)
    ring = np.stack([np.arange(100), np.arange(1, 101) % 100])
    few, many = (Graph(np.hstack([ring, ring[:, :count]])) for count in (5, 30))
    rankers = [LinkRanker(vectors=False).fit(graph) for graph in (few, many)]
    assert ["weights" in ranker.inputs_ for ranker in rankers] == [False, True]
    assert len(rankers[0].suggest(few, 1).nodes) == 100


def test_looking_up_entries(rng):
    dense = rng.random((9, 40)) * (rng.random((9, 40)) < np.linspace(0, 1, 9)[::-1, None])
    found = sparse_rows.values_at(
        sp.csr_array(dense), np.arange(9)[:, None], np.tile(range(-1, 40), (9, 1))
    )
    np.testing.assert_array_equal(found, np.pad(dense, [(0, 0), (1, 0)]))


def test_the_scores_of_lists():
    """Node 0 finds one of two edges, in second place, and node 1 its one. Node 2 has no list."""
    truth = sparse_rows.from_pairs(np.array([[0, 0, 1, 2], [3, 4, 3, 3]]), 5)
    found = Links(*np.array([[0, 0, 1, 1], [1, 4, 3, 4], [1, 2, 1, 2], [0, 0, 0, 0]]))
    second = 1 / np.log2(3)
    assert link_evaluation.score_lists(found, truth, np.arange(3), 2) == pytest.approx(
        (1.5 / 3, (second / (1 + second) + 1) / 3, 1 / 3)
    )


def test_resource_allocation_equals_networkxs():
    karate, nodes = nx.karate_club_graph(), np.arange(34)
    edges = Edges.of(crgnn.load(karate))
    asked = torch.from_numpy(nodes), edges.operand(edges.taken(nodes))
    partners, scores = (x.numpy() for x in link_evaluation.resource_allocation(edges, *asked, 34))
    found = {(u, v): s for u in nodes for v, s in zip(partners[u], scores[u], strict=True) if v > u}
    wanted = {tuple(sorted(pair)): s for *pair, s in nx.resource_allocation_index(karate) if s}
    assert found == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"test_edges": [[0], [1]]}, "other types"),
        ({"test_edges": [[0], [0]]}, "no test edges"),
        ({"test_edges": [0, 1, 2]}, "2 × n"),
        ({"test": 1}, "between 0 and 1"),
        ({"k": 0}, "at least 1"),
    ],
)
def test_a_wrong_evaluation_is_refused(shop, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        evaluate_suggestions(shop, **arguments)


def test_reasons():
    arcs = ["ab", "ac", "bd", "cd", "ce", "fa", "gh"]
    graph = crgnn.load(nx.DiGraph(map(tuple, arcs)), directed=True)
    number = {name: at for at, name in enumerate(graph.ids)}
    ends = np.array([[number[name] for name in pair] for pair in ("ad", "af", "be", "ga", "gd")]).T
    assert explain_links(Links(*ends, *ends), graph).tolist() == [
        "shares 2 neighbours: b; c",
        "already links back",
        "like its partners: d",
        "no direct evidence",
        "popular: 2 edges",
    ]


@pytest.mark.slow
def test_cora_reaches_its_target(load_real, monkeypatch):
    monkeypatch.setattr(training_examples, "_LISTS", 3000)
    split = split_edges(load_real("cora"), validation=0)
    truth = Edges.of(split.train).matrix_of(split.test)
    nodes = np.flatnonzero(np.diff(truth.indptr))
    found = LinkRanker().fit(split.train).suggest(split.train, nodes=nodes)
    assert link_evaluation.score_lists(found, truth, nodes, 10).recall > 0.54
