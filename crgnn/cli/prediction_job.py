"""The steps of crgnn classify and crgnn regress."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from crgnn import Embedder
from crgnn.cli.classify import PredictionFlags
from crgnn.cli.flags import Flags
from crgnn.cli.job import Job
from crgnn.cli.prediction_scores import say_class_scores, say_value_scores
from crgnn.graph import Graph
from crgnn.ingest.labels import Labels
from crgnn.io.model_file import is_a
from crgnn.tasks import (
    Classifier,
    Forecaster,
    Regressor,
    classify,
    forecast_classes,
    forecast_values,
    regress,
)
from crgnn.tasks.prediction.node_classes import check_classes, prediction_columns
from crgnn.tasks.prediction.node_values import check_values
from crgnn.tasks.task_nodes import TaskNodes, labelled_type, without_labels
from crgnn.wording import counted, quoted

Columns = dict[str, np.ndarray]


class PredictionJob(Job, ABC):
    """A saved model's predictor is used, unless the user named undated labels to learn from."""

    kind: type[Classifier | Regressor]
    result_name: str  # As `write_report` takes it.
    forecaster: Forecaster | None = None  # A saved one.

    def __init__(self, flags: Flags, output: Path | None, own: PredictionFlags) -> None:
        for name in ("probabilities", "reasons"):
            if getattr(own, name) and not output:
                raise ValueError(f"--{name} needs --output")
        super().__init__(
            flags, output, saves_later=True, node_type=own.node_type, guesses_label=True
        )
        self.own, self.noun = own, self.kind.__name__.lower()

    @abstractmethod
    def learn(self, nodes: TaskNodes) -> tuple[Columns, Any]:
        """The predictions, and the task's result."""

    @abstractmethod
    def apply(self, saved: Any) -> Columns: ...

    @abstractmethod
    def forecast(self, **options: Any) -> tuple[Columns, Any]:
        """As `learn`, for dated labels."""

    def new_embedder(self) -> tuple[Any, Any]:
        if (path := self.flags.from_model) and is_a("forecaster", path):
            self.forecaster = Forecaster.load(path)
            return Embedder(), self.forecaster.schema
        return super().new_embedder()

    def predict(self) -> None:
        if self.forecaster or self.graph.label_rows is not None:
            self._predict_rows()
        elif self.own.horizon is not None:
            raise ValueError("--horizon needs --label-time-column")
        else:
            self._predict_nodes()

    def _predict_nodes(self) -> None:
        saved = self.kind.saved_with(self.embedder) if self.flags.from_model else None
        if saved and _has_guessed_labels(self.graph):
            self.graph = without_labels(self.graph)
        graph, asked, result = self.graph, self.node_type, None
        self.node_type = asked or labelled_type(graph) or (saved.type if saved else None)
        nodes = TaskNodes.of(graph, self.node_type)
        if saved and nodes.labels is None:
            self._check_applies(saved)
            predictor, columns = saved, self.apply(saved)
            explain = partial(saved.reasons, self.embed(), graph, device=self.flags.device)
            labelled = counted(len(next(iter(columns.values()))), "node")
            self.say(f"labelled {labelled} with the saved {self.noun}", held_out=0)
        else:
            if asked and nodes.labels is None and graph.labels is not None:
                raise ValueError(f"no node of the type {quoted(asked)} has a label")
            columns, result = self.learn(nodes)
            predictor, explain = getattr(result, self.noun), result.explain
        self.node_type = predictor.type
        if self.flags.save_model:
            predictor.save_with(self.embedder)
            self.save_model()
        self.write_by_node(columns | ({"reasons": explain()} if self.own.reasons else {}))
        self.finish(**{self.result_name: result})

    def _predict_rows(self) -> None:
        flags, own, rows, result = self.flags, self.own, self.graph.label_rows, None
        embedded = {"vectors": flags.vectors, "vectors-only": own.vectors_only}
        embedded["from-model"] = flags.from_model and not self.forecaster
        if flag := next(filter(embedded.get, embedded), None):
            raise ValueError(
                f"--{flag} does not go with dated labels: those vectors may have seen later rows"
            )
        if rows is not None and own.node_type and not np.isin(rows.nodes, self.nodes).all():
            raise ValueError(f"the dated labels are not those of the type {quoted(own.node_type)}")
        if forecaster := self.forecaster:
            self._check_applies(forecaster)
            asked, columns = forecaster.answer(
                self.graph, own.probabilities, own.reasons, flags.device
            )
            self.say(
                f"predicted {counted(len(asked.times), 'row')} with the saved model", held_out=0
            )
        else:
            self.embedder.verbose = False
            columns, result = self.forecast(horizon=own.horizon, random_state=flags.seed)
            forecaster, asked = getattr(result, self.noun), result.nodes
            columns |= {"reasons": result.explain()} if own.reasons else {}
        if path := flags.save_model:
            forecaster.save(path)
            self.say(f"wrote {path}: it holds the labels and their ids", model=str(path))
        columns |= {"class": _joined(columns["class"])} if forecaster.several else {}
        self.write_table(asked.keys() | columns)
        self.finish(vectors=None, **{self.result_name: result})

    def _check_applies(self, saved: Classifier | Regressor | Forecaster) -> None:
        if (self.node_type or saved.type) != saved.type and self.graph.node_types.several:
            raise ValueError(f"the saved {self.noun} is for the type {quoted(saved.type)}")
        if isinstance(saved, Forecaster):
            if (self.kind is Classifier) != bool(len(saved.classes)):
                other = "classify" if len(saved.classes) else "regress"
                raise ValueError(f"{self.flags.from_model} is a model for crgnn {other}")
            if self.flags.report or self.own.horizon is not None:
                flag = "report" if self.flags.report else "horizon"
                raise ValueError(f"--{flag} needs labels to learn from, without --from-model")
        if self.own.vectors_only:
            raise ValueError(f"--vectors-only has no effect on a saved {self.noun}")
        if not self.output:
            raise ValueError(
                f"the saved {self.noun} scores nothing: pass --output, or labels to learn"
            )

    def _embedded(self, nodes: TaskNodes, task: Callable[..., Any], **options: Any) -> Any:
        self.check_before_training(nodes)
        options |= {"vectors_only": self.own.vectors_only, "random_state": self.flags.seed}
        return task(self.embed(), self.graph, type=nodes.type, device=self.flags.device, **options)


