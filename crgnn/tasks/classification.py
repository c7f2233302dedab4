"""A class for every node, from labels on a few."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from crgnn.features.node_table import encoder_of
from crgnn.graph import Graph, chosen_nodes
from crgnn.graph.matrices import as_dense
from crgnn.io.labels import Labels
from crgnn.runtime.memory import require_memory
from crgnn.tables.ids import as_text
from crgnn.tasks.classifying import trees
from crgnn.tasks.classifying.classifier import (
    NEGLIGIBLE,
    SPREAD,
    Classifier,
    data_of,
    fit_of,
    keys_of,
)
from crgnn.tasks.classifying.mixture import mixed
from crgnn.tasks.classifying.scores import Scores, decided
from crgnn.tasks.classifying.spreading import Spreading
from crgnn.tasks.classifying.trials import Fold, Trials, folds_of
from crgnn.tasks.frames import ByNode
from crgnn.tasks.labels import numbered_labels, rows_of_type
from crgnn.tasks.probe import labelled_split
from crgnn.wording import listed, option

_BASELINES = {
    "the vectors alone": slice(1, 2),
    "labels passed along the edges": SPREAD,
    "boosted trees on the raw columns": slice(SPREAD.stop, None),
    "the commonest class": slice(0, 1),
}


class _Fields(NamedTuple):
    accuracy: float
    macro_f1: float
    held_out: int
    predicted: np.ndarray
    probability: np.ndarray
    classes: np.ndarray
    probabilities: np.ndarray


class Classification(_Fields, ByNode):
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
        scores: the accuracy, `macro_f1`, `micro_f1`, and the classes' mean `average_precision`.
        per_class: arrays named `class`, `precision`, `recall`, `average_precision`, `held_out`.
        confusion: counts with the true class by row, or None with several labels a node.
        baselines: the `scores` of simpler methods on the same nodes, by name.
        classifier: what gave the predictions, which can label another graph.
    """

    scores: dict[str, float]
    per_class: dict[str, np.ndarray]
    confusion: np.ndarray | None
    baselines: dict[str, dict[str, float]]
    classifier: Classifier

    def to_frame(self, probabilities: bool = False) -> Any:
        """Returns the predictions as a data frame.

        Args:
            probabilities: add a column with each class's probability.

        Returns:
            Each node's `class` and `probability`, indexed by id.
        """
        columns = {"class": self.predicted, "probability": self.probability}
        return self._frame(
            columns | (by_class(self.classes, self.probabilities) if probabilities else {})
        )


def by_class(classes: np.ndarray, probabilities: np.ndarray) -> dict[str, np.ndarray]:
    return {f"probability_{name}": own for name, own in zip(classes, probabilities.T, strict=True)}


def predictions(classifier: Classifier, probabilities: np.ndarray) -> np.ndarray:
    if not classifier.several:
        return classifier.classes[probabilities.argmax(axis=1)]
    sets = (tuple(classifier.classes[row].tolist()) for row in decided(probabilities, several=True))
    return np.fromiter(sets, object, len(probabilities))


def classify(
    z: Any,
    labels: Any,
    *,
    type: str | None = None,
    vectors_only: bool = False,
    random_state: int | None = 0,
) -> Classification:
    """Gives every node a class, from labels on some.

    It mixes logistic regression on z with labels passed along the edges and with boosted trees on
    the raw columns, each as far as held-out nodes favour it. A graph's split is followed. Otherwise
    the scores are from five-fold cross-validation, which stops early once 1,000 nodes were held
    out, and the predictions from a classifier that has seen every label.

    Args:
        z: a vector for each node: an array, a sparse matrix, or a data frame indexed by id.
        labels: a Graph with labels; a Series indexed by id; or a label or a list of labels for each
            node, with −1, None or NaN for none. Only a Graph brings edges and columns.
        type: in a graph with types, classify only `graph.nodes_of_type(type)`.
        vectors_only: use nothing but z, as a comparison of embeddings should.
        random_state: the seed of the folds and the trees.

    Returns:
        The predictions, their scores, and those of the simpler methods.
    """
    graph = labels if isinstance(labels, Graph) and not vectors_only else None
    x, part = rows_of_type(z, labels, type)
    if not np.isfinite(x.sum(dtype=float)):
        raise ValueError("z must be a matrix of finite numbers")
    found, rng = check_classes(part, x.shape[0]), np.random.default_rng(random_state)
    truth, several, nodes = found.matrix, found.sets is not None, np.arange(x.shape[0])
    require_memory("classifying", 32 * x.shape[0] * len(found.classes), "merge classes")
    split = part.split if isinstance(part, Graph) else None
    known, folds, rounds = _protocol(found, split, rng)
    raw, columns = _raw_columns(graph, type, found, len(known))
    spreading = Spreading(graph, chosen_nodes(graph, type)) if graph and graph.num_edges else None
    trials = Trials(x, truth, several, raw, spreading, folds, int(rng.integers(2**31)))

    wanted, chances, alone = _held_out_chances(trials, rounds, several)
    scores = Scores.of(chances, wanted, several)

    tuning: Any = rounds[0][0] if split else slice(None)
    at, logits = trials.tuned(tuning)
    weights = torch.stack([trials.weights(logits, tuning, spread) for spread in (True, False)])
    weights[weights.abs() < NEGLIGIBLE] = 0
    linear = trials.linear_on(known, at)
    by_vectors, kept = linear.logits(x), dict[str, Any]()
    if graph and weights[:, -1].any():
        encoder = encoder_of(data_of(graph, type)[0])
        kept = {"trees": trials.trees_on(known), "columns": columns, "table_encoder": encoder}
    ids = keys_of(graph, chosen_nodes(graph, type)[known]) if graph else as_text(nodes[known])
    learned = ids, truth[known], fit_of(by_vectors[known], truth[known])
    classifier = Classifier(found.classes, several, type, linear, weights, *learned, **kept)
    probabilities = classifier.given(by_vectors, graph, known, truth[known])

    overall = scores.overall["accuracy"], scores.overall["macro_f1"], len(wanted)
    guesses = predictions(classifier, probabilities), probabilities.max(axis=1)
    result = Classification(*overall, *guesses, found.classes, probabilities)
    result.scores, result.per_class = scores.overall, {"class": found.classes} | scores.per_class
    result.classifier, result.confusion = (
        classifier,
        None if several else _confusion(wanted, chances),
    )
    result.baselines = {
        name: Scores.of(own, wanted, several).overall for name, own in alone.items()
    }
    return result.of_nodes(z, labels, type)


