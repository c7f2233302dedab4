import signal

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import crgnn
from crgnn import ops
from crgnn.graph import NodeTypes
from crgnn.nn import CO, LC, ML
from crgnn.objectives import Objective
from crgnn.tasks import classify
from tests.large.processes import run_workers
from tests.types.shops import planted_edges

TYPES = ("user", "film")


@pytest.fixture
def graph(ratings, films):
    return crgnn.load(ratings, {"film": films}, types=TYPES)


def accuracy(z, graph, name):
    nodes = graph.nodes_of_type(name)
    z, y = z[nodes], graph.ids[nodes].astype(int) % 3
    return LogisticRegression(C=10).fit(z[::2], y[::2]).score(z[1::2], y[1::2])


def test_draws_stay_within_a_type_and_reach_all_of_it():
    types = NodeTypes(("a", "b", "none"), np.array([1, 0, 1, 1, 0, 1, 0]))
    seeds, nodes = ops.SeedSequence(0), torch.arange(7)
    shuffles = torch.stack([types.random_permutation(next(seeds)) for _ in range(100)], dim=1)
    assert (shuffles.sort(dim=0).values == nodes[:, None]).all()
    for draws in (shuffles, types.random_like(nodes, 100, next(seeds))):
        assert [set(row) for row in draws.tolist()] == [
            set(np.flatnonzero(types.numbers == own)) for own in types.numbers
        ]


@pytest.mark.parametrize("batch_size", [0, 32])
def test_training_shuffles_and_draws_negatives_within_a_type(graph, batch_size):
    steps = []

    class Watching(Objective):
        partners = 5

        def loss(self, encoder, batch, rng):
            z, types = encoder(batch), batch.graph.types
            for rule in (ML(negatives=3), LC(negatives=3), CO(negatives=3)):
                seeds = batch.graph.edge_index if isinstance(rule, CO) else batch.examples
                pairs = rule.pairs(batch.graph, z, seeds, rng)
                assert (types[pairs.negatives] == types[pairs.positives][:, None]).all()
            assert (types[pairs.negative_anchors] == types[pairs.anchors]).all()
            rows = batch.x_types.of_nodes
            assert (rows[batch.random_permutation(next(rng))] == rows).all()
            steps.append(rows[: len(types)].tolist() == types.tolist() and len(set(types)) == 2)
            return z.square().mean()

    crgnn.Embedder(Watching(), dim=16, epochs=1, batch_size=batch_size).fit(graph)
    assert set(steps) == {True}


@pytest.mark.parametrize("batch_size", [0, 64])
@pytest.mark.parametrize(
    ("model", "preset"), [("ml", "default"), ("lc", "default"), ("co", "paper"), ("co", "default")]
)
def test_every_model_learns_and_is_saved(graph, tmp_path, model, preset, batch_size):
    options = {"preset": preset, "dim": 32, "epochs": 10, "batch_size": batch_size}
    embedder = crgnn.Embedder(model, random_state=0, **options)
    z = embedder.fit_transform(graph)
    assert embedder.loss_curve_[-1] < embedder.loss_curve_[0]
    assert min(accuracy(z, graph, name) for name in TYPES) > 0.7
    embedder.save(tmp_path / "m")
    np.testing.assert_allclose(crgnn.Embedder.load(tmp_path / "m").transform(graph), z, atol=1e-5)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_graph_with_no_features(ratings, preset, tmp_path):
    graph = crgnn.load(ratings, types=TYPES)
    embedder = crgnn.Embedder(preset=preset, dim=32, epochs=3, random_state=0).fit(graph)
    embedder.save(tmp_path / "m")
    z = crgnn.Embedder.load(tmp_path / "m").transform(graph)
    users, films = (z[graph.nodes_of_type(name)] for name in TYPES)
    # One space: a user's closest film has that user's taste.
    closest = graph.ids[graph.nodes_of_type("film")][(users @ films.T).argmax(axis=1)]
    assert (closest % 3 == np.arange(60) % 3).mean() > 0.8


def test_a_huge_relation_does_not_drown_a_small_one():
    rng = np.random.default_rng(0)
    small, huge = planted_edges(600, 30, 2, rng), planted_edges(600, 6000, 80, rng, classes=100)
    graph = crgnn.load({("film", "viewer"): huge, ("film", "studio"): small})
    embedder = crgnn.Embedder(dim=64, epochs=0, random_state=0)
    merged = embedder.fit_transform(crgnn.Graph(graph.topology.incoming))
    assert accuracy(merged, graph, "film") < 0.7
    assert accuracy(embedder.fit_transform(graph), graph, "film") > 0.8


