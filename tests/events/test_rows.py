"""A graph keeps the rows of its edge tables: their times, ratings and other columns."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

import crgnn
from crgnn.features.row_summaries import RowSummaries
from crgnn.tasks.forecasting.questions import questions_of
from tests.prepared.conftest import assert_same_graph


def pairs_of(graph):
    sources, targets = graph.ids[graph.edge_index.numpy()]
    return set(zip(sources.tolist(), targets.tolist(), strict=True))


def assert_same_rows(found, wanted):
    assert_same_graph(found, wanted)
    assert [own.key for own in found.edge_rows] == [own.key for own in wanted.edge_rows]
    for ours, theirs in zip(found.edge_rows, wanted.edge_rows, strict=True):
        pd.testing.assert_frame_equal(ours.table.to_pandas(), theirs.table.to_pandas())


def test_the_rows_are_kept_as_the_table_has_them(write, payments):
    more = payments.assign(label=0, payment_id=payments.index + 900, fee=["1.5", "x"] + ["2"] * 598)
    graph = crgnn.load(write("p.csv", more.to_csv(index=False)), time_column="when")
    (rows,) = graph.edge_rows
    assert graph.ids[rows.sources].tolist() == payments["payer"].tolist()
    assert graph.ids[rows.targets].tolist() == payments["payee"].tolist()
    assert rows.times.tolist() == payments["when"].to_numpy().astype("M8[s]").astype(int).tolist()
    assert rows.columns.to_pydict() == payments[["amount", "channel"]].to_dict("list")
    assert "edge columns: 'amount', 'channel'" in graph.summary
    for line in ("'label': may be labels", "'payment_id': a name or an id", "'x' is not a number"):
        assert line in graph.summary


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["amount", "channel", "when"]),
        ({"ignore_edge_columns": "amount"}, ["channel", "when"]),
        ({"weight_column": "amount", "time_column": "when"}, ["channel", "amount"]),
        ({"edge_columns": False, "time_column": "when"}, []),
    ],
)
def test_flags_and_the_printed_schema_choose_the_columns(payments, options, names):
    graph = crgnn.load(payments, **options)
    assert graph.edge_rows[0].columns.column_names == names
    assert_same_rows(crgnn.load(crgnn.infer_schema(payments, **options)), graph)


def test_a_bare_edge_list_keeps_its_rows_only_if_some_repeat(payments):
    bare = payments.iloc[:, :3].query("payer != payee").drop_duplicates(["payer", "payee"])
    assert crgnn.load(bare.rename(columns={"amount": "weight"}), directed=True).edge_rows == ()
    assert crgnn.load(bare, weight_column="amount").edge_rows[0].columns.column_names == ["amount"]
    assert len(crgnn.load(payments.iloc[:, :2]).edge_rows[0]) == len(payments)


@pytest.mark.parametrize(
    ("ratings", "threshold"),
    [
        ([1, 3, 4, 5], 4),
        ([0.5, 3, 3.5, 5], 3.5),
        ([-10, -1, 1, 10], 1),
        ([-1, 0, 1, 1], 1),
        ([0, 0, 1, 1], 1),
        ([1, 5, 6, 10], 6),
    ],
)
def test_a_dislike_is_a_row_but_no_edge(write, ratings, threshold):
    table = pd.DataFrame({"user": [*"abcd"], "film": [*"wxyz"], "Rating": ratings})
    graph = crgnn.load(write("r.csv", table.to_csv(index=False)), directed=True)
    assert pairs_of(graph) == {("c", "y"), ("d", "z")}
    assert (graph.num_nodes, graph.weighted) == (8, False)
    assert graph.edge_rows[0].liked.tolist() == [False, False, True, True]
    assert f"2 likes of at least {threshold}," in graph.summary
    assert crgnn.infer_schema("r.csv")["edges"][0]["rating_threshold"] == threshold
    assert crgnn.load("r.csv", rating_threshold=ratings[1]).num_edges == 3 + (
        ratings[1] == ratings[0]
    )
    assert crgnn.load("r.csv", ratings=False).num_edges == 4
    with pytest.raises(ValueError, match="no rating of at least 11"):
        crgnn.load("r.csv", rating_threshold=11)


@pytest.mark.parametrize(
    ("name", "ratings", "likes"),
    [
        ("Book-Rating", [-1, *range(1, 11)], [6, 7, 8, 9, 10]),
        ("review_score", [1, 2, 3, 4, 5, 55], [4, 5, 55]),
        ("ratingValue", [0, 5, 10, 50, 100], [100]),
    ],
)
def test_a_code_among_the_ratings_does_not_move_the_scale(name, ratings, likes):
    table = pd.DataFrame({"user": "ann", "book": [f"b{own}" for own in ratings], name: ratings})
    assert crgnn.load(table).edge_rows[0].likes().ratings.tolist() == likes


def test_a_saved_model_keeps_the_threshold_and_takes_up_no_ratings(payments):
    table = payments[["payer", "payee"]].assign(rating=payments.index % 5 + 1)
    graphs = crgnn.load(table, rating_threshold=2), crgnn.load(table.iloc[:, :2])
    rated, unrated = (crgnn.Embedder(dim=8, epochs=0).fit(graph) for graph in graphs)
    assert crgnn.load(table, from_model=rated).edge_rows[0].liked.sum() == 480
    assert crgnn.load(table, from_model=unrated).edge_rows[0].liked is None


@pytest.mark.parametrize("moment", ["2024-02-20", date(2024, 2, 20), "2024-02-20T01:00+01:00"])
def test_as_of_gives_the_graph_of_the_earlier_rows(payments, moment):
    earlier = crgnn.load(payments[payments["when"] <= "2024-02-20"], time_column="when")
    assert earlier.num_nodes == 50
    assert_same_rows(crgnn.load(payments, as_of=moment), earlier)
    same_nodes = crgnn.load(payments, time_column="when").as_of(moment)
    assert (same_nodes.num_nodes, pairs_of(same_nodes)) == (60, pairs_of(earlier))


def test_a_prepared_folder_keeps_the_rows_and_has_its_past(write, payments):
    path = write("p.csv", payments.to_csv(index=False))
    options = {"time_column": "when", "relation_column": "channel"}
    assert_same_rows(crgnn.prepare(path, "all", shards=2, **options), crgnn.load(path, **options))
    wanted = crgnn.load(path, as_of="2024-02-20", **options)
    assert_same_rows(crgnn.load("all", as_of="2024-02-20"), wanted)
    assert_same_rows(crgnn.prepare(path, "then", shards=2, as_of="2024-02-20", **options), wanted)


def test_the_flags_reach_a_command(run, write, payments):
    write("p.csv", payments.assign(score=payments.index % 5).to_csv(index=False))
    flags = "--as-of 2024-02-20 --rating-column score --rating-threshold 1 --no-edge-columns"
    status, _, summary = run(f"embed p.csv {flags} --dim 8 --epochs 0 -o z.csv")
    likes = payments.query("when <= '2024-02-20' and index % 5 >= 1")
    assert (status, len(pd.read_csv("z.csv"))) == (0, 50)
    assert f"{len(likes)} likes" in summary
    assert "summarise" not in summary


def test_a_date_cuts_unix_times_in_milliseconds(payments):
    table = payments.assign(when=payments["when"].to_numpy().astype("M8[ms]").astype(int))
    graph = crgnn.load(table, time_column="when", as_of="2024-02-20")
    assert len(graph.edge_rows[0]) == (payments["when"] <= "2024-02-20").sum()


def test_a_saved_model_finds_the_columns_of_each_table(write, payments):
    tables = payments.iloc[:, :3], payments.iloc[:, [0, 1, 3, 4]]
    paths = [write(f"{at}.csv", own.to_csv(index=False)) for at, own in enumerate(tables)]
    model = crgnn.Embedder(dim=8, epochs=0).fit(graph := crgnn.load(paths))
    assert_same_rows(crgnn.load(paths, from_model=model), graph)


def test_labels_of_later_nodes_wait(payments):
    labels = pd.DataFrame({"id": ["a1", "a2", "a55"], "label": ["x", "y", "y"]})
    assert (crgnn.load(payments, labels=labels, as_of="2024-02-20").labels >= 0).sum() == 2


@pytest.mark.parametrize(
    ("change", "moment", "cause"),
    [
        (lambda t: t.drop(columns="when"), "2024-02-20", "needs a table with times"),
        (lambda t: t.assign(settled=t["when"]), "2024-02-20", "time_column"),
        (lambda t: t.drop(columns="when").assign(time=t.index % 9), "2024-02-20", "give a number"),
        (lambda t: t, "02/03/2024", "such as 2024-01-31"),
        (lambda t: t, 2024, "every row"),
    ],
)
def test_a_cutoff_that_means_nothing_stops(payments, change, moment, cause):
    with pytest.raises(ValueError, match=cause):
        crgnn.load(change(payments), as_of=moment)


def test_a_dated_node_is_an_event_of_the_nodes_that_it_refers_to():
    orders = {"id": [1, 2, 3], "buyer": [*"aab"], "total": [5, 7, 9], "day": [10, 30, 20]}
    lines = pd.DataFrame({"order": [1, 2, 3], "item": [*"xyx"]})
    section = {"table": pd.DataFrame(orders), "keys": {"buyer": "person"}, "time_column": "day"}
    schema = {"nodes": {"order": section}, "edges": [{"table": lines, "types": ["order", "item"]}]}
    graph = crgnn.load(schema, as_of=20)
    assert graph.ids.tolist() == [1, 3, "x", "a", "b"]
    assert graph.node_times.tolist() == [10, 20, -np.inf, -np.inf, -np.inf]
    bought = graph.edge_rows[1]
    assert (bought.times.tolist(), bought.columns.to_pydict()) == ([10, 20], {"total": [5, 9]})
    assert graph.as_of(10).num_edges == 3


@pytest.mark.parametrize(
    "ratings",
    [
        (False, True),
        ("FALSE", "true"),
        ("no", "Yes"),
        ("dislike", "like"),
        ("neutral", "thumbs up"),
        ("2/5", "4.5 / 5"),
        ("1 star", "4 out of 5 stars"),
    ],
)
def test_ratings_in_words_and_fractions_mark_dislikes(ratings):
    table = pd.DataFrame({"user": [*"ab"], "film": [*"xy"], "rating": ratings})
    graph = crgnn.load(table, directed=True)
    assert pairs_of(graph) == {("b", "y")}
    assert_same_rows(crgnn.load(crgnn.infer_schema(table, directed=True)), graph)
    assert crgnn.load(table.assign(rating=["PG-13", "R"]), directed=True).num_edges == 2
    with pytest.raises(ValueError, match="one scale"):
        crgnn.load(table.assign(rating=["4/5", "4/10"]))


def times_of(*cells, **options):
    table = pd.DataFrame({"source": "a", "target": [*"xyz"][: len(cells)], "when": cells})
    return crgnn.load(table, time_column="when", **options).edge_rows[0].times.tolist()


@pytest.mark.parametrize(
    ("cell", "utc"),
    [
        ("2024-01-14 10:00 PST", "2024-01-14T18:00"),
        ("2024-01-14 10:00:30 PM (est)", "2024-01-15T03:00:30"),
        ("2024-01-14 10:00 Europe/Paris", "2024-01-14T09:00"),
        ("2024-07-14 10:00 Europe/Paris", "2024-07-14T08:00"),
        ("2024-07-14T10:00-03:30[America/St_Johns]", "2024-07-14T13:30"),
        ("2024-07-14T10:00:00Z", "2024-07-14T10:00"),
        (20240314, "2024-03-14"),
        ("20240314101500", "2024-03-14T10:15"),
        ("2024-03", "2024-03-01"),
    ],
)
def test_zones_and_compact_dates_are_read(cell, utc):
    assert times_of(cell, cell) == [np.datetime64(utc, "s").astype(int)] * 2


def test_a_doubtful_zone_stops_and_a_counter_is_no_date():
    for zone in ("CST", "Europe/Atlantis"):
        with pytest.raises(ValueError, match=f"time zone '{zone}'"):
            times_of("2024-01-14 10:00 UTC", f"2024-01-14 10:00 {zone}")
    assert times_of(20240314, 20240399) == [20240314, 20240399]


@pytest.mark.parametrize("moment", [1706745600, "1706745600000", 1706745600e9, 20240201, "2024-02"])
def test_a_number_cuts_dates_in_any_unit(moment):
    assert len(times_of("2024-01-31", "2024-02-01", "2024-02-02", as_of=moment)) == 2


def test_a_placeholder_is_not_the_first_date(payments):
    more = pd.concat([payments, payments[:1].assign(when="1900-01-01")])
    clean, found = (
        RowSummaries.fit(crgnn.load(own, time_column="when")) for own in (payments, more)
    )
    assert found.summaries[0][0].half_lives == clean.summaries[0][0].half_lives


@pytest.mark.parametrize("placeholder", ["1900-01-01", "0001-01-01", "9999-12-31"])
def test_a_placeholder_in_a_column_of_dates_is_a_missing_value(placeholder):
    def read(odd):
        days = [odd, *(f"2024-03-{day:02}" for day in range(1, 20))]
        edges = pd.DataFrame({"source": range(20), "target": np.arange(1, 21) % 20, "due": days})
        graph = crgnn.load(edges, pd.DataFrame({"id": range(20), "left": days}))
        return np.c_[graph.features, RowSummaries.fit(graph).at(graph, np.arange(20))]

    np.testing.assert_array_equal(read(placeholder), read(""))


def test_a_placeholder_is_not_the_latest_date(payments):
    more = pd.concat([payments, payments[:1].assign(when="9999-12-31")])
    clean, graph = (crgnn.load(own, time_column="when") for own in (payments, more))
    (name,) = graph.node_types.names
    assert {*questions_of(graph, name, True).dates} == {payments["when"].max()}
    found, wanted = (RowSummaries.fit(own).at(own, np.arange(60)) for own in (graph, clean))
    np.testing.assert_allclose(found, wanted, rtol=1e-5)