class ClassJob(PredictionJob):
    kind, result_name = Classifier, "classification"

    def learn(self, nodes: TaskNodes) -> tuple[Columns, Any]:
        check_classes(nodes.labels, self.own.as_classes)
        result = self._embedded(nodes, classify, as_classes=self.own.as_classes)
        say_class_scores(self, result)
        return self._columns(result.classifier, result.probabilities, nodes.labels), result

    def apply(self, saved: Classifier) -> Columns:
        found = saved.probabilities(self.embed(), self.graph, device=self.flags.device)
        return self._columns(saved, found, None)

    def forecast(self, **options: Any) -> tuple[Columns, Any]:
        result = forecast_classes(
            self.graph, self.embedder, as_classes=self.own.as_classes, **options
        )
        say_class_scores(self, result, "row")
        return prediction_columns(
            result.classifier, result.probabilities, self.own.probabilities
        ), result

    def _columns(
        self, classifier: Classifier, probabilities: np.ndarray, given: Labels | None
    ) -> Columns:
        found = prediction_columns(classifier, probabilities, self.own.probabilities)
        found["class"] = _joined(found["class"]) if classifier.several else found["class"]
        first = {name: found[name] for name in ("class", "probability")}
        return first | {"given_label": _given(given, len(probabilities))} | found


class ValueJob(PredictionJob):
    kind, result_name = Regressor, "regression"

    def learn(self, nodes: TaskNodes) -> tuple[Columns, Any]:
        check_values(nodes)
        return self._said(self._embedded(nodes, regress), "node")

    def apply(self, saved: Regressor) -> Columns:
        return saved.predict(self.embed(), self.graph, device=self.flags.device)

    def forecast(self, **options: Any) -> tuple[Columns, Any]:
        return self._said(forecast_values(self.graph, self.embedder, **options), "row")

    def _said(self, result: Any, noun: str) -> tuple[Columns, Any]:
        say_value_scores(self, result, noun)
        return {"value": result.value, "low": result.low, "high": result.high}, result


def _has_guessed_labels(graph: Graph) -> bool:
    """As a prepared folder may, which was made with no thought of a saved classifier."""
    return any(
        own.get("label_column") and "label_column" not in own["stated"] and "label_table" not in own
        for own in (graph.schema or {}).get("nodes", {}).values()
    )


def _joined(sets: np.ndarray | list[np.ndarray]) -> np.ndarray:
    return np.array(["|".join(map(str, own)) for own in sets], object)


def _given(known: Labels | None, count: int) -> np.ndarray:
    if known is None:
        return np.ma.masked_all(count, object)
    if known.sets is None:
        return np.ma.array(known.classes[known.numbers], mask=known.numbers < 0)
    sets = np.split(known.classes[known.sets.indices], known.sets.indptr[1:-1])
    return np.ma.array(_joined(sets), mask=np.diff(known.sets.indptr) == 0)
