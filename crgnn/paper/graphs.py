"""The graphs as the paper uses them."""

from functools import lru_cache

import numpy as np
from scipy.sparse.csgraph import connected_components

from crgnn.graph import Graph
from crgnn.ingest import named_graphs as named
from crgnn.paper import other_graphs

PUBLIC_SPLITS = ("cora", "citeseer", "pubmed", *named.LARGE)


@lru_cache(maxsize=1)
def paper_graph(name: str) -> Graph:
    if name == "cora-rewired":
        return _rewired(named.load("cora"))
    if name == "cora-noise":
        return _with_noise_for_features(named.load("cora"))
    if name in other_graphs.READERS:
        return other_graphs.READERS[name]()
    graph = named.load(name)
    return _largest_component(graph) if name in ("computers", "photo") else graph


def _largest_component(graph: Graph) -> Graph:
    _, components = connected_components(graph.topology.incoming)
    return graph.subgraph(components == np.bincount(components).argmax())


def _with_noise_for_features(graph: Graph) -> Graph:
    """A random age, and one of eight random countries."""
    rng, nodes = np.random.default_rng(0), graph.num_nodes
    x = np.c_[rng.uniform(18, 80, nodes), np.eye(8)[rng.integers(8, size=nodes)]]
    return Graph(graph.edge_index, x, labels=graph.labels, split=graph.split)


def _rewired(graph: Graph) -> Graph:
    """The same edges between other nodes, so that they say nothing of the classes."""
    order = np.random.default_rng(0).permutation(graph.num_nodes)
    return Graph(order[graph.edge_index], graph.features, labels=graph.labels, split=graph.split)
