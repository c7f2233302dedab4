"""The quality of embeddings: how well a linear classifier does on them with few labels."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from crgnn.graph import Graph, Split
from crgnn.tasks.labels import rows_of_type

_ITERATIONS = 150
_TRAIN_PER_CLASS = 20
_VALIDATION_PER_CLASS = 30


class ProbeScores(NamedTuple):
    """What `linear_probe` found.

    Attributes:
        validation: the accuracy on the validation nodes, in [0, 1].
        test: the accuracy on the test nodes.
        C: the inverse penalty that gave them.
    """

    validation: float
    test: float
    C: float


def linear_probe(
    z: Any,
    graph: Graph,
    *,
    Cs: Sequence[float] = (0.1, 1, 10, 100),
    split_seed: int = 0,
    type: str | None = None,
) -> ProbeScores:
    """Scores logistic regression on z, with C chosen on the validation nodes.

    A graph without a split gets a random one: 20 training and 30 validation nodes a class (each at
    most a third of the class), and the rest for the test.

    Args:
        z: a vector for each node.
        graph: a graph with labels. Nodes labelled −1 are left out.
        Cs: the values of C to try. `Cs=[1]` is the paper's probe.
        split_seed: the random seed of the split, if the graph has none.
        type: in a graph with types, score only the nodes of this type.

    Returns:
        The accuracies, and the C that was chosen.
    """
    if not isinstance(graph, Graph):
        raise TypeError(f"the probe needs a graph with labels, not a {graph.__class__.__name__}")
    z, graph = rows_of_type(z, graph, type)
    if graph.labels is None:
        raise ValueError("the probe needs a graph with labels")
    if z.shape[0] != graph.num_nodes:
        raise ValueError(f"z has {z.shape[0]} rows, but the graph has {graph.num_nodes} nodes")
    labels = graph.labels
    if labels.ndim != 1:
        raise ValueError(f"the probe needs one label a node, not labels of shape {labels.shape}")
    train, validation, test = labelled_split(
        graph.split or random_split(labels, split_seed), labels
    )
    with warnings.catch_warnings():
        # The limit on iterations is part of the paper's protocol.
        warnings.simplefilter("ignore", ConvergenceWarning)
        probes = [
            LogisticRegression(C=C, max_iter=_ITERATIONS).fit(z[train], labels[train]) for C in Cs
        ]
    scores = [float(probe.score(z[validation], labels[validation])) for probe in probes]
    best = int(np.argmax(scores))
    return ProbeScores(scores[best], float(probes[best].score(z[test], labels[test])), Cs[best])


def labelled_split(split: Split, labels: np.ndarray) -> Split:
    split = Split(*(part[labels[part] != -1] for part in split))
    for name, part in split._asdict().items():
        if not len(part):
            raise ValueError(f"the split's {name} part has no labelled node")
    nodes, counts = np.unique(np.concatenate(split), return_counts=True)
    if counts.max() > 1:
        raise ValueError(f"the split holds node {nodes[counts.argmax()]} more than once")
    return split


def random_split(labels: np.ndarray, seed: int) -> Split:
    rng = np.random.default_rng(seed)
    parts = [[np.empty(0, np.int64)] * 3]
    for label in np.unique(labels[labels != -1]):
        members = rng.permutation(np.flatnonzero(labels == label))
        train = min(_TRAIN_PER_CLASS, max(1, len(members) // 3))
        validation = min(_VALIDATION_PER_CLASS, len(members) // 3)
        parts.append(np.split(members, [train, train + validation]))
    return Split(*(np.concatenate(part) for part in zip(*parts, strict=True)))
