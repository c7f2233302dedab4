"""Pair features from the summaries of each node's rows: its amounts, ratings and categories."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from crgnn.features.row_summaries import RowSummaries
from crgnn.ops import SparseMatrix
from crgnn.tasks.linking.device_rows import numbered
from crgnn.tasks.linking.link_edges import Edges

_MOST = 16  # For each endpoint. Each takes memory in every training example.
_BY_WORTH = "mean", "decayed_count", "since_last", "count", "last", "sum", "std", "max", "min"


@dataclass(frozen=True)
class SummaryRules:
    """Which summaries the scorer reads of the sources, or of the targets."""

    summaries: RowSummaries
    chosen: list[int]

    @classmethod
    def of_both_ends(cls, edges: Edges) -> dict[str, Self]:
        found, graph = {}, edges.graph
        for whose, nodes in {"own": edges.sources, "its": edges.targets}.items():
            name = graph.node_types.of_nodes[nodes[0]] if graph.node_types.several else None
            if (summaries := RowSummaries.fit(graph, name)) and (chosen := _best(summaries, edges)):
                found[whose] = cls(summaries, chosen)
        return found

    @property
    def means(self) -> dict[Any, int]:
        """The place of each plain mean, by the rows and the column that it is of."""
        chosen = enumerate(self.summaries.summaries[at] for at in self.chosen)
        return {
            (rows.key, rows.values[own.value]): at
            for at, (rows, own) in chosen
            if own.statistic == "mean" and own.value is not None and not own.decay
        }

    def check_fits(self, edges: Edges) -> None:
        for direction in self.summaries.directions:
            direction.rows_in(edges.graph)

    def table(self, edges: Edges, nodes: np.ndarray) -> Tensor:
        """A row for every node of the graph. One without rows counts as typical."""
        known = edges.tensor(self.summaries.at(edges.graph, nodes)[:, self.chosen])
        typical = known.nanmedian(dim=0).values.nan_to_num()
        table = typical.repeat(edges.num_nodes, 1)
        table[edges.tensor(nodes)] = torch.where(known.isnan(), typical, known)
        return table


def _best(summaries: RowSummaries, edges: Edges) -> list[int]:
    """Without dates, which move with the log, and the counts that the history has."""
    ranks, key = {}, edges.rows[1].key
    for at, (direction, (statistic, value, decay)) in enumerate(summaries.summaries):
        is_left_out = direction.key == key if value is None else direction.values[value].is_date
        if statistic in _BY_WORTH and not is_left_out:
            ranks[at] = decay > (value is None), _BY_WORTH.index(statistic)
    return sorted(sorted(ranks, key=ranks.__getitem__)[:_MOST])


@dataclass(frozen=True, eq=False)
class Summaries:
    tables: dict[str, Tensor]  # Of the sources and of the targets.
    shared: Tensor  # 2 × n: the columns of each that are the means of the same thing.

    @classmethod
    def of(cls, rules: dict[str, SummaryRules], edges: Edges) -> Self:
        ends = {"own": edges.sources, "its": edges.targets}
        tables = {whose: own.table(edges, ends[whose]) for whose, own in rules.items()}
        own, its = (rules[whose].means if whose in rules else {} for whose in ends)
        shared = [[means[name] for name in own if name in its] for means in (own, its)]
        return cls(tables, edges.tensor(np.array(shared, np.int64)))

    def candidates(self, nodes: Tensor, taken: SparseMatrix, count: int) -> list[Tensor]:
        return []

    def pair_features(self, nodes: Tensor, candidates: Tensor) -> dict[str, Tensor]:
        ends = {"own": nodes[:, None].expand_as(candidates), "its": candidates}
        found = {whose: table[ends[whose]] for whose, table in self.tables.items()}
        if self.shared.numel():
            found["gap"] = found["own"][..., self.shared[0]] - found["its"][..., self.shared[1]]
            found["gap"].abs_()
        return numbered({name: table.unbind(2) for name, table in found.items()})
