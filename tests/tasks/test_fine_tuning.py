import numpy as np
import pandas as pd
import pytest
import torch

import crgnn
from crgnn import Embedder, Graph
from crgnn.tasks import fine_tune

SPLIT = np.split(np.arange(180, 300), [30, 60])


def test_a_subgraph_keeps_its_nodes_ids_rows_and_edges():
    edges = pd.DataFrame({"source": list("abc"), "target": list("bcd"), "weight": [1, 2, 3]})
    nodes = pd.DataFrame({"id": list("abcd"), "x": [0.5, 1.5, 2.5, 4.5], "label": list("pqpq")})
    graph = crgnn.load(edges, nodes)
    part = graph.subgraph([3, 0, 2])
    assert (list(part.ids), list(part.classes[part.labels])) == (list("dac"), list("qpp"))
    assert (part.edge_index.tolist(), part.edge_weight.tolist()) == ([[2, 0], [0, 2]], [3, 3])
    np.testing.assert_array_equal(part.features, graph.features[[3, 0, 2]])
    assert list(graph.subgraph(graph.labels == 0).ids) == list("ac")
    for wrong in ([0, 0], [4], [True], [0.5]):
        with pytest.raises(ValueError, match="nodes"):
            graph.subgraph(wrong)


@pytest.mark.parametrize("batch_size", [0, 16])
def test_fine_tuning_learns_and_leaves_the_embedder_as_it_was(graph, batch_size):
    embedder = Embedder(dim=32, epochs=5, batch_size=batch_size, random_state=0)
    before = embedder.fit(graph.subgraph(np.arange(180))).transform(graph)
    result = fine_tune(embedder, graph, SPLIT, epochs=30, lr=0.02)
    assert result.test == np.mean((result.predicted == graph.labels)[SPLIT[2]]) > 0.5
    np.testing.assert_array_equal(embedder.transform(graph), before)


@pytest.mark.parametrize("directed", [False, True])
def test_the_default_model_learns_at_the_default_rate(graph, directed):
    edges = graph.edge_index[:, graph.edge_index[0] < graph.edge_index[1]]
    graph = Graph(edges, graph.features, labels=graph.labels, split=SPLIT, directed=directed)
    embedder = Embedder(dim=32, epochs=2, random_state=0).fit(graph)
    assert fine_tune(embedder, graph, epochs=10).test > 0.65


def test_it_starts_from_the_pretrained_weights_and_reads_no_test_label(graph):
    embedder = Embedder(preset="paper", dim=16, epochs=0, random_state=0).fit(graph)
    labels = graph.labels.copy()
    labels[SPLIT[2]] = 0
    relabelled = Graph(graph.edge_index, graph.features, labels=labels, split=SPLIT)
    first = fine_tune(embedder, graph, SPLIT, epochs=9)
    np.testing.assert_array_equal(
        fine_tune(embedder, relabelled, epochs=9).predicted, first.predicted
    )
    torch.nn.init.zeros_(embedder.encoder_.layers[0].weight)
    assert len(set(fine_tune(embedder, graph, SPLIT, epochs=1, lr=0).predicted)) == 1
    with pytest.raises(ValueError, match="needs labels, and a split"):
        fine_tune(embedder, graph)
