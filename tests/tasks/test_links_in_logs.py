import json

import numpy as np
import pandas as pd
import pytest

import crgnn
from crgnn import Embedder
from crgnn.tasks import LinkRanker, evaluate_suggestions
from crgnn.tasks.linking import training_examples
from crgnn.tasks.linking.edge_split import Given, hide
from crgnn.tasks.linking.history import Timeline, Trends
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.link_evaluation import baselines

QUICK = "--dim 8 --epochs 0"


@pytest.fixture(autouse=True)
def _few_rounds(monkeypatch):
    monkeypatch.setattr(training_examples, "_LISTS", 700)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def orders(rng):
    """Each customer has two favourites, which change halfway, and sometimes tries another."""
    customers, times = rng.integers(60, size=2400), np.arange(2400)
    favourites = rng.integers(80, size=(60, 2, 2))
    products = favourites[customers, times // 1200, rng.integers(2, size=2400)]
    products = np.where(rng.random(2400) < 0.2, rng.integers(80, size=2400), products)
    return pd.DataFrame({"customer": customers, "product": products, "time": times}), favourites


def pairs_in(graph, pairs):
    return set(zip(*graph.ids[np.asarray(pairs)].tolist(), strict=True))


def log_of(rows, **options):
    table = pd.DataFrame([row.split() for row in rows], columns=["source", "target", "time"])
    return crgnn.load(table.astype({"time": int}), time_column="time", directed=True, **options)


def test_reorders_are_the_latest_favourites_and_are_counted_apart(run, orders):
    table, favourites = orders
    table.to_csv("o.csv", index=False)
    read = "links o.csv --types customer,product -k 2"
    flags = f"--time-column time --repeats --reasons --save-model m -o l.csv --json {QUICK}"
    result = json.loads(run(f"{read} {flags}")[1])["evaluation"]
    found, lists = pd.read_csv("l.csv"), result["lists"]
    assert (favourites[found.id, 1] == found.partner.to_numpy()[:, None]).any(axis=1).mean() > 0.95
    assert (found.reason == "an earlier partner").mean() > 0.95

    past, future = (
        set(zip(t.customer, t["product"], strict=True)) for t in (table[:2160], table[2160:])
    )
    counts = {"rows": 240, "new": len(future - past), "repeats": len(future & past), "cut": 2159}
    assert result["future"].items() > counts.items()
    assert lists["ranker"]["recall"] > lists["latest_partners"]["recall"] > 0.4
    assert lists["repeats"]["ranker"]["recall"] > 0.8 > 0.1 > lists["new"]["ranker"]["recall"]

    assert "learning" not in run(f"{read} --time-column time --from-model m -o again.csv")[2]
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), found.drop(columns="reason"), atol=1e-4)


def test_a_saved_model_is_tested_on_later_rows_that_repeat_its_own(run, orders):
    orders[0][:600].to_csv("past.csv", index=False)
    orders[0][600:800].to_csv("next.csv", index=False)
    read = "links past.csv --types customer,product --time-column time"
    run(f"{read} --repeats --no-evaluate --save-model m {QUICK}")
    status, out, err = run(f"{read} --from-model m --test-edges next.csv --json")
    assert (status, "learning" in err) == (0, False)
    assert json.loads(out)["evaluation"]["lists"]["repeats"]["ranker"]["recall"] > 0.9


def test_without_the_flag_it_says_that_most_rows_repeat(run, orders):
    orders[0].to_csv("o.csv", index=False)
    out = run(f"links o.csv --types customer,product --time-column time --method cosine {QUICK}")[1]
    assert "of those rows repeat a pair, and these lists offer no earlier partner: --repeats" in out
    assert "recent popularity" in out


def test_repeats_without_times_favour_the_most_frequent(orders):
    table = orders[0]
    graph = crgnn.load(table[1200:].drop(columns="time"), types="customer,product")
    ranker = LinkRanker(repeats=True, vectors=False)
    result = evaluate_suggestions(graph, ranker, Embedder(dim=8, epochs=0), k=2)
    assert result.parts["repeats"]["ranker"].recall > 0.9
    with pytest.raises(ValueError, match="pairs that have several rows"):
        ranker.fit(crgnn.Graph([[0, 1], [1, 2]]))


def test_a_large_log_keeps_its_embedder(orders, monkeypatch):
    monkeypatch.setattr("crgnn.tasks.linking.candidates._MOST_OF_A_SMALL_GRAPH", 5)
    monkeypatch.setattr("crgnn.tasks.linking.training_examples._LISTS", 20)
    graph = crgnn.load(orders[0][:600], types="customer,product", time_column="time")
    assert LinkRanker(embedder=crgnn.Embedder(dim=8, epochs=0)).fit(graph).embeds_


