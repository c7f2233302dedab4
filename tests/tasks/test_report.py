import re

import numpy as np
import pandas as pd
import pytest
from sklearn.manifold import trustworthiness

import crgnn
from crgnn.tasks import classify, write_report
from crgnn.tasks.report.map_layout import layout

RNG = np.random.default_rng(0)
Y = np.arange(200) % 20
Z = (np.eye(20)[Y] + RNG.normal(0, 0.05, (200, 20))).astype(np.float32)
RING = np.stack([np.arange(200), np.roll(np.arange(200), 1)])


@pytest.fixture
def page(tmp_path):
    def written(*arguments, **keywords):
        write_report(tmp_path / "r.html", *arguments, **keywords)
        return (tmp_path / "r.html").read_text("utf-8")

    return written


def first_score(html, row):
    return float(re.search(f"{row}</th><td>([0-9.]+)%", html)[1])


@pytest.mark.parametrize("several", [False, True])
def test_the_probe_tells_vectors_from_noise_without_an_embedder(page, several):
    labels = [[y, (y + 1) % 20] for y in Y.tolist()] if several else Y
    graph = crgnn.load(RING, features=RNG.normal(size=(200, 300)), labels=labels)
    html = page(graph, None, vectors=Z)
    assert first_score(html, "s vectors") > 95
    assert first_score(html, "Raw features") < 30
    assert "Untrained" not in html
    with pytest.raises(ValueError, match="has 199 rows"):
        page(graph, None, vectors=Z[1:])
    with pytest.raises(TypeError, match="or vectors="):
        page(graph, None)


def test_the_default_on_labelled_edges_has_no_features_to_compare(page):
    graph = crgnn.load(RING, labels=np.arange(200) // 50)
    html = page(graph, crgnn.Embedder(dim=16, epochs=1, random_state=0).fit(graph))
    assert first_score(html, "s vectors") > 80
    assert "Untrained encoder" in html
    assert "Raw features" not in html


def test_a_classification_shows_its_largest_classes(page):
    graph = crgnn.load(RING, labels=[f"<i>{y}" for y in Y])
    result = classify(Z, graph)
    result.baselines = {"<u>guess": {"accuracy": 0.125}}
    result.confusion = np.diag(np.arange(20) + 1000)
    result.confusion[19, 0] = 777
    html = page(graph, None, vectors=Z, classification=result)
    assert first_score(html, "&lt;u&gt;guess") == 12.5
    assert "15 largest of 20 classes" in html
    assert [f">{n}<" in html for n in ("1,019", "1,005", "1,004", "777")] == [1, 1, 0, 1]
    assert html.count("<td>10</td>") == 20
    assert "<i>" not in html


def test_the_map_names_each_types_nodes(page):
    ratings = pd.DataFrame({"user": [1, 1, 2], "film": [2, 1, 2]})
    films = pd.DataFrame({"id": [1, 2], "title": ["<b>Heat", "Up"]})
    graph = crgnn.load(ratings, types=("user", "film"), nodes={"film": films})
    html = page(graph, None, vectors=Z[:4])
    for text in (
        "<title>&lt;b&gt;Heat (film 1)",
        "<title>Up (film 2)",
        "<title>user 1",
        "Up</text>",
    ):
        assert text in html


def test_the_layout_keeps_neighbours_that_a_projection_loses():
    assert trustworthiness(Z, layout(Z, np.random.default_rng(0)), n_neighbors=9) > 0.99
