import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import crgnn
from crgnn.tasks import Forecaster, classify, forecast_classes, forecast_values
from crgnn.tasks.forecasting import learning
from crgnn.tasks.forecasting.questions import Questions
from examples.make_churn import make_churn
from tests.types.shops import planted_edges

DAYS, PEOPLE = 20, 60
SHOP = "--labels customers=churn.csv --label-time-column date --dim 8 --epochs 1"


def quick():
    return crgnn.Embedder(dim=8, epochs=1, random_state=0)


@pytest.fixture(autouse=True)
def _few_rounds(monkeypatch):
    monkeypatch.setattr(learning, "_MOST_ROUNDS", 50)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    make_churn(folder := tmp_path_factory.mktemp("shop"), customers=150, months=10)
    return folder


def visits(seed=0):
    """People visit shops. The label is the amount that others paid, just before, in their shop."""
    rng = np.random.default_rng(seed)
    level = rng.normal(size=(DAYS + 1, 6))
    day, who = np.divmod(np.arange(DAYS * PEOPLE), PEOPLE)
    shops = [f"s{own % 6}" for own in who]
    paid = level[day, who % 6] + rng.normal(0, 2, len(day))
    log = pd.DataFrame({"person": who, "shop": shops, "day": day, "paid": paid})
    means = log.groupby(["shop", "day"])["paid"].transform("mean")
    value = 5 + means.groupby(who).transform(lambda own: own.ewm(halflife=6).mean())
    return log, pd.DataFrame({"person": who, "day": day, "label": value})


def load(log, labels, **options):
    options |= {"types": "person,shop", "time_column": "day", "label_time_column": "day"}
    return crgnn.load(log, labels={"person": labels}, **options)


def test_a_database_gives_a_forecast_its_cause_and_a_saved_predictor(run, shop, monkeypatch):
    monkeypatch.delattr(Questions, "frame")  # The commands must do without pandas.
    shutil.copytree(shop, ".", dirs_exist_ok=True)
    status, out, errors = run(
        f"classify shop.db {SHOP} -o a.csv --reasons --json --report r.html "
        "--save-model m.safetensors"
    )
    assert status == 0, errors
    scores, found = json.loads(out), pd.read_csv("a.csv")
    assert scores["auc"] > 0.7 > 0.6 > scores["baselines"]["the last known label"]["auc"]
    assert scores["baselines"]["the node's own columns"]["auc"] < 0.62
    assert list(found) == ["id", "date", "class", "probability", "reasons"]
    assert (found["id"].tolist(), {*found["date"]}) == ([*range(150)], {"2023-11-01"})
    with closing(sqlite3.connect("shop.db")) as database:
        query = (
            "SELECT customer_id FROM tickets WHERE topic = 'delivery' AND created_at > '2023-10'"
        )
        upset = [row[0] for row in database.execute(query)]
    is_named = found["reasons"].str.contains("for yes: .*topic delivery")
    assert is_named[upset].mean() > 0.6 > 0.2 > is_named.drop(upset).mean()
    assert "precision-recall curve" in Path("r.html").read_text()

    # The later database has more rows, none of which these dates may see.
    again = "next-shop.db --from-model m.safetensors -o b.csv"
    assert run(f"classify {again} --labels customers=churn.csv --reasons")[0] == 0
    pd.testing.assert_frame_equal(pd.read_csv("b.csv"), found, atol=1e-5)
    assert run(f"classify {again}")[0] == 0
    assert pd.read_csv("b.csv")["date"].tolist() == ["2023-11-28"] * 150
    assert "a model for crgnn classify" in run(f"regress {again}")[2]
    assert "a forecaster, but not a crgnn model" in run(f"embed {again}")[2]