def test_a_relation_that_the_columns_follow_weighs_more_in_any_unit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 8)) + 2 * np.eye(8)[np.arange(300) % 3]
    follows, noise = (planted_edges(300, 300, 4, rng, purity) for purity in (1, 0))

    def embedded(unit):
        frames = [pd.DataFrame(edges.T, columns=["source", "target"]) for edges in (follows, noise)]
        frames[0]["weight"] = unit * (1 + np.arange(len(frames[0])) % 5)
        edges = {("paper", name, "paper"): f for name, f in zip("ab", frames, strict=True)}
        embedder = crgnn.Embedder(dim=16, epochs=0, random_state=0)
        return embedder.fit_transform(crgnn.load(edges, features={"paper": x})), embedder.summary_

    z, summary = embedded(1)
    assert "'paper-paper (a)' 1.00, 'paper-paper (b)' 0.40" in summary
    np.testing.assert_allclose(embedded(1024)[0], z, atol=1e-4)


def test_new_nodes_of_each_type_lie_in_the_old_space(ratings, films, graph):
    old = ratings[(ratings["userId"] < 48) & (ratings["movieId"] < 72)]
    before = crgnn.load(old, {"film": films[:72]}, types=TYPES)
    embedder = crgnn.Embedder(dim=32, epochs=5, random_state=0)
    z_before, z = embedder.fit_transform(before), embedder.transform(graph)
    classifier = LogisticRegression(C=10).fit(z_before, before.ids % 3)
    for name, known in zip(TYPES, (48, 72), strict=True):
        new = graph.nodes_of_type(name)[known:]
        assert classifier.score(z[new], graph.ids[new] % 3) > 0.8


def test_a_model_refuses_other_types(ratings, films, graph):
    typed, plain = (crgnn.Embedder(dim=8, epochs=0) for _ in range(2))
    merged = crgnn.load(ratings, types="node")
    with pytest.raises(ValueError, match="trained on the types 'user', 'film', and this graph has"):
        typed.fit(graph).transform(merged)
    with pytest.raises(ValueError, match="trained on one type"):
        plain.fit(merged).transform(graph)
    with pytest.raises(ValueError, match="the type 'film': the model reads the node columns"):
        typed.transform(crgnn.load(ratings, types=TYPES))
    more = {TYPES: ratings, ("user", "hates", "film"): ratings[:9]}
    with pytest.warns(RuntimeWarning, match="never saw the relations 'user-film .hates.'"):
        z = typed.transform(crgnn.load(more, {"film": films}))
    np.testing.assert_allclose(z, typed.transform(graph), atol=1e-6)


def test_two_workers_resume_to_the_same_bits(files, tmp_path):
    line = "embed ratings.csv --nodes films.csv -o z.npy --dim 16 --epochs 12 --batch-size 25"
    assert [status for status, _ in run_workers(tmp_path, line, 2)] == [0, 0]
    wanted = (tmp_path / "z.npy").read_bytes()
    (tmp_path / "z.npy").unlink()
    line += " --checkpoint kept"
    assert run_workers(tmp_path, line, 2, signalled=(1, signal.SIGTERM, 8))[0][0] == 130
    assert "resuming" in run_workers(tmp_path, line, 2)[0][1]
    assert (tmp_path / "z.npy").read_bytes() == wanted


def test_a_checkpoint_is_of_its_relations(ratings, tmp_path):
    embedder = crgnn.Embedder(dim=8, epochs=2, random_state=0, checkpoint=tmp_path)
    embedder.fit(crgnn.load(ratings, types=TYPES))
    halves = {("user", "a", "film"): ratings[::2], ("user", "b", "film"): ratings[1::2]}
    with pytest.raises(ValueError, match="another graph"):
        embedder.fit(crgnn.load(halves))


def test_the_benchmarks_peer_is_the_same_model(graph):
    from benchmarks.typed_epoch import contenders

    assert len(contenders(graph, torch.device("cpu"), compiled=False)) == 3  # It checks each.


def test_acm_gains_from_its_types(load_real):
    from benchmarks.typed_graphs import load_typed

    graph = load_typed("acm-typed")
    z = crgnn.Embedder(epochs=5, random_state=0).fit_transform(graph)
    assert classify(z, graph, type="paper").macro_f1 > 0.86
