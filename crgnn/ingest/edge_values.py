"""The weights and the times of edges, from their columns."""

import numpy as np
import pyarrow as pa

from crgnn.ingest.sources import EdgeSource
from crgnn.tables import dates
from crgnn.tables.numbers import read_numbers
from crgnn.tables.table import Table
from crgnn.wording import option


def has_weights(source: EdgeSource) -> bool:
    return source.numbered.has_weights if source.numbered else source.find("weight") is not None


def has_times(source: EdgeSource) -> bool:
    return (source.numbered.times if source.numbered else source.find("time")) is not None


def read_weights(table: Table, at: int) -> np.ndarray:
    advice = f"; {option('weights', False)} ignores the column"
    weights = read_numbers(table, at, advice)
    if (bad := ~(weights >= 0)).any():
        row = int(bad.argmax())
        fault = "is missing" if np.isnan(weights[row]) else f"{weights[row]:g} is negative"
        raise ValueError(f"{table.where(row, at)}: the weight {fault}{advice}")
    return weights.astype(np.float32)


def read_times(source: EdgeSource, table: Table) -> np.ndarray:
    """Of a chunk of the source: numbers, such as years or Unix times, or dates in seconds."""
    if (at := source.find("time")) is None:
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
