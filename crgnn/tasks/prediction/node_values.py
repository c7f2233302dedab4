"""A number for every node, with an interval, from the numbers of a few."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from crgnn.graph.array_checks import from_torch
from crgnn.runtime.devices import without_autocast
from crgnn.runtime.progress import lasting
from crgnn.tasks.prediction.cross_validation import Folds, HeldOut
from crgnn.tasks.prediction.intervals import Intervals
from crgnn.tasks.prediction.mixture import Mixture
from crgnn.tasks.prediction.node_classes import no_labels, refuse_dates, undated_caveats
from crgnn.tasks.prediction.number_leaks import check_numbers
from crgnn.tasks.prediction.regressor import Regressor
from crgnn.tasks.prediction.targets import Scale, Target
from crgnn.tasks.task_nodes import TaskNodes, placed, task_inputs

FEWEST_VALUES = 10


@dataclass(eq=False)
class Regression:
    """What `regress` or `forecast_values` found. Scores are on labels that were held out.

    Attributes:
        value: each node's predicted number, or that of each dated row.
        low: the low end of its 90% interval.
        high: the high end.
        scores: `r2`, which is R²; `mae`, the mean absolute error; the share of labels that their
            intervals cover, as `coverage`; and those intervals' mean `width`.
        baselines: the `r2` and `mae` of simpler methods on the same labels, by name.
        held_out: the number of those labels.
        regressor: what gave the predictions: a `Regressor`, or with dates a `Forecaster`.
        caveats: why the scores may be false.
    """

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    scores: dict[str, float]
    baselines: dict[str, dict[str, float]]
    held_out: int
    regressor: Any = field(repr=False)
    caveats: list[str]
    nodes: TaskNodes = field(repr=False)
    explain: Callable[..., np.ndarray] = field(repr=False)

    def to_frame(self, reasons: bool = False) -> Any:
        """Returns the predictions as a data frame.

        Args:
            reasons: add a column that says in a few words what moved each prediction.

        Returns:
            The `value`, `low` and `high`, indexed by id. Dated rows also have their `date`.
        """
        columns = {"value": self.value, "low": self.low, "high": self.high}
        return self.nodes.frame(columns | ({"reasons": self.explain()} if reasons else {}))


def regress(
    z: Any,
    labels: Any,
    *,
    type: str | None = None,
    vectors_only: bool = False,
    random_state: int | None = 0,
    device: str | torch.device = "auto",
) -> Regression:
    """Predicts a number for every node, with a 90% interval, from the numbers of some.

    It mixes ridge regression on z, the neighbours' numbers and boosted trees, and is scored, as
    `classify` does and is. The intervals come from its errors on the held-out nodes.

    Args:
        z: a vector for each node: an array, a sparse matrix, or a data frame indexed by id.
        labels: a Graph whose labels are numbers; a Series indexed by id; or a number for each node,
            with None or NaN for none. Only a Graph brings edges and columns.
        type: in a graph with types, predict only for `graph.nodes_of_type(type)`.
        vectors_only: use nothing but z.
        random_state: the seed of the folds and the trees.
        device: where to compute, as in `Embedder`.

    Returns:
        The predictions, their scores, and those of the simpler methods.

    Raises:
        ValueError: if a column gives the labels away, or the vectors are of another graph.
    """
    refuse_dates(labels, "forecast_values")
    labels, device = placed(labels, device)
    z, nodes = task_inputs(z, labels, type, reads_columns=not vectors_only)
    z, values, rng = nodes.rows(z), check_values(nodes), np.random.default_rng(random_state)
    caveats = check_numbers(nodes.graph, type, values) if nodes.graph else []
    folds = Folds.of(~np.isnan(values), np.zeros(len(values), int), nodes.split, rng)
    scale, seed = Scale.of(values[folds.known]), int(rng.integers(2**31))
    with lasting("regressing"), without_autocast(device):
        mixture, inputs, held = Mixture.learned(
            z, nodes, scale.standardised(values), Target.NUMBER, folds, vectors_only, seed, device
        )
        intervals = Intervals.fit(scale.restored(held.logits), values[held.rows])
        found = intervals.around(scale.restored(mixture.logits(inputs)))
    return Regression(
        found["value"],
        found["low"],
        found["high"],
        **value_scores(held, values, scale),
        regressor=Regressor(mixture, scale, intervals),
        caveats=[*dict.fromkeys(nodes.caveats + caveats), *undated_caveats(nodes)],
        nodes=nodes,
        explain=partial(mixture.reasons, inputs, scale),
    )


def check_values(nodes: TaskNodes) -> np.ndarray:
    """Each node's number, or NaN. It raises what `regress` would, without any embeddings."""
    graph = nodes.graph
    given = from_torch(graph.labels if graph else nodes.given_labels)
    if given is None or (graph and graph.classes is not None):
        if nodes.labels is None:
            raise no_labels()
        values = nodes.labels.values()
    else:  # Here −1 is a number like any other, except among a graph's whole numbers.
        try:
            values = nodes.rows(np.array(given, float)).reshape(len(nodes.numbers))
        except (ValueError, TypeError):
            raise ValueError("the labels must be one number for each node") from None
        if graph and given.dtype.kind == "i" and given.min() == -1:
            values[values == -1] = np.nan
    present = values[~np.isnan(values)]
    if not np.isfinite(present).all():
        raise ValueError("the labels must be finite numbers, or NaN for none")
    if len(present) < FEWEST_VALUES or not np.ptp(present):
        raise ValueError(
            f"regression needs {FEWEST_VALUES} labels that are not all the same, and there are "
            f"{len(present):,} with {len(np.unique(present)):,} values"
        )
    return values


def value_scores(held: HeldOut, values: np.ndarray, scale: Scale) -> dict[str, Any]:
    """A row's interval comes from the rows that it was tuned on, so coverage is held out too."""
    truth, parts = values[held.rows], []
    stretches = held.logits.split([length for length, *_ in held.tuned_on])
    for own, (_, rows, logits) in zip(stretches, held.tuned_on, strict=True):
        intervals = Intervals.fit(scale.restored(logits), values[rows])
        parts.append(list(intervals.around(scale.restored(own)).values()))
    value, low, high = np.hstack(parts)

    def errors(predicted: np.ndarray) -> dict[str, float]:
        r2 = 1 - np.square(predicted - truth).mean() / truth.var() if truth.var() else 0
        return {"r2": float(r2), "mae": float(np.abs(predicted - truth).mean())}

    covered = float(np.mean((low <= truth) & (truth <= high)))
    return {
        "scores": errors(value) | {"coverage": covered, "width": float(np.mean(high - low))},
        "baselines": {name: errors(scale.restored(own)) for name, own in held.baselines.items()},
        "held_out": len(truth),
    }
