import json
import os

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, precision_recall_fscore_support

import crgnn
from crgnn import Graph
from crgnn.tasks import Classifier, classify
from crgnn.tasks.boosted_trees import BoostedTrees
from crgnn.tasks.prediction.class_scores import class_scores
from crgnn.tasks.prediction.linear_model import LinearSolver
from crgnn.tasks.prediction.targets import Target
from tests.types.shops import planted_edges

NODES, CPU = 300, torch.device("cpu")
RNG = np.random.default_rng(0)
Y, NOISE = np.arange(NODES) % 3, RNG.normal(size=(NODES, 8))
ALIKE, RANDOM = (planted_edges(NODES, NODES, 4, RNG, purity) for purity in (0.9, 0))
SPREAD, TREES = "labels passed along the edges", "boosted trees on the raw columns"


def one_hot(labels):
    return torch.eye(labels.max() + 1)[labels]


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_regression_is_scikit_learns(form):
    z = (NOISE + 5 + Y[:, None] * 0.3).astype(np.float32)
    ours = LinearSolver(form(z), one_hot(Y), Target.CLASS, CPU).fit(1).logits(form(z), CPU)
    theirs = LogisticRegression(tol=1e-8, max_iter=1000).fit(z, Y).predict_proba(z)
    np.testing.assert_allclose(ours.softmax(dim=1), theirs, atol=0.03)


@pytest.mark.parametrize("objective", ["binary", "regression"])
def test_the_trees_plain_numbers_give_lightgbms_predictions(monkeypatch, objective):
    """The last two targets are constant, so their boosting stops after one round."""
    fitted, train = [], lightgbm.train
    monkeypatch.setattr(lightgbm, "train", lambda *a: fitted.append(train(*a)) or fitted[-1])
    targets = np.c_[NOISE[:, 0] * NOISE[:, 1] > 0.5, Y == 0, np.ones(NODES), np.zeros(NODES)]
    trees = BoostedTrees.fit(NOISE, targets, objective, 0)
    x = np.r_[NOISE, np.random.default_rng(1).normal(size=(50, 8))]
    wanted = np.transpose([booster.predict(x, raw_score=True) for booster in fitted])
    np.testing.assert_allclose(trees.predict(x, CPU), wanted, atol=1e-5)
    assert wanted[:, 2].min() > 0.99 > 0.01 > wanted[:, 3].max()


def test_trees_on_constant_columns_give_the_mean():
    trees = BoostedTrees.fit(np.ones((NODES, 2)), Y[:, None], "regression", 0)
    np.testing.assert_allclose(trees.predict(np.zeros((1, 2)), CPU), [[Y.mean()]])


def test_the_scores_are_scikit_learns():
    noise = np.random.default_rng(1).integers(1, 9, (NODES, 3))
    probabilities = noise + np.eye(3)[Y] * 3 + [0, 0.1, 0.2]
    truth, guesses = np.eye(3, dtype=bool)[Y], probabilities.argmax(axis=1)
    overall, per_class = class_scores(probabilities, truth, multilabel=False)
    precision, recall, *_ = precision_recall_fscore_support(Y, guesses)
    by_rank = average_precision_score(truth, probabilities, average=None)
    np.testing.assert_allclose(list(per_class.values())[:3], [precision, recall, by_rank])
    assert overall["macro_f1"] == pytest.approx(f1_score(Y, guesses, average="macro"))


def test_the_neighbours_labels_help_where_the_vectors_say_nothing():
    graph = Graph(ALIKE, labels=Y)
    result = classify(NOISE, graph)
    assert result.accuracy > result.baselines[SPREAD]["accuracy"] - 0.01 > 0.9
    assert result.confusion.trace() == round(result.accuracy * NODES)
    assert classify(NOISE, graph, vectors_only=True).accuracy < 0.45


def test_the_raw_columns_help_where_the_vectors_say_nothing():
    x = np.random.default_rng(1).normal(size=(NODES, 2))
    result = classify(NOISE, Graph(RANDOM, x, labels=(np.abs(x[:, 0]) > 1).astype(int)))
    assert result.accuracy > result.baselines[TREES]["accuracy"] - 0.01 > 0.95
    assert result.baselines["the vectors alone"]["accuracy"] < 0.75