def test_the_whole_log_is_cut_at_one_time():
    graph = log_of(["a b 1", "b c 2", "c d 3", "a c 3", "a b 4", "d a 4", "e f 0", "f a 0"])
    hidden = hide(graph, None, 0.2, None, 0, repeats=True)
    assert pairs_in(graph, hidden.pairs) == {("a", "b"), ("d", "a")}
    assert pairs_in(graph, hidden.future.repeats) == {("a", "b")}
    assert sorted(hidden.train.edge_rows[0].times) == [0, 0, 1, 2, 3, 3]
    assert pairs_in(graph, hide(graph, None, 0.2, None, 0).pairs) == {("d", "a")}
    at_once = log_of([f"{a} {b} 7" for a, b in ("ab", "bc", "cd", "de")])
    assert hide(at_once, None, 0.2, None, 0).split == "random"


@pytest.mark.parametrize("repeats", [False, True])
def test_test_edges_leave_a_pairs_history(repeats):
    graph = log_of(["a b 1", "a b 2", "b c 2", "c d 3", "a b 5", "d e 6"])
    test = np.searchsorted(graph.ids, [["a", "a"], ["b", "d"]])
    assert hide(graph, None, 0.1, Given(test), 0, repeats).train is graph
    dated = hide(graph, None, 0.1, Given(test, np.array([5, 5])), 0, repeats)
    assert sorted(dated.train.edge_rows[0].times) == [1, 2, 2, 3, 6]
    assert pairs_in(graph, dated.pairs) == {("a", "d"), ("a", "b" if repeats else "d")}


def test_the_baselines_of_a_log():
    old = [f"{name} e {at}" for at, name in enumerate("bcdf")]
    graph = log_of([*old, "a b 5", "a b 6", "c a 7", "b f 8", "d f 9"])
    edges, a = Edges.of(graph, repeats=True), np.flatnonzero(graph.ids == "a")
    found = {n: "".join(graph.ids[x[0]]) for n, x in baselines(edges, a, edges.taken(a), 3).items()}
    assert (found["latest_partners"], found["recent_popularity"]) == ("cbf", "fbe")
    assert found["popularity"][0] == "e"


def test_a_targets_popularity_when_a_source_was_last_seen(orders):
    edges = Edges.of(crgnn.load(orders[0][:300], types="customer,product", time_column="time"))
    log, trends = edges.log, Trends.of(Timeline.of(edges))
    source, targets = int(edges.sources[3]), edges.targets
    found = trends.at(trends.keys.new_tensor([source]), trends.keys.new_tensor(targets)[None])[0]
    ages = log.times[log.pairs[0] == source].max() - log.times
    worth = np.where(ages >= 0, 0.5 ** (ages.clip(min=0) / (0.15 * 300)), 0)
    wanted = np.bincount(log.pairs[1], worth, edges.num_nodes)[targets]
    np.testing.assert_allclose(found[:, 1], wanted, rtol=0.02)


@pytest.mark.parametrize(("low", "high"), [(1, 5), (-1, 1)])
def test_a_dislike_is_no_target_and_is_not_offered_again(run, rng, low, high):
    rated = [
        (u, 10 * kind + i) for u in range(40) for kind in (0, 1) for i in rng.permutation(10)[:5]
    ]
    table = pd.DataFrame(rated, columns=["user", "item"])
    table.assign(rating=np.where(table.user % 2 == table.item // 10, high, low)).to_csv(
        "r.csv", index=False
    )
    run(f"links r.csv --types user,item -k 20 -o l.csv --no-evaluate {QUICK}")
    found = pd.read_csv("l.csv")
    assert len(found) == 40 * 10
    assert not set(zip(found.id, found.partner, strict=True)) & set(rated)
    best = found[found["rank"] <= 3]
    assert (best.id % 2 == best.partner // 10).mean() > 0.95


def test_the_last_rating_of_a_pair_decides():
    rows = [
        ("a", "b", 5, 1),
        ("a", "b", 1, 2),
        ("a", "c", 5, 4),
        ("a", "c", 1, 3),
        ("c", "d", 5, 0),
    ]
    table = pd.DataFrame(rows, columns=["source", "target", "rating", "time"])
    graph = crgnn.load(table, time_column="time", directed=True)
    taken = Edges.of(graph, repeats=True).taken(np.flatnonzero(graph.ids == "a"))
    assert set(graph.ids[taken.indices]) == {"a", "b"}


def test_the_columns_of_the_rows_are_evidence(rng):
    """Who has bought only by card is next to buy from a shop that takes cards, and so for cash."""
    users, shops = np.arange(300).repeat(2), rng.integers(100, size=600)
    shops = 2 * shops + users % 2
    table = pd.DataFrame(
        {"user": users, "shop": shops, "paid": np.array(["card", "cash"])[users % 2]}
    )
    shares = []
    for edge_columns in (True, False):
        graph = crgnn.load(table, types="user,shop", edge_columns=edge_columns)
        found = LinkRanker(vectors=False).fit(graph).suggest(graph, 20)
        shares.append(np.mean((graph.ids[found.nodes] - graph.ids[found.partners]) % 2 == 0))
    assert shares[0] > shares[1] + 0.1
