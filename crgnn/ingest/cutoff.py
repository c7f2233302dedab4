"""`as_of`: the tables, or a graph that is built, without what is dated later."""

from typing import Any

import numpy as np
import pyarrow as pa

from crgnn.features.node_table import NodeTable
from crgnn.graph import Graph
from crgnn.graph.edge_rows import Moment, as_time, time_in_words
from crgnn.ingest import edge_values
from crgnn.ingest.sources import EdgeSource, NodeSource, Source, ids_of
from crgnn.tables.dates import UNIX_TIMES
from crgnn.tables.ids import id_cells, places_in
from crgnn.tables.numbers import is_number
from crgnn.tables.table import Table, taken
from crgnn.wording import counted, option


def drop_later_rows(source: Source[Any], as_of: Moment, notes: list[str]) -> None:
    """Of a table with a time column. Nothing that is inferred afterwards has seen them."""
    table, has_dates = source.rows, edge_values.has_dates(source)
    time, later = _in_unit(as_of, has_dates, edge_values.read_times(source, table.slice(0, 1))), []
    for start, chunk in table.chunks():
        later.append(start + np.flatnonzero(edge_values.read_times(source, chunk) > time))
    rows, moment = np.concatenate(later), time_in_words(time, has_dates)
    if len(rows) == len(table):
        raise ValueError(f"{option('as_of', as_of)}: every row of {table.source} is after {moment}")
    if isinstance(source, NodeSource):
        source.later_ids = taken(ids_of(source), rows)
    notes.append(f"as of {moment}: left out {counted(len(rows), 'later row')} of {table.source}")
    source.table = table.without(rows)


def rows_after(source: Source[Any], time: float | None) -> np.ndarray:
    if time is None or source.table is None or edge_values.time_column(source) is None:
        return np.empty(0, int)
    return np.flatnonzero(edge_values.read_times(source, source.rows) > time)


def judged_column(source: Source[Any], at: int) -> Table:
    """The cells that a column's kind is guessed from."""
    return source.rows.only(at).without(rows_after(source, source.judged_until))


def drop_edges_to(later_ids: pa.ChunkedArray, edges: EdgeSource, side: int) -> None:
    """A row that names a node that is not there yet is later too."""
    later = [
        start + np.flatnonzero(places_in(id_cells(chunk, edges.endpoints[side]), later_ids) >= 0)
        for start, chunk in edges.rows.chunks()
    ]
    edges.table = edges.rows.without(np.concatenate(later))


def earlier_graph(graph: Graph, as_of: Moment) -> Graph:
    """For a prepared graph. As in its tables, the nodes that only later rows name are gone."""
    needed = 8 * sum(own.table.nbytes for own in graph.edge_rows)
    advice = f"give {option('as_of')} to crgnn prepare"
    graph.run.require_memory("the graph as it stood then", needed, advice)
    has_dates = any(own.has_dates for own in graph.edge_rows)
    timed = next((own.times for own in graph.edge_rows if own.is_timed), None)
    time = 0 if timed is None else _in_unit(as_of, has_dates, timed)
    then, is_there = graph.as_of(time), np.ones(graph.num_nodes, bool)
    for rows, value in ((graph.edge_rows, False), (then.edge_rows, True)):
        for own in rows:
            is_there[own.sources] = is_there[own.targets] = value
    for name, data in graph.node_data.by_type.items():
        if isinstance(data, NodeTable) or data.width:
            is_there[graph.node_types.members(name)] = True
    if graph.node_times is not None:
        is_there &= graph.node_times <= time
    gone = sum(map(len, graph.edge_rows)) - sum(map(len, then.edge_rows))
    if not then.num_edges:
        raise ValueError(f"{option('as_of', as_of)}: every edge is after that")
    then = then if is_there.all() else then.subgraph(is_there)
    moment = time_in_words(time, has_dates)
    then.notes = [*graph.notes, f"as of {moment}: left out {counted(gone, 'later row')}"]
    return then


def _in_unit(as_of: Moment, has_dates: bool, times: np.ndarray) -> float:
    """A date also fits Unix times in milliseconds, microseconds or nanoseconds."""
    if not has_dates and not is_number(str(as_of)):
        for unit in (1e3, 1e6, 1e9):
            if UNIX_TIMES[0] < times.max(initial=0) / unit < UNIX_TIMES[1]:
                return as_time(as_of, True) * unit
    return as_time(as_of, has_dates)
