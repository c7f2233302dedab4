import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_blobs

import crgnn
from crgnn import Graph
from crgnn.tasks import classify, cluster

Z, Y = make_blobs([50, 40, 30, 20], n_features=8, random_state=0)


def test_a_few_labels_give_every_node_its_class():
    names = np.array(["ant", "bee", "cat", "dog"])[Y]
    few = [name if at % 4 == 0 else None for at, name in enumerate(names.tolist())]
    result = classify(Z, few)
    assert (result.accuracy, result.macro_f1, result.held_out) == (1, 1, 35)
    assert result.predicted.tolist() == names.tolist()
    np.testing.assert_allclose(result.probabilities.sum(axis=1), 1, atol=1e-5)
    assert result.probability.min() > 0.9
    accuracy, _, _, _, _, _, probabilities = result
    assert (accuracy, probabilities is result.probabilities) == (1, True)


def test_the_scores_are_from_nodes_that_the_classifier_has_not_seen():
    noise = np.random.default_rng(0).normal(size=(140, 300))  # Enough to learn any labels by heart.
    assert classify(noise, np.arange(140) % 2).accuracy < 0.65


def test_a_graphs_split_is_followed_and_its_test_labels_choose_nothing():
    def result(labels):
        return classify(Z, Graph([], Z, labels=labels, split=np.split(np.arange(140), [40, 80])))

    right, wrong = result(Y), result(np.where(np.arange(140) < 80, Y, (Y + 1) % 4))
    assert (right.accuracy, wrong.accuracy, right.held_out) == (1, 0, 60)
    np.testing.assert_array_equal(right.probabilities, wrong.probabilities)


def test_a_class_with_one_label_is_predicted_but_not_scored():
    labels = np.where((Y == 3) & (np.arange(140) != np.argmax(Y == 3)), -1, Y)
    with pytest.warns(RuntimeWarning, match="'3' have one label each"):
        result = classify(Z, labels)
    assert (result.held_out, set(result.predicted)) == (120, {0, 1, 2, 3})


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (Graph([], Z), "there are no labels"),
        (np.zeros(140), "needs two classes"),
        (np.arange(140) // 1.5, "look like names or measurements"),
        (Y[:5], "one label for each of the 140 nodes"),
    ],
)
def test_labels_that_cannot_serve_are_named(labels, message):
    with pytest.raises(ValueError, match=message):
        classify(Z, labels)


def test_k_is_chosen_without_the_labels():
    result = cluster(Z)
    assert (result.k, result.accuracy, result.clusters.tolist()) == (4, None, Y.tolist())
    assert cluster(Z, Y % 2).k == 4


def test_cluster_scores_by_hand():
    z = np.array([[0.0]] * 4 + [[9.0]] * 3)
    result = cluster(z, ["a", "a", "a", "b", "b", "c", None], k=2)
    assert result.accuracy == pytest.approx(4 / 6)
    # a has an F1 of 6/7; c beats b to the second cluster or ties with it, and the other gets 0.
    assert result.macro_f1 in (
        pytest.approx((6 / 7 + 2 / 3) / 3),
        pytest.approx((6 / 7 + 1 / 2) / 3),
    )
    assert tuple(cluster(Z, Y, k=4))[2:] == pytest.approx((1, 1, 1))
    with pytest.raises(ValueError, match="k must be from 1 to the number of nodes, 7"):
        cluster(z, k=8)


def test_labels_that_are_all_missing_give_no_scores():
    graph = crgnn.load(np.array([[0], [len(Z) - 1]]), labels=[None] * len(Z))
    assert cluster(Z, graph, k=2).nmi is None


def test_a_series_in_another_order_is_refused():
    with pytest.raises(ValueError, match="reindex"):
        classify(Z, pd.Series(Y)[::-1])


def test_sparse_vectors_with_unsorted_columns_are_left_as_they_were():
    z = sp.csr_array(Z)[:, ::-1]
    assert not z.has_sorted_indices
    assert classify(z, Y).accuracy == 1
    np.testing.assert_array_equal(z.toarray(), Z[:, ::-1])
