"""What the labels known at some time said of a node and of those near it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from crgnn.tasks.forecasting.history import History, Route, averaging_of, mean_of
from crgnn.tasks.forecasting.timeline import Timeline, summarized
from crgnn.tasks.prediction.reasons import Feature

_PRIOR_LABELS = 1  # A partner's mean starts from the overall one, with the weight of so many.
_ROWS_A_BLOCK = 1 << 16


class Known(NamedTuple):
    """Labelled rows in time order."""

    nodes: np.ndarray
    times: np.ndarray
    y: np.ndarray


@dataclass(frozen=True, eq=False)
class EarlierLabels:
    history: History
    last: list[Feature]  # Each column of y in words: of the last label,
    outputs: list[Feature]  # and as a mean.
    prior: np.ndarray

    @property
    def features(self) -> list[Feature]:
        """The last label comes first. None counts the labels, which would mostly tell the date."""

        def each(source: str, text: str) -> list[Feature]:
            return [
                o._replace(source=source, text=text.replace("#", o.text, 1)) for o in self.outputs
            ]

        own = "own labels"
        found = [output._replace(source=own) for output in self.last]
        found += each(own, "# among its recent labels")
        found += each(own, "# among its earlier labels")
        for route, is_direct in self._sources():
            name = f"the labels {'of' if is_direct else 'that share'} {route.name}"
            found += each(name, f"# among {name}")
        return found

    def at(
        self,
        timeline: Timeline,
        known: Known,
        nodes: np.ndarray,
        times: np.ndarray,
        cutoffs: np.ndarray,
    ) -> np.ndarray:
        """The partners are those at the `times`, and the labels those up to the `cutoffs`."""
        short, device = self.history.half_lives[0], timeline.graph.device
        own = summarized(known, nodes, cutoffs, device, [2 * short, math.inf])
        parts: list[Any] = [own.last, own.mean[:, 0], own.mean[:, 1]]
        for route, is_direct in self._sources():
            log = known
            if not is_direct:  # A film's label also counts for its director.
                rows, partners = timeline.reach(route.steps, known.nodes, known.times)
                log = Known(partners, known.times[rows], known.y[rows])
            means, size = [], max(_ROWS_A_BLOCK, len(known.nodes))
            for start in range(0, len(nodes) or 1, size):
                block = slice(start, start + size)
                pairs = timeline.reach(route.steps, nodes[block], times[block])
                found = summarized(log, pairs.nodes, cutoffs[block][pairs.queries], device)
                counts = found.count.numpy()[:, None]
                shrunk = (found.sum[:, 0].numpy() + _PRIOR_LABELS * self.prior) / (
                    counts + _PRIOR_LABELS
                )
                averaging = averaging_of(
                    pairs, len(nodes[block]), np.arange(len(counts)), len(counts)
                )
                means.append(mean_of(averaging, shrunk))
            parts.append(np.vstack(means))
        return np.hstack(parts, dtype=np.float32)

    def _sources(self) -> Iterator[tuple[Route, bool]]:
        for route in self.history.routes:
            yield route, False
            if route.steps[-1].end == self.history.columns.type:
                yield route, True
