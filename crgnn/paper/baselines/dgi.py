"""Deep Graph Infomax (Veličković et al. 2019): PyG's loss, on crgnn's GCN layer."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn import DeepGraphInfomax

from crgnn.graph import Graph
from crgnn.nn import GCN
from crgnn.paper.baselines.descent import descend

DIM, RATE = 512, 1e-3
EPOCHS = 300  # All of them: on Wiki the loss first rises for longer than a patience of 20.


def summary(z: Tensor, *_: object) -> Tensor:
    return z.mean(dim=0).sigmoid()


def embed(graph: Graph) -> np.ndarray:
    x, encoder = graph.feature_tensor(), GCN(graph.num_features, DIM)
    network = DeepGraphInfomax(DIM, encoder, summary, corruption=None)
    layer: Any = encoder.layers[0]

    def loss() -> Tensor:
        h = layer.project(x)  # Shuffling its rows is shuffling the features.
        z = layer.aggregate(h, graph.adjacency)
        corrupted = layer.aggregate(h, graph.adjacency, torch.randperm(len(h)))
        return network.loss(z, corrupted, summary(z))

    descend(network, loss, RATE, EPOCHS, patience=EPOCHS)
    return encoder(x, graph.adjacency).detach().numpy()
