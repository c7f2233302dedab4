"""A synthetic graph with planted classes, for the demo and the tests."""

import numpy as np
import scipy.sparse as sp

from crgnn.graph import Graph

_EDGES_PER_NODE = 3
_WORDS_PER_NODE = 20
_SAME_CLASS_EDGES = 0.75  # The rest of the edges ignore the classes,
_TOPICAL_WORDS = 0.2  # and so do the rest of the words.


def generated_graph(num_nodes: int = 3000, num_classes: int = 6, num_features: int = 1200) -> Graph:
    """A citation-like graph: skewed degrees, and bags of words that hint weakly at the class."""
    rng = np.random.default_rng(0)
    labels = np.arange(num_nodes) % num_classes

    def draw(owners: np.ndarray, size: int, in_class: float, skew: float) -> np.ndarray:
        """Ids below size, low ones likelier; id i belongs to class i mod num_classes."""
        classes = rng.integers(num_classes, size=len(owners))
        classes = np.where(rng.random(len(owners)) < in_class, labels[owners], classes)
        ranks = (rng.random(len(owners)) ** skew * (size // num_classes)).astype(np.int64)
        return ranks * num_classes + classes

    sources = rng.integers(num_nodes, size=num_nodes * _EDGES_PER_NODE)
    targets = draw(sources, num_nodes, _SAME_CLASS_EDGES, skew=1.5)
    documents = np.repeat(np.arange(num_nodes), _WORDS_PER_NODE)
    words = draw(documents, num_features, _TOPICAL_WORDS, skew=1.5)
    counts = sp.csr_array((np.ones(len(words)), (documents, words)), (num_nodes, num_features))
    return Graph([sources, targets], counts > 0, labels=labels, repeated="max")
