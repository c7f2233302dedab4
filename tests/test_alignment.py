"""Training again in an earlier space."""

import json
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import crgnn
from crgnn import Embedder, Graph
from crgnn.io.vector_files import read_vectors
from tests.large.processes import run_workers

NODES, OLD = 440, 400
LABELS = np.arange(NODES) % 4
_RNG = np.random.default_rng(0)
_SOURCES = _RNG.integers(NODES, size=2500)
_STEPS = 4 * _RNG.integers(NODES, size=2500) + (_RNG.random(2500) < 0.1)
EDGES = np.stack([_SOURCES, (_SOURCES + _STEPS) % NODES])
SMALL = "--dim 24 --epochs 3"


def embedder(seed, **arguments):
    return Embedder(epochs=3, random_state=seed, **arguments)


@pytest.fixture(scope="module")
def weeks():
    """This week's graph, last week's model, and its vectors. The rows are in another order."""
    graph, order = Graph(EDGES), np.random.default_rng(1).permutation(OLD)
    model = embedder(0, dim=24).set_output(transform="pandas")
    return graph, model, model.fit_transform(graph.subgraph(order))


def write_weeks():
    for name, edges in (("old", EDGES[:, EDGES.max(axis=0) < OLD]), ("new", EDGES)):
        pd.DataFrame(edges.T, columns=["source", "target"]).to_csv(f"{name}.csv", index=False)


@pytest.mark.parametrize("earlier", ["frame", "embedder", "m.safetensors", "z.npy", "z.parquet"])
def test_last_weeks_classifier_works_on_the_retrained_vectors(weeks, earlier, tmp_path):
    graph, model, old = weeks
    given = {"frame": old, "embedder": model}.get(earlier, tmp_path / earlier)
    if earlier.startswith("m."):
        model.save(given)
    elif earlier.startswith("z."):
        model.transform_to(graph.subgraph(old.index.to_numpy()), given)
    classifier = LogisticRegression(C=10).fit(old.to_numpy(), LABELS[old.index])
    z = embedder(1).fit_transform(graph, align_to=given)
    assert classifier.score(z, LABELS) >= classifier.score(old.to_numpy(), LABELS[old.index]) - 0.01
    np.testing.assert_allclose(np.linalg.norm(z, axis=1), 1, atol=1e-5)


def test_any_turn_and_scale_is_undone_and_the_saved_model_keeps_it(weeks, tmp_path):
    graph, turn = weeks[0], np.linalg.qr(np.random.default_rng(0).normal(size=(24, 24)))[0]
    wanted = 5 * embedder(1, dim=24).fit_transform(graph) @ turn
    model = embedder(1).fit(graph, align_to=pd.DataFrame(wanted).iloc[100:])
    model.save(tmp_path / "m")
    np.testing.assert_allclose(Embedder.load(tmp_path / "m").transform(graph), wanted, atol=2e-3)
    assert "aligned by 340 nodes" in model.summary_


def test_types_that_share_ids_are_told_apart():
    graph = crgnn.load({("user", "film"): pd.DataFrame(EDGES.T, columns=["u", "f"])})
    wanted = embedder(0, dim=24).set_output(transform="pandas").fit_transform(graph)
    z = embedder(0).fit_transform(graph, align_to=-wanted.iloc[::-1])
    np.testing.assert_allclose(z, -wanted, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "arguments", "error", "words"),
    [
        (lambda old: old.set_axis(old.index + 1000), {}, ValueError, "only 0 of"),
        (lambda old: old.set_axis(old.index[::-1]), {}, ValueError, "nothing in common"),
        (lambda old: old, {"dim": 16}, ValueError, "24 columns"),
        (lambda old: old * np.nan, {}, ValueError, "finite"),
        (lambda old: old.to_numpy(), {}, TypeError, "no ids"),
    ],
)
def test_unfit_vectors_are_refused_and_leave_no_model(weeks, change, arguments, error, words):
    graph, _, old = weeks
    with pytest.raises(error, match=words):
        (model := embedder(1, **arguments)).fit(graph, align_to=change(old))
    assert not hasattr(model, "fitted_model_")


def test_a_model_says_when_to_train_again(weeks, caplog):
    graph, model, _ = weeks
    with caplog.at_level(logging.WARNING, "crgnn"):
        model.transform(graph.subgraph(np.arange(OLD + 5)))
        assert "train again" not in caplog.text
        model.transform(graph.subgraph(np.arange(OLD // 2)))
        assert "train again" in caplog.text


def test_the_command_says_how_far_nodes_moved_and_keeps_the_classifier(run):
    write_weeks()
    pd.DataFrame({"id": range(100), "label": LABELS[:100]}).to_csv("labels.csv", index=False)
    assert run(f"classify old.csv --labels labels.csv {SMALL} --save-model old.model")[0] == 0
    assert run("embed old.csv --from-model old.model -o old.npy")[0] == 0

    _, out, _ = run("embed new.csv --epochs 3 --seed 1 --align-to old.npy -o new.npy --json")
    old = read_vectors("old.npy")
    new = read_vectors("new.npy").rows_for(np.array(old.ids), None)
    cosines, said = (old.values * new).sum(axis=1), json.loads(out)["alignment"]
    assert list(said.values()) == pytest.approx([OLD, *np.quantile(cosines, [0.5, 0.1])], abs=1e-4)

    run("embed new.csv --epochs 3 --seed 1 --align-to old.model -o new.npy --save-model new.model")
    _, out, _ = run("classify new.csv --from-model new.model -o classes.csv --json")
    classes = pd.read_csv("classes.csv")
    assert (classes["class"] == LABELS[classes["id"]]).mean() > 0.9
    assert json.loads(out)["changed_edges"] == 0

    kept = Path("old.npy").read_bytes()
    assert run("embed new.csv --align-to old.npy -o old.npy")[0] != 0
    assert Path("old.npy").read_bytes() == kept


def test_workers_with_their_own_shards_fit_one_map(run, tmp_path):
    write_weeks()
    run(f"embed old.csv {SMALL} -o old.npy")
    crgnn.prepare("new.csv", "new", shards=2)
    line = "embed new --epochs 3 --batch-size 64 --seed 1 --align-to old.npy -o z.parquet"
    assert [status for status, _ in run_workers(tmp_path, line, 2)] == [0, 0]
    old = read_vectors("old.npy")
    new = read_vectors("z.parquet").rows_for(np.array(old.ids), None)
    assert np.quantile((old.values * new).sum(axis=1), 0.1) > 0.5
