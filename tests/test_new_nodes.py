"""A saved model embeds nodes that it has not seen, in the space of those that it has."""

import logging
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import crgnn
from crgnn import Embedder, Graph
from tests.test_no_harm import CLASS_EDGES, LABELS, NODES, useless

FEATURES = pytest.mark.parametrize(
    "x", [None, useless("age and country", NODES)], ids=["no", "thin"]
)


def fitted(graph, folder):
    Embedder(dim=64, epochs=10, random_state=0).fit(graph).save(folder / "m")
    return Embedder.load(folder / "m")


@FEATURES
def test_last_weeks_classifier_labels_the_new_nodes(x, tmp_path, caplog):
    graph = Graph(CLASS_EDGES, x, num_nodes=NODES)
    new, old = np.split(np.random.default_rng(0).permutation(NODES), [NODES // 10])
    model = fitted(graph.subgraph(old), tmp_path)
    classifier = LogisticRegression(C=10).fit(model.transform(graph.subgraph(old)), LABELS[old])
    with caplog.at_level(logging.WARNING, "crgnn"):
        assert classifier.score(model.transform(graph)[new], LABELS[new]) > 0.88
    lonely = (graph.topology.incoming[new][:, old].sum(axis=1) == 0).sum()
    assert f"placed 150 new nodes among the known ones; {lonely} had no known" in caplog.text


@FEATURES
def test_nodes_with_unchanged_surroundings_keep_their_vectors(x, tmp_path):
    edges = np.hstack(
        [CLASS_EDGES % 700, 700 + CLASS_EDGES % 790]
    )  # Two parts, and ten lone nodes.
    old = Graph(edges, x, num_nodes=NODES).subgraph(np.arange(1490))
    model = fitted(old, tmp_path)
    grown = Graph(np.hstack([edges, [range(1490, 1499), range(9)]]), x, num_nodes=NODES)
    before, after = model.transform(old), model.transform(grown)
    np.testing.assert_allclose(after[700:1490], before[700:], atol=1e-6)
    assert (after[:700] * before[:700]).sum(axis=1).min() > 0.9
    assert np.isfinite(after).all()


@pytest.mark.parametrize("shift", [0, NODES], ids=["the same numbers", "new ids"])
def test_another_graph_is_embedded_by_its_columns(shift, tmp_path, caplog):
    x, order = useless("age and country", NODES), np.random.default_rng(0).permutation(NODES)
    other = Graph(order[CLASS_EDGES], x)
    other.ids = other.ids + shift
    z = fitted(Graph(CLASS_EDGES, x), tmp_path).transform(other)
    assert "this is another graph" in caplog.text
    assert len(np.unique(z, axis=0)) == NODES
    with pytest.raises(ValueError, match=r"structural features.*this is another graph"):
        fitted(Graph(CLASS_EDGES), tmp_path).transform(other)


def test_row_numbers_that_have_shifted_are_no_ids(tmp_path):
    graph = Graph(CLASS_EDGES, num_nodes=NODES)
    shorter = graph.subgraph(np.arange(NODES) != 10)
    model = fitted(graph, tmp_path)
    assert len(model.transform(shorter)) == NODES - 1
    with pytest.raises(ValueError, match="its edges do not fit the model's ids"):
        model.transform(Graph(shorter.edge_index, num_nodes=NODES - 1))


def test_the_columns_place_the_nodes_of_another_graph(tmp_path):
    rng = np.random.default_rng(0)
    x, order = np.eye(3)[LABELS] + 0.7 * rng.normal(size=(NODES, 3)), rng.permutation(NODES)
    model = fitted(graph := Graph(CLASS_EDGES, x), tmp_path)
    classifier = LogisticRegression(C=10).fit(model.transform(graph), LABELS)
    renumbered = Graph(np.argsort(order)[CLASS_EDGES], x[order])
    assert classifier.score(model.transform(renumbered), LABELS[order]) > 0.85


def test_weights_in_another_unit_give_the_same_vectors(tmp_path):
    weights = np.random.default_rng(0).lognormal(size=CLASS_EDGES.shape[1])
    given, shares = (Graph(CLASS_EDGES, weights=w) for w in (weights, weights / weights.sum()))
    model = fitted(given, tmp_path)
    np.testing.assert_allclose(model.transform(shares), model.transform(given), atol=1e-5)


def test_the_command_says_that_a_model_holds_ids_and_places_new_nodes(run, write):
    write("e.csv", "source,target\nann,bob\nbob,cy\ncy,ann\ncy,dee\n")
    _, out, _ = run("embed e.csv -o z.csv --dim 8 --save-model m.safetensors")
    assert "holds the ids of 4 nodes" in out
    write("next.csv", Path("e.csv").read_text() + "eve,ann\nfay,gus\n")
    status, _, err = run("embed next.csv -o next_z.csv --from-model m.safetensors")
    assert (status, len(pd.read_csv("next_z.csv"))) == (0, 7)
    assert "placed 3 new nodes among the known ones; 2 had no known neighbour" in err


@pytest.mark.slow
def test_a_tenth_of_github_is_placed_nearly_as_well_as_by_training_again(load_real):
    load_real("cora")  # Skips without the real graphs.
    folder = Path(os.environ["CRGNN_DATA"], "github")
    labels = {"labels": folder / "git_target.csv", "label_column": "ml_target"}
    graph = crgnn.load(folder / "git_edges.csv", **labels)
    new, old = np.split(np.random.default_rng(0).permutation(graph.num_nodes), [3770])

    def auc(known, added):
        classifier = LogisticRegression(max_iter=300).fit(known, graph.labels[old])
        return roc_auc_score(graph.labels[new], classifier.decision_function(added))

    model = Embedder(dim=128, epochs=10, random_state=0)
    placed = auc(model.fit_transform(graph.subgraph(old)), model.transform(graph)[new])
    z = model.fit_transform(graph)
    assert placed > auc(z[old], z[new]) - 0.025
