"""The columns of some nodes as they were known at some times."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from crgnn.features.columns import Column
from crgnn.features.kinds import Kind
from crgnn.features.node_table import NodeTable
from crgnn.features.table_encoder import TableEncoder, parse_columns
from crgnn.graph import Graph
from crgnn.graph.matrices import as_dense
from crgnn.tables.column_names import CHANGED
from crgnn.tables.table import words_of
from crgnn.tasks.prediction.reasons import Feature, features_of
from crgnn.tasks.prediction.tree_columns import fullest
from crgnn.wording import listed

DAY = 86_400
_FEWEST_FILLED = 10  # Nodes that must have a word or a category, if there are too many of those.


@dataclass(frozen=True)
class DatedColumns:
    type: str
    table: TableEncoder | None
    columns: list[int]
    dates: list[str]  # Each is read as its age, and as missing while it lies in the future.

    @classmethod
    def fit(
        cls, graph: Graph, type_name: str, nodes: np.ndarray, most: int, has_dates: bool
    ) -> Self:
        """The encoders see only these `nodes`."""
        data, table, dates = graph.node_data.of(type_name), None, []
        rows = graph.node_types.members(type_name).searchsorted(np.unique(nodes))
        if not len(rows):
            return cls(type_name, None, [], [])
        if isinstance(data, NodeTable):
            dated = [at for at, kind in data.kinds.items() if kind is Kind.DATE and has_dates]
            kinds = {at: kind for at, kind in data.kinds.items() if at not in dated}
            table = TableEncoder.fit(parse_columns(data.cells.take(rows), kinds), kinds, [])
            # That a last visit is still to come would tell of the future.
            names = sorted(data.cells.names[at] for at in dated)
            dates = [name for name in names if CHANGED.isdisjoint(words_of(name))]
        x = _features(graph, type_name, table)
        least = min(_FEWEST_FILLED / len(rows), 0.5)
        return cls(type_name, table, [] if x is None else fullest(x[rows], most, least), dates)

    @property
    def features(self) -> list[Feature]:
        ages = [Feature(name, f"days since {name}") for name in self.dates]
        return features_of(self.table, self.columns) + ages

    def read(self, graph: Graph) -> "ReadColumns":
        members, data = graph.node_types.members(self.type), graph.node_data.of(self.type)
        cells = data.cells if isinstance(data, NodeTable) else None
        if self.table:
            self.table.check_has_columns(cells)
        if self.dates and cells is None:
            raise ValueError(f"the predictor reads the node columns {listed(self.dates)}")
        x = np.empty((len(members), 0), np.float32)
        if self.columns:
            if (found := _features(graph, self.type, self.table)) is None or found.shape[
                1
            ] <= self.columns[-1]:
                raise ValueError("the predictor reads a matrix of features that the graph lacks")
            x = as_dense(found[:, self.columns])
        dates = [Column(cells, cells.find(name)).dates for name in self.dates if cells]
        return ReadColumns(members, x, np.reshape(dates, (-1, len(members))).T, graph.node_times)


@dataclass(frozen=True, eq=False)
class ReadColumns:
    members: np.ndarray
    x: np.ndarray
    dates: np.ndarray
    node_times: np.ndarray | None

    def at(self, nodes: np.ndarray, times: np.ndarray) -> np.ndarray:
        rows = self.members.searchsorted(nodes)
        ages = (times[:, None] - self.dates[rows]) / DAY
        x = np.hstack([self.x[rows], np.where(ages >= 0, ages, np.nan)], dtype=np.float32)
        if self.node_times is not None:
            x[self.node_times[nodes] > times] = np.nan
        return x


def _features(graph: Graph, type_name: str, table: TableEncoder | None) -> Any:
    if not isinstance(data := graph.node_data.of(type_name), NodeTable):
        return data.features
    with warnings.catch_warnings(action="ignore"):  # Later nodes are expected to differ.
        return data.encoded_by(table, graph.run).features
