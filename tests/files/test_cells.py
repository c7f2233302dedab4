"""Dates, vectors and lists in a node table's cells."""

import json
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
import torch

import crgnn
from crgnn.features.columns import Category, Column
from crgnn.tables.readers import table_of
from tests.files.samples import dense, standardised

DAYS = [datetime(2024, 3, 14, 15, 30), datetime(1999, 12, 1), datetime(2024, 2, 3, 0, 5)]
VECTORS = np.array([[0.5, -1.25, 3], [2, 0.125, -4], [1e-05, 7, 0], [3, 3, 1.5]])
GENRES = [["Sci-Fi", "Film Noir"], ["War"], ["Film Noir", "War", "Sci-Fi"], [], ["Sci-Fi"]]


@pytest.mark.parametrize(
    "form",
    [
        "%m/%d/%Y",
        "%d/%m/%Y",
        "%d.%m.%Y",
        "%d.%m.%y %H:%M",
        "%Y/%m/%d",
        "%m/%d/%y %I:%M %p",
        "%d-%b-%y",
        "%B %d, %Y",
        "%Y-%m-%dT%H:%M:%S+01:00",
    ],
)
def test_dates_are_read_in_the_order_that_their_column_shows(load, form):
    cells = [day.strftime(form) for day in DAYS]
    seconds = [(datetime.strptime(cell, form) - DAYS[1]).total_seconds() for cell in cells]
    x = dense(load({"joined": cells}).features)
    np.testing.assert_allclose(x[:, 0], standardised(seconds), atol=2e-7)


def test_dates_whose_day_and_month_could_be_swapped_ask_which(load):
    columns = {"joined": ["01/01/2024", "01/03/2024", "02/01/2024"]}
    with pytest.raises(ValueError, match=r"line 3.*'01/03/2024' may start.*day_first=True"):
        load(columns)
    for day_first, days in ((True, [0, 60, 1]), (False, [0, 2, 31])):
        x = dense(load(columns, day_first=day_first).features)
        np.testing.assert_allclose(x[:, 0], standardised(days), atol=1e-6)
    assert load(columns, ignore_columns="joined").features is None


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["14/03/2024", "15/03/2024", "03/16/2024"], {}, "line 4.*another order than the others"),
        (["03/14/2024", "03/15/2024"], {"day_first": True}, "line 2.*than day_first=True"),
        (["14.03.2024", "15.03.2024", "soon"], {}, "line 4.*'soon' is not a date.*ignore_col"),
    ],
)
def test_a_date_that_does_not_fit_is_named(load, cells, options, message):
    with pytest.raises(ValueError, match=message):
        load({"joined": cells}, **options)


@pytest.mark.parametrize(
    ("cells", "why"),
    [
        (["20-00-00", "20-11-22", "09-01-28", "07-01-16"] * 3, "not dates in a known form"),
        (["(100,[2,51],[1.0,2.0])", "(100,[7],[3.0])"] * 2, "Spark's sparse vectors"),
    ],
)
def test_what_only_resembles_dates_or_vectors_is_left_out_by_name(load, cells, why):
    assert f"ignored 'c': {why}" in load({"c": cells, "age": range(len(cells))}).summary


def test_versions_and_addresses_are_no_dates(load):
    summary = load({"version": ["1.2.10", "1.3.11"] * 2, "host": ["10.1.1.1", "10.1.1.2"] * 2})
    assert "features (category): 'host', 'version'" in summary.summary


@pytest.mark.parametrize(
    "saved",
    [
        lambda row: json.dumps(row.tolist()),
        str,
        repr,
        lambda row: f"array({row.tolist()} ,\n      dtype=float32)".replace("] ,", " ],"),
        lambda row: "[" + ", ".join(f"np.float64({value})" for value in row) + "]",
        lambda row: str(tuple(row.tolist())),
        lambda row: repr(torch.tensor(row)),
        lambda row: "{" + ",".join(map(str, row)) + "}",
        lambda row: " ".join(map(str, row)),
        lambda row: ";".join(map(str, row)),
    ],
)
def test_vectors_in_text_are_those_of_a_parquet_list(load, saved):
    graph = load({"v": [saved(row) for row in VECTORS]})
    pd.read_csv("n.csv").assign(v=list(VECTORS)).to_parquet("n.parquet")
    wanted = crgnn.load("e.csv", "n.parquet").features
    np.testing.assert_allclose(dense(graph.features), dense(wanted), atol=1e-6)
    np.testing.assert_allclose(dense(wanted)[:, 1], standardised(VECTORS[:, 1]), atol=1e-6)


def test_a_missing_vector_is_filled_in_and_an_odd_one_is_named(load):
    assert "filled in 2 cells" in load({"v": ["[0.5, 1]", "", "[2, 3.5]", "[4, 0]"]}).summary
    with pytest.raises(ValueError, match=r"line 3.*has 1 number, and most vectors have 2"):
        load({"v": ["[0.5, 1]", "[2.5]", "[2, 3.5]"]})
    with pytest.raises(ValueError, match=r"line 2.*shortened with"):
        load({"v": [str(np.arange(2000.0) + at) for at in range(3)]})


@pytest.mark.parametrize(
    "saved", ["|".join, "; ".join, ", ".join, str, json.dumps, lambda items: str(np.array(items))]
)
def test_a_list_is_a_set_of_categories(load, saved):
    graph = load({"genres": [saved(items) for items in GENRES]})
    wanted = [[genre in items for genre in ("Film Noir", "Sci-Fi", "War")] for items in GENRES]
    np.testing.assert_array_equal(dense(graph.features), wanted)
    assert "features (list): 'genres'" in graph.summary


def test_places_and_sentences_are_no_lists_unless_the_user_says_so(load):
    columns = {"home": ["Paris, France", "Lyon, France", "Rome, Italy"] * 2}
    assert "features (category): 'home'" in load(columns).summary
    assert load(columns, list_columns="home").num_features == 5
    prose = ["we met, and it was good", "it rained; we left", "good rain, we said", "we left"]
    assert "features (text): 'note'" in load({"note": prose}).summary


def test_a_saved_model_reads_lists_and_vectors_saved_another_way(load):
    vectors = np.vstack([VECTORS, -VECTORS[:1]])
    columns = {"genres": ["|".join(g) for g in GENRES], "v": [str(v.tolist()) for v in vectors]}
    embedder = crgnn.Embedder(dim=8, epochs=1)
    z = embedder.fit_transform(load(columns))
    embedder.save("m.safetensors")
    pd.read_csv("n.csv").assign(genres=GENRES, v=list(vectors)).to_parquet("n.parquet")
    again = crgnn.Embedder.load("m.safetensors").transform(crgnn.load("e.csv", "n.parquet"))
    np.testing.assert_allclose(again, z, atol=1e-6)


def test_a_model_that_knows_nan_as_a_category_keeps_it():
    column = Column(table_of("nodes", [("city", ["nan", "Rome", ""])]), 0)
    assert Category.fit(column).categories == ["", "rome"]
    block, _ = Category("city", ["", "nan", "rome"]).apply(column)
    assert block.toarray().argmax(axis=1).tolist() == [1, 2, 0]
