"""The vectors that a scorer saved by 0.2.0 reads in place of the embedder's.

Its file has only their seed, so they are trained again, exactly as they were.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, silu

from crgnn import ops
from crgnn.tasks.linking.link_edges import Edges
from crgnn.training.adam import Adam

_HIDDEN, _MOST_STEPS, _EPOCHS, _BATCH, _LR, _TEMPERATURE = 128, 300, 5, 256, 3e-3, 0.1
_ALONE = 32  # Of the anchors, these are shown as if they had no edges.
_ROWS_A_BLOCK = 1 << 16


def released_vectors(x: Tensor, smooth: Tensor, edges: Edges, seed: int) -> Tensor:
    rng, width = np.random.default_rng(seed), x.shape[1]
    first = torch.tensor(rng.uniform(-1, 1, (width + 1, _HIDDEN)) / width**0.5).float().to(x.device)
    second = first.new_zeros(_HIDDEN + 1, width)

    def head(x: Tensor) -> Tensor:
        hidden = silu(torch.addmm(first[-1], x, first[:-1]))
        return normalize(x + torch.addmm(second[-1], hidden, second[:-1]))

    adam = Adam([first.requires_grad_(), second.requires_grad_()], _LR)
    size = min(_BATCH, len(edges))
    parts, alone = torch.arange(3 * size, device=x.device).view(3, size), _ALONE * size // _BATCH
    for _ in range(min(_MOST_STEPS, _EPOCHS * len(edges) // _BATCH)):
        pairs = edges.pairs[:, rng.integers(len(edges), size=size)]
        pairs = rng.permuted(pairs, axis=0) if edges.undirected else pairs
        nodes = edges.tensor(np.concatenate([*pairs, rng.choice(edges.targets, size)]))
        z = head(torch.cat([x[nodes[:alone]], smooth[nodes[alone:]]]))
        ops.softmax_loss(z, parts[0], parts[1], parts[2], temperature=_TEMPERATURE).backward()
        adam.step()
    with torch.no_grad():
        return torch.cat([head(rows) for rows in smooth.split(_ROWS_A_BLOCK)])
