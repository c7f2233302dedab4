import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import StandardScaler

import crgnn
from tests.files.samples import dense, standardised


@pytest.mark.parametrize("gap", ["N/A", "nan", "NaN"])
def test_numbers_are_standardised_and_gaps_get_the_median_and_a_mark(load, gap):
    graph = load({"age": ["10", "", "20", gap, "60"]})
    wanted = [standardised([10, 20, 20, 20, 60]), [0, 1, 0, 1, 0], [1] * 5]
    np.testing.assert_allclose(dense(graph.features).T, wanted, atol=1e-6)
    assert "'age': filled in 2 cells with the median" in graph.summary


def test_one_numeric_column_still_orders_the_nodes_at_unit_length(load):
    unit = load({"age": [1, 2, 3, 4, 50]}).feature_tensor(dense=True, unit_rows=True)
    assert (unit[:, 0].diff() > 0).all()


@pytest.mark.parametrize(
    "cells",
    [
        ["1.2345e3", "+2", "-.5"],
        ["$1,234.50", "$2", "−0.5"],
        ["1.234,5", "2", "-0,5"],
        ["1\u00a0234,5 €", "2 €", "-0,5 €"],
        ["123450%", "200%", "-50%"],
    ],
)
def test_numbers_may_be_written_as_spreadsheets_show_them(load, cells):
    x = dense(load({"price": cells}).features)
    np.testing.assert_allclose(x[:, 0], standardised([1234.5, 2, -0.5]), atol=1e-6)


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e300", "about 3", "#DIV/0!"])
def test_a_bad_number_is_named_with_its_place(load, cell):
    with pytest.raises(ValueError, match=rf"n.csv, line 4, column 3 \('b'\): '{cell}'"):
        load({"a": [1, 2, 3, 4], "b": ["1", "2", cell, "4"]})


def test_categories_are_one_hot_whatever_their_case_and_form(load):
    x = load({"city": ["Orléans", " ORLE\u0301ANS", "Rome", "", "rome"]}).features
    assert dense(x).argmax(axis=1).tolist() == [1, 1, 2, 0, 2]
    assert dense(x).sum() == 5


def test_codes_are_categories(load):
    columns = {"zip": ["01234", "99501"] * 2, "city_id": [3, 8, 8, 3], "floor": [1, 2, 7, 1]}
    summary = load(columns, categorical_columns="floor").summary
    assert "features (category): 'zip', 'floor', 'city_id'" in summary


def test_text_is_tf_idf_of_the_shared_words(load):
    texts = ["Graph theory is fun", "fun with graph kernels", "red wine", "", "wine theory, wine"]
    graph = load({"bio": texts})
    wanted = TfidfVectorizer(min_df=2).fit_transform(texts)
    np.testing.assert_allclose(dense(graph.features), wanted.toarray(), atol=1e-6)
    assert (
        "features (text): 'bio'" in load({"bio": ["图的理论", "理论很好", "红酒", "白酒"]}).summary
    )


def test_dates_are_numbers(load):
    x = load({"joined": ["2024-01-01", "2024-01-02T12:00:00Z", "2024-01-05 00:00"]}).features
    np.testing.assert_allclose(dense(x)[:, 0], standardised([0, 1.5, 4]), atol=1e-6)


def test_mostly_zero_columns_stay_sparse(load):
    counts = np.eye(30) * np.arange(1, 31)
    x = load({f"w{at}": column for at, column in enumerate(counts)}).features
    assert sp.issparse(x)
    np.testing.assert_array_equal(x[:, :30].toarray(), np.eye(30))


def test_columns_that_say_nothing_are_named_and_left_out(load):
    columns = {
        "name": ["ann", "bob", "cy"],
        "row_id": [7, 8, 9],
        "planet": ["Earth"] * 3,
        "one": [1] * 3,
        "notes": [""] * 3,
        "born": ["31/31/1990", "31/31/1990", "40/13/1985"],
    }
    graph = load(columns)
    assert graph.features is None
    for line in (
        "'name', 'row_id': a name or an id",
        "'planet', 'one': the same on every node",
        "'notes': empty",
        "'born': not dates in a known form",
    ):
        assert line in graph.summary


@pytest.mark.parametrize("name", ["label", "Class", "ml_target", "y", "GroundTruth"])
def test_a_label_is_no_feature_unless_it_is_named_as_one(load, name):
    columns = {"a": [0, 0, 1, 1], name: [3, 5, 3, 5]}
    graph = load(columns)
    assert (graph.num_features, graph.labels.tolist()) == (1, [0, 1, 0, 1])
    assert load(columns, label_column="a").features is None
    graph = load(columns, feature_columns=[name])
    assert (graph.labels, graph.num_features) == (None, 2)


def test_two_possible_labels_are_both_left_out_and_coordinates_are_not(load):
    graph = load({"label": [0, 1, 1], "class": [1, 1, 0], "x": [0, 1, 1], "y": [1, 0, 1]})
    assert (graph.labels, graph.num_features) == (None, 2)
    assert "ignored 'label', 'class': may be labels" in graph.summary


def test_columns_can_be_left_out(load):
    graph = load({"a": [0, 1], "b": [1, 0]}, ignore_columns=["A"])
    assert dense(graph.features).tolist() == [[1], [0]]
    assert "ignored 'a': as asked" in graph.summary


def test_loading_fits_nothing_and_a_saved_model_needs_no_fit(load, monkeypatch):
    columns = {"age": [1, 5, 2, 9], "bio": ["red wine", "red tea", "green tea", "green wine"]}
    embedder = crgnn.Embedder(dim=8, epochs=1)
    z = embedder.fit_transform(load(columns))
    for fitted in (TfidfVectorizer, StandardScaler):
        monkeypatch.setattr(fitted, "fit", None)
    graph = load(columns)
    np.testing.assert_array_equal(embedder.transform(graph), z)
    with pytest.raises(TypeError, match="not callable"):
        graph.features  # noqa: B018


def test_a_frame_that_changes_after_loading_does_not_change_the_features():
    edges = pd.DataFrame({"source": [0], "target": [1]})
    age, zone = np.array([1.0, 5, 2, 9]), np.array([1, 2, 2, 1])
    nodes = pd.DataFrame({"id": range(4), "age": age, "zone_id": zone}, copy=False)
    wanted, graph = crgnn.load(edges, nodes).features, crgnn.load(edges, nodes)
    age[0], zone[0] = 100, 7
    assert nodes.loc[0].tolist() == [0, 100, 7]
    np.testing.assert_array_equal(dense(graph.features), dense(wanted))
