import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import crgnn
from crgnn import Graph
from crgnn.tasks import classify, regress, write_report
from crgnn.tasks.boosted_trees import BoostedTrees
from tests.types.shops import planted_edges

NODES = 600
RNG = np.random.default_rng(0)
GROUP, NOISE = np.arange(NODES) % 3, RNG.normal(size=(NODES, 6))
ALIKE, RANDOM = (planted_edges(NODES, NODES, 4, RNG, purity) for purity in (0.95, 0))
EDGES = pd.DataFrame(RANDOM.T, columns=["source", "target"])
TABLE = pd.DataFrame(
    {
        "id": range(NODES),
        "age": RNG.integers(18, 80, NODES),
        "height": RNG.normal(170, 9, NODES).round(1),
        "city": RNG.choice(["oslo", "turin", "lyon", "<b>kobe"], NODES, p=[0.3, 0.3, 0.3, 0.1]),
    }
)
IS_KOBE = TABLE["city"].str.endswith("kobe").to_numpy()
PRICE = (2 * TABLE["age"] + 90 * IS_KOBE + RNG.normal(0, 5, NODES)).round(2).to_numpy()
SEEN = np.arange(NODES) < 400


def test_the_neighbours_numbers_help_and_are_named():
    values = 10.0 * GROUP - 1 + RNG.normal(size=NODES)
    result = regress(NOISE, Graph(ALIKE, labels=np.where(SEEN, values, np.nan)))
    assert result.scores["r2"] > 0.75 > 0.05 > result.baselines["the vectors alone"]["r2"]
    assert np.abs(result.value - values)[~SEEN].mean() == pytest.approx(result.scores["mae"], 0.3)
    told = result.to_frame(reasons=True)["reasons"][~SEEN & (GROUP == 2)]
    assert told.str.startswith("labelled neighbours (+").mean() > 0.9


def test_no_held_out_number_leaks():
    result = regress(NOISE, Graph(ALIKE, NOISE, labels=RNG.normal(size=NODES)))
    assert max(own["r2"] for own in (result.scores, *result.baselines.values())) < 0.03


def test_the_intervals_cover_new_nodes_and_widen_with_the_errors():
    z = np.random.default_rng(1).uniform(0, 1, (6000, 1))
    values = 10 * z[:, 0] * np.random.default_rng(2).lognormal(0, 0.3, 6000)
    result = regress(z, np.where(np.arange(6000) < 3000, values, np.nan))
    covered = ((result.low <= values) & (values <= result.high))[3000:]
    for part in (z[3000:, 0] < 0.5, z[3000:, 0] >= 0.5):
        assert 0.85 < covered[part].mean() < 0.95
    assert result.scores["coverage"] == pytest.approx(0.9, abs=0.04)
    assert result.low.min() >= 0


def test_minus_one_is_a_number():
    values = np.tile([-1, 0, 1], 100)
    result = regress(values[:, None] + 0.0, values)
    assert result.held_out == 300
    np.testing.assert_allclose(result.value, values, atol=0.02)


def test_the_trees_effects_add_up_to_their_prediction():
    x = np.where(NOISE > 1, np.nan, NOISE)
    trees = BoostedTrees.fit(x, np.isnan(x[:, [2]]) * 4.0, "regression", 0)
    effects, predicted = (
        trees.effects(x, np.zeros(NODES, int)),
        trees.predict(x, torch.device("cpu")).numpy()[:, 0],
    )
    np.testing.assert_allclose(effects.sum(axis=1), predicted - predicted.mean(), atol=0.01)
    assert (np.abs(effects).argmax(axis=1) == 2).all()


