import copy
import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from torch_geometric.nn import GAT, GCNConv

from crgnn import Embedder, Graph, ops
from crgnn.nn import GCN, LC, ContrastModel, Pairs
from crgnn.tasks import linear_probe

each_model = pytest.mark.parametrize("model", ["lc", "ml", "co"])


def small(*arguments, **keywords):
    return Embedder(*arguments, **{"dim": 16, "epochs": 5, "random_state": 0, **keywords})


@each_model
def test_one_seed_gives_the_same_bits_and_another_does_not(graph, model):
    z = small(model, dim=256).fit_transform(graph)
    assert (z.dtype, z.shape) == (np.float32, (300, 256))
    np.testing.assert_array_equal(small(model, dim=256).fit(graph).transform(graph), z)
    assert not np.allclose(small(model, dim=256, random_state=1).fit_transform(graph), z)


def test_fitting_leaves_torchs_generator_alone_and_works_without_grad_mode(graph):
    state = torch.get_rng_state()
    with torch.no_grad():
        z = small().fit_transform(graph)
    assert torch.get_rng_state().equal(state)
    np.testing.assert_array_equal(z, small().fit_transform(graph))


def test_labels_are_never_seen(graph):
    unlabelled = Graph(graph.edge_index, graph.features)
    np.testing.assert_array_equal(small().fit_transform(graph), small().fit_transform(unlabelled))


@each_model
@pytest.mark.parametrize("epochs", [0, 3, 64])
def test_epochs_runs_exactly_that_many(graph, model, epochs):
    assert len(small(model, preset="paper", epochs=epochs, lr=0).fit(graph).loss_curve_) == epochs


def test_the_paper_preset_gives_the_encoders_output(graph):
    paper = small(preset="paper").fit(graph)
    z = paper.encoder_(graph.feature_tensor(dense=True), graph.adjacency).detach()
    np.testing.assert_allclose(paper.transform(graph), z, atol=1e-6)


def test_the_preset_v1_is_refused_with_the_upgrade_step(graph):
    with pytest.raises(ValueError, match="not 'v1': use preset='default'"):
        small(preset="v1").fit(graph)


def test_a_fitted_model_follows_another_graphs_edges(graph):
    embedder = small(layers=2).fit(graph)
    z = embedder.transform(graph)
    order = np.random.default_rng(0).permutation(graph.num_nodes)
    renumbered = Graph(np.argsort(order)[graph.edge_index], graph.features[order])
    renumbered.ids = order
    np.testing.assert_allclose(embedder.transform(renumbered), z[order], atol=1e-5)
    assert not np.allclose(embedder.transform(Graph([], graph.features)), z, atol=0.01)
    assert embedder.transform(Graph([], graph.features[:0])).shape == (0, 16)


def test_scikit_learns_conventions(graph):
    embedder = small(LC(k=2), dim=np.int64(8))
    with pytest.raises(NotFittedError):
        embedder.transform(graph)
    z = embedder.fit_transform(graph)
    np.testing.assert_array_equal(clone(embedder).fit_transform(graph), z)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(embedder)).transform(graph), z)
    assert embedder.set_params(dim=4).fit_transform(graph).shape == (300, 4)


def test_a_fourth_model_needs_only_a_pair_rule(graph):
    class TwoHops(ContrastModel):
        def pairs(self, graph, z, seeds, rng):
            reached = seeds
            for _ in range(2):
                reached = ops.sample_neighbours(graph.adjacency, 1, reached, next(rng))[0][:, 0]
            return Pairs(seeds, reached, ops.random_integers(len(z), len(seeds), next(rng)))

    trained, untrained = (
        small(TwoHops(), preset="paper", epochs=n, lr=0.02).fit_transform(graph) for n in (60, 0)
    )
    assert linear_probe(trained, graph).test > linear_probe(untrained, graph).test + 0.05


@each_model
def test_pygs_gat_can_be_the_encoder(graph, model):
    gat = GAT(graph.num_features, 32, num_layers=2, heads=2, dropout=0.1, act="prelu")
    before = copy.deepcopy(gat.state_dict())
    embedder = Embedder(model, preset="paper", encoder=gat, epochs=40, lr=0.01, random_state=0)
    z = embedder.fit_transform(graph)
    untrained = Embedder(preset="paper", encoder=gat, epochs=0).fit_transform(graph)
    assert linear_probe(z, graph).test > linear_probe(untrained, graph).test
    np.testing.assert_array_equal(clone(embedder).fit(graph).transform(graph), z)
    torch.testing.assert_close(gat.state_dict(), before)


def test_an_encoder_that_takes_edge_weights_gets_them(graph):
    weights = torch.rand(graph.edge_index.shape[1])
    weighted = Graph(graph.edge_index, graph.features, weights=weights)
    conv = GCNConv(-1, 8)  # Its size is set by the first call.
    embedder = Embedder(encoder=conv, preset="paper", epochs=2).fit(weighted)
    x = weighted.feature_tensor(dense=True)
    expected = embedder.encoder_(x, weighted.edge_index, weighted.edge_weight).detach()
    np.testing.assert_allclose(embedder.transform(weighted), expected)


