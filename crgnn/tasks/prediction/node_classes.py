"""A class for every node, from labels on a few."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from crgnn.graph import Graph
from crgnn.ingest.labels import Labels
from crgnn.runtime.devices import without_autocast
from crgnn.runtime.memory import require_memory
from crgnn.runtime.progress import lasting
from crgnn.tasks.prediction.class_scores import class_scores, decided
from crgnn.tasks.prediction.classifier import Classifier
from crgnn.tasks.prediction.cross_validation import Folds, HeldOut
from crgnn.tasks.prediction.mixture import Mixture
from crgnn.tasks.prediction.targets import Target
from crgnn.tasks.task_nodes import TaskNodes, placed, task_inputs
from crgnn.wording import listed, option, quoted, spells_flags


@dataclass(eq=False)
class Classification:
    """What `classify` or `forecast_classes` found. Scores are in [0, 1], on held-out labels.

    It unpacks as its first seven attributes.

    Attributes:
        accuracy: the share of those nodes that got exactly their label, or their set of labels.
        macro_f1: the mean of the classes' F1.
        held_out: the number of those nodes.
        predicted: each node's likeliest class. With several labels a node, a tuple of classes.
        probability: that of its likeliest class.
        classes: the class of each column of `probabilities`.
        probabilities: nodes × classes.
        scores: the accuracy, `macro_f1`, `micro_f1`, `average_precision` and `auc`. The last two
            are the classes' mean, or of two classes the rarer one's.
        per_class: arrays named `class`, `precision`, `recall`, `average_precision`, `held_out`.
        confusion: counts with the true class by row, or None with several labels a node.
        baselines: the `scores` of simpler methods on the same nodes, by name.
        classifier: what gave the predictions: a `Classifier`, or with dates a `Forecaster`.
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
    classifier: Any = field(repr=False)
    caveats: list[str]
    nodes: TaskNodes = field(repr=False)
    explain: Callable[..., np.ndarray] = field(repr=False)
    scored: tuple[np.ndarray, np.ndarray] = field(repr=False)  # Held-out y and probabilities.

    def __iter__(self) -> Iterator[Any]:
        return iter(list(vars(self).values())[:7])

    def to_frame(self, probabilities: bool = False, reasons: bool = False) -> Any:
        """Returns the predictions as a data frame.

        Args:
            probabilities: add a column with each class's probability.
            reasons: add a column that says in a few words what moved each prediction.

        Returns:
            Each node's `class` and `probability`, indexed by id. Dated rows also have their `date`.
        """
        columns = prediction_columns(self.classifier, self.probabilities, probabilities)
        return self.nodes.frame(columns | ({"reasons": self.explain()} if reasons else {}))


def prediction_columns(classifier: Any, found: np.ndarray, by_class: bool) -> dict[str, Any]:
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
    as_classes: bool = False,
    random_state: int | None = 0,
    device: str | torch.device = "auto",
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
        as_classes: take the labels as classes, even if they look like measured numbers.
        random_state: the seed of the folds and the trees.
        device: where to compute, as in `Embedder`.

    Returns:
        The predictions, their scores, and those of the simpler methods.

    Raises:
        ValueError: if a column gives the labels away, or the vectors are of another graph.
    """
    refuse_dates(labels, "forecast_classes")
    labels, device = placed(labels, device)
    z, nodes = task_inputs(z, labels, type, reads_columns=not vectors_only)
    z, found = nodes.rows(z), check_classes(nodes.labels, as_classes)
    require_memory("classifying", 32 * z.shape[0] * len(found.classes), "merge classes")
    rng = np.random.default_rng(random_state)
    y = found.matrix
    target = Target.of_classes(found.sets is not None)
    strata = found.numbers if found.sets is None else np.zeros_like(found.numbers)
    if (
        found.sets is None
        and not nodes.split
        and (alone := found.classes[y.sum(axis=0) == 1].tolist())
    ):
        text = f"the classes {listed(alone)} have one label each, so the scores leave them out"
        warnings.warn(text, RuntimeWarning, stacklevel=2)
    folds = Folds.of(np.diff(y.indptr) > 0, strata, nodes.split, rng)
    with lasting("classifying"), without_autocast(device):
        mixture, inputs, held = Mixture.learned(
            z, nodes, y, target, folds, vectors_only, int(rng.integers(2**31)), device
        )
        probabilities = target.means(mixture.logits(inputs))
    return classification(
        Classifier(found.classes, mixture),
        probabilities,
        held,
        y[held.rows].toarray(),
        caveats=nodes.caveats + undated_caveats(nodes),
        nodes=nodes,
        explain=partial(mixture.reasons, inputs, found.classes),
    )


def classification(
    classifier: Any, probabilities: np.ndarray, held: HeldOut, y: np.ndarray, **others: Any
) -> Classification:
    """With the scores of the held-out rows, whose labels are y."""
    multilabel = classifier.several
    means = Target.of_classes(multilabel).means
    scores, per_class = class_scores(ours := means(held.logits), y, multilabel)
    return Classification(
        scores["accuracy"],
        scores["macro_f1"],
        held_out=len(y),
        predicted=prediction_columns(classifier, probabilities, False)["class"],
        probability=probabilities.max(axis=1),
        classes=classifier.classes,
        probabilities=probabilities,
        scores=scores,
        per_class={"class": classifier.classes} | per_class,
        confusion=None if multilabel else _confusion(y, ours),
        baselines={
            n: class_scores(means(own), y, multilabel)[0] for n, own in held.baselines.items()
        },
        classifier=classifier,
        scored=(y, ours),
        **others,
    )


def no_labels() -> ValueError:
    return ValueError(
        f"there are no labels: pass {option('labels')}, or name a column of the node table "
        f"with {option('label_column')}"
    )


def refuse_dates(labels: Any, other: str) -> None:
    if isinstance(labels, Graph) and labels.label_rows is not None:
        raise ValueError(f"the labels have dates, and z may have seen later rows: use {other}")


def undated_caveats(nodes: TaskNodes) -> list[str]:
    if not nodes.graph or nodes.graph.edge_times is None:
        return []
    return [
        "the edges have times and the labels have none, so the scores are no forecast: they may "
        f"rest on what happened after a label. {option('label_time_column')} dates the labels"
    ]


def check_classes(found: Labels | None, as_classes: bool = False) -> Labels:
    """Raises what `classify` would, without any embeddings."""
    if found is None:
        raise no_labels()
    if found.are_measurements() and not as_classes:
        source = f" in {quoted(found.column)}" if found.column else ""
        raise ValueError(
            f"the labels{source} are {len(found.classes):,} different numbers, which look like "
            f"measurements, not classes: use {'crgnn ' * spells_flags()}regress, or pass "
            f"{option('as_classes', True)}"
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


def _confusion(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    count = y.shape[1]
    cells = y.argmax(axis=1) * count + probabilities.argmax(axis=1)
    return np.bincount(cells, minlength=count**2).reshape(count, count)
