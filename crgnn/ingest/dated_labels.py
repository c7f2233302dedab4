"""Labels with dates, from a table of their own or from two columns of the node table."""

from typing import Any

import numpy as np

from crgnn.graph.edge_rows import as_time
from crgnn.graph.label_rows import LabelRows
from crgnn.ingest import edge_values, labels
from crgnn.ingest.schema_sections import NodeSection
from crgnn.ingest.sources import NodeSource, Source, Sources
from crgnn.wording import counted, option, quoted


def are_dated(nodes: NodeSource) -> bool:
    return (nodes.labels or nodes).section.label_time_column is not None


def read(
    nodes: NodeSource, type_name: str, node_ids: Any, first: int, sources: Sources
) -> LabelRows:
    """`first` is the number of the type's first node."""
    source: Source[Any] = nodes.labels or nodes
    table, section = source.rows, source.section
    if sources.storage:
        raise ValueError(
            f"a prepared graph holds no dated labels: leave out {option('label_time_column')}"
        )
    if not nodes.labels and section.labels is not None:
        raise ValueError(f"{option('label_time_column')} needs labels that are in a table")
    at = table.find(section.label_time_column)
    if section.label_column is not None and at == table.find(section.label_column):
        raise ValueError(f"{quoted(table.names[at])} cannot be the label and its date")
    timed = Source(NodeSection(time_column=section.label_time_column), table=table)
    times, has_dates = np.array(edge_values.read_times(timed, table)), edge_values.has_dates(timed)
    found: labels.Labels | None
    if nodes.labels:
        places = labels.places_of(nodes.labels, node_ids, nodes, nodes.notes)
        found = labels.of_column(table, labels.column_of(source), section.missing)
    else:
        places = np.arange(len(table))
        found = labels.of_nodes(nodes, places, nodes.notes, None)
    found = found or labels.Labels(np.full(len(table), -1), np.empty(0, object))
    cells = table.columns[at].to_numpy()
    rows = LabelRows(
        type_name,
        first + places.astype(np.int64),
        times,
        cells,
        has_dates,
        found.matrix,
        found.classes,
        found.column,
    )
    kept = places >= 0
    if sources.as_of is not None:
        kept &= ~rows.is_labelled | (times <= as_time(sources.as_of, has_dates))
    rows = rows.take(np.flatnonzero(kept))
    count, name = int(rows.is_labelled.sum()), f" in {quoted(found.column)}" * bool(found.column)
    nodes.notes.append(
        f"labels{name}, dated by {quoted(table.names[at])}: {counted(count, 'row')} of "
        f"{counted(len(np.unique(rows.nodes)), 'node')}, and {len(rows) - count:,} to predict"
    )
    return rows
