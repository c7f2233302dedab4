"""Edge columns reach the vectors and the trees, and the guard against leaked labels sees them."""

import numpy as np
import pandas as pd
import pytest

import crgnn
from crgnn.tasks import Classifier, classify

ACCOUNTS = np.arange(240)
LABELS = pd.Series(ACCOUNTS % 4 == 0, [f"a{at}" for at in ACCOUNTS]).astype(int)


def log(seed=0):
    """Random payments, of which the fraudsters' are larger."""
    rng = np.random.default_rng(seed)
    payers, payees = rng.choice(LABELS.index, (2, 2400))
    amounts = rng.lognormal(1.5 * LABELS[payers].to_numpy()).round(2)
    return pd.DataFrame({"payer": payers, "payee": payees, "amount": amounts})


def embedder(**more):
    return crgnn.Embedder(dim=64, epochs=1, random_state=0, **more)


def test_a_telling_column_reaches_the_vectors_and_the_trees(tmp_path):
    graph, model = crgnn.load(log(), labels=LABELS), embedder()
    found = classify(z := model.fit_transform(graph), graph)
    assert "summarise each node's rows: 'amount'" in model.summary_
    assert classify(z, graph, vectors_only=True).accuracy > 0.88  # A constant has 0.75.
    assert found.baselines["boosted trees on the raw columns"]["accuracy"] > 0.9

    found.classifier.save_with(model)
    model.save(tmp_path / "m.safetensors")
    saved = crgnn.Embedder.load(tmp_path / "m.safetensors")
    np.testing.assert_allclose(saved.transform(graph), z, atol=1e-5)
    # Of next month's new accounts, only the amounts can tell.
    new = log(1).assign(payer=lambda own: own["payer"].str.replace("a", "b"))
    table = pd.concat([log(), new]).assign(fee=1.5)
    later = crgnn.load(table, from_model=saved)
    predicted = Classifier.saved_with(saved).probabilities(saved.transform(later), later).argmax(1)
    assert (
        np.mean(pd.Series(predicted, later.ids)["b" + LABELS.index.str[1:]].values == LABELS) > 0.88
    )
    with pytest.raises(ValueError, match="reads the edge columns 'amount'"):
        saved.transform(crgnn.load(table.drop(columns="amount"), from_model=saved))


def test_random_columns_leave_the_vectors_as_they_were():
    rng, table = np.random.default_rng(0), log().drop(columns="amount")
    noise = {"fee": rng.lognormal(size=2400), "via": rng.choice([*"abc"], 2400)}
    graph, model = (
        crgnn.load(table.assign(**noise, at=rng.random(2400)), time_column="at"),
        embedder(),
    )
    np.testing.assert_array_equal(
        model.fit_transform(graph), embedder().fit_transform(crgnn.load(table))
    )
    assert "leave out 'fee', 'via', 'the times'" in model.summary_


@pytest.mark.parametrize("types", [None, ("payer", "payee")])
def test_a_prepared_folder_gives_the_vectors_of_the_tables(tmp_path, types):
    graph, folder = crgnn.load(log(), types=types), tmp_path / "p"
    model = embedder(batch_size=64).fit(crgnn.prepare(log(), folder, shards=2, types=types))
    assert "summarise each node's rows: 'amount'" in model.summary_
    np.testing.assert_allclose(
        model.transform(crgnn.load(folder)), model.transform(graph), atol=1e-3
    )


def _flagged_at_either_end(table, rng):
    is_fraud = LABELS[table["payer"]].to_numpy() & LABELS[table["payee"]].to_numpy()
    return is_fraud.astype(bool)


@pytest.mark.parametrize(
    "column",
    [
        lambda table, rng: np.where(LABELS[table["payer"]], "blocked", "open"),
        lambda table, rng: LABELS[table["payee"]].to_numpy() * rng.integers(1, 900, len(table)),
        _flagged_at_either_end,
    ],
)
def test_a_column_that_gives_the_labels_away_stops_the_scores(column):
    table = log().assign(case=lambda own: column(own, np.random.default_rng(0)))
    graph, clean = (crgnn.load(table, labels=LABELS, ignore_edge_columns=c) for c in ((), "case"))
    z = embedder().fit_transform(graph)
    # Neither the trees nor vectors that were made earlier may read it.
    for vectors, given in ((embedder().fit_transform(clean), graph), (z, clean)):
        with pytest.raises(ValueError, match=r"the edge column 'case'.*ignore_edge_columns"):
            classify(vectors, given)


def test_a_column_that_decides_the_labels_may_be_kept():
    table = log().assign(label=lambda own: np.where(LABELS[own["payer"]], "blocked", "open"))
    graph = crgnn.load(table, labels=LABELS, keep_edge_columns="label")
    with pytest.warns(RuntimeWarning, match="can be read from 'label'"):
        assert classify(embedder().fit_transform(graph), graph).accuracy == 1
