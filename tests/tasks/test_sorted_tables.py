"""A table's first rows, or every second one, are no fair sample of it."""

import numpy as np
import pandas as pd
import pytest

import crgnn
from crgnn.tasks.prediction.number_leaks import check_numbers
from crgnn.tasks.prediction.tree_columns import fullest

NODES = np.arange(8192)
EDGES = pd.DataFrame({"source": NODES[1:], "target": NODES[:-1]})


def test_a_number_in_another_unit_is_a_leak_though_the_first_labels_are_alike():
    spent = np.maximum(NODES - 6000.0, 0)
    graph = crgnn.load(EDGES, pd.DataFrame({"id": NODES, "cents": 100 * spent}))
    with pytest.raises(ValueError, match="can be read from the column 'cents'"):
        check_numbers(graph, None, spent)


def test_a_copy_of_the_labels_is_no_feature_though_the_first_labels_are_alike():
    teams = pd.Series(np.where(NODES < 6000, "red", "blue"))
    graph = crgnn.load(EDGES, pd.DataFrame({"id": NODES, "shirt": teams}), labels=teams)
    assert graph.num_features == 0


def test_the_trees_read_a_column_that_every_second_node_has():
    x = np.zeros((len(NODES), 3))
    x[1::2, 2] = 1
    assert fullest(x, most=1) == [2]
