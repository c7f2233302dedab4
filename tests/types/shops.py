import numpy as np


def planted_edges(sources, targets, each, rng, purity=0.9, classes=3):
    """Each source has some edges, mostly to targets whose id % classes is its own."""
    left = np.arange(sources).repeat(each)
    alike = rng.integers(targets // classes, size=len(left)) * classes + left % classes
    strangers = rng.integers(targets, size=len(left))
    return np.stack([left, np.where(rng.random(len(left)) < purity, alike, strangers)])


def edges_of(graph):
    """Every relation's edges, by types and ids."""
    ids = list(map(str, graph.ids))
    return {
        r.key: {
            (ids[u], ids[v]): w
            for u, v, w in zip(r.edges.row, r.edges.col, r.edges.data, strict=True)
        }
        for r in graph.relations
    }


def counts_of(graph):
    names, counts = np.unique(graph.types, return_counts=True)
    return dict(zip(names, counts.tolist(), strict=True))
