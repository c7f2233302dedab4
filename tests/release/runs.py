"""Small runs whose models, checkpoints and vectors the releases have left in tests/fixtures."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch_geometric.nn import GCN

import crgnn
from crgnn.nn import LC, ML
from tests.fetch_text_model import NAME

FIXTURES = Path(__file__).parents[1] / "fixtures"
NODES = np.arange(40)
EDGES = np.hstack([[NODES, (step * NODES + 1) % 40] for step in (3, 7)])
WORDS = np.array(["red", "green", "blue", "tall", "short"])


def with_matrix():
    return crgnn.Graph(EDGES, np.sin(NODES[:, None] ** 2 * np.arange(1, 7)))


def weighted_edges():
    edges = pd.DataFrame({"source": EDGES[0], "target": EDGES[1], "weight": 1 + EDGES[0] % 4})
    return edges.drop_duplicates()


def people():
    columns = {
        "id": NODES,
        "age": np.where(NODES % 9, NODES**2 % 53, np.nan),
        "city": WORDS[NODES % 3],
        "bio": [f"{WORDS[n % 5]} and {WORDS[n // 8]} {n}" for n in NODES],
    }
    return pd.DataFrame(columns)


def with_table():
    return crgnn.load(weighted_edges(), people(), features=with_matrix().features, directed=True)


def with_nothing():
    return crgnn.Graph(EDGES)


def with_types():
    rated = pd.DataFrame({"user": np.r_[NODES, NODES], "film": np.r_[NODES % 7, 7 + NODES % 5]})
    films = pd.DataFrame(
        {"id": NODES[:12], "genre": WORDS[NODES[:12] % 3], "year": NODES[:12] ** 2}
    )
    edges = {("user", "film"): rated, ("user", "knows", "user"): weighted_edges()}
    return crgnn.load(edges, nodes={"user": people()[["id", "age", "city"]], "film": films})


def with_text():
    edges = weighted_edges()[["source", "target"]].query("source < 12 and target < 12")
    return crgnn.load(edges, people()[["id", "bio"]][:12], text_columns=["bio"])


def with_many_edges():
    """Enough for a smoothing basis, with features that leave no room for positions."""
    nodes = np.arange(2600)
    edges = np.argwhere(np.triu(nodes[:, None] % 12 == nodes % 12, 1)).T
    noise = (nodes[:, None] ** 2 * np.arange(1, 25) % 101) / 101
    return crgnn.Graph(edges, noise + 3 * (nodes[:, None] % 12 == np.arange(24) % 12))


def prepared(name):
    return lambda: crgnn.load(FIXTURES / "017a80e" / f"{name}.graph")


def with_dropout():
    torch.manual_seed(0)
    return GCN(6, 8, 2, dropout=0.5)


PAPER = {"preset": "paper", "lr": 0.01}
RUNS = {
    "table": (with_table, dict),
    "structural": (with_nothing, lambda: {"model": "co", "batch_size": 64}),
    "rounds": (with_matrix, lambda: {"model": LC(rounds=2, bilinear=True), "patience": 2, **PAPER}),
    "graphsage": (with_matrix, lambda: {"model": ML(negatives=2), "batch_size": 16, **PAPER}),
    "dropout": (with_matrix, lambda: {"encoder": with_dropout(), **PAPER}),
    # From 017a80e on. Only a wider vector has other parts beside the encoder's.
    "matrix": (with_matrix, lambda: {"dim": 32}),
    "weighted": (with_table, lambda: {"dim": 32}),
    "featureless": (with_nothing, lambda: {"dim": 32, "batch_size": 16}),
    "typed": (with_types, lambda: {"dim": 32}),
    "text": (with_text, lambda: {"text_model": NAME}),
    "basis": (with_many_edges, lambda: {"dim": 96, "batch_size": 32, "steps_per_epoch": 1}),
    "paper-structural": (with_nothing, lambda: PAPER),
    "paper-typed": (with_types, lambda: PAPER),
    # 017a80e ran these two with preset="v1". Their checkpoints now resume under the default.
    "v1": (with_table, lambda: {"dim": 32}),
    "v1-structural": (with_nothing, lambda: {"dim": 32, "batch_size": 16}),
    "folder": (prepared("folder"), lambda: {"dim": 32, "batch_size": 16}),
    "bare-folder": (prepared("bare-folder"), lambda: {"dim": 32, "batch_size": 16}),
}


def graph_and_embedder(name, **more):
    graph, arguments = RUNS[name]
    arguments = {"dim": 8, "epochs": 8, "random_state": 0} | arguments() | more
    return graph(), crgnn.Embedder(**arguments)


def write_tables():
    """For the commands. A team follows the edges in part, and in part a rule that needs trees."""
    nodes = np.arange(90)
    ends = np.hstack([[nodes, nodes // 30 * 30 + (nodes * k + k) % 30] for k in (1, 7, 11)]).T
    ends = np.unique(np.sort(ends[ends[:, 0] != ends[:, 1]]), axis=0)
    pd.DataFrame(ends, columns=["source", "target"]).to_csv("edges.csv", index=False)
    size, age = nodes * 37 % 41, nodes * 17 % 43
    pd.DataFrame({"id": nodes, "size": size, "age": age}).to_csv("nodes.csv", index=False)
    team = np.where(nodes < 30, 2, (size > 20) ^ (age > 10))
    pd.DataFrame({"id": nodes, "team": WORDS[team]})[nodes % 6 > 0].to_csv("teams.csv", index=False)


# For each task's model: the command that fits it, and the one that applies it.
TASKS = {
    "classifier": (
        "classify edges.csv --nodes nodes.csv --labels teams.csv --dim 8 --epochs 2",
        "classify edges.csv --nodes nodes.csv --probabilities",
    ),
    "ranker": (
        "links edges.csv --no-evaluate --dim 8 --epochs 2 -o fitted.csv",
        "links edges.csv --no-evaluate -k 3",
    ),
    "ranker-with-features": (
        "links edges.csv --nodes nodes.csv --no-evaluate --dim 8 --epochs 2 -o fitted.csv",
        "links edges.csv --nodes nodes.csv --no-evaluate -k 3",
    ),
}
VECTOR_FILES = ["z.npy", "z.csv", "z.tsv.gz", "z.parquet", "z.txt"]
