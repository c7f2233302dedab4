"""Small runs whose models, checkpoints and vectors a release has left in tests/fixtures."""

import numpy as np
import pandas as pd
import torch
from torch_geometric.nn import GCN

import crgnn
from crgnn.nn import LC, ML

NODES = np.arange(40)
EDGES = np.hstack([[NODES, (step * NODES + 1) % 40] for step in (3, 7)])


def with_matrix():
    return crgnn.Graph(EDGES, np.sin(NODES[:, None] ** 2 * np.arange(1, 7)))


def with_table():
    words = np.array(["red", "green", "blue", "tall", "short"])
    columns = {
        "id": NODES,
        "age": np.where(NODES % 9, NODES**2 % 53, np.nan),
        "city": words[NODES % 3],
        "bio": [f"{words[n % 5]} and {words[n // 8]} {n}" for n in NODES],
    }
    edges = pd.DataFrame({"source": EDGES[0], "target": EDGES[1], "weight": 1 + EDGES[0] % 4})
    return crgnn.load(edges, pd.DataFrame(columns), features=with_matrix().features, directed=True)


def with_nothing():
    return crgnn.Graph(EDGES)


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
}


def graph_and_embedder(name, **more):
    graph, arguments = RUNS[name]
    return graph(), crgnn.Embedder(dim=8, epochs=8, random_state=0, **arguments(), **more)
