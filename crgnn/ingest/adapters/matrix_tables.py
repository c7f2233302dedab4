"""An adjacency matrix that was saved as a table, with or without the names of its nodes."""

import numpy as np
import pyarrow as pa

from crgnn.ingest.schema_sections import EdgeSection
from crgnn.tables import ids
from crgnn.tables.column_names import find_endpoints
from crgnn.tables.numbers import is_number, read_numbers
from crgnn.tables.readers import table_of
from crgnn.tables.table import TEXT, Table
from crgnn.wording import ONE_TYPE, option

_CORNER, _WIDE = 30, 8
_ENTRIES = {"": "0", "false": "0", "true": "1"}


def looks_like_a_matrix(table: Table) -> bool:
    """Its first two columns would give a few nodes, named 0 and 1."""
    width = min(len(table.columns), _CORNER)
    if width < 3 or len(table) < 2 or any(map(table.is_opaque, range(width))):
        return False
    top, rows = table.top[:width], table.slice(table.header is None, _CORNER)
    first, *columns = (rows.text(at).to_pylist() for at in range(width))
    columns = [[_ENTRIES.get(cell.lower(), cell) for cell in own] for own in columns]
    if find_endpoints(top) or not all(is_number(cell) for own in columns for cell in own):
        return False
    if top[1:] == first[: width - 1] and not is_number(top[0]):
        return True
    if table.header is None and len(table) == len(table.columns) == width:
        corner = np.array([table.row(at) for at in range(width)])
        if (corner == corner.T).all() and not "".join(corner.diagonal()).strip("0."):
            return True
    zeros = np.array([[not cell.strip("0.") for cell in own] for own in columns])
    is_square = abs(len(table) - len(table.columns)) <= 1
    # The empty columns of an edge table are no zeros.
    if not is_square and "" in (
        cell for at in range(1, width) for cell in rows.text(at).to_pylist()
    ):
        return False
    is_sparse = min(zeros.mean(), zeros[:2].mean()) >= (0.25 if is_square else 0.5)
    return width > 3 and bool(is_sparse or (is_square and width >= _WIDE and not table.header))


def edge_table_of_matrix(table: Table, section: EdgeSection) -> Table:
    """Without names, the ids are the numbers of the rows and the columns, from 0."""
    section.refuse(section.COLUMN_KEYS, "is for edge tables")
    if table.header is None and _has_header(table, section):
        table = table.under_first_row()
    has_names = table.header is not None and (
        not table.header[0]
        or len(table.columns) == len(table) + 1
        or not _is_entry(table.row(0)[0])
    )
    values = np.stack([read_numbers(table, at) for at in range(has_names, len(table.columns))], 1)
    is_one_type = len(set(section.types or "x")) == 1
    if len(values) != values.shape[1] and is_one_type:
        shape = f"{len(values):,} rows and {values.shape[1]:,} columns"
        raise ValueError(f"{table.source} has {shape}: name their {option('types', 'row,column')}")
    targets = pa.array(table.header[has_names:] if table.header else np.arange(values.shape[1]))
    sources = targets if len(values) == len(targets) else pa.array(np.arange(len(values)))
    sources = ids.id_cells(table, 0) if has_names else sources
    if is_one_type and (ids.places_in(targets, sources) < 0).all():  # As R's V1, V2 and so on.
        if not section.types and not np.array_equal(values, values.T, equal_nan=True):
            raise ValueError(
                f"{table.source} names its rows and its columns differently: pass "
                f"{option('types', 'row,column')}, or {option('types', ONE_TYPE)} if they are the "
                "same nodes in the same order"
            )
        targets = sources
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


def _has_header(table: Table, section: EdgeSection) -> bool:
    """Names may be numbers, which then count up as pandas's do."""
    if section.header is not None:
        return section.header
    top = table.row(0)
    counts = any(top[1:] == [str(n) for n in range(at, at + len(top) - 1)] for at in (0, 1, 2))
    if not top[0] and all(top[1:]):
        return True
    return not all(map(_is_entry, top)) or (counts and len(table) == len(top) + 1)


def _is_entry(cell: str) -> bool:
    return is_number(_ENTRIES.get(cell.lower(), cell))
