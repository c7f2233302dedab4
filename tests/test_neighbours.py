"""The default's nearest vectors are a node's likely neighbours, and training makes them so."""

import numpy as np
import pandas as pd
import pytest
import torch

import crgnn
from crgnn import Embedder, Graph
from crgnn.features import free_vectors, structural
from crgnn.runtime import footprint
from crgnn.sampling.hidden_edges import HiddenEdgeBatches
from crgnn.tasks import linear_probe, links, split_edges
from examples.demo import clubs, recall


@pytest.fixture(scope="module")
def split():
    return split_edges(clubs(1500), validation=0)


def recall_of(split, **arguments):
    return recall(Embedder(random_state=0, **arguments).fit_transform(split.train), split)


def test_training_finds_more_hidden_edges_than_the_start_and_than_a_gcn(split):
    trained = recall_of(split, dim=128)
    assert trained > recall_of(split, dim=128, epochs=0) + 0.03
    assert trained > recall_of(split, dim=128, model="ml") + 0.1


def test_the_weights_alone_learn_where_the_free_vectors_are_too_many(split, monkeypatch):
    monkeypatch.setattr(footprint, "_MOST_MOVING_VALUES", 0)
    assert recall_of(split, dim=128) > recall_of(split, dim=128, epochs=0) + 0.02


def test_a_large_graphs_shortcuts_keep_its_neighbours_and_classes(split, monkeypatch):
    edges = Graph(split.train.edge_index, num_nodes=split.train.num_nodes)

    def scores():
        z = Embedder(dim=128, random_state=0).fit_transform(edges)
        return np.array([recall(z, split), linear_probe(z, split.train).test])

    exact = scores()
    for module in (structural, free_vectors):
        monkeypatch.setattr(module, "MOST_NODES_OF_A_SMALL_GRAPH", 0)
    assert (scores() != exact).any()
    assert (scores() > exact - 0.04).all()


def test_cora(load_real):
    split = split_edges(load_real("cora"), validation=0)
    assert recall_of(split) > 0.44


def test_a_step_does_not_see_the_edges_that_it_is_to_find(graph, monkeypatch):
    batches, make = [], HiddenEdgeBatches.batch
    monkeypatch.setattr(
        HiddenEdgeBatches, "batch", lambda *given: batches.append(make(*given)) or batches[-1]
    )
    Embedder(dim=16, epochs=2, fanouts=-1, random_state=0).fit(graph)
    assert len(batches) == 2
    for batch in batches:
        ((anchors, positives, _),), rows = batch.contrasts, batch.first_matrix.shape[0]
        hidden = batch.nodes[torch.stack([anchors, positives])].numpy()
        assert graph.topology.incoming[hidden[0], hidden[1]].all()
        rest = graph.without_edges(hidden)
        wanted = rest.adjacency.to_dense()[batch.nodes[:rows]][:, batch.nodes]
        torch.testing.assert_close(batch.first_matrix.to_dense(), wanted)
        assert (
            batch.degrees.tolist() == np.diff(rest.topology.incoming.indptr)[batch.nodes].tolist()
        )


def test_users_lie_near_items_that_they_lack():
    rng = np.random.default_rng(0)
    users = np.arange(400).repeat(8)
    items = users % 20 + 20 * rng.integers(15, size=len(users))  # Twenty tastes of fifteen items.
    graph = crgnn.load(pd.DataFrame({"user": users, "item": items}), types=("user", "item"))
    found = links(Embedder(dim=128, random_state=0).fit_transform(graph), graph, k=3)
    tastes = graph.ids.astype(int) % 20
    assert (tastes[found.nodes] == tastes[found.partners]).mean() > 0.95


def test_an_unrated_sequel_finds_its_series():
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefghij"), 6)) for _ in range(300)]
    genres = rng.choice(["drama", "comedy", "horror"], 310)
    titles = [f"the {word} story" for word in words] + [f"the {w} story again" for w in words[:10]]
    films = pd.DataFrame({"id": range(310), "title": titles, "genre": genres})
    ratings = pd.DataFrame(
        {"user": np.arange(200).repeat(15), "film": rng.integers(300, size=3000)}
    )
    graph = crgnn.load(ratings, {"film": films}, types=("user", "film"), text_columns=["title"])
    nodes = graph.nodes_of_type("film")
    z = Embedder(dim=64, random_state=0).fit_transform(graph)[nodes]
    z = z[np.argsort(graph.ids[nodes].astype(int))]
    assert (z[300:] @ z[:300].T).argmax(axis=1).tolist() == list(range(10))


def test_short_names_as_the_only_column_do_no_harm():
    graph, rng = clubs(1500), np.random.default_rng(0)
    chances = 1 / np.arange(1, 1001)
    names = np.zeros((graph.num_nodes, 1000))
    for row in names:
        row[rng.choice(1000, rng.integers(2, 6), p=chances / chances.sum())] = 1
    alone, named = (
        linear_probe(Embedder(dim=128, random_state=0).fit_transform(given), graph).test
        for given in (graph, Graph(graph.edge_index, names))
    )
    assert named > alone - 0.02 > 0.7


def test_balance_trades_the_columns_for_the_edges(split):
    rng = np.random.default_rng(0)
    topics = rng.integers(
        4, size=(nodes := split.train.num_nodes)
    )  # They have nothing to do with the edges.
    x = (
        rng.normal(size=(nodes, 8)) @ rng.normal(size=(8, 60)) / 4
        + rng.normal(size=(4, 60))[topics] / 4
    )
    graph = Graph(split.train.edge_index, x + rng.normal(size=x.shape), labels=topics)
    low, high = (
        Embedder(dim=128, balance=b, random_state=0).fit_transform(graph) for b in (0.01, 50)
    )
    assert recall(high, split) > recall(low, split) + 0.1
    assert linear_probe(low, graph).test > linear_probe(high, graph).test + 0.02
    with pytest.raises(ValueError, match="is for the default model"):
        Embedder("ml", balance=2).fit(graph)


def test_contrast_reg_joins_the_loss_and_moves_the_vectors(graph):
    plain, regularised = (Embedder(dim=32, epochs=3, reg_weight=w, random_state=0) for w in (0, 1))
    assert np.abs(plain.fit_transform(graph) - regularised.fit_transform(graph)).max() > 1e-3
    assert regularised.loss_curve_[0] - plain.loss_curve_[0] == pytest.approx(np.log(4), abs=0.2)
