import os
import tarfile
from pathlib import Path

import pytest

import crgnn
from crgnn.tasks import linear_probe


@pytest.fixture
def data(load_real):
    return Path(os.environ["CRGNN_DATA"])


def test_enron(data):
    graph = crgnn.load(data / "enron/email-Enron.txt.gz")
    assert (graph.num_nodes, graph.num_edges) == (36_692, 183_831)


def test_github_has_labels_and_gets_structural_features(data):
    graph = crgnn.load(data / "github/git_edges.csv", data / "github/git_target.csv")
    assert (graph.num_nodes, graph.num_edges, graph.features) == (37_700, 289_003, None)
    z = crgnn.Embedder(dim=128, epochs=5, random_state=0).fit_transform(graph)
    assert crgnn.tasks.classify(z, graph).accuracy > 0.85  # The larger class has 74%.


def test_linqs_cora_scores_like_cora(data, tmp_path):
    with tarfile.open(data / "linqs-cora/cora.tgz") as archive:
        archive.extractall(tmp_path, filter="data")
    linqs = crgnn.load(tmp_path / "cora/cora.cites", tmp_path / "cora/cora.content")
    assert (linqs.num_nodes, linqs.num_edges, len(linqs.classes)) == (2708, 5278, 7)
    assert linqs.num_features == 1432  # One word is on no paper.
    cora = crgnn.load("cora")
    cora.split = None

    def score(graph):
        z = crgnn.Embedder(random_state=0).fit_transform(graph)
        return sum(linear_probe(z, graph, Cs=[10], split_seed=seed).test for seed in range(8)) / 8

    assert score(linqs) == pytest.approx(score(cora), abs=0.02)