def check_classes(labels: Any, num_nodes: int) -> Labels:
    """Raises what `classify` would, without any embeddings."""
    found = numbered_labels(labels, num_nodes)
    if found is None:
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


def _protocol(
    labels: Labels, split: Any, rng: np.random.Generator
) -> tuple[np.ndarray, list[Fold], list[Fold]]:
    """The nodes to learn from in the end; the folds; and rounds of held-out rows.

    A round's first rows tune the penalty and the mixture, and its others are scored.
    """
    sets = labels.matrix
    has = np.diff(sets.indptr) > 0
    if split:
        train, validation, test = labelled_split(split, np.where(has, 0, -1))
        tuning, scored = np.split(np.arange(len(validation) + len(test)), [len(validation)])
        return train, [(train, np.concatenate([validation, test]))], [(tuning, scored)]
    known, strata = np.flatnonzero(has), labels.numbers
    if labels.sets is not None:
        strata = np.zeros(len(has), int)
    elif alone := labels.classes[sets.sum(axis=0) == 1].tolist():
        message = f"the classes {listed(alone)} have one label each, so the scores leave them out"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    folds = list(folds_of(strata, known, rng))
    rows = np.arange(sum(len(held) for _, held in folds))
    return known, folds, [(rows[::2], rows[1::2]), (rows[1::2], rows[::2])]


def _raw_columns(
    graph: Graph | None, type_name: str | None, labels: Labels, known: int
) -> tuple[np.ndarray | None, list[int] | None]:
    if not graph or len(labels.classes) > trees.MOST_CLASSES or known < trees.FEWEST_LABELS:
        return None, None
    data, rows = data_of(graph, type_name)
    if data.features is None or not len(columns := trees.telling_columns(data.features)):
        return None, None
    return as_dense(data.features[:, columns][rows]), columns.tolist()


def _held_out_chances(
    trials: Trials, rounds: list[Fold], several: bool
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """The scored nodes' labels, and their probabilities by the mixture and by each baseline."""
    together, alone = [], defaultdict(list)
    for tuning, scored in rounds:
        logits = trials.tuned(tuning)[1]
        together.append(mixed(trials.weights(logits, tuning), logits[:, scored]))
        for name, own in _alone(trials, logits, tuning, several):
            alone[name].append(own[scored])
    truth = trials.truth[np.concatenate([scored for _, scored in rounds])].numpy() > 0
    baselines = {name: _chances(torch.cat(own), several) for name, own in alone.items()}
    return truth, _chances(torch.cat(together), several), baselines


def _alone(
    trials: Trials, logits: Any, rows: np.ndarray, several: bool
) -> Iterator[tuple[str, Any]]:
    """Each baseline's logits, in the variant that does best on these rows."""
    truth = trials.truth[rows].numpy() > 0

    def micro_f1(own: Any) -> float:
        chosen = decided(_chances(own[rows], several), several)
        return float((chosen & truth).sum() / (chosen.sum() + truth.sum()))

    for name, members in _BASELINES.items():
        if trials.usable[members].all():
            yield name, max(logits[members], key=micro_f1)


def _chances(logits: Any, several: bool) -> np.ndarray:
    return (logits.sigmoid() if several else logits.softmax(dim=1)).numpy()


def _confusion(truth: np.ndarray, chances: np.ndarray) -> np.ndarray:
    count = truth.shape[1]
    cells = truth.argmax(axis=1) * count + chances.argmax(axis=1)
    return np.bincount(cells, minlength=count**2).reshape(count, count)
