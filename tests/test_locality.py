import numpy as np
import pytest
import torch

import crgnn
from crgnn.nn import ML
from crgnn.runtime.plan import Workload
from crgnn.sampling import locality


@pytest.fixture
def renumbering(monkeypatch):
    """Makes every graph large enough, and lists those that are renumbered."""
    monkeypatch.setattr(Workload, "gains_from_renumbering", lambda *_: True)
    seen, order = [], locality.local_order
    monkeypatch.setattr(locality, "local_order", lambda graph: seen.append(graph) or order(graph))
    return seen


@pytest.mark.parametrize("directed", [False, True])
def test_the_ends_of_an_edge_come_close_together(directed):
    rng = np.random.default_rng(0)
    edges = 50 * rng.integers(40, size=20_000) + rng.integers(50, size=(2, 20_000))
    graph = crgnn.Graph(rng.permutation(2000)[edges], num_nodes=2010, directed=directed)
    assert sorted(locality.local_order(graph)) == list(range(2010))
    before, after = (
        g.edge_index.diff(dim=0).abs().median() for g in (graph, locality.renumbered(graph))
    )
    assert after < 30 < 500 < before


@pytest.mark.parametrize("model", ["ml", "lc", "co"])
def test_it_trains_on_the_new_numbers_and_answers_in_the_old(renumbering, model):
    graph = crgnn.load("generated")
    arguments = {"preset": "paper", "dim": 16, "epochs": 10, "random_state": 0, "device": "cpu"}
    embedder = crgnn.Embedder(model, **arguments)
    z = embedder.fit_transform(graph)
    assert len(renumbering) == 1
    np.testing.assert_array_equal(z, embedder.transform(graph))
    with torch.no_grad():
        expected = embedder.encoder_(graph.feature_tensor(), graph.adjacency)
    np.testing.assert_allclose(z, expected, atol=1e-6)


def test_a_users_model_short_runs_and_mini_batches_keep_their_numbers(renumbering):
    class Own(ML):
        pass

    graph = crgnn.load("generated")
    for arguments in ({"model": Own()}, {"epochs": 2}, {"batch_size": 2000}):
        crgnn.Embedder(**{"dim": 8, "epochs": 10} | arguments).fit(graph)
    assert not renumbering
