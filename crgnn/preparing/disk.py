"""How much room on the disk a preparation will take, from the first rows of its tables."""

from pathlib import Path
from typing import Any

from crgnn.io.edge_table import EdgeTable
from crgnn.tables.file_sets import is_path
from crgnn.tables.ids import fits_int64
from crgnn.tables.table import Table

# At the step that needs most: the sort of an edge's two entries, beside its numbered ends.
_BYTES_AN_EDGE, _BYTES_A_FURTHER_VALUE = 44, 28
_COPIES_OF_A_NODE_TABLE = 3  # The working file, the cells and the features.


def for_edges(head: EdgeTable, has_kinds: bool) -> float:
    rows, has_kinds = len(head.ends[0]), has_kinds or head.relations is not None
    values = has_kinds + (head.weights is not None) + (head.times is not None)
    text = 0 if all(map(fits_int64, head.origins)) else sum(end.nbytes for end in head.ends)
    an_edge = _BYTES_AN_EDGE + text / max(rows, 1) + _BYTES_A_FURTHER_VALUE * values
    return an_edge * (head.expected_rows or rows)


def for_nodes(head: Table) -> float:
    a_row = sum(cells.nbytes for cells in head.columns) / max(len(head), 1)
    return float(_COPIES_OF_A_NODE_TABLE * a_row * (head.expected_rows or len(head)))


def for_matrix(given: Any) -> int:
    path = Path(given).expanduser() if is_path(given) else None
    return path.stat().st_size if path and path.is_file() else 0
