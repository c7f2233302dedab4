"""A class for every node, from labels on a few."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from crgnn.features.node_table import encoder_of
from crgnn.graph import Graph
from crgnn.graph.matrices import as_dense
from crgnn.ingest.labels import Labels
from crgnn.runtime.memory import require_memory
from crgnn.runtime.progress import lasting
from crgnn.tables.ids import as_text
from crgnn.tasks.classification.class_scores import class_scores, decided
from crgnn.tasks.classification.classifier import (
    Classifier,
    accuracy_of,
    qualified_ids,
    rows_of_type,
)
from crgnn.tasks.classification.cross_validation import CrossValidation, Folds
from crgnn.tasks.classification.label_propagation import LabelPropagation
from crgnn.tasks.task_nodes import TaskNodes, task_inputs
from crgnn.wording import option

# Trees take part within these limits.
_MOST_CLASSES, _FEWEST_LABELS, _MOST_COLUMNS = 12, 30, 100
_LEAST_FILLED, _SAMPLED_ROWS = 0.02, 4096


@dataclass(eq=False)
class Classification:
    """What `classify` found. Scores are in [0, 1], on labelled nodes that were held out.

    It unpacks as its first seven attributes.

    Attributes:
        accuracy: the share of those nodes that got exactly their label, or their set of labels.
        macro_f1: the mean of the classes' F1.
        held_out: the number of those nodes.
        predicted: each node's likeliest class. With several labels a node, a tuple of classes.
        probability: that of its likeliest class.
        classes: the class of each column of `probabilities`.
        probabilities: nodes × classes.
        scores: the accuracy, `macro_f1`, `micro_f1`, and `average_precision`. That is the
            classes' mean, or of two classes the rarer one's.
        per_class: arrays named `class`, `precision`, `recall`, `average_precision`, `held_out`.
        confusion: counts with the true class by row, or None with several labels a node.
        baselines: the `scores` of simpler methods on the same nodes, by name.
        classifier: what gave the predictions, which can label another graph.
        caveats: why the scores may be false, such as vectors that could not be checked for leaks.
    """

    accuracy: float
    macro_f1: float
    held_out: int
    predicted: np.ndarray
    probability: np.ndarray
    classes: np.ndarray
    probabilities: np.ndarray
    scores: dict[str, float]
    per_class: dict[str, np.ndarray]
    confusion: np.ndarray | None
    baselines: dict[str, dict[str, float]]
    classifier: Classifier = field(repr=False)
    caveats: list[str]
    _nodes: TaskNodes = field(repr=False)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(vars(self).values())[:7])

    def to_frame(self, probabilities: bool = False) -> Any:
        """Returns the predictions as a data frame.

        Args:
            probabilities: add a column with each class's probability.

        Returns:
            Each node's `class` and `probability`, indexed by id.
        """
        columns = prediction_columns(self.classifier, self.probabilities, probabilities)
        return self._nodes.frame(columns)


def prediction_columns(classifier: Classifier, found: np.ndarray, by_class: bool) -> dict[str, Any]:
    """Each node's class or tuple of classes, its probability, and if wanted every class's."""
    classes, best = classifier.classes, classifier.classes[found.argmax(axis=1)]
    if classifier.several:
        best = np.fromiter((tuple(classes[row].tolist()) for row in decided(found, True)), object)
    each = zip(classes, found.T, strict=True) if by_class else ()
    columns = {"class": best, "probability": found.max(axis=1)}
    return columns | {f"probability_{name}": column for name, column in each}


def classify(
    z: Any,
    labels: Any,
    *,
    type: str | None = None,
    vectors_only: bool = False,
    random_state: int | None = 0,
) -> Classification:
    """Gives every node a class, from labels on some.

    It mixes logistic regression on z, label propagation, and boosted trees on the raw columns, with
    weights that are fitted on held-out nodes. A graph's split is followed. Otherwise the scores are
    from five-fold cross-validation, which stops early once 1,000 nodes were held out, and the
    predictions from a classifier that has seen every label.

    Args:
        z: a vector for each node: an array, a sparse matrix, or a data frame indexed by id.
        labels: a Graph with labels; a Series indexed by id; or a label or a list of labels for each
            node, with −1, None or NaN for none. Only a Graph brings edges and columns.
        type: in a graph with types, classify only `graph.nodes_of_type(type)`.
        vectors_only: use nothing but z, as a comparison of embeddings should.
        random_state: the seed of the folds and the trees.

    Returns:
        The predictions, their scores, and those of the simpler methods.

    Raises:
        ValueError: if a column gives the labels away, or the vectors are of another graph.
    """
    z, nodes = task_inputs(z, labels, type, reads_columns=not vectors_only)
    z, found, rng = nodes.rows(z), check_classes(nodes), np.random.default_rng(random_state)
    graph, multilabel = None if vectors_only else nodes.graph, found.sets is not None
    require_memory("classifying", 32 * z.shape[0] * len(found.classes), "merge classes")
    folds = Folds.of(found, nodes.split, rng)
    known, y, raw, columns = folds.known, found.matrix[folds.known], None, None
    with lasting("classifying"):
        if graph and len(found.classes) <= _MOST_CLASSES and len(known) >= _FEWEST_LABELS:
            raw, columns = _raw_columns(graph, type)
        propagation = LabelPropagation(graph, nodes.numbers) if graph and graph.num_edges else None
        validation = CrossValidation(z, raw, propagation, found, folds, int(rng.integers(2**31)))
        wanted, held_out = validation.held_out()
        regression, weights, trees = validation.refit()
        by_vectors = regression.logits(z)
        classifier = Classifier(
            found.classes,
            multilabel,
            type,
            regression,
            weights,
            known=qualified_ids(graph, nodes.numbers[known]) if graph else as_text(known),
            labels=y,
            fit=accuracy_of(by_vectors[known], y),
            trees=trees,
            columns=columns if trees else None,
            table_encoder=encoder_of(graph.node_data.of(type)) if graph and trees else None,
        )
        probabilities = classifier.given(by_vectors, graph, known, y)
    ours = held_out.pop("crgnn")
    scores, per_class = class_scores(ours, wanted, multilabel)
    return Classification(
        scores["accuracy"],
        scores["macro_f1"],
        held_out=len(wanted),
        predicted=prediction_columns(classifier, probabilities, False)["class"],
        probability=probabilities.max(axis=1),
        classes=found.classes,
        probabilities=probabilities,
        scores=scores,
        per_class={"class": found.classes} | per_class,
        confusion=None if multilabel else _confusion(wanted, ours),
        baselines={name: class_scores(p, wanted, multilabel)[0] for name, p in held_out.items()},
        classifier=classifier,
        caveats=nodes.caveats,
        _nodes=nodes,
    )


def check_classes(nodes: TaskNodes) -> Labels:
    """Raises what `classify` would, without any embeddings."""
    if (found := nodes.labels) is None:
        raise ValueError(
            f"there are no labels: pass {option('labels')}, or name a column of the node table "
            f"with {option('label_column')}"
        )
    sizes = found.matrix.sum(axis=0)
    if (sizes >= 2).sum() < 2:
        raise ValueError(
            "classifying needs two classes with two labelled nodes each, and there are "
            f"{sizes.sum():,} labels of {np.count_nonzero(sizes):,} classes"
        )
    if sizes.sum() > 100 and np.count_nonzero(sizes) > sizes.sum() / 2:
        raise ValueError(
            f"{sizes.sum():,} labels have {np.count_nonzero(sizes):,} values: they look like names "
            "or measurements, not classes"
        )
    return found


def _raw_columns(graph: Graph, type_name: str | None) -> tuple[Any, list[int] | None]:
    """The fullest and their numbers, since trees gain nothing on thousands of rare words."""
    if (x := graph.node_data.of(type_name).features) is None:
        return None, None
    columns = np.arange(x.shape[1])
    if len(columns) > _MOST_COLUMNS:
        filled = np.ravel((x[:: -(-x.shape[0] // _SAMPLED_ROWS)] != 0).mean(axis=0))
        fullest = np.argsort(-filled, kind="stable")[: _MOST_COLUMNS * (filled.max() >= 0.9)]
        columns = np.sort(fullest[filled[fullest] >= _LEAST_FILLED])
    if not len(columns):
        return None, None
    return as_dense(rows_of_type(x[:, columns], graph, type_name)), columns.tolist()


def _confusion(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    count = y.shape[1]
    cells = y.argmax(axis=1) * count + probabilities.argmax(axis=1)
    return np.bincount(cells, minlength=count**2).reshape(count, count)
