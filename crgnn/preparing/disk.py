"""How much room on the disk a preparation will take."""

from pathlib import Path
from typing import Any

from crgnn.io import arrays
from crgnn.io.edge_table import EdgeTable
from crgnn.preparing.contents import Contents
from crgnn.preparing.workspace import count_rows
from crgnn.tables.contents import format_of
from crgnn.tables.file_sets import is_path
from crgnn.tables.ids import fits_int64
from crgnn.tables.table import Table

# At the step that needs most: the sort of an edge's two entries, beside its numbered ends.
_BYTES_AN_EDGE, _BYTES_TO_SORT, _BYTES_A_FURTHER_VALUE = 44, 28, 28


def for_edges(head: EdgeTable, has_kinds: bool) -> float:
    rows, has_kinds = len(head.ends[0]), has_kinds or head.relations is not None
    values = has_kinds + (head.weights is not None) + (head.times is not None)
    text = 0 if all(map(fits_int64, head.origins)) else sum(end.nbytes for end in head.ends)
    an_edge = _BYTES_AN_EDGE + text / max(rows, 1) + _BYTES_A_FURTHER_VALUE * values
    return an_edge * (head.expected_rows or rows)


def for_nodes(head: Table) -> float:
    """The working file, the cells, and a feature for each column."""
    a_row = 2 * sum(cells.nbytes for cells in head.columns) / max(len(head), 1) + 4 * len(
        head.columns
    )
    return float(a_row * (head.expected_rows or len(head)))


def for_matrix(given: Any) -> int:
    if not is_path(given) or not (path := Path(given).expanduser()).is_file():
        return 0
    return 4 * arrays.read_features(path).size if format_of(path) == ".npy" else path.stat().st_size


def for_contents(contents: Contents) -> float:
    """What is still to be written, once the edges are counted and the features' width is known."""
    edges = contents.edges
    an_edge = _BYTES_TO_SORT + _BYTES_A_FURTHER_VALUE * (edges.has_kinds + edges.has("weights"))
    features = sum(4 * own.count * own.width for own in contents.types if not own.are_sparse)
    return an_edge * sum(map(count_rows, edges.paths)) + features
