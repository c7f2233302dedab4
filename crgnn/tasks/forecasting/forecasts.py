"""Classes and numbers for a graph's dated rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from crgnn.base_embedder import on_device
from crgnn.embedder import Embedder
from crgnn.graph import Graph
from crgnn.graph.label_rows import LabelRows
from crgnn.runtime.progress import lasting
from crgnn.tasks.forecasting.forecaster import Answers, labels_of, values_of
from crgnn.tasks.forecasting.learning import Learned, learn
from crgnn.tasks.forecasting.node_columns import DAY
from crgnn.tasks.forecasting.overwritten import check_columns
from crgnn.tasks.forecasting.questions import questions_of
from crgnn.tasks.forecasting.timeline import Timeline
from crgnn.tasks.prediction.node_classes import Classification, check_classes, classification
from crgnn.tasks.prediction.node_values import Regression, value_scores
from crgnn.tasks.prediction.targets import Target
from crgnn.wording import counted, option

_FEWEST_LABELS, _MOST_CLASSES = 30, 50
_GROWTH, _LARGE_SHARE = 1.5, 0.01  # Of the known labels.
_SLACK = 0.9  # Months differ in length.


def forecast_classes(
    graph: Graph,
    embedder: Embedder | None = None,
    *,
    horizon: float | None = None,
    as_classes: bool = False,
    random_state: int | None = 0,
) -> Classification:
    """Gives a class to each dated row without a label, from what was known at its date.

    If every row has a label, it predicts every node of their type as of the graph's latest time.
    The scores are those of the last fifth of the labelled rows, after training on the earlier ones.

    Args:
        graph: one that was loaded with `label_time_column`.
        embedder: the settings for the vectors of an early state of the graph. It stays unfitted.
            Everything is computed on its device.
        horizon: how long after its date a label is known: in days, or in the unit of times that
            are plain numbers. By default it is about the gap between the last label and the first
            row to predict.
        as_classes: take the labels as classes, even if they look like measured numbers.
        random_state: the seed of the trees and the vectors.

    Returns:
        The predictions, their scores, and those of simpler methods.
    """
    rows = _labelled(graph)
    labels = check_classes(labels_of(rows), as_classes)
    if len(labels.classes) > _MOST_CLASSES:
        raise ValueError(
            f"dated labels may have {_MOST_CLASSES} classes, not {len(labels.classes):,}"
        )
    target = Target.of_classes(labels.sets is not None)
    run = _Forecasts(graph, rows, target, embedder, horizon, random_state)
    forecaster, held, _ = run.learned
    return classification(
        forecaster, run.means.astype(np.float32), held, rows.labels[held.rows].toarray(), **run.rest
    )


def forecast_values(
    graph: Graph,
    embedder: Embedder | None = None,
    *,
    horizon: float | None = None,
    random_state: int | None = 0,
) -> Regression:
    """Gives a number and a 90% interval to each dated row without a label, as `forecast_classes`.

    Args:
        graph: one that was loaded with `label_time_column`, whose labels are numbers.
        embedder: as in `forecast_classes`.
        horizon: as in `forecast_classes`.
        random_state: the seed of the trees and the vectors.

    Returns:
        The predictions, their scores, and those of simpler methods.
    """
    values = values_of(rows := _labelled(graph))
    run = _Forecasts(graph, rows, Target.NUMBER, embedder, horizon, random_state)
    forecaster, held, _ = run.learned
    scores = value_scores(held, values, forecaster.reader.scale)
    value, low, high = run.means.T
    return Regression(value, low, high, **scores, regressor=forecaster, **run.rest)


def _labelled(graph: Graph) -> LabelRows:
    if graph.label_rows is None:
        raise ValueError(
            f"the labels have no dates: name theirs with {option('label_time_column')}"
        )
    rows = graph.label_rows.take(np.flatnonzero(graph.label_rows.is_labelled))
    if len(rows) < _FEWEST_LABELS or len(rows.classes) < 2:
        raise ValueError(
            f"a forecast needs {_FEWEST_LABELS} labelled rows that differ, and there are "
            f"{len(rows):,} with {counted(len(rows.classes), 'value')}"
        )
    firsts = [own.times.min(initial=np.inf) for own in graph.edge_rows if own.times is not None]
    if firsts and min(firsts) > rows.times.max() and len(graph.edge_rows) == len(firsts):
        raise ValueError(
            "every row of the graph is dated after every label: are their units alike?"
        )
    return rows


class _Forecasts:
    """A row is answered by a forecaster that has seen no later label."""

    def __init__(
        self,
        graph: Graph,
        rows: LabelRows,
        target: Target,
        embedder: Embedder | None,
        horizon: float | None,
        seed: int | None,
    ) -> None:
        if horizon is not None and not 0 <= horizon < np.inf:
            raise ValueError(f"{option('horizon', horizon)}: it must be a length of time")
        for name in ("text_model", "checkpoint"):  # The vectors are of edges alone, and refitted.
            if getattr(embedder, name, None) is not None:
                raise ValueError(f"{option(name)} does not go with dated labels")
        caveats = check_columns(graph, rows, target is Target.NUMBER)
        self._horizon = horizon and horizon * (DAY if rows.has_dates else 1)
        self._seed = int(np.random.default_rng(seed).integers(2**31))
        self._embedder = Embedder(random_state=self._seed) if embedder is None else embedder
        self._timeline = Timeline(on_device(self._embedder, graph))
        self._rows, self._target = rows, target
        questions, self._answers = questions_of(graph, rows.type, rows.has_dates), []
        means = np.zeros(
            (len(questions.times), 3 if target is Target.NUMBER else len(rows.classes))
        )
        is_answered, whole = np.zeros(len(means), bool), None
        with lasting("forecasting"):
            for asked, known in self._groups(questions.times):
                learned = self._learn(known, questions.times[asked].min())
                whole = learned if len(known) == len(rows) else whole
                answers = Answers(learned.forecaster, self._timeline, questions.take(asked))
                own = (
                    np.ones(3, bool)
                    if target is Target.NUMBER
                    else np.isin(rows.classes, known.classes)
                )
                means[np.ix_(asked, own)], is_answered[asked] = answers.means(), True
                self._answers.append((asked, answers))
            self.learned = whole or self._learn(rows, rows.times.max())
        self.means, self._answered = means[is_answered], np.flatnonzero(is_answered)
        self.rest: dict[str, Any] = {
            "caveats": [*caveats, *self._caveats(len(means) - len(self.means))],
            "nodes": questions.take(is_answered),
            "explain": self._reasons,
        }

    def _groups(self, times: np.ndarray) -> Iterator[tuple[np.ndarray, LabelRows]]:
        """Questions that share a fit, with its labels. One for each date costs rows × dates."""
        rows, (moments, sizes) = self._rows, np.unique(times, return_counts=True)
        ranked, wait = np.sort(rows.times), self._horizon or 0
        counts, starts, last = ranked.searchsorted(moments - wait, "right"), [], 0
        # A date with many questions and no label is what the user most wants to know.
        is_main = (sizes >= _LARGE_SHARE * counts) & ~np.isin(moments, ranked)
        for moment, count, main in zip(moments, counts, is_main, strict=True):
            if count >= _FEWEST_LABELS and count > last * (1 if main else _GROWTH):
                starts.append(moment)
                last = count
        for start, end in zip(starts, [*starts[1:], np.inf], strict=False):
            known = rows.take(np.flatnonzero(rows.times <= start - wait))
            if len(known.classes) > 1:
                yield np.flatnonzero((start <= times) & (times < end)), known

    def _learn(self, known: LabelRows, first_question: float) -> Learned:
        """Training rows must see labels that are as old as those that the questions will see."""
        gap = _SLACK * (first_question - known.times.max())
        delay = float(gap if self._horizon is None else self._horizon)
        return learn(self._timeline, known, self._target, delay, self._embedder, self._seed)

    def _reasons(self, wanted: np.ndarray | None = None) -> np.ndarray:
        rows = self._answered if wanted is None else self._answered[wanted]
        texts = np.empty(len(rows), object)
        for asked, answers in self._answers:
            own = np.isin(rows, asked)
            texts[own] = answers.reasons(asked.searchsorted(rows[own]))
        return texts

    def _caveats(self, unanswered: int) -> Iterator[str]:
        if not self.learned.is_forecast:
            yield (
                "the labels have too few dates to score later rows, so the scores are from a "
                "random fifth of them, and may be higher than a forecast's"
            )
        graph, reader = self._timeline.graph, self.learned.forecaster.reader
        if self._horizon is None and reader.delay > 2 * reader.history.half_lives[0]:
            wait = (
                f"{reader.delay / DAY:,.0f} days" if self._rows.has_dates else f"{reader.delay:g}"
            )
            yield (
                f"each label was hidden for {wait} after its date, about as long as from the last "
                f"one to the rows to predict: {option('horizon')} says when labels are known"
            )
        if graph.num_edges and not any(own.is_timed for own in graph.edge_rows):
            yield f"the edges have no times, so every row sees all: see {option('time_column')}"
        if unanswered:
            yield (
                f"left out {counted(unanswered, 'row')} to predict, dated before {_FEWEST_LABELS} "
                "labels that differ were known"
            )
