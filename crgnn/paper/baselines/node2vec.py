"""node2vec (Grover and Leskovec 2016) with p = q = 1: uniform walks, and gensim's skip-gram."""

import numpy as np
import torch
from gensim.models import Word2Vec

from crgnn.graph import Graph


def embed(
    graph: Graph, dim: int = 128, walks: int = 10, length: int = 40, window: int = 5
) -> np.ndarray:
    """On more than one thread, the same seed gives slightly different vectors."""
    seed, edges = torch.initial_seed() % 2**32, graph.topology.incoming
    rng, degrees = np.random.default_rng(seed), np.diff(edges.indptr)
    steps = [rng.permutation(np.tile(np.arange(graph.num_nodes), walks))]
    for _ in range(length - 1):
        at = steps[-1].copy()
        moving = degrees[at] > 0  # A walk from an isolated node stays there.
        at[moving] = edges.indices[edges.indptr[at[moving]] + rng.integers(degrees[at[moving]])]
        steps.append(at)
    network = Word2Vec(
        np.stack(steps, axis=1).tolist(),
        vector_size=dim,
        window=window,
        sg=1,
        min_count=0,
        epochs=1,
        seed=seed,
        workers=torch.get_num_threads(),
    )
    return np.stack([network.wv[node] for node in range(graph.num_nodes)])
