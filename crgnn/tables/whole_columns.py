"""What only a whole column shows, and each piece of it must follow.

That is its type, whether its lists are vectors, its decimal mark, and its order of day and month.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.tables import dates, sources
from crgnn.tables.table import TEXT, Table

_HAS_A_MARK, _FITS_BOTH_MARKS = r"\d[.,]|[.,]\d", r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"


class ColumnTypes:
    """It first sees every piece, and then gives each the columns of the whole."""

    def __init__(self) -> None:
        self._types: dict[str, pa.DataType] = {}
        self._lengths: dict[str, set[int]] = defaultdict(set)

    def see(self, named_cells: sources.NamedCells) -> None:
        for name, values in named_cells:
            cells = sources.to_arrow(values)
            schemas = [
                pa.schema({"": kind}) for kind in (self._types.get(name, pa.null()), cells.type)
            ]
            try:
                self._types[name] = pa.unify_schemas(schemas, promote_options="permissive")[0].type
            except pa.ArrowException:
                self._types[name] = TEXT
            if sources.holds_vectors(cells.type) and len(self._lengths[name]) < 2:
                self._lengths[name] |= set(
                    pc.list_value_length(cells).drop_null().unique().to_pylist()
                )

    def with_every_column(self, named_cells: sources.NamedCells) -> sources.NamedCells:
        """For records, which may lack some."""
        found = dict(named_cells)
        empty = pa.nulls(len(named_cells[0][1]) if named_cells else 0)
        return [(name, found.get(name, empty)) for name in self._types]

    def settled(self, named_cells: sources.NamedCells) -> sources.NamedCells:
        return [(n, self._settled(n, v) if n in self._types else v) for n, v in named_cells]

    def _settled(self, name: str, values: Any) -> Any:
        cells, kind = sources.to_arrow(values), self._types[name]
        cells = sources.as_text_cells(cells) if kind == TEXT else cells.cast(kind, safe=False)
        if not sources.holds_vectors(kind):
            return cells
        if len(lengths := self._lengths[name]) != 1:  # Lists, however alike they are in this piece.
            plain = sources.plain(cells)
            return pa.nulls(len(cells), pa.binary()) if plain is cells else plain
        if cells.null_count < len(cells):
            return cells
        return pa.nulls(len(cells), pa.list_(kind.value_type, *lengths))


def deciding_row(table: Table, at: int, is_date: bool) -> int | None:
    """One whose cell shows the column's order of day and month, or its decimal mark."""
    if table.columns[at].type not in (pa.string(), TEXT):
        return None
    if is_date:
        return _first(dates.show_their_order(table.text(at)))
    for rows in (table.columns[at][:100], table.columns[at]):  # Mostly one of the first does.
        marked = pc.match_substring_regex(rows, _HAS_A_MARK)
        if pc.any(marked).as_py():
            clear = pc.and_not(marked, pc.match_substring_regex(rows, _FITS_BOTH_MARKS))
            if (row := _first(clear)) is not None:
                return row
    return None


def undecided_row(table: Table, at: int) -> int | None:
    """One whose number, such as 1,234, depends on the decimal mark."""
    if table.columns[at].type not in (pa.string(), TEXT):
        return None
    return _first(pc.match_substring_regex(table.columns[at], _FITS_BOTH_MARKS))


def _first(marks: Any) -> int | None:
    row = pc.index(pa.array(marks) if isinstance(marks, np.ndarray) else marks, True).as_py()
    return row if row >= 0 else None


def below(top: Table, piece: Table) -> Table:
    """Under `top` rows that hold the deciding cells, a piece is read as the whole would be."""
    columns = [
        pa.chunked_array([*above.chunks, *own.chunks], own.type)
        for above, own in zip(top.columns, piece.columns, strict=True)
    ]

    def locate(place: int) -> str:
        return top.where(place) if place < len(top) else piece.where(place - len(top))

    return replace(piece, columns=columns, locate=locate, first_place=0, places=None)