def test_changing_any_later_row_never_changes_a_prediction():
    """The rows to predict lie among labelled ones, and later rows bring new nodes and words."""
    log, labels = visits()
    log["kind"] = np.where(log["paid"] > 0, "up", "down")
    people = pd.DataFrame({"person": range(PEOPLE), "team": ["a", "b", "c", "c", "a"] * 12})
    labels["label"] = labels["label"].mask(labels["day"].isin([11, 12]))

    def predicted(log, labels, people):
        result = forecast_values(load(log, labels, nodes={"person": people}), quick())
        return result.to_frame(reasons=True).set_index("date", append=True)

    before = predicted(log, labels, people)
    rng, later = np.random.default_rng(1), log["day"] > 11
    other = log[later].assign(
        person=rng.integers(PEOPLE + 20, size=later.sum()),
        shop=rng.choice(["s0", "new", "a"], later.sum()),
        paid=rng.normal(100, 50, later.sum()),
        kind=rng.choice(["odd", "even", "up"], later.sum()),
    )
    newcomers = pd.DataFrame({"person": range(PEOPLE, PEOPLE + 20), "team": "d"})
    labels["label"] = labels["label"].where(labels["day"] <= 11, -3 * labels["label"])
    after = predicted(
        pd.concat([other, log[~later]]), labels[labels["day"] < 15], pd.concat([people, newcomers])
    )
    pd.testing.assert_frame_equal(
        *(own.xs(11, level="date") for own in (before, after)), check_exact=True
    )
    assert not np.allclose(*(own.xs(12, level="date")["value"] for own in (before, after)))


def test_later_rows_do_not_change_a_columns_kind():
    log, labels = visits()
    log["note"] = np.where(log["day"] <= 5, log["shop"], [f"item {at}" for at in log.index])
    labels = labels.assign(label=labels["label"].mask(labels["day"] >= 5))
    assert "note" in load(log, labels).edge_rows[0].columns.column_names
    assert "note" not in load(log, labels.dropna()).edge_rows[0].columns.column_names


def test_later_ratings_do_not_move_the_threshold():
    log, labels = visits()
    log["rating"] = 1 + log.index % np.where(log["day"] <= 5, 5, 10)
    (rows,) = load(log, labels.assign(label=labels["label"].mask(labels["day"] >= 5))).edge_rows
    assert rows.likes().ratings.min() == 4


def dated_visits():
    return (own.assign(day=pd.to_datetime(own["day"], unit="D")) for own in visits())


def test_dated_labels_find_the_times_of_a_log():
    log, labels = dated_visits()
    options = {"labels": {"person": labels}, "label_time_column": "day", "types": "person,shop"}
    (rows,) = crgnn.load(log, **options).edge_rows
    assert rows.times.max() == (DAYS - 1) * 86_400
    with pytest.raises(ValueError, match="time_column"):
        crgnn.load(log.assign(due=log["day"]), **options)


def test_the_date_of_a_last_visit_tells_nothing():
    log, labels = dated_visits()
    people = pd.DataFrame({"person": range(PEOPLE), "last_seen": log["day"][::DAYS].to_numpy()})
    labels["label"] = 1.0 * (labels["day"] < people["last_seen"].to_numpy()[labels["person"]])
    labels["label"] = labels["label"].mask(labels["day"] == "1970-01-08")
    asked = labels[labels["day"] <= "1970-01-08"]
    found = [
        forecast_values(load(log, asked, nodes={"person": own}), quick()).to_frame()
        for own in (people, people.assign(last_seen=people["last_seen"].clip(upper="1970-01-08")))
    ]
    pd.testing.assert_frame_equal(*found)


