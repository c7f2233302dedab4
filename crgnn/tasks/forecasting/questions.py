"""The nodes and dates to predict."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from crgnn.graph import Graph
from crgnn.graph.edge_rows import without_placeholders
from crgnn.wording import option, quoted


@dataclass(frozen=True, eq=False)
class Questions:
    graph: Graph
    numbers: np.ndarray  # Of the nodes.
    times: np.ndarray
    dates: np.ndarray  # The times as the user wrote them.
    labels = None  # As in `TaskNodes`, whose place they take in a result.

    def take(self, rows: np.ndarray) -> Self:
        return replace(
            self, numbers=self.numbers[rows], times=self.times[rows], dates=self.dates[rows]
        )

    def keys(self) -> dict[str, np.ndarray]:
        return {"id": self.graph.ids[self.numbers], "date": self.dates}

    def frame(self, columns: dict[str, Any]) -> Any:
        import pandas as pd

        return pd.DataFrame(self.keys() | columns).set_index("id")


def questions_of(graph: Graph, type_name: str, has_dates: bool) -> Questions:
    """The rows without a label. If there are none, every node as of the graph's latest time."""
    rows, timed = graph.label_rows, [own for own in graph.edge_rows if own.is_timed]
    if rows is not None and rows.type != type_name:
        raise ValueError(
            f"the predictor is for the type {quoted(type_name)}, not {quoted(rows.type)}"
        )
    dated: list[Any] = timed if rows is None else [*timed, rows]
    for own in dated:
        if own.has_dates != has_dates:
            kinds = ("plain numbers", "dates")
            raise ValueError(
                f"the labels' times are {kinds[has_dates]}, and others are {kinds[own.has_dates]}: "
                f"write those of {option('label_time_column')} and of the edges in one way"
            )
    if rows is not None and (is_open := ~rows.is_labelled).any():
        return Questions(graph, rows.nodes, rows.times, rows.dates).take(is_open)
    times = without_placeholders(np.hstack([-np.inf, *(own.times for own in dated)]), has_dates)
    if not np.isfinite(latest := times.max()):
        raise ValueError(f"nothing has a date: pass the rows to predict in {option('labels')}")
    nodes, date = graph.node_types.members(type_name), f"{latest:.15g}"
    if has_dates:
        date = str(np.datetime64(int(latest), "s")).removesuffix("T00:00:00")
    return Questions(graph, nodes, np.full(len(nodes), latest), np.full(len(nodes), date, object))
