"""The weights, times and other values of edges, from their columns."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.features.kinds import USED_KINDS, Kind
from crgnn.graph.edge_rows import COLUMN, are_placeholders
from crgnn.graph.relations import EdgeChunk
from crgnn.ingest.schema_sections import IGNORE
from crgnn.ingest.sources import EdgeSource, Source
from crgnn.tables import dates
from crgnn.tables.column_names import is_weight_name
from crgnn.tables.dates import UNIX_TIMES
from crgnn.tables.numbers import read_numbers
from crgnn.tables.ratings import read_ratings
from crgnn.tables.table import Table
from crgnn.wording import option

KINDS = (Kind.NUMBER, Kind.DATE, Kind.CATEGORY)  # Those that can be summarised.
_FIRST_ROWS = 100


def has_weights(source: EdgeSource) -> bool:
    return source.numbered.has_weights if source.numbered else source.find("weight") is not None


def time_column(source: Source[Any]) -> int | None:
    if isinstance(source, EdgeSource):
        return source.find("time")
    column = source.section.time_column
    return None if column is None else source.rows.find(column)


def has_times(source: EdgeSource) -> bool:
    return (source.numbered.times if source.numbered else source.find("time")) is not None


def has_dates(source: Source[Any]) -> bool:
    """Whether its times are seconds since 1970."""
    if (at := time_column(source)) is None:
        return False
    table = source.rows
    if pa.types.is_temporal(table.columns[at].type) or table.format(at) in dates.FORMATS:
        return True
    first = read_times(source, table.slice(0, _FIRST_ROWS))
    return bool(((first > UNIX_TIMES[0]) & (first < UNIX_TIMES[1])).all())


def kinds_of(source: EdgeSource) -> dict[int, Kind]:
    """Of the columns that are summarised. A bare list's weights are in its edges already."""
    section = source.section
    if source.table is None or section.edge_columns is False:
        return {}
    words = {source.table.find(column): word for column, word in section.columns.items()}
    if (at := source.find("rating")) is not None:
        words.setdefault(at, "number")
    if (at := source.find("weight")) is not None:
        is_amount = source.table.header and not is_weight_name(source.table.names[at])
        if is_amount or {*words.values()} - {IGNORE} or has_times(source):
            words.setdefault(at, "number")
    return {at: USED_KINDS[word] for at, word in words.items() if word != IGNORE}


def has_values(source: EdgeSource) -> bool:
    """Whether its rows say more than the edges do."""
    return has_times(source) or source.find("rating") is not None or bool(kinds_of(source))


def row_cells(source: EdgeSource, table: Table, kept: Any, edges: EdgeChunk) -> pa.Table:
    """As `EdgeRows` holds them: of a chunk's rows that are `kept`, which gave those `edges`."""
    cells: dict[str, Any] = {}
    if (at := source.find("weight")) is not None:
        cells["weight"] = read_weights(table, at)
    elif edges.weights is not None:
        cells["weight"] = edges.weights.astype(np.float32)
    if has_times(source):
        times = read_times(source, table)
        cells["time"] = np.where(np.isnan(times), -np.inf, times)
    if (at := source.find("rating")) is not None:
        cells["rating"] = read_ratings(table, at).astype(np.float32)
        cells["liked"] = source.are_liked(table)
    for at, kind in kinds_of(source).items():
        is_rating = kind is Kind.NUMBER and at == source.find("rating")
        values = read_ratings(table, at) if is_rating else read_column(table, at, kind)
        cells[COLUMN + table.names[at]] = values
    if not isinstance(kept, slice):
        cells = {name: pc.filter(own, kept) for name, own in cells.items()}
    pair = (own.astype(np.int32, copy=False) for own in edges[:2])
    return pa.table(dict(zip(("source", "target"), pair, strict=True)) | cells)


def read_column(table: Table, at: int, kind: Kind) -> Any:
    if kind is Kind.CATEGORY:
        return table.text(at)
    if kind is Kind.DATE:
        days = dates.read_dates(table, at)
        seconds = pa.array(days, mask=np.isnan(days) | are_placeholders(days))
        return seconds.cast(pa.int64(), safe=False).cast(pa.timestamp("s"))
    return read_numbers(table, at, f"; correct it, or see {option('ignore_edge_columns')}")


def read_weights(table: Table, at: int) -> np.ndarray:
    advice = f"; {option('weights', False)} ignores the column"
    weights = read_numbers(table, at, advice)
    if (bad := ~(weights >= 0)).any():
        row = int(bad.argmax())
        fault = "is missing" if np.isnan(weights[row]) else f"{weights[row]:g} is negative"
        advice += f", and {option('rating_column')} reads it as ratings" * int(weights[row] < 0)
        raise ValueError(f"{table.where(row, at)}: the weight {fault}{advice}")
    return weights.astype(np.float32)


def read_times(source: Source[Any], table: Table) -> np.ndarray:
    """Of a chunk of the source: numbers, such as years or Unix times, or dates in seconds."""
    if (at := time_column(source)) is None:
        assert source.numbered
        return np.asarray(source.numbered.times, float)
    if pa.types.is_timestamp((cells := table.columns[at]).type):
        exact = cells.cast(pa.timestamp("us", cells.type.tz), safe=False).cast(pa.int64())
        times = exact.to_numpy() / 1e6
    elif table.format(at) in dates.FORMATS:
        times = dates.read_dates(table, at, to_the_second=True)
    else:
        times = read_numbers(table, at, "; a time is a number or a date")
    if np.isnan(times).any():
        raise ValueError(f"{table.where(int(np.isnan(times).argmax()), at)}: the time is missing")
    return times
