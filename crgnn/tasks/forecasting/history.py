"""What the graph said of a node at some time: its columns, its rows, and its partners'."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from crgnn.features.row_summaries import RowSummaries
from crgnn.tasks.forecasting.node_columns import DatedColumns
from crgnn.tasks.forecasting.timeline import Pairs, Step, Timeline, summarized
from crgnn.tasks.prediction.reasons import Feature
from crgnn.tasks.prediction.tree_columns import summary_features
from crgnn.wording import ONE_TYPE, UNNAMED, quoted

_OWN_COLUMNS, _PARTNER_COLUMNS, _PARTNER_NUMBERS = 100, 24, 12
_FEWEST_A_BLOCK, _PAIRS_A_QUERY = 20_000, 16


@dataclass(frozen=True)
class Activity:
    """A short summary of a partner's rows in one relation: how many, and their mean numbers."""

    step: Step
    numbers: list[str]

    @classmethod
    def fit(cls, timeline: Timeline, step: Step, until: float) -> Self:
        columns = timeline.of(step).until(until).columns
        numbers = [n for n in sorted(columns.column_names) if pa.types.is_floating(columns[n].type)]
        return cls(step, [n for n in numbers if np.isfinite(columns[n]).any()][:_PARTNER_NUMBERS])

    @property
    def features(self) -> list[Feature]:
        rows = _name_of(self.step, "rows")
        means = [Feature(f"{name} {rows}", f"mean {name} in {rows}") for name in self.numbers]
        return [Feature(rows, f"number of {rows}"), *means]

    def at(
        self, timeline: Timeline, nodes: np.ndarray, times: np.ndarray, half_life: float
    ) -> np.ndarray:
        rows, (own, _, when) = timeline.of(self.step), timeline.arcs(self.step)
        values = np.empty((len(rows), len(self.numbers)), np.float32)
        for at, name in enumerate(self.numbers):
            if name not in rows.columns.column_names:
                raise ValueError(f"the predictor reads {quoted(name)} in the rows of {rows}")
            values[:, at] = rows.columns[name]
        log = own, np.maximum(when, -1e18), np.tile(values, (len(self.step.sides), 1))
        half_lives = [half_life if rows.is_timed else math.inf]
        found = summarized(log, nodes, times, timeline.graph.device, half_lives)
        return np.hstack([found.decayed_count, found.mean[:, 0]], dtype=np.float32)


@dataclass(frozen=True)
class Route:
    """The second hop: the partners that a node's latest rows lead to, and what they did."""

    name: str
    steps: list[Step]
    columns: DatedColumns
    activities: list[Activity]

    @property
    def features(self) -> list[Feature]:
        own = self.columns.features + [f for a in self.activities for f in a.features]
        return [feature.among(self.name) for feature in own]


