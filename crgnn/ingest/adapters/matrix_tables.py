"""An adjacency matrix that was saved as a table, with or without the names of its nodes."""

import numpy as np
import pyarrow as pa

from crgnn.ingest.schema_sections import EdgeSection
from crgnn.tables import ids
from crgnn.tables.column_names import find_endpoints
from crgnn.tables.numbers import is_number, read_numbers
from crgnn.tables.readers import table_of
from crgnn.tables.table import TEXT, Table
from crgnn.wording import option

_CORNER, _WIDE = 30, 8


def looks_like_a_matrix(table: Table) -> bool:
    """Its first two columns would give a few nodes, named 0 and 1."""
    width = min(len(table.columns), _CORNER)
    if width < 3 or len(table) < 2 or any(map(table.is_opaque, range(width))):
        return False
    top, rows = table.top[:width], table.slice(table.header is None, _CORNER)
    first, *columns = (rows.text(at).to_pylist() for at in range(width))
    if find_endpoints(top) or not all(is_number(cell) for own in columns for cell in own):
        return False
    if top[1:] == first[: width - 1] and not is_number(top[0]):
        return True
    zeros = np.array([[not cell.strip("0.") for cell in own] for own in columns])
    is_square = abs(len(table) - len(table.columns)) <= 1
    is_sparse = min(zeros.mean(), zeros[:2].mean()) >= (0.25 if is_square else 0.5)
    return width > 3 and bool(is_sparse or (is_square and width >= _WIDE and not table.header))


def edge_table_of_matrix(table: Table, section: EdgeSection) -> Table:
    """Without names, the ids are the numbers of the rows and the columns, from 0."""
    section.refuse(section.COLUMN_KEYS, "is for edge tables")
    if table.header is None and (section.header or not all(map(is_number, table.row(0)))):
        table = table.under_first_row()
    has_names = table.header is not None and (
        not table.header[0]
        or len(table.columns) == len(table) + 1
        or not is_number(table.row(0)[0])
    )
    values = np.stack([read_numbers(table, at) for at in range(has_names, len(table.columns))], 1)
    if len(values) != values.shape[1] and len(set(section.types or "x")) == 1:
        shape = f"{len(values):,} rows and {values.shape[1]:,} columns"
        raise ValueError(f"{table.source} has {shape}: name their {option('types', 'row,column')}")
    targets = pa.array(table.header[has_names:] if table.header else np.arange(values.shape[1]))
    sources = targets if len(values) == len(targets) else pa.array(np.arange(len(values)))
    sources = ids.id_cells(table, 0) if has_names else sources
    # A row that is no edge keeps a node that has none.
    every = np.arange(max(values.shape)) % np.array(values.shape)[:, None]
    rows, columns = np.hstack([np.nan_to_num(values).nonzero(), every])
    is_edge = np.arange(len(rows)) < len(rows) - every.shape[1]
    cells = [
        ("source", sources.cast(TEXT).take(rows)),
        ("target", targets.cast(TEXT).take(columns)),
    ]
    weights = [("weight", np.where(is_edge, values[rows, columns], 0))] * (
        section.weights is not False
    )
    return table_of(table.source, [*cells, ("is_edge", is_edge), *weights])
