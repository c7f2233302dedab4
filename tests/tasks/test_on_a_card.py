"""Each task gives on the pretended card what it gives on the CPU, in bounded memory."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

from crgnn import Graph
from crgnn.runtime import row_blocks
from crgnn.tasks import classify, cluster, device_blocks, linear_probe
from crgnn.tasks.clustering import geometry, k_means
from tests.types.shops import planted_edges

NODES, CPU = 600, torch.device("cpu")
RNG = np.random.default_rng(0)
Y, X = np.arange(NODES) % 3, RNG.normal(size=(NODES, 2))
Z = (RNG.normal(size=(NODES, 80)) + 3 * np.eye(3, 80)[Y]).astype(np.float32)
EDGES = planted_edges(NODES, NODES, 4, RNG, 0.8)
SPLIT = np.split(np.arange(NODES), 3)
CLASSES = Graph(EDGES, X, labels=np.where(X[:, 0] > 1, 0, Y), split=SPLIT)
SETS = [[own, *["high"] * int(x > 0)] for own, x in zip("abc" * 200, Z[:, 5], strict=True)]


TASKS = {
    "classes": lambda device: classify(Z, CLASSES, device=device).probabilities,
    "sparse": lambda device: (
        classify(sp.csr_array(Z * (Z > 1)), CLASSES, vectors_only=True, device=device).probabilities
    ),
    "multilabel": lambda device: classify(Z, SETS, device=device).probabilities,
    "probe": lambda device: linear_probe(Z, CLASSES, device=device),
    "k-means": lambda device: cluster(Z, device=device).clusters,
    "communities": lambda device: cluster(Z, CLASSES, method="broad", device=device).clusters,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TASKS)
def test_a_task_runs_on_the_card(card, name):
    wanted = TASKS[name]("cpu")
    assert not card.peak
    np.testing.assert_allclose(TASKS[name]("cuda"), wanted, atol=0.02)
    assert card.peak > Z.nbytes / 10
    assert not card.unrepeatable


@pytest.mark.slow
def test_rows_that_do_not_fit_pass_through_the_card(card, monkeypatch):
    z, y = np.tile(Z, (10, 1)), np.tile(Y, 10)
    monkeypatch.setattr(row_blocks, "_VALUES_A_BLOCK", 1)
    wanted = classify(z, y, device="cpu").probabilities
    monkeypatch.setattr(device_blocks, "_RESIDENT_BYTES", z.nbytes // 10)
    np.testing.assert_allclose(classify(z, y, device="cuda").probabilities, wanted, atol=0.02)
    assert card.peak < z.nbytes / 2


@pytest.mark.parametrize("sampled", [NODES, 200])
def test_k_means_is_as_tight_as_scikit_learns(monkeypatch, sampled):
    monkeypatch.setattr(k_means, "_FEWEST_SAMPLED", sampled)
    x = Z[:, :4] - Z[:, :4].mean(axis=0)
    found = k_means.k_means(torch.from_numpy(x), 5, 10, np.random.default_rng(0), CPU)
    inertia = sum(x[found == at].var(axis=0).sum() * np.sum(found == at) for at in range(5))
    assert inertia < 1.02 * KMeans(5, n_init=10, random_state=0).fit(x).inertia_


def test_the_silhouette_is_scikit_learns():
    clusters = np.r_[7, Y[1:]]
    found = geometry.Silhouettes(Z, CPU).of(clusters)
    assert found == pytest.approx(silhouette_score(Z, clusters), abs=1e-5)


def test_cosines_are_summed_over_blocks_of_columns(monkeypatch):
    monkeypatch.setattr(geometry, "_VALUES_AT_ONCE", 30 * NODES)
    edges, centred = CLASSES.topology.undirected, Z - Z.mean(axis=0)
    unit = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    wanted = (unit @ unit.T)[edges.nonzero()]
    np.testing.assert_allclose(geometry.edge_cosines(Z, edges, CPU), wanted, atol=1e-5)