@dataclass(frozen=True)
class History:
    """Every choice in it was made from the rows up to one time."""

    half_lives: list[float]
    columns: DatedColumns
    summaries: RowSummaries | None
    routes: list[Route]

    @classmethod
    def fit(
        cls,
        timeline: Timeline,
        type_name: str,
        nodes: np.ndarray,
        times: np.ndarray,
        half_lives: list[float],
        has_dates: bool,
    ) -> Self:
        """For these queries, from what the last of them could see."""
        graph, until, routes = timeline.graph, times.max(), []
        every = list(_routes(timeline, type_name, until))
        for steps in every:
            if len(partners := timeline.reach(steps, nodes, times).nodes):
                end = steps[-1].end
                columns = DatedColumns.fit(graph, end, partners, _PARTNER_COLUMNS, has_dates)
                # A dated node's keys repeat its columns.
                onward = (
                    s for s in timeline.steps_from(end, until) if not _is_own_key(timeline, s)
                )
                routes.append(
                    Route(
                        _name_of_route(steps, every),
                        steps,
                        columns,
                        [Activity.fit(timeline, s, until) for s in onward],
                    )
                )
        named = type_name if graph.node_types.several else None
        summaries = RowSummaries.fit(graph, named, until=until, half_lives=half_lives)
        columns = DatedColumns.fit(graph, type_name, nodes, _OWN_COLUMNS, has_dates)
        return cls(half_lives, columns, summaries, routes)

    @property
    def features(self) -> list[list[Feature]]:
        """Of its own columns, its own rows, and the second hop."""
        further = [feature for route in self.routes for feature in route.features]
        return [self.columns.features, summary_features(self.summaries), further]

    def at(self, timeline: Timeline, nodes: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Queries × features. The order in which they come is that of `features`."""
        graph = timeline.graph
        x = np.empty((len(nodes), sum(map(len, self.features))), np.float32)
        own, *further = (
            part.read(graph) for part in (self.columns, *(r.columns for r in self.routes))
        )
        # Each block passes over all the rows, so it must grow with them.
        size = max(_FEWEST_A_BLOCK, sum(map(len, timeline.rows.values())) // _PAIRS_A_QUERY)
        for start in range(0, len(nodes), size):
            who, when = nodes[start : start + size], times[start : start + size]
            parts = [own.at(who, when)]
            parts += [self.summaries.at(graph, who, when)] if self.summaries else []
            for route, columns in zip(self.routes, further, strict=True):
                partners, cutoffs, averaging = _distinct(
                    timeline.reach(route.steps, who, when), when
                )
                theirs = [
                    a.at(timeline, partners, cutoffs, self.half_lives[1]) for a in route.activities
                ]
                parts += [
                    mean_of(averaging, part) for part in (columns.at(partners, cutoffs), *theirs)
                ]
            x[start : start + size] = np.hstack(parts)
        return x


def averaging_of(pairs: Pairs, queries: int, places: np.ndarray, count: int) -> sp.csr_array:
    """Queries × `count`, with a 1 at each pair's place. The pairs stay in their order."""
    starts = pairs.queries.searchsorted(np.arange(queries + 1))
    return sp.csr_array((np.ones(len(places), np.float32), places, starts), (queries, count))


def mean_of(averaging: sp.csr_array, values: np.ndarray) -> np.ndarray:
    """Over those that are present."""
    is_present = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return (averaging @ np.where(is_present, values, 0)) / (averaging @ is_present)


def _distinct(pairs: Pairs, times: np.ndarray) -> tuple[np.ndarray, np.ndarray, sp.csr_array]:
    """Each partner once for each time, since many queries share them."""
    moments, ranks = np.unique(times, return_inverse=True)
    keys, places = np.unique(pairs.nodes * len(moments) + ranks[pairs.queries], return_inverse=True)
    averaging = averaging_of(pairs, len(times), places, len(keys))
    return keys // len(moments), moments[keys % len(moments)], averaging


def _routes(timeline: Timeline, type_name: str, until: float) -> Iterator[list[Step]]:
    """A dated node that refers to this one, as an order does, is a row: a route goes through it."""
    for step in timeline.steps_from(type_name, until):
        yield [step]
        if timeline.of(step).of_keys and step.sides == [1]:
            onward = timeline.steps_from(step.end, until)
            yield from ([step, then] for then in onward if then.key != step.key)


def _is_own_key(timeline: Timeline, step: Step) -> bool:
    return timeline.of(step).of_keys and step.sides == [0]


def _name_of_route(steps: list[Step], every: list[list[Step]]) -> str:
    if (end := steps[-1].end) == ONE_TYPE:
        return "its " + _name_of(steps[-1], "neighbours", by=" by ")
    is_clear = sum(own[-1].end == end for own in every) == 1
    return f"its {end if is_clear else _name_of(steps[-1], end, by=' by ')}"


def _name_of(step: Step, noun: str, by: str = " of ") -> str:
    source, relation, target = step.key
    direction = ("out", "in")[step.sides[0]] if source == target and len(step.sides) == 1 else ""
    return f"{noun} {direction}".strip() + f"{by}{relation}" * (relation != UNNAMED)