def test_no_held_out_label_leaks():
    labels = np.random.default_rng(2).integers(2, size=NODES)
    result = classify(NOISE, Graph(ALIKE, NOISE, labels=labels))
    assert len(result.baselines) == 4
    assert max(s["accuracy"] for s in (result.scores, *result.baselines.values())) < 0.6

    def with_test_labels(given):
        split = np.split(np.arange(NODES), [100, 200])
        return classify(NOISE, Graph(ALIKE, labels=np.r_[Y[:200], given], split=split))

    right, wrong = with_test_labels(Y[200:]), with_test_labels((Y[200:] + 1) % 3)
    np.testing.assert_array_equal(right.probabilities, wrong.probabilities)


SETS = {"n0": ["a", "b"], "n1": ["a"], "n2": ["b"], "n3": ["b", "c"], "n4": ["c"]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rows.csv", "id,label\n" + "".join(f"{n},{c}\n" for n in SETS for c in SETS[n])),
        *(
            (
                "lists.csv",
                "id,label\n" + "".join(f'{n},"{mark.join(c)}"\n' for n, c in SETS.items()),
            )
            for mark in ("|", "; ", ",")
        ),
        ("python.csv", "id,label\n" + "".join(f'{n},"{c}"\n' for n, c in SETS.items())),
        ("object.json", json.dumps(SETS, indent=2)),
        (
            "records.jsonl",
            "".join(json.dumps({"id": n, "label": c}) + "\n" for n, c in SETS.items()),
        ),
    ],
)
def test_several_labels_in_any_form(write, name, text):
    edges = write("e.csv", "source,target\n" + "".join(f"n{n},n{n + 1}\n" for n in range(5)))
    graph = crgnn.load(edges, labels=write(name, text))
    found = [graph.classes[row].tolist() for row in graph.label_sets.toarray()]
    assert found == [*SETS.values(), []]
    assert graph.labels.tolist() == [-1, 0, 1, -1, 2, -1]
    assert "3 classes on 5 nodes, of which 2 have several" in graph.summary


@pytest.mark.parametrize(
    "names",
    [
        ["Food, Drink", "Toys", "Health, Beauty"],
        ["Black; non-Hispanic", "White; non-Hispanic", "Hispanic"],
        ["[0, 10]", "[10, 20]", "[20, 30]"],
        ["0", "0,5", "5"],
        ["Bacteria;Firmicutes", "Bacteria;Proteobacteria;Gamma", "Archaea"],
        ["Mexico, Mexico", "Panama, Panama", "Lima, Peru"],
    ],
)
def test_a_mark_in_a_class_makes_no_list(names):
    assert sorted(crgnn.load(ALIKE, labels=[names[y] for y in Y]).classes) == sorted(names)


def test_several_labels_are_predicted_as_sets():
    z = np.sign(NOISE[:, :3]) + 0.1 * NOISE[:, 3:6]
    sets = [tuple(np.array(list("abc"))[row > 0].tolist()) for row in z]
    result = classify(z, sets)
    assert (result.accuracy, result.confusion) == (1, None)
    assert all(guess == own for guess, own in zip(result.predicted, sets, strict=True) if own)


@pytest.fixture
def weeks(write):
    """The second has 60 more nodes, and no labels."""
    x = np.random.default_rng(3).normal(size=NODES) + Y
    nodes = pd.DataFrame({"id": range(NODES), "size": x, "label": np.array(list("abc"))[Y]})
    edges = pd.DataFrame(ALIKE.T, columns=["source", "target"])
    write("n1.csv", nodes[:240].to_csv(index=False))
    write("e1.csv", edges[edges.max(axis=1) < 240].to_csv(index=False))
    write("n2.csv", nodes[::-1].drop(columns="label").to_csv(index=False))
    write("e2.csv", edges.to_csv(index=False))


