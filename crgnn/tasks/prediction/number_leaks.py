"""Finds a column that is the numeric label in another form, such as another currency."""

import numpy as np
from scipy.stats import spearmanr

from crgnn.features.columns import Column, Number
from crgnn.features.node_table import NodeTable, encoder_of
from crgnn.graph import Graph
from crgnn.runtime.row_blocks import sampled_rows
from crgnn.tasks.leaks import admitted_or_refused
from crgnn.tasks.prediction.tree_columns import rows_of_type

_FEWEST_VALUES, _MOST_ROWS, _SAME_ORDER = 30, 5000, 0.9999  # The last is a rank correlation.


def check_numbers(graph: Graph, type_name: str | None, values: np.ndarray) -> list[str]:
    """`values` has the label of each node of the type, or NaN. It returns the caveats."""
    data, copies = graph.node_data.of(type_name), []
    if not isinstance(data, NodeTable) or not (encoder := encoder_of(data)):
        return []
    rows = np.flatnonzero(~np.isnan(values))
    rows = rows[sampled_rows(len(rows), _MOST_ROWS)]
    table = data.cells.take(rows_of_type(np.arange(len(data.cells)), graph, type_name)[rows])
    for name in (c.name for c in encoder.columns if isinstance(c, Number) and not c.is_date):
        pairs = np.stack([Column(table, table.find(name)).numbers, values[rows]])
        ranks = [np.unique(own, return_inverse=True)[1] for own in pairs[:, ~np.isnan(pairs[0])]]
        if min(own.max(initial=0) for own in ranks) >= _FEWEST_VALUES:
            copies += [name] * bool(abs(spearmanr(*ranks).statistic) > _SAME_ORDER)
    return admitted_or_refused(graph, copies)
