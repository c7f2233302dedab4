"""Floors on quality, a little below the measured figures."""

from functools import partial

import numpy as np
import pytest

import crgnn
from crgnn import Embedder, Graph
from crgnn.tasks import cluster, evaluate_links, linear_probe

slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "floor"), [("cora", 0.80), ("citeseer", 0.69), ("wiki", 0.72), ("blogcatalog", 0.86)]
)
def test_the_default_classifies(load_real, name, floor):
    graph = load_real(name)
    assert linear_probe(Embedder(random_state=0).fit_transform(graph), graph).validation > floor


@pytest.mark.parametrize(("name", "batch_size"), [("cora", 0), ("cora", 1024), slow("pubmed", 0)])
def test_training_lifts_a_narrow_gcn(load_real, name, batch_size):
    """The floors above hold untrained too: a wide random layer loses little. A narrow one does."""
    graph = load_real(name)

    def accuracy(epochs, seed):
        embedder = Embedder("ml", dim=32, epochs=epochs, batch_size=batch_size, random_state=seed)
        encoded = embedder.fit_transform(graph)[:, : embedder.settings_.encoder_dim]
        return linear_probe(encoded, graph, Cs=[10]).validation

    trained, untrained = (np.mean([accuracy(n, seed) for seed in range(3)]) for n in (None, 0))
    assert trained > untrained + 0.015


@pytest.mark.parametrize("batch_size", [0, 1024])
def test_contrast_reg_keeps_a_gcns_norms_small_and_alike_on_cora(load_real, batch_size):
    embedders = (
        Embedder("ml", reg_weight=w, batch_size=batch_size, random_state=0) for w in (None, 0)
    )
    regularised, plain = (e.fit(load_real("cora")).norm_curve_[-1] for e in embedders)
    assert regularised[0] < plain[0] / 1.5
    assert regularised[1] < plain[1] / 2


def test_the_default_clusters_cora_and_finds_its_links(load_real):
    cora = load_real("cora")
    assert cluster(Embedder(random_state=0).fit_transform(cora), cora, k=7).nmi > 0.555
    assert evaluate_links(cora).embeddings.auc > 0.94


def test_random_edges_do_not_cost_the_default_what_the_features_say():
    rng, labels = np.random.default_rng(0), np.arange(1500) % 3
    x = rng.normal(size=(1500, 20)) + 2 * np.eye(3, 20)[labels]
    graph = Graph(rng.integers(1500, size=(2, 9000)), x, labels=labels)
    z = Embedder(random_state=0).fit_transform(graph)
    assert linear_probe(z, graph).test > linear_probe(x, graph).test - 0.01


def test_a_missing_value_marker_costs_the_default_little(graph):
    x = np.random.default_rng(0).normal(size=(300, 20)) + 2 * np.eye(3, 20)[graph.labels]
    x[-1, :3] = -9999
    z = Embedder(random_state=0).fit_transform(Graph(graph.edge_index, x))
    assert linear_probe(z, graph).test > 0.88


def test_a_measurement_beside_one_hot_columns_is_not_taken_for_a_count(graph):
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(10 + 4 * graph.labels), np.eye(40)[rng.integers(40, size=300)]]
    z = Embedder(random_state=0).fit_transform(Graph(graph.edge_index, x))
    assert linear_probe(z, graph).test > 0.88


def test_the_default_beats_the_raw_features_on_the_generated_graph():
    graph = crgnn.load("generated")
    z = Embedder(random_state=0).fit_transform(graph)
    assert linear_probe(z, graph).test > 0.93 > 0.9 > linear_probe(graph.features, graph).test


@pytest.mark.parametrize("model", [slow("lc"), "ml", slow("co")])
def test_contrast_reg_lifts_each_of_the_papers_models_on_cora(load_real, model):
    cora = load_real("cora")
    embedders = (
        Embedder(model, preset="paper", epochs=200, reg_weight=w, random_state=0) for w in (1, 0)
    )
    regularised, plain = (linear_probe(e.fit_transform(cora), cora, Cs=[1]).test for e in embedders)
    assert regularised > 0.81
    assert plain < regularised - 0.02
