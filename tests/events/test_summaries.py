"""Each node's summaries of its rows, against pandas."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

import crgnn
from crgnn.features import row_summaries
from crgnn.features.row_summaries import RowSummaries
from crgnn.io.stored_json import validated

DAY = 86_400


def seconds(dates):
    return np.asarray(dates).astype("M8[s]").astype(int)


@pytest.fixture(params=["at once", "in blocks"])
def _blocks(request, monkeypatch):
    if request.param == "in blocks":
        monkeypatch.setattr(row_summaries, "_VALUES_A_BLOCK", 700)
        monkeypatch.setattr(row_summaries, "_ROWS_A_CHUNK", 64)


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize(
    ("own", "other", "way"), [("payer", "payee", "out"), ("payee", "payer", "in")]
)
def test_a_query_sees_its_nodes_rows_up_to_its_cutoff(payments, own, other, way):
    payments.loc[::7, "amount"] = np.nan
    graph, rng = crgnn.load(payments, time_column="when"), np.random.default_rng(1)
    summaries, times = RowSummaries.fit(graph, half_lives=[7 * DAY]), seconds(payments["when"])
    nodes, cutoffs = rng.integers(60, size=40), rng.choice(times, 40)
    found = pd.DataFrame(summaries.at(graph, nodes, cutoffs), columns=summaries.names)
    for (_, ours), node, cutoff in zip(found.iterrows(), nodes, cutoffs, strict=True):
        rows = payments[(payments[own] == graph.ids[node]) & (times <= cutoff)]
        ages = pd.Series(cutoff - seconds(rows["when"]))
        wanted = {
            "number of rows {}": len(rows),
            "partners in rows {}": rows[other].nunique(),
            "time since the last of the rows {}": ages.min(),
            "number of rows {}, half-life 7 days": (0.5 ** (ages / 7 / DAY)).sum(),
            "total amount of rows {}": rows["amount"].sum(),
            "highest amount of rows {}": rows["amount"].max(),
            "deviation of amount in rows {}": rows["amount"].std(ddof=0),
            "share of rows {} with channel card": (rows["channel"] == "card").mean(),
        }
        names = [name.format(way) for name in wanted]
        np.testing.assert_allclose(ours[names], [*wanted.values()], rtol=1e-5)


@pytest.mark.usefixtures("_blocks")
def test_later_rows_have_no_say_in_the_rules(payments):
    is_later, until = payments["when"] > "2024-02-01", seconds("2024-02-01")
    changed = payments.assign(channel=payments["channel"].where(~is_later, "cash"))
    graphs = (crgnn.load(table, time_column="when") for table in (changed, payments[~is_later]))
    first, second = (RowSummaries.fit(graph, until=until) for graph in graphs)
    assert first == second == validated(RowSummaries, asdict(first))


def test_each_type_has_the_summaries_of_its_own_side(payments):
    graph = crgnn.load(payments.drop(columns="when"), types=("payer", "payee"))
    summaries, nodes = RowSummaries.fit(graph, "payee"), graph.nodes_of_type("payee")
    totals = summaries.at(graph, nodes)[:, summaries.names.index("total amount of payer rows")]
    wanted = payments.groupby("payee")["amount"].sum()[graph.ids[nodes]]
    np.testing.assert_allclose(totals, wanted, rtol=1e-6)
    with pytest.raises(ValueError, match="reads the edge columns 'amount'"):
        summaries.at(crgnn.load(payments.drop(columns="amount"), types=("payer", "payee")), nodes)