def test_an_encoder_that_requires_edge_weights_gets_ones(graph):
    class Weighted(GCNConv):
        def forward(self, x, edge_index, edge_weight):
            assert edge_weight.tolist() == [1] * edge_index.shape[1]
            return super().forward(x, edge_index, edge_weight)

    assert small(encoder=Weighted(90, 16)).fit_transform(graph).shape == (300, 16)


def test_an_encoders_cache_of_one_graph_never_serves_another(graph):
    def fitted(cached):
        torch.manual_seed(0)
        return small(encoder=GCNConv(90, 16, cached=cached)).fit(graph)

    caching, plain = fitted(True), fitted(False)
    for other in (Graph(graph.edge_index[:, :50], graph.features), graph):
        np.testing.assert_array_equal(caching.transform(other), plain.transform(other))


def test_an_encoder_may_be_compiled_or_in_float64(graph):
    gcn = GCN(90, 16)
    expected = small(encoder=gcn).fit_transform(graph)
    for encoder in (torch.compile(gcn, backend="eager"), copy.deepcopy(gcn).double()):
        z = small(encoder=encoder).fit(graph).transform(graph)
        np.testing.assert_allclose(z, expected, atol=1e-4)


def test_a_callers_autocast_and_default_type_do_not_reach_training(graph):
    expected = small(layers=2).fit_transform(graph)
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_array_equal(small(layers=2).fit(graph).transform(graph), expected)
    torch.set_default_dtype(torch.float64)
    try:
        assert small(layers=2).fit(graph).transform(graph).dtype == np.float32
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_subclass_gets_the_paper_settings_of_its_model(graph):
    class Own(LC):
        pass

    own, plain = (Embedder(m, preset="paper", dim=4, patience=1).fit(graph) for m in (Own(), "lc"))
    assert own.settings_ == plain.settings_


def test_a_model_without_rounds_is_refused(graph):
    model = LC()
    model.rounds = 0
    with pytest.raises(ValueError, match="rounds must be at least 1"):
        small(model).fit(graph)


def test_a_gcn_subclass_is_trained_through_its_own_forward(graph):
    class Zeroed(GCN):
        def forward(self, x, adjacency):
            return 0 * super().forward(x, adjacency)

    embedder = small(encoder=Zeroed(graph.num_features, 16), reg_weight=1).fit(graph)
    assert embedder.loss_curve_ == pytest.approx([4 * np.log(2)] * 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "dgi"}, "model must be"),
        ({"preset": "cora"}, "preset must be"),
        ({"dim": 0}, "dim must be an integer of at least 1"),
        ({"epochs": 2.5}, "epochs must be an integer"),
        ({"lr": float("nan")}, "lr must be finite"),
        ({"balance": 0}, "balance must be above 0"),
        ({"reg_weight": -1}, "reg_weight must be"),
        ({"device": "cuda:99"}, "cannot use cuda:99"),
        ({"encoder": GCN(90, 8)}, "dim is 16, but the encoder's width is 8"),
        ({"encoder": GCN(90, 16), "layers": 2}, "leave it out"),
    ],
)
def test_bad_arguments_are_named(graph, arguments, message):
    with pytest.raises(ValueError, match=message):
        small(**arguments).fit(graph)


def test_unsuitable_graphs_are_named(graph):
    with pytest.raises(ValueError, match="no node features"):
        small().fit(graph).transform(Graph(graph.edge_index))
    with pytest.raises(ValueError, match="fitted on 90 features, but this graph has 5"):
        small().fit(graph).transform(Graph(graph.edge_index, graph.features[:, :5]))
    with pytest.raises(ValueError, match="the adjacency of 300 nodes cannot have shape"):
        small().fit(graph.features)
    with pytest.raises(TypeError, match="a graph is a name, a path"):
        small().fit(3)


def test_divergence_and_collapse_are_never_quiet(graph):
    with pytest.raises(FloatingPointError, match="lower the learning rate"):
        small(preset="paper", lr=1e30).fit(graph)
    parallel = np.arange(1, 301)[:, None] * np.ones(4)
    with pytest.warns(RuntimeWarning, match="collapsed"):
        small(preset="paper", epochs=0).fit_transform(Graph(graph.edge_index, parallel))


@pytest.mark.parametrize(
    "arguments",
    [{}, {"preset": "paper", "model": LC(bilinear=True)}, {"model": "co", "batch_size": 99}],
)
def test_bfloat16_follows_float32_and_gives_float32(graph, monkeypatch, arguments):
    monkeypatch.setattr("crgnn.runtime.devices.has_bfloat16", lambda device: False)
    wide = Embedder(dim=32, epochs=5, random_state=0, **arguments)
    narrow = clone(wide).set_params(dtype="bfloat16")
    with pytest.warns(RuntimeWarning, match="float32 may be faster"):
        z = narrow.fit_transform(graph)
    assert z.dtype == np.float32
    assert 0 < np.abs(z - wide.fit_transform(graph)).mean() < 0.05 * np.abs(z).mean()
    np.testing.assert_allclose(narrow.loss_curve_, wide.loss_curve_, rtol=0.02)
    with pytest.raises(ValueError, match="float32 or bfloat16, not 'float16'"):
        wide.set_params(dtype=torch.float16).fit(graph)
