"""Labels with dates, from a table of their own or from two columns of the node table."""

from dataclasses import replace
from typing import Any

import numpy as np

from crgnn.graph.edge_rows import as_time
from crgnn.graph.label_rows import LabelRows
from crgnn.ingest import cutoff, edge_values, labels
from crgnn.ingest.schema_sections import NodeSection
from crgnn.ingest.sources import NodeSource, Source, Sources
from crgnn.wording import counted, option, quoted


def are_dated(nodes: NodeSource) -> bool:
    return (nodes.labels or nodes).section.label_time_column is not None


def time_before_later_rows(sources: Sources) -> float | None:
    """That of the first row to predict from the last label on, if the graph has rows after it."""
    if not (nodes := next(filter(are_dated, sources.nodes.values()), None)):
        return None
    with nodes.naming():
        rows = _rows_of(nodes, "")
    last = rows.times[rows.is_labelled].max(initial=-np.inf)
    time = rows.times[~rows.is_labelled & (rows.times >= last)].min(initial=np.inf)
    tables: list[Source[Any]] = [*sources.edges, *sources.nodes.values()]
    for own in tables if np.isfinite(time) else ():
        with own.naming():
            if len(cutoff.rows_after(own, time)):
                return float(time)
    return None


def _rows_of(nodes: NodeSource, type_name: str) -> LabelRows:
    """With the rows' own numbers for nodes."""
    source: Source[Any] = nodes.labels or nodes
    table, section = source.rows, source.section
    if not nodes.labels and section.labels is not None:
        raise ValueError(f"{option('label_time_column')} needs labels that are in a table")
    at = table.find(section.label_time_column)
    if section.label_column is not None and at == table.find(section.label_column):
        raise ValueError(f"{quoted(table.names[at])} cannot be the label and its date")
    timed = Source(NodeSection(time_column=section.label_time_column), table=table)
    times, has_dates = np.array(edge_values.read_times(timed, table)), edge_values.has_dates(timed)
    numbers, found = np.arange(len(table)), labels.Labels(np.full(len(table), -1), np.empty(0))
    if nodes.labels:
        found = labels.of_column(table, labels.column_of(source), section.missing)
    else:
        found = labels.of_nodes(nodes, numbers, [], None) or found
    dates = table.columns[at].to_numpy()
    return LabelRows(
        type_name, numbers, times, dates, has_dates, found.matrix, found.classes, found.column
    )


def read(
    nodes: NodeSource, type_name: str, node_ids: Any, first: int, sources: Sources
) -> LabelRows:
    """`first` is the number of the type's first node."""
    if sources.storage:
        raise ValueError(
            f"a prepared graph holds no dated labels: leave out {option('label_time_column')}"
        )
    places = (rows := _rows_of(nodes, type_name)).nodes
    if nodes.labels:
        places = labels.places_of(nodes.labels, node_ids, nodes, nodes.notes).astype(np.int64)
    kept = places >= 0
    if sources.as_of is not None:
        kept &= ~rows.is_labelled | (rows.times <= as_time(sources.as_of, rows.has_dates))
    rows = replace(rows, nodes=first + places).take(np.flatnonzero(kept))
    count, name = int(rows.is_labelled.sum()), f" in {quoted(rows.column)}" * bool(rows.column)
    dates = (nodes.labels or nodes).section.label_time_column
    nodes.notes.append(
        f"labels{name}, dated by {quoted(dates)}: {counted(count, 'row')} of "
        f"{counted(len(np.unique(rows.nodes)), 'node')}, and {len(rows) - count:,} to predict"
    )
    return rows
