import numpy as np
import pytest
import torch

from crgnn import Graph
from crgnn.tasks import classify, cluster, linear_probe, regress
from crgnn.tasks.probe import random_split


def test_labels_score_one_and_noise_scores_chance(graph):
    assert linear_probe(np.eye(3)[graph.labels], graph).test == 1
    noise = np.random.default_rng(0).normal(size=(300, 50))
    assert linear_probe(noise, graph).test == pytest.approx(1 / 3, abs=0.1)


@pytest.mark.parametrize("wide", [1, 8])
def test_columns_in_far_larger_units_do_not_hide_the_others(graph, wide):
    noise = np.random.default_rng(0).normal(0, 1e4, (300, wide))
    assert linear_probe(np.hstack([np.eye(3)[graph.labels], noise]), graph).test > 0.95


@pytest.mark.parametrize("unit", [1e19, 1e25])
def test_vectors_whose_squares_overflow_are_probed(graph, unit):
    assert linear_probe(np.eye(3)[graph.labels] * unit, graph).test == 1


@pytest.mark.parametrize(
    "task",
    [
        linear_probe,
        lambda z, graph: classify(z, graph.labels).probabilities,
        lambda z, graph: regress(z, graph.labels + z[:, 0]).value,
        lambda z, graph: cluster(z, k=9).clusters,
    ],
)
def test_a_callers_autocast_changes_nothing(graph, task):
    z = np.random.default_rng(0).normal(size=(300, 20)) + np.eye(20)[graph.labels]
    with torch.autocast("cpu"):
        found = task(z, graph)
    assert np.array_equal(found, task(z, graph))


def test_test_labels_choose_nothing(graph):
    split = random_split(graph.labels, 0)
    scrambled = graph.labels.copy()
    scrambled[split.test] = 0
    true, other = (
        linear_probe(graph.features, Graph([], num_nodes=300, labels=labels, split=split))
        for labels in (graph.labels, scrambled)
    )
    assert (true.C, true.validation) == (other.C, other.validation)
    assert true.test != other.test


def test_arandom_split_takes_20_and_30_a_class_and_skips_unlabelled_nodes():
    labels = np.repeat([0, 1, -1], [100, 9, 5])
    split = random_split(labels, 0)
    assert [np.bincount(labels[part]).tolist() for part in split] == [[20, 3], [30, 3], [50, 3]]
    assert sorted(np.concatenate(split)) == list(range(109))


def test_unlabelled_nodes_of_a_given_split_are_left_out():
    labels = np.array([0, 1, -1] * 3)
    graph = Graph([], num_nodes=9, labels=labels, split=np.arange(9).reshape(3, 3))
    assert linear_probe(np.eye(2)[labels], graph)[:2] == (1, 1)


@pytest.mark.parametrize(
    ("labels", "split", "message"),
    [
        ([0, 1, 0, 1], ([0, 1], [2], [1, 3]), "node 1 more than once"),
        ([0, 1, 0, -1], ([0, 1], [2], [3]), "test part has no labelled node"),
        ([-1] * 4, None, "train part has no labelled node"),
        (np.eye(4), None, "one label a node"),
    ],
)
def test_an_unsound_evaluation_is_refused(labels, split, message):
    with pytest.raises(ValueError, match=message):
        linear_probe(np.eye(4), Graph([], num_nodes=4, labels=labels, split=split))
