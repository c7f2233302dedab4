"""What the trees read of each node."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from crgnn.features.node_table import encoded_for, encoder_of
from crgnn.features.row_summaries import RowSummaries
from crgnn.features.table_encoder import TableEncoder
from crgnn.graph import Graph, chosen_nodes
from crgnn.graph.matrices import as_dense
from crgnn.io.stored_json import validated
from crgnn.runtime.row_blocks import sampled_rows
from crgnn.tasks.prediction.reasons import Feature, features_of

_MOST_COLUMNS, _LEAST_FILLED, _SAMPLED_ROWS = 100, 0.02, 4096


@dataclass(frozen=True)
class TreeColumns:
    columns: list[int]  # Among the features that `table` makes, or that came as a matrix.
    table: TableEncoder | None
    rows: RowSummaries | None  # They follow the columns.

    @classmethod
    def fit(cls, graph: Graph, type_name: str | None) -> Self | None:
        data = graph.node_data.of(type_name)
        columns = [] if (x := data.features) is None else fullest(x)
        # Trees gain nothing on words alone.
        if x is not None and x.shape[1] > _MOST_COLUMNS and _filled(x).max() < 0.9:
            columns = []
        rows = RowSummaries.fit(graph, type_name)
        return (
            cls(columns, encoder_of(data) if columns else None, rows) if columns or rows else None
        )

    def of(self, graph: Graph, type_name: str | None) -> np.ndarray:
        """A row for each node of the type."""
        parts = [self.rows.at(graph, chosen_nodes(graph, type_name))] if self.rows else []
        if self.columns:
            x: Any = encoded_for(graph.node_data.of(type_name), self.table, graph.run).features
            parts.insert(0, as_dense(rows_of_type(x[:, self.columns], graph, type_name)))
        return np.hstack(parts)

    @property
    def features(self) -> list[Feature]:
        return features_of(self.table, self.columns) + summary_features(self.rows)

    def describe(self) -> dict[str, Any]:
        table, rows = self.table and self.table.describe(), self.rows and asdict(self.rows)
        return {"columns": self.columns, "table": table, "rows": rows}

    @classmethod
    def from_description(cls, fields: dict[str, Any]) -> Self:
        table, rows = fields["table"], validated(RowSummaries | None, fields.get("rows"), "rows")
        return cls(fields["columns"], table and TableEncoder.from_description(table), rows)


def summary_features(rows: RowSummaries | None) -> list[Feature]:
    if rows is None:
        return []
    found = []
    for (own, summary), source in zip(rows.summaries, rows.sources, strict=True):
        name = own.name_of(summary._replace(decay=0)) + " lately" * bool(summary.decay)
        feature, value = Feature(source, name), own.value_of(summary)
        is_spread = summary.statistic in ("since_first", "since_last", "time_std", "std")
        if is_spread and (value.is_date if value else own.has_dates):
            feature = feature._replace(form="days")
        elif value and (value.is_date or value.category is not None):
            feature = feature._replace(form="date" if value.is_date else "share")
        found.append(feature)
    return found


def fullest(x: Any, most: int = _MOST_COLUMNS, least: float = _LEAST_FILLED) -> list[int]:
    """All the columns of a narrow matrix. Of a wide one, those with the most non-zero values."""
    if x.shape[1] <= most:
        return list(range(x.shape[1]))
    filled = _filled(x)
    first = np.argsort(-filled, kind="stable")[:most]
    return np.sort(first[filled[first] >= least]).tolist()


def _filled(x: np.ndarray | sp.csr_array) -> np.ndarray:
    return np.ravel((x[sampled_rows(x.shape[0], _SAMPLED_ROWS)] != 0).mean(axis=0))


def rows_of_type(x: Any, graph: Graph, type_name: str | None) -> Any:
    """Of `graph.node_data.of(type_name)`, which the two sets of a bipartite graph share."""
    return x if type_name is None or graph.node_types.several else x[graph.nodes_of_type(type_name)]