def test_the_vectors_add_what_only_the_edges_show():
    rng, nodes = np.random.default_rng(5), np.arange(600)
    edges = pd.DataFrame(planted_edges(600, 600, 6, rng, 0.95).T, columns=["source", "target"])
    labels = pd.DataFrame({"id": nodes, "day": nodes // 60, "label": nodes % 3})
    graph = crgnn.load(edges, labels=labels, label_time_column="day")
    scores = forecast_classes(graph, crgnn.Embedder(dim=16, epochs=5, random_state=0)).baselines
    assert scores["with the vectors too"]["accuracy"] > 0.75
    assert scores["with the second hop too"]["accuracy"] < 0.5


def test_the_second_hop_and_the_intervals_serve_later_rows(tmp_path):
    log, labels = visits()
    is_open = labels["day"] >= 18
    graph = load(log, labels.assign(label=labels["label"].mask(is_open)))
    result = forecast_values(graph, quick(), horizon=1)
    r2 = {name: own["r2"] for name, own in result.baselines.items()}
    assert r2["with the second hop too"] > 0.6 > r2["with its own rows"]
    assert np.abs(result.value - labels["label"][is_open]).mean() < 0.5 * labels["label"].std()
    assert (result.low < result.high).all()
    result.regressor.save(tmp_path / "m.safetensors")
    saved = Forecaster.load(tmp_path / "m.safetensors")
    pd.testing.assert_frame_equal(saved.predict(graph), result.to_frame())
    with pytest.warns(RuntimeWarning, match="no forecasts"):
        saved.predict(load(log, labels.assign(label=np.nan)))


def test_labels_that_overlap_do_not_inflate_the_score():
    """Each tells of the next six days' noise, so the last six cannot be known yet."""
    noise = np.random.default_rng(2).normal(size=(PEOPLE, DAYS + 6))
    log, labels = visits()
    ahead = [noise[who, day : day + 6].sum() for who, day, _ in labels.itertuples(index=False)]
    labels = labels.assign(label=np.where(labels["day"] < 19, ahead, np.nan))
    result = forecast_values(load(log, labels[~labels["day"].between(14, 18)]), quick())
    assert result.scores["r2"] < 0.1


def test_the_neighbours_earlier_labels_count_and_those_of_the_same_date_do_not():
    rng = np.random.default_rng(3)
    maker, year = rng.integers(60, size=900), np.arange(900) // 60 + 2000
    films = pd.DataFrame({"film": range(900), "maker": maker, "year": year})
    lasting, passing = (rng.random((2, 60, 15)) < 0.5)[:, maker]
    for good, least, most in (lasting[:, 0], 0.95, 1), (passing[range(900), year - 2000], 0, 0.7):
        table = films.assign(hit=pd.Series(good).map({True: "yes", False: "no"}).mask(year > 2012))
        roles = {"label_column": "hit", "label_time_column": "year", "keys": {"maker": "maker"}}
        result = forecast_classes(
            crgnn.load({"nodes": {"film": {"table": table} | roles}}), quick()
        )
        assert least <= result.scores["auc"] <= most
        assert least <= roc_auc_score(good[year > 2012], result.probabilities[:, 1]) <= most


def test_a_date_in_a_nodes_column_is_hidden_until_then():
    log, labels = visits()
    start, rng = pd.Timestamp("2024-01-01"), np.random.default_rng(4)
    left = rng.integers(1, 2 * DAYS, PEOPLE)
    people = pd.DataFrame({"person": range(PEOPLE), "left_on": start + pd.to_timedelta(left, "D")})
    labels["label"] = (left[labels["person"]] < labels["day"] + 6).astype(int)
    labels = labels[left[labels["person"]] > labels["day"]]
    log, labels = (
        own.assign(day=start + pd.to_timedelta(own["day"], "D")) for own in (log, labels)
    )
    result = forecast_classes(load(log, labels, nodes={"person": people}), quick(), horizon=6)
    assert result.baselines["with its own rows"]["auc"] < 0.75
    assert len(result.probabilities) == PEOPLE


def test_one_date_of_labels_is_scored_with_a_caveat():
    log, labels = visits()
    labels = labels.assign(label=labels["label"].mask(labels["day"] != 15)).query(
        "day in (2, 15, 19)"
    )
    result = forecast_values(load(log, labels), quick())
    assert result.to_frame()["date"].tolist() == [19] * PEOPLE
    assert ["too few dates" in result.caveats[0], "60 rows" in result.caveats[-1]] == [True, True]


def test_the_numbers_of_dated_rows_are_no_ids():
    log, labels = visits()
    some = labels[labels["person"] >= 50].reset_index(drop=True)[["day", "person", "label"]]
    graph = load(log, some[:55])
    assert graph.ids[graph.label_rows.nodes].tolist() == some["person"][:55].tolist()


def test_mistakes_are_named(tmp_path):
    log, labels = visits()
    with pytest.raises(ValueError, match="use forecast_classes"):
        classify(np.ones((PEOPLE + 6, 2)), load(log, labels))
    with pytest.raises(ValueError, match="look like measurements"):
        forecast_classes(load(log, labels))
    dated = labels.assign(day=pd.to_datetime(labels["day"], unit="D"))
    with pytest.raises(ValueError, match="times are dates, and others are plain numbers"):
        forecast_values(load(log, dated))
    with pytest.raises(ValueError, match="pass label_time_column='day'"):
        crgnn.load(log, types="person,shop", labels={"person": dated})
    latest = labels.groupby("person", as_index=False)["label"].last()
    people = latest.assign(balance=2 * latest.pop("label"))
    with pytest.raises(ValueError, match="can be read from the column 'balance'"):
        forecast_values(load(log, labels, nodes={"person": people}))
    options = {"labels": {"person": labels}, "label_time_column": "day", "types": "person,shop"}
    with pytest.raises(ValueError, match="holds no dated labels"):
        crgnn.prepare(log[["person", "shop"]], tmp_path / "p", **options)
