"""A supervised GCN (Kipf and Welling 2017): PyG's, with two layers."""

import warnings

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch_geometric.nn import GCN

from crgnn.graph import Graph

_HIDDEN, _DROPOUT, _RATE, _DECAY, _PATIENCE = 64, 0.5, 1e-2, 5e-4, 30
EPOCHS = 200


def embed(graph: Graph) -> np.ndarray:
    """Class scores, from the epoch with the best validation accuracy."""
    assert graph.split is not None
    train, validation, _ = graph.split
    a, labels = graph.adjacency, torch.as_tensor(graph.labels)
    with warnings.catch_warnings(action="ignore"):  # That CSR tensors are in beta.
        adjacency = torch.sparse_csr_tensor(a.indptr, a.indices.long(), a.values, a.shape)
    x = graph.feature_tensor(dense=True, unit_rows=True)
    classes = int(labels[train].max()) + 1
    network = GCN(graph.num_features, _HIDDEN, 2, classes, _DROPOUT, normalize=False)
    optimizer = torch.optim.Adam(network.parameters(), _RATE, weight_decay=_DECAY)
    most_right, best_epoch = -1, 0
    for epoch in range(EPOCHS):
        optimizer.zero_grad()
        cross_entropy(network.train()(x, adjacency)[train], labels[train]).backward()
        optimizer.step()
        with torch.no_grad():
            scores = network.eval()(x, adjacency)
        if (right := int((scores.argmax(dim=1) == labels)[validation].sum())) > most_right:
            most_right, best_epoch, best = right, epoch, scores
        elif epoch - best_epoch >= _PATIENCE:
            break
    return best.numpy()
