import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import crgnn
from crgnn.tasks import cluster, write_report

GROUP = np.repeat([0, 1, 2], [60, 50, 40])
HUBS = np.array([7, 67, 117])
Z = np.eye(3)[GROUP] + np.random.default_rng(0).normal(0, 0.01, (150, 3))


def tables():
    """Each group has a hub and one trait of its own. One outlier has an enormous income."""
    rng, nodes = np.random.default_rng(0), np.arange(150)
    edges = pd.DataFrame({"source": nodes, "target": HUBS[GROUP]}).query("source != target")
    words = [" ".join(rng.choice([*"abcdefghij"], 6) + "word") for _ in nodes]
    columns = {
        "id": nodes,
        "name": np.where(nodes == 7, "<b>=Ann\x1b", [f"person{node}" for node in nodes]),
        "age": np.where(GROUP == 0, 70, 30) + nodes % 5,
        "city": np.where(GROUP == 1, "oslo", rng.choice(["rome", "bern"], 150)),
        "bio": [f"{own} sailing" if GROUP[node] == 2 else own for node, own in enumerate(words)],
        "income": np.where(nodes == 149, 1e9, rng.normal(50, 5, 150)),
        "coin": rng.choice(["heads", "tails"], 150),
    }
    return edges, pd.DataFrame(columns)


@pytest.fixture(scope="module")
def graph():
    edges, nodes = tables()
    return crgnn.load(edges, nodes=nodes, text_columns=["bio"])


def test_each_planted_trait_is_named_first_and_noise_is_not(graph):
    described = cluster(Z, graph, k=3).describe()
    assert [(own.size, own.central[0]) for own in described[1:]] == [
        (50, "person67"),
        (40, "person117"),
    ]
    assert described[0].traits[0] == "age is high (median 72, 34 overall)"
    assert described[1].traits[0] == "city is oslo (50 of 50, 0% elsewhere)"
    assert described[2].traits[0] == "bio has sailing (40 of 40, 0% elsewhere)"
    said = " ".join(own.reasons for own in described)
    assert not any(noise in said for noise in ("income", "coin", "word"))


def test_clusters_that_ignore_the_columns_have_no_traits(graph):
    z = np.random.default_rng(1).normal(size=(150, 4))
    assert {own.reasons for own in cluster(z, graph, k=6).describe()} == {"nothing stands out"}


def test_labels_are_counted_among_the_nodes_that_have_one():
    labels = [
        ["red", "green", "blue"][GROUP[node]] if node % 5 == 0 else None for node in range(150)
    ]
    first, *_ = cluster(Z, labels, k=3).describe()
    assert first.traits == ["label is red (12 of 12 labelled, 0% elsewhere)"]
    nearest = np.linalg.norm(Z[:60] - Z[:60].mean(axis=0), axis=1).argmin()
    assert first.central[0] == str(nearest)


def test_one_type_is_described_by_its_own_columns_and_rows():
    rows = pd.DataFrame({"user": np.arange(600) % 20, "film": np.arange(600) // 4})
    rows["amount"] = np.where(GROUP[rows["film"]] == 1, 900, 10) + np.arange(600) % 3
    graph = crgnn.load(rows, types=["user", "film"], nodes={"film": tables()[1][["id", "age"]]})
    films, z = graph.nodes_of_type("film"), np.zeros((170, 3))
    z[films] = Z[graph.ids[films].astype(int)]
    old, costly, _ = cluster(z, graph, k=3, type="film").describe()
    assert old.traits[0].startswith("age is high")
    assert "amount" in costly.traits[0]
    assert "is high" in costly.traits[0]
    assert cluster(z, graph, k=4).describe()[3].traits == ["type is user (20 of 20, 0% elsewhere)"]


def test_the_report_keeps_names_as_text(graph, tmp_path):
    clusters = np.where(GROUP == 2, -1, GROUP + 10)
    write_report(tmp_path / "r.html", graph, None, vectors=Z, clusters=clusters)
    page = (tmp_path / "r.html").read_text()
    assert "<th>11</th><td>50</td><td>person67" in page
    assert "city is oslo (50 of 50, 0% elsewhere)" in page
    assert "<b>" not in page


def test_the_command_prints_and_writes_them(run):
    for name, table in zip(("e.csv", "n.csv"), tables(), strict=True):
        table.to_csv(name, index=False)
    pd.DataFrame(Z).add_prefix("z").to_csv("z.csv", index_label="id")
    line = "cluster e.csv --nodes n.csv --vectors z.csv -k 3 --reasons -o c.csv"
    out = run(line)[1]
    assert "cluster 1, 50 nodes: person67; " in out
    assert "\x1b" not in out
    written = pd.read_csv(Path("c.csv"), index_col="id").loc[70]
    said = json.loads(run(f"{line} --json")[1])["clusters"][1]
    assert (written["size"], written["reasons"]) == (50, "; ".join(said["traits"]))
    assert written["reasons"].startswith("city is oslo")
