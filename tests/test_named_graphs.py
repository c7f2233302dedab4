import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.io import read_planetoid_data

from crgnn.ingest import named_graphs as named


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("cora", (2708, 5278, 1433, 7)),
        ("CiteSeer", (3327, 4552, 3703, 6)),
        ("pubmed", (19717, 44324, 500, 3)),
        ("wiki", (2405, 11596, 4973, 17)),
        ("computers", (13752, 245861, 767, 10)),
        ("photo", (7650, 119081, 745, 8)),
        ("blogcatalog", (5196, 171743, 8189, 6)),
    ],
)
def test_published_sizes(load_real, name, sizes):
    graph = load_real(name)
    assert (graph.num_nodes, graph.num_edges, graph.num_features, graph.labels.max() + 1) == sizes
    assert (graph.edge_weight == 1).all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["cora", "citeseer", "pubmed"])
def test_planetoid_graphs_equal_pygs(load_real, name):
    graph = load_real(name)
    data = read_planetoid_data(str(Path(os.environ["CRGNN_DATA"], name)), name)
    assert graph.feature_tensor(dense=True).equal(data.x)
    assert {*map(tuple, graph.edge_index.T.tolist())} == {*map(tuple, data.edge_index.T.tolist())}
    labelled = graph.labels >= 0
    assert (~labelled).sum() == (15 if name == "citeseer" else 0)
    np.testing.assert_array_equal(graph.labels[labelled], data.y[labelled])
    for part, mask in zip(
        graph.split, (data.train_mask, data.val_mask, data.test_mask), strict=True
    ):
        np.testing.assert_array_equal(part, torch.where(mask)[0])


def test_a_pickle_cannot_name_other_code(tmp_path):
    (tmp_path / "file").write_bytes(pickle.dumps(os.getcwd))
    with pytest.raises(pickle.UnpicklingError, match="getcwd"):
        named._unpickle(tmp_path / "file")
