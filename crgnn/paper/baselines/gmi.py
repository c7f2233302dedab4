"""Graphical Mutual Information (Peng et al. 2020), from its definition.

A bilinear critic tells a node's own and its neighbours' features from a random node's, given the
node's vector, and products of vectors tell edges from other pairs. The sums over neighbours and
over pairs are sampled, one a node at each step.
"""

import numpy as np
import torch
from torch import Tensor

from crgnn import ops
from crgnn.graph import Graph
from crgnn.nn import GCN
from crgnn.ops.product import times
from crgnn.paper.baselines.descent import descend

_DIM, _RATE, _PATIENCE = 512, 1e-3, 20
EPOCHS = 200


def embed(graph: Graph) -> np.ndarray:
    x, nodes = graph.feature_tensor(), torch.arange(graph.num_nodes)
    encoder = GCN(graph.num_features, _DIM)
    critic = torch.nn.Parameter(
        torch.nn.init.xavier_uniform_(torch.empty(graph.num_features, _DIM))
    )

    def loss() -> Tensor:
        z = encoder(x, graph.adjacency)
        keys = times(x, critic)
        neighbours = ops.sample_neighbours(graph.adjacency, 1)[0][:, 0]
        negatives = torch.randint(len(nodes), (2 * len(nodes),))
        of_features = ops.nce_loss(
            keys, nodes.repeat(2), torch.cat([nodes, neighbours]), negatives, anchor_z=z
        )
        return 2 * of_features + ops.nce_loss(z, nodes, neighbours, negatives[: len(nodes)])

    descend(torch.nn.ParameterList([*encoder.parameters(), critic]), loss, _RATE, EPOCHS, _PATIENCE)
    return encoder(x, graph.adjacency).detach().numpy()
