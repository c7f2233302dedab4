"""The quality of embeddings: how well a linear classifier does on them with few labels."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from crgnn.graph import Graph, Split
from crgnn.inference.origins import origins_of
from crgnn.tasks.prediction.linear_model import LinearSolver
from crgnn.tasks.prediction.targets import Target
from crgnn.tasks.task_nodes import placed, task_inputs

CS = (0.1, 1, 10, 100)
_TRAIN_PER_CLASS, _VALIDATION_PER_CLASS = 20, 30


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
    Cs: Sequence[float] = CS,
    split_seed: int = 0,
    type: str | None = None,
    device: str | torch.device = "auto",
) -> ProbeScores:
    """Scores logistic regression on z, with C chosen on the validation nodes.

    A graph without a split gets a random one: 20 training and 30 validation nodes a class (each at
    most a third of the class), and the rest for the test. It warns if a feature gives the labels
    away.

    Args:
        z: a vector for each node.
        graph: a graph with labels. Nodes labelled −1 are left out.
        Cs: the values of C to try; by default 0.1, 1, 10 and 100. The paper's probe has `[1]`.
        split_seed: the random seed of the split, if the graph has none.
        type: in a graph with types, score only the nodes of this type.
        device: where to compute, as in `Embedder`.

    Returns:
        The accuracies, and the C that was chosen.
    """
    if not isinstance(graph, Graph):
        raise TypeError(f"the probe needs a graph with labels, not a {graph.__class__.__name__}")
    if graph.labels is None or graph.labels.ndim != 1:
        raise ValueError("the probe needs a graph with labels, and one label a node")
    graph, device = placed(graph, device)
    made_from, (z, nodes) = origins_of(z), task_inputs(z, graph, type, scored=False)
    try:
        nodes.check(made_from)
    except ValueError as leak:  # Experiments probe features that they made of the labels.
        warnings.warn(str(leak), RuntimeWarning, stacklevel=2)
    z, labels = nodes.rows(z), nodes.rows(graph.labels)
    split = labelled_split(nodes.split or random_split(labels, split_seed), labels)
    classes = np.unique(labels[split.train])
    if len(classes) < 2:
        raise ValueError("the probe needs two classes among the training nodes")
    y = torch.from_numpy(labels[split.train, None] == classes).float()
    solver = LinearSolver(z[split.train], y, Target.CLASS, device)
    # Two classes share one vector of weights in scikit-learn, which doubles their penalty.
    models = [solver.fit(C / 2 if len(classes) == 2 else C) for C in Cs]

    def accuracy(at: int, part: np.ndarray) -> float:
        predicted = models[at].logits(z[part], device).numpy().argmax(axis=1)
        return float(np.mean(classes[predicted] == labels[part]))

    tried = [accuracy(at, split.validation) for at in range(len(Cs))]
    best = int(np.argmax(tried))
    return ProbeScores(tried[best], accuracy(best, split.test), Cs[best])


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
