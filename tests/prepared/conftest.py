import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import crgnn
from crgnn.graph import stored_edges
from crgnn.graph.matrices import as_dense
from crgnn.ingest.prepare import workspace


@pytest.fixture(autouse=True)
def _in_small_pieces(monkeypatch, tmp_path):
    """So that small files take every path that large ones do."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(workspace, "_LARGEST_CHUNK", 6000)
    monkeypatch.setattr(stored_edges, "_ENTRIES_A_BLOCK", 2500)


def shop(nodes=400, edges=3000):
    """Text ids in four groups, with repeats, loops and zeros, and every kind of column."""
    rng = np.random.default_rng(0)
    ids, groups = np.array([f"n{i}" for i in rng.permutation(nodes)]), np.arange(nodes) % 4
    ends = (rng.random((2, edges)) ** 2 * (nodes - 5)).astype(int)
    ends[1] = np.where(rng.random(edges) < 0.8, ends[1] - ends[1] % 4 + ends[0] % 4, ends[1])
    links = {
        "source": ids[ends[0]],
        "target": ids[ends[1]],
        "weight": rng.integers(0, 9, edges) / 2,
    }
    words = np.array(["red fox", "blue whale", "green frog", "grey owl"])
    table = {
        "id": ids,
        "age": np.where(rng.random(nodes) < 0.1, np.nan, rng.normal(40 + groups, 9).round(1)),
        "city": rng.choice(["Oslo", "Lima", "Pune", ""], nodes),
        "joined": [f"{1 + i % 28:02d}/{1 + i % 12:02d}/2024" for i in range(nodes)],
        "about": [f'a {words[g]},\nsaid "{rng.integers(300)}" times' for g in groups],
        "tags": ["|".join(rng.choice(list("abcdef"), 1 + i % 3, False)) for i in range(nodes)],
        "vector": [str(rng.normal(g, 1, 3).round(2).tolist()) for g in groups],
        "label": np.array(list("wxyz"))[groups],
    }
    return pd.DataFrame(links), pd.DataFrame(table)


def prepared_like_loaded(source, shards=3, **options):
    """Both graphs, once they are shown to be the same."""
    loaded = crgnn.load(source, **options)
    crgnn.prepare(source, "prepared", shards=shards, **options)
    assert_same_graph(prepared := crgnn.load("prepared"), loaded)
    return prepared, loaded


def assert_same_graph(found, wanted):
    assert found.summary.splitlines()[-1] == wanted.summary.splitlines()[-1]
    assert found.ids.tolist() == wanted.ids.tolist()
    assert found.ids.dtype == wanted.ids.dtype or wanted.ids.dtype == object
    assert (found.topology.incoming != wanted.topology.incoming).nnz == 0
    assert (found.directed, found.label_column) == (wanted.directed, wanted.label_column)
    assert (found.features is None) == (wanted.features is None)
    if wanted.features is not None:
        assert sp.issparse(found.features) == sp.issparse(wanted.features)
        np.testing.assert_array_equal(as_dense(found.features), as_dense(wanted.features))
    for name in ("types", "labels", "classes", "split", "edge_times"):
        np.testing.assert_equal(getattr(found, name), getattr(wanted, name), err_msg=name)
    assert found.node_types.names == wanted.node_types.names
    assert (found.label_sets is None) == (wanted.label_sets is None)
    assert wanted.label_sets is None or (found.label_sets != wanted.label_sets).nnz == 0
    assert [own.key for own in found.relations] == [own.key for own in wanted.relations]
    for ours, theirs in zip(found.relations, wanted.relations, strict=True):
        assert (ours.edges != theirs.edges).nnz == 0


def two_sides():
    edges = shop()[0]
    return pd.DataFrame({"user": "u" + edges["source"], "item": "i" + edges["target"]})


def _typed(directed):
    edges, nodes = shop()
    bought = pd.DataFrame(
        {"person": edges["source"], "item": edges["target"].str[1:].astype(int) % 60}
    )
    items = np.random.default_rng(0).normal(size=(60, 4))
    tables = {("person", "knows", "person"): edges[::2], ("person", "item"): bought[1::2]}
    data = {"nodes": {"person": nodes[["id", "age", "about"]]}, "features": {"item": items}}
    return crgnn.load(tables, directed=directed, **data)


GRAPHS = {
    "table": lambda: crgnn.load(*shop()),
    "featureless": lambda: crgnn.load(two_sides()),
    "few columns": lambda: crgnn.load(shop()[0], shop()[1], feature_columns=["age", "city"]),
    "directed": lambda: crgnn.load(shop()[0], shop()[1], feature_columns="age", directed=True),
    "relations": lambda: crgnn.load(shop()[0], shop()[1], weights=False, relation_column="weight"),
    "types": lambda: _typed(directed=False),
    "types, directed": lambda: _typed(directed=True),
}


def assert_alike(z, wanted, model, other):
    """Of two fits. Rounding may turn the positions' axes, and training then takes another path."""
    assert model.summary_ == other.summary_
    positions = [own.fitted_model_.features.positions for own in (model, other)]
    assert _likeness(z, wanted) > (0.95 if any(positions) else 0.99)
    if any(positions):
        assert _likeness(*(own.rows.numpy() for own in positions)) > 0.995


def _likeness(z, other):
    return np.corrcoef((z @ z.T).ravel(), (other @ other.T).ravel())[0, 1]
