"""A GCN trained to tell edges from sampled non-edges: PyG's GAE, on crgnn's GCN layers."""

import numpy as np
import torch
from torch_geometric import seed_everything
from torch_geometric.nn import GAE

from crgnn.graph import Graph
from crgnn.nn import GCN
from crgnn.paper.baselines.descent import descend

_DIM, _LAYERS, _RATE = 64, 2, 1e-2
EPOCHS = 100


def embed(graph: Graph) -> np.ndarray:
    seed_everything(torch.initial_seed())  # Its negatives come from Python's generator.
    x = graph.feature_tensor(unit_rows=True)
    network = GAE(GCN(graph.num_features, _DIM, _LAYERS))
    descend(
        network,
        lambda: network.recon_loss(network(x, graph.adjacency), graph.edge_index),
        _RATE,
        EPOCHS,
        EPOCHS,
    )
    return network(x, graph.adjacency).detach().numpy()