def test_a_saved_classifier_labels_next_weeks_graph(run, weeks):
    first = "classify e1.csv --nodes n1.csv --dim 16 --epochs 2 --save-model m.safetensors"
    status, out, _ = run(f"{first} -o c1.csv --probabilities")
    assert status == 0
    assert all(words in out for words in (SPREAD, TREES, "the commonest class", "recall"))
    assert run("classify e2.csv --nodes n2.csv --from-model m.safetensors -o c2.csv")[0] == 0
    new = pd.read_csv("c2.csv").query("id >= 240")
    assert (new["class"] == np.array(list("abc"))[new["id"] % 3]).mean() > 0.9

    embedder, graph = crgnn.Embedder.load("m.safetensors"), crgnn.load("e1.csv", "n1.csv")
    again = Classifier.saved_with(embedder).probabilities(embedder.transform(graph), graph)
    np.testing.assert_allclose(again, pd.read_csv("c1.csv").filter(like="probability_"), atol=1e-4)


def test_known_labels_are_not_spread_from_other_nodes_with_their_ids():
    z = np.eye(3)[Y] + 0.4 * NOISE[:, :3]
    classifier = classify(z, Graph(ALIKE, labels=Y)).classifier
    order = np.random.default_rng(4).permutation(NODES)
    probabilities = classifier.probabilities(z[order], Graph(order.argsort()[ALIKE]))
    assert (probabilities.argmax(axis=1) == Y[order]).mean() > 0.85


def test_every_task_takes_saved_vectors(run, weeks):
    assert run("embed e2.csv --nodes n2.csv --dim 8 --epochs 1 -o z.npy")[0] == 0
    for task in ("classify", "cluster -k 3", "links"):
        flags = "--vectors z.npy -o out.csv --json --report r.html"
        status, out, log = run(f"{task} e1.csv --nodes n1.csv {flags}")
        assert (status, json.loads(out)["epochs"], "epoch" in log) == (0, 0, False)
        if task == "classify":
            assert json.loads(out)["baselines"]["the vectors alone"]["accuracy"] > 0.8
    assert "does not go with --dim" in run("cluster e1.csv --vectors z.npy --dim 3")[2]


def test_frames_are_matched_by_id():
    edges = pd.DataFrame(ALIKE.T, columns=["source", "target"]).map("n{}".format)
    embedder = crgnn.Embedder(dim=16, epochs=1, random_state=0).set_output(transform="pandas")
    z, graph = embedder.fit_transform(edges), crgnn.load(edges)
    assert (z.index.tolist(), z.columns[-1]) == (graph.ids.tolist(), "z15")
    shuffled = z.sample(frac=1, random_state=0)
    wanted, found = (
        crgnn.tasks.links(own, graph, k=2).to_frame() for own in (z.to_numpy(), shuffled)
    )
    pd.testing.assert_frame_equal(found, wanted)
    assert found["id"][0] == "n0"

    labels = pd.Series(Y, [f"n{at}" for at in range(NODES)])
    table = classify(shuffled, labels[:60]).to_frame(probabilities=True)
    assert table.columns[-1] == "probability_2"
    assert (table["class"].reindex(labels.index) == labels).mean() > 0.9
    for frame in (labels[:60].to_frame(), pd.get_dummies(labels[:60])):
        assert classify(shuffled, frame).to_frame()["class"].tolist() == table["class"].tolist()
    clusters = crgnn.tasks.cluster(shuffled, graph, k=3).to_frame()["cluster"]
    assert clusters.groupby(labels).agg(lambda own: own.mode()[0]).nunique() == 3
    with pytest.raises(ValueError, match="index lacks 1 node, such as 'n7'"):
        crgnn.tasks.links(z.drop("n7"), graph)


def test_a_frame_that_only_numbers_its_rows_is_in_node_order():
    graph = Graph(ALIKE, labels=Y)
    graph.ids = np.random.default_rng(5).permutation(NODES)
    assert classify(pd.DataFrame(np.eye(3)[Y]), graph, vectors_only=True).accuracy == 1


def test_yeasts_complexes_are_read_from_their_json(load_real):
    folder = f"{os.environ['CRGNN_DATA']}/yeast"
    labels = f"{folder}/yeast_IntAct_complex_labels.json"
    graph = load_real(f"{folder}/Krogan-2006.txt", labels=labels, unknown_nodes="drop")
    with open(labels) as file:
        given = json.load(file)
    assert graph.label_sets.sum(axis=1).tolist() == [len(given.get(n, [])) for n in graph.ids]