def test_the_command_predicts_explains_and_applies_its_saved_regressor(run):
    EDGES.to_csv("e.csv", index=False)
    TABLE.assign(price=np.where(SEEN, PRICE, np.nan)).to_csv("n.csv", index=False)
    given = "e.csv --nodes n.csv --label-column price --dim 16 --epochs 1"
    status, _, errors = run(f"classify {given}")
    assert (status, "'price'" in errors, "use crgnn regress" in errors) == (1, True, True)
    status, out, _ = run(
        f"regress {given} -o a.csv --reasons --json --save-model m.safetensors --report r.html"
    )
    assert status == 0
    assert json.loads(out)["r2"] > 0.95 > 0.01 > json.loads(out)["baselines"]["the mean"]["r2"]
    assert "Mean absolute error" in Path("r.html").read_text()
    found = pd.read_csv("a.csv")
    assert list(found) == ["id", "value", "low", "high", "reasons"]
    assert np.abs(found["value"] - PRICE)[~SEEN].mean() < 7
    effects = found["reasons"][IS_KOBE].str.extract(r"city is <b>kobe \(\+([\d.]+)\)")[0]
    assert effects.astype(float).between(60, 100).all()
    assert found["reasons"][TABLE["age"] == 18].str.contains("age is 18 (-", regex=False).all()
    assert found["reasons"].str.startswith("height").mean() < 0.03

    TABLE.to_csv("n.csv", index=False)
    assert run("regress e.csv --nodes n.csv --from-model m.safetensors -o b.csv --reasons")[0] == 0
    np.testing.assert_allclose(pd.read_csv("b.csv").iloc[:, :4], found.iloc[:, :4], atol=0.5)


def test_decimal_commas_are_numbers(write):
    cells = (f"{1000 + 250 * at:,}".replace(",", ".") + ",5" * (at % 2) for at in range(40))
    labels = write("l.csv", "id;price\n" + "".join(f"{n};{c}\n" for n, c in enumerate(cells)))
    values = 1000 + 250 * np.arange(NODES) + np.arange(NODES) % 2 / 2
    result = regress(values[:, None] / 1000, crgnn.load(EDGES, labels=labels), vectors_only=True)
    np.testing.assert_allclose(result.value[:40], values[:40], rtol=0.01)


@pytest.mark.parametrize(
    ("labels", "are_numbers"),
    [
        (PRICE.round(-1) / 100, True),
        (TABLE["age"].to_numpy(), True),
        (np.random.default_rng(3).geometric(0.1, NODES) - 1, True),
        (np.arange(NODES) % 40, False),
        (np.arange(NODES) % 10 / 2, False),
        (np.arange(NODES) % 25 * 107 + 100, False),
    ],
)
def test_measurements_are_told_from_codes(labels, are_numbers):
    summary = crgnn.load(EDGES, labels=pd.Series(labels)).summary
    assert ("numbers on" in summary, "classes on" in summary) == (are_numbers, not are_numbers)


def test_words_are_no_numbers():
    with pytest.raises(ValueError, match="'city' are not all numbers"):
        regress(NOISE, crgnn.load(EDGES, TABLE, label_column="city"))


def test_a_rare_class_gets_its_cause_a_curve_and_its_likeliest_nodes(tmp_path):
    is_fraud = np.random.default_rng(4).random(NODES) < np.where(IS_KOBE, 0.8, 0.02)
    labels = pd.Series(np.where(is_fraud, "fraud", "fine"))[SEEN]
    graph = crgnn.load(EDGES, TABLE, labels=labels)
    z = np.asarray(graph.features, float) @ np.random.default_rng(5).normal(size=(7, 8))
    result = classify(z, graph)
    y, probabilities = result.scored
    assert result.scores["auc"] == pytest.approx(roc_auc_score(y[:, 1], probabilities[:, 1]))
    told = result.to_frame(reasons=True)["reasons"]
    assert told[IS_KOBE].str.startswith("for fraud: city is <b>kobe").all()
    write_report(tmp_path / "r.html", graph, None, vectors=z, classification=result)
    page = (tmp_path / "r.html").read_text()
    listed = list(map(int, re.findall(r"<th>(\d+)</th><td>[\d.]+%</td><td>[a-z]", page)))
    assert len(listed) == 25
    assert not SEEN[listed].any()
    assert IS_KOBE[listed[:10]].all()
    assert ("precision-recall curve" in page, "<b>" in page) == (True, False)


def test_undated_labels_on_timed_edges_are_no_forecast():
    graph = crgnn.load(EDGES.assign(day=range(len(EDGES))), time_column="day", labels=GROUP)
    assert any("no forecast" in line for line in classify(NOISE, graph, vectors_only=True).caveats)


def test_the_label_in_another_unit_is_refused():
    table = TABLE.assign(price=PRICE, log_euros=np.log(0.9 * PRICE))
    with pytest.raises(ValueError, match="can be read from the column 'log_euros'"):
        regress(NOISE, crgnn.load(EDGES, table, label_column="price"))
