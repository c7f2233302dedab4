"""Finds a node's column that holds its latest label, as one that is overwritten does."""

import numpy as np

from crgnn.features.kinds import Kind
from crgnn.features.node_table import NodeTable
from crgnn.graph import DataByType, Graph, NodeData, changed
from crgnn.graph.label_rows import LabelRows
from crgnn.tasks import leaks
from crgnn.tasks.forecasting.forecaster import values_of
from crgnn.tasks.prediction.number_leaks import check_numbers


def check_columns(graph: Graph, rows: LabelRows, are_numbers: bool) -> list[str]:
    """Raises for such a column, or returns a caveat if it was asked for by name.

    Rows and dates are no leaks here, since nothing sees them before their time.
    """
    order = rows.times.argsort(kind="stable")[::-1]
    last = rows.take(order[np.unique(rows.nodes[order], return_index=True)[1]])
    by_type = dict.fromkeys(graph.node_data.by_type, NodeData(None))
    by_type[rows.type] = data = graph.node_data.of(rows.type)
    if isinstance(data, NodeTable) and Kind.DATE in data.kinds.values():
        kinds: dict[int, Kind] = {
            at: kind for at, kind in data.kinds.items() if kind is not Kind.DATE
        }
        by_type[rows.type] = NodeTable(data.cells, kinds, data.encoded.matrix)
    columns = DataByType(graph.node_types, by_type)
    graph = changed(graph, node_data=columns, edge_rows=(), relations=(), label_column=rows.column)
    caveats = leaks.check([], graph, (last.nodes, last.labels))
    if are_numbers:
        values = np.full(graph.num_nodes, np.nan)
        values[last.nodes] = values_of(last)
        named = rows.type if graph.node_types.several else None
        caveats += check_numbers(graph, named, values[graph.node_types.members(rows.type)])
    return [*dict.fromkeys(caveats)]
