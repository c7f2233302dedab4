"""No ordinary input makes the default much worse than leaving that input out."""

import numpy as np
import pytest

from crgnn import Embedder, Graph
from crgnn.features import graph_statistics
from crgnn.tasks import linear_probe

NODES, CLASSES, HARM = 1500, 3, 0.015
LABELS = np.arange(NODES) % CLASSES
RANDOM = np.random.default_rng(0)
RANDOM_EDGES = RANDOM.integers(NODES, size=(2, 4000))
SOURCES = RANDOM.integers(NODES, size=4000)
# Nine edges in ten stay within a class.
STEPS = CLASSES * RANDOM.integers(NODES, size=4000) + (RANDOM.random(4000) < 0.1)
CLASS_EDGES = np.stack([SOURCES, (SOURCES + STEPS) % NODES])


def useless(kind, nodes):
    rng = np.random.default_rng(1)
    return {
        "yes or no": rng.integers(2, size=(nodes, 1)),
        "age and country": np.c_[
            rng.uniform(18, 80, nodes), np.eye(8)[rng.integers(8, size=nodes)]
        ],
        "city and state": np.hstack([np.eye(150), np.eye(50).repeat(3, 0)])[
            rng.integers(150, size=nodes)
        ],
        "noise": rng.normal(size=(nodes, 50)),
    }[kind]


def embed(edges, x=None, nodes=NODES, **options):
    graph = Graph(edges, x, num_nodes=nodes, **options)
    return Embedder(dim=128, epochs=10, random_state=0).fit_transform(graph)


def accuracy(z, labels=LABELS):
    graph = Graph([], num_nodes=len(labels), labels=labels)
    return np.mean([linear_probe(z, graph, split_seed=seed).test for seed in range(5)])


@pytest.mark.parametrize("kind", ["yes or no", "age and country", "noise"])
def test_useless_columns_cost_little_against_the_edges_alone(kind):
    alone = accuracy(embed(CLASS_EDGES))
    assert alone > 0.85
    assert accuracy(embed(CLASS_EDGES, useless(kind, NODES))) > alone - HARM


@pytest.mark.parametrize("kind", ["yes or no", "age and country", "city and state", "one fact"])
def test_useless_or_thin_columns_cost_cora_little(load_real, kind):
    cora = load_real("cora")
    x = cora.labels[:, None] % 2 if kind == "one fact" else useless(kind, cora.num_nodes)
    alone, beside = (embed(cora.edge_index, given, cora.num_nodes) for given in (None, x))
    assert accuracy(beside, cora.labels) > accuracy(alone, cora.labels) - HARM


@pytest.mark.parametrize("columns", [1, 20])
def test_random_edges_cost_little_against_the_features_alone(columns):
    x = np.random.default_rng(0).normal(size=(NODES, columns))
    x[:, 0] += 3 * LABELS
    assert accuracy(embed(RANDOM_EDGES, x)) > accuracy(embed([], x)) - HARM > 0.6


def test_another_graphs_edges_cost_cora_little(load_real):
    cora = load_real("cora")
    rewired = np.random.default_rng(0).permutation(cora.num_nodes)[cora.edge_index]
    alone, beside = (embed(edges, cora.features, cora.num_nodes) for edges in ([], rewired))
    assert accuracy(beside, cora.labels) > accuracy(alone, cora.labels) - HARM


@pytest.mark.parametrize("with_features", [False, True])
def test_the_unit_of_the_weights_changes_nothing(graph, with_features):
    edges, x = graph.edge_index, graph.features if with_features else None
    weights = np.random.default_rng(0).lognormal(size=edges.shape[1])
    z = embed(edges, x, graph.num_nodes, weights=weights)
    np.testing.assert_array_equal(embed(edges, x, graph.num_nodes, weights=weights / 1024), z)
    shares = embed(edges, x, graph.num_nodes, weights=weights / weights.sum())
    np.testing.assert_allclose(shares @ shares.T, z @ z.T, atol=0.02)
    equal = embed(edges, x, graph.num_nodes, weights=np.full(len(weights), 0.001))
    np.testing.assert_array_equal(equal, embed(edges, x, graph.num_nodes))


@pytest.mark.parametrize("edges", [RANDOM_EDGES, CLASS_EDGES[:, :800]], ids=["random", "few"])
def test_a_heavy_tailed_column_scores_as_its_logarithm_does(edges):
    logarithm = np.random.default_rng(0).normal(3.4 * LABELS)[:, None]
    scores = [accuracy(embed(edges, x)) for x in (logarithm, np.exp(logarithm))]
    assert scores[1] > scores[0] - HARM > 0.85


def test_a_class_that_only_the_neighbours_columns_show_is_found():
    """As in minesweeper: a cell shows how many of its neighbours have the class."""
    cells = np.arange(1600).reshape(40, 40)
    moves = [(0, 1), (1, 0), (1, 1), (1, -1)]
    edges = np.hstack([[cells.ravel(), np.roll(cells, move, (0, 1)).ravel()] for move in moves])
    labels = (np.random.default_rng(0).random(1600) < 0.5).astype(int)
    counts = np.bincount(edges.ravel(), labels[edges[::-1].ravel()])
    graph = Graph(edges, counts[:, None], labels=labels, split=np.split(cells.ravel(), [800, 1000]))
    ours, plain = (
        Embedder(preset=p, dim=64, epochs=10, random_state=0) for p in ("default", "paper")
    )
    scores = [linear_probe(embedder.fit_transform(graph), graph).test for embedder in (ours, plain)]
    assert scores[0] > max(scores[1] + 0.03, 0.75)


def test_only_edges_with_communities_cohere():
    def cohesion(edges):
        graph = Graph(edges)
        return graph_statistics.cohesion(graph.topology, np.random.default_rng(0))

    ring = np.arange(NODES)
    assert cohesion(RANDOM_EDGES) < 0.02
    assert cohesion(np.hstack([[ring, (ring + step) % NODES] for step in (1, 2, 3)])) > 0.9


def test_the_summary_says_what_was_found(run, write):
    write("e.csv", "\n".join(f"{u},{v}" for u, v in CLASS_EDGES.T))
    write("n.csv", "id,flag\n" + "\n".join(map("{},{}".format, range(NODES), RANDOM_EDGES[0] % 2)))
    _, _, err = run("embed e.csv --nodes n.csv -o z.npy --dim 16 --epochs 1")
    assert "the columns say little about the edges" in err
    telling = Embedder(dim=16, epochs=0).fit(Graph(CLASS_EDGES, np.eye(CLASSES)[LABELS]))
    assert "the columns say much about the edges" in telling.summary_
