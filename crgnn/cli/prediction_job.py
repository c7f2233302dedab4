"""The steps of crgnn classify and crgnn regress."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from crgnn.cli.flags import Flags
from crgnn.cli.job import Job
from crgnn.cli.prediction_scores import say_class_scores, say_value_scores
from crgnn.graph import Graph
from crgnn.ingest.labels import Labels
from crgnn.tasks import Classifier, Regressor, classify, regress
from crgnn.tasks.prediction.node_classes import check_classes, prediction_columns
from crgnn.tasks.prediction.node_values import check_values
from crgnn.tasks.task_nodes import TaskNodes, labelled_type, without_labels
from crgnn.wording import counted, quoted

Columns = dict[str, np.ndarray]


class PredictionJob(Job, ABC):
    """A saved model's predictor is used, unless the user named labels to learn from."""

    kind: type[Classifier | Regressor]

    def __init__(
        self,
        flags: Flags,
        output: Path | None,
        node_type: str | None,
        reasons: bool,
        vectors_only: bool,
    ) -> None:
        if reasons and not output:
            raise ValueError("--reasons needs --output")
        super().__init__(flags, output, saves_later=True, node_type=node_type, guesses_label=True)
        self.reasons, self.vectors_only, self.noun = (
            reasons,
            vectors_only,
            self.kind.__name__.lower(),
        )

    @abstractmethod
    def learn(self, nodes: TaskNodes) -> tuple[Any, Columns, Any]:
        """The predictor, its predictions beside the given labels, and the task's result."""

    @abstractmethod
    def apply(self, saved: Any) -> Columns: ...

    def predict(self) -> None:
        saved = self.kind.saved_with(self.embedder) if self.flags.from_model else None
        if saved and _has_guessed_labels(self.graph):
            self.graph = without_labels(self.graph)
        graph, asked, result = self.graph, self.node_type, None
        self.node_type = asked or labelled_type(graph) or (saved.type if saved else None)
        nodes = TaskNodes.of(graph, self.node_type)
        if saved and nodes.labels is None:
            self._check_applies(saved)
            predictor, columns = saved, self.apply(saved)
            explain = partial(saved.reasons, self.embed(), graph)
            labelled = counted(len(next(iter(columns.values()))), "node")
            self.say(f"labelled {labelled} with the saved {self.noun}", held_out=0)
        else:
            if asked and nodes.labels is None and graph.labels is not None:
                raise ValueError(f"no node of the type {quoted(asked)} has a label")
            predictor, columns, result = self.learn(nodes)
            explain = result.explain
        self.node_type = predictor.type
        if self.flags.save_model:
            predictor.save_with(self.embedder)
            self.save_model()
        self.write_by_node(columns | ({"reasons": explain()} if self.reasons else {}))
        self.finish(**{"classification" if self.kind is Classifier else "regression": result})

    def _check_applies(self, saved: Classifier | Regressor) -> None:
        if self.node_type != saved.type and self.graph.node_types.several:
            raise ValueError(f"the saved {self.noun} is for the type {quoted(saved.type)}")
        if self.vectors_only:
            raise ValueError(f"--vectors-only has no effect on a saved {self.noun}")
        if not self.output:
            raise ValueError(
                f"the saved {self.noun} scores nothing: pass --output, or labels to learn"
            )

    def _embedded(self, nodes: TaskNodes, task: Callable[..., Any], **options: Any) -> Any:
        self.check_before_training(nodes)
        options |= {"vectors_only": self.vectors_only, "random_state": self.flags.seed}
        return task(self.embed(), self.graph, type=nodes.type, **options)


class ClassJob(PredictionJob):
    kind = Classifier

    def __init__(self, *given: Any) -> None:
        *shared, self._by_class, self._as_classes = given
        super().__init__(*shared)
        if self._by_class and not self.output:
            raise ValueError("--probabilities needs --output")

    def learn(self, nodes: TaskNodes) -> tuple[Any, Columns, Any]:
        check_classes(nodes.labels, self._as_classes)
        result = self._embedded(nodes, classify, as_classes=self._as_classes)
        say_class_scores(self, result)
        given = _given(nodes.labels, len(nodes.numbers))
        return (
            result.classifier,
            self._columns(result.classifier, result.probabilities, given),
            result,
        )

    def apply(self, saved: Classifier) -> Columns:
        probabilities = saved.probabilities(self.embed(), self.graph)
        return self._columns(saved, probabilities, _given(None, len(probabilities)))

    def _columns(self, classifier: Any, probabilities: np.ndarray, given: np.ndarray) -> Columns:
        found = prediction_columns(classifier, probabilities, self._by_class)
        found["class"] = _joined(found["class"]) if classifier.several else found["class"]
        first = {name: found[name] for name in ("class", "probability")}
        return first | {"given_label": given} | found


class ValueJob(PredictionJob):
    kind = Regressor

    def learn(self, nodes: TaskNodes) -> tuple[Any, Columns, Any]:
        check_values(nodes)
        result = self._embedded(nodes, regress)
        say_value_scores(self, result)
        columns = {"value": result.value, "low": result.low, "high": result.high}
        return result.regressor, columns, result

    def apply(self, saved: Regressor) -> Columns:
        return saved.predict(self.embed(), self.graph)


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
