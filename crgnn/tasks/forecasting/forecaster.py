"""A fitted predictor of dated rows, which is plain numbers and applies to a later graph."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from crgnn.graph import Graph
from crgnn.graph.edge_rows import time_in_words
from crgnn.graph.label_rows import LabelRows
from crgnn.ingest.labels import Labels
from crgnn.io.files import claimed
from crgnn.io.model_file import read_model, write_model
from crgnn.tables.ids import as_text, places_in
from crgnn.tasks.boosted_trees import BoostedTrees
from crgnn.tasks.forecasting.earlier_labels import EarlierLabels, Known
from crgnn.tasks.forecasting.history import History
from crgnn.tasks.forecasting.questions import Questions, questions_of
from crgnn.tasks.forecasting.rank_model import RankModel
from crgnn.tasks.forecasting.snapshot import Snapshot
from crgnn.tasks.forecasting.timeline import Timeline
from crgnn.tasks.prediction.intervals import Intervals
from crgnn.tasks.prediction.linear_model import LinearModel
from crgnn.tasks.prediction.mixture import SIMILAR
from crgnn.tasks.prediction.node_classes import prediction_columns
from crgnn.tasks.prediction.reasons import Feature, explained_outputs, reasons
from crgnn.tasks.prediction.targets import Scale, Target
from crgnn.tasks.task_nodes import placed

# Each method's place among the weights. There are trees and a linear model for each of four levels,
# which add to the node's columns its rows, then the second hop, and then earlier labels.
PRIOR, TREES, LINEAR, VECTORS, LAST_LABEL, METHODS = 0, [1, 2, 3, 4], [5, 6, 7, 8], 9, 10, 11
FRESH, STALE = 0, 1  # Whether labels kept coming in until shortly before a row's date.
_PRIOR_SHARE = 0.1  # Of the probability that the last label alone gives.


class Inputs(NamedTuple):
    x: np.ndarray  # The history's features, and then those of the earlier labels.
    z: np.ndarray | None

    def take(self, rows: Any) -> "Inputs":
        return Inputs(self.x[rows], None if self.z is None else self.z[rows])


@dataclass(frozen=True, eq=False)
class Reader:
    """What turns a node and a time into inputs."""

    target: Target
    classes: list[Any]
    scale: Scale  # Of numbers. For classes it changes nothing.
    prior: list[float]  # The mean of y.
    history: History
    snapshot: Snapshot | None
    delay: float  # How long after its date a label is known.

    @property
    def labels(self) -> EarlierLabels:
        said = "its last label is"
        last = [
            Feature("", f"{said} {name}", "flag", f"{said} not {name}") for name in self.classes
        ]
        means = [Feature("", f"share of {name}", "share") for name in self.classes]
        if self.target is Target.NUMBER:
            means = [Feature("", "mean", centre=self.scale.centre, scale=self.scale.deviation)]
            last = [means[0]._replace(text="its last label")]
        return EarlierLabels(self.history, last, means, np.array(self.prior))

    @property
    def features(self) -> list[list[Feature]]:
        """What each level adds to the one before."""
        return [*self.history.features, self.labels.features]

    def y_of(self, rows: LabelRows) -> np.ndarray:
        if self.target is Target.NUMBER:
            return self.scale.standardised(values_of(rows)).toarray()
        same = np.equal.outer(rows.classes.astype(str), np.array(self.classes).astype(str))
        return (rows.labels @ same).astype(np.float32)

    def cutoffs(self, times: np.ndarray) -> np.ndarray:
        """Of labels. One of the same date tells of the same future."""
        return times - self.delay if self.delay else np.nextafter(times, -np.inf)

    def inputs(
        self, timeline: Timeline, known: Known, nodes: np.ndarray, times: np.ndarray
    ) -> Inputs:
        earlier = self.labels.at(timeline, known, nodes, times, self.cutoffs(times))
        x = np.hstack([self.history.at(timeline, nodes, times), earlier])
        if not self.snapshot:
            return Inputs(x, None)
        return Inputs(x, self.snapshot.at(timeline, self.history.routes, nodes, times))


@dataclass(frozen=True, eq=False)
class Methods:
    """Those that are None take no part."""

    trees: list[BoostedTrees | None]
    linear: list[RankModel | None]
    on_vectors: LinearModel | None

    def logits(self, reader: Reader, inputs: Inputs, device: torch.device) -> Tensor:
        """Methods × rows × outputs."""
        target, prior = reader.target, torch.tensor(reader.prior, dtype=torch.float32)
        logits = target.logits(prior).repeat(METHODS, len(inputs.x), 1)
        for at, trees in zip(TREES, self.trees, strict=True):
            if trees:
                logits[at] = target.tree_logits(trees, inputs.x, device)
        for at, linear in zip(LINEAR, self.linear, strict=True):
            if linear:
                logits[at] = linear.logits(inputs.x, device)
        if self.on_vectors and inputs.z is not None:
            has = torch.from_numpy(inputs.z.any(axis=1))
            logits[VECTORS, has] = self.on_vectors.logits(inputs.z, device)[has]
        first = sum(map(len, reader.history.features))
        last = torch.from_numpy(inputs.x[:, first : first + len(prior)])
        last = last if target is Target.NUMBER else last.lerp(prior, _PRIOR_SHARE)
        logits[LAST_LABEL] = target.logits(torch.where(last.isnan(), prior, last))
        return logits


@dataclass(frozen=True, eq=False)
class Forecaster:
    """What `forecast_classes` or `forecast_values` learned.

    Get one as its result's `classifier` or `regressor`, or with `load`.
    """

    reader: Reader
    methods: Methods
    weights: Tensor  # Of the methods: a row for fresh labels, and one for stale ones.
    intervals: list[Intervals]  # Likewise, for numbers.
    has_dates: bool
    known_ids: pa.Array  # Of the labelled rows, in time order,
    known_times: Tensor  # their times,
    known_y: Tensor  # and their labels.
    schema: dict[str, Any] | None  # How the graph was read.

    @property
    def classes(self) -> np.ndarray:
        """The class of each probability. It is empty if numbers are predicted."""
        found = np.array(self.reader.classes)
        return found.astype(object) if found.dtype.kind == "U" else found

    @property
    def several(self) -> bool:
        """Whether a row may have several labels."""
        return self.reader.target is Target.MULTILABEL

    @property
    def type(self) -> str:
        """The type of node that it is for."""
        return self.reader.history.columns.type

    def predict(
        self,
        graph: Graph,
        probabilities: bool = False,
        reasons: bool = False,
        *,
        device: str | torch.device = "auto",
    ) -> Any:
        """Predicts a graph's dated rows that have no label, without any training.

        Args:
            graph: a graph with the same tables. If it has no such rows, every node of the type is
                predicted as of the latest time. Its labelled rows count as earlier labels.
            probabilities: add a column with each class's probability.
            reasons: add a column that says in a few words what moved each prediction.
            device: where to compute, as in `Embedder`.

        Returns:
            A data frame, indexed by id, with each row's `date`, and its `class` and `probability`
            or its `value`, `low` and `high`.
        """
        questions, columns = self.answer(graph, probabilities, reasons, device)
        return questions.frame(columns)

    def answer(
        self, graph: Graph, probabilities: bool, reasons: bool, device: str | torch.device
    ) -> tuple[Questions, dict[str, np.ndarray]]:
        """As `predict`, but without pandas.

        Args:
            graph: as in `predict`.
            probabilities: as in `predict`.
            reasons: as in `predict`.
            device: as in `predict`.

        Returns:
            The nodes and times that were predicted, and the other columns by their names.
        """
        questions = questions_of(graph, self.type, self.has_dates)
        if early := (questions.times < (last := self.known_times[-1].item())).sum():
            moment = time_in_words(last, self.has_dates)
            text = (
                f"the predictor learned from labels up to {moment}, which is after {early:,} rows"
            )
            warnings.warn(f"{text}: theirs are no forecasts", RuntimeWarning, stacklevel=3)
        answers = Answers(self, Timeline(placed(graph, device)[0]), questions)
        if self.reader.target is Target.NUMBER:
            columns = dict(zip(("value", "low", "high"), answers.means().T, strict=True))
        else:
            columns = prediction_columns(self, answers.means(), probabilities)
        return questions, columns | ({"reasons": answers.reasons()} if reasons else {})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one safetensors file of plain numbers. It holds the labelled rows and their ids.

        Args:
            path: the file.
        """
        with claimed(Path(path)):
            write_model(Path(path), self, "forecaster")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a saved forecaster.

        Args:
            path: a file that `save` wrote, or `--save-model` with dated labels.

        Returns:
            The forecaster.
        """
        return read_model(Path(path), cls, "forecaster")


class Answers:
    """A forecaster's, to some questions."""

    def __init__(self, forecaster: Forecaster, timeline: Timeline, questions: Questions) -> None:
        self._of, reader, times = forecaster, forecaster.reader, questions.times
        known = _known(forecaster, timeline.graph)
        self._inputs = reader.inputs(timeline, known, questions.numbers, times)
        latest = np.append(-np.inf, known.times)[
            known.times.searchsorted(reader.cutoffs(times), "right")
        ]
        self._cases = np.where(
            times - latest > 2 * max(reader.delay, reader.history.half_lives[0]), STALE, FRESH
        )
        self._weights = forecaster.weights[self._cases].T[:, :, None]
        self._each = forecaster.methods.logits(reader, self._inputs, timeline.graph.device)
        self._logits = (self._weights * self._each).sum(dim=0)

    def means(self) -> np.ndarray:
        """Rows × the classes' probabilities, or × the value and the ends of its interval."""
        reader = self._of.reader
        if reader.target is not Target.NUMBER:
            return reader.target.means(self._logits)
        values = reader.scale.restored(self._logits)
        found = np.array([list(own.around(values).values()) for own in self._of.intervals])
        return found[self._cases, :, np.arange(len(values))]

    def reasons(self, wanted: np.ndarray | None = None) -> np.ndarray:
        reader, x, target = self._of.reader, self._inputs.x, self._of.reader.target
        outputs = explained_outputs(target, target.means(self._logits), np.array(reader.prior))
        moved, weights = self._weights * (self._each - self._each[PRIOR]), self._weights.numpy()
        by_vectors, by_last = (
            np.take_along_axis(target.contrasts(moved[at]), outputs[:, None], axis=1)
            for at in (VECTORS, LAST_LABEL)
        )
        last = sum(map(len, reader.history.features)) + outputs

        def block(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            effects = np.zeros((len(rows), x.shape[1]))
            effects[np.arange(len(rows)), last[rows]] = by_last[rows, 0]
            for at, trees in zip(TREES, self._of.methods.trees, strict=True):
                if trees:
                    effects += weights[at, rows] * target.tree_effects(
                        trees, x[rows], outputs[rows]
                    )
            for at, linear in zip(LINEAR, self._of.methods.linear, strict=True):
                if linear:
                    effects += weights[at, rows] * linear.effects(x[rows], outputs[rows], target)
            return np.c_[x[rows], by_vectors[rows]], np.c_[effects, by_vectors[rows]]

        features = [*(f for own in reader.features for f in own), Feature(SIMILAR, SIMILAR, "note")]
        meaning = reader.scale if target is Target.NUMBER else self._of.classes
        return reasons(features, block, outputs, meaning, wanted)


def _known(forecaster: Forecaster, graph: Graph) -> Known:
    """The graph's labels, after the forecaster's from before the first of those."""
    members = graph.node_types.members(forecaster.type)
    places = places_in(forecaster.known_ids, as_text(graph.ids[members]))
    times, rows = forecaster.known_times.numpy(), graph.label_rows
    rows = rows.take(np.flatnonzero(rows.is_labelled)) if rows is not None else None
    kept = (places >= 0) & (times < (rows.times.min() if rows else np.inf))
    parts = [Known(members[places[kept]], times[kept], forecaster.known_y.numpy()[kept])]
    parts += [known_of(rows, forecaster.reader)] if rows else []
    return Known(*map(np.concatenate, zip(*parts, strict=True)))


def known_of(rows: LabelRows, reader: Reader) -> Known:
    order = np.lexsort((rows.nodes, rows.times))
    return Known(rows.nodes[order], rows.times[order], reader.y_of(rows)[order])


def labels_of(rows: LabelRows) -> Labels:
    places, numbers = rows.labels.nonzero()
    return Labels.of_pairs(places, numbers, len(rows), rows.classes, rows.column)


def values_of(rows: LabelRows) -> np.ndarray:
    return labels_of(rows).values()
