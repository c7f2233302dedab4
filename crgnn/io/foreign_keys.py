"""A flat table's columns that refer to other nodes, such as a film's director or its keywords."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.io.edge_table import EdgeTable
from crgnn.tables import lists
from crgnn.tables.ids import id_cells
from crgnn.tables.numbers import missing_cells
from crgnn.tables.table import TEXT, Table, folded, words_of
from crgnn.wording import counted, listed, quoted

_WHOLE = r"^(-?\d+)(?:\.0)?$"  # How pandas saves an integer in a column with a gap.


def relation_name(column: str) -> str:
    """actor_1 and actor_2 are one relation, but payer and payee are two."""
    return "_".join(word for word in words_of(column) if not word.isdecimal()) or column


def edges_of_key(
    table: Table, id_column: int, at: int, is_list: bool, notes: list[str]
) -> EdgeTable:
    """From each row to what its cell names."""
    is_float = pa.types.is_floating(table.columns[at].type)
    empty = missing_cells(table.text(at)).to_numpy()
    rows, origin = np.flatnonzero(~empty), table.columns[at].type
    keys = id_cells(table.take(rows), at) if is_float else table.text(at).take(rows)
    items = _items(keys, is_list) if len(rows) else None
    if items is not None:
        keys, origin = pa.chunked_array([items.flatten()]), TEXT
        rows = rows[items.value_parent_indices().to_numpy()]
    elif pc.all(pc.match_substring_regex(keys, _WHOLE)).as_py():
        keys = pc.replace_substring_regex(keys, _WHOLE, r"\1")
    skipped = len(table) - len(np.unique(rows))
    notes.append(
        f"{counted(len(rows), 'edge')} from the {'lists in' if items is not None else 'key'} "
        f"{quoted(table.names[at])}" + f"; skipped {counted(skipped, 'empty key')}" * bool(skipped)
    )
    ends, origins = [id_cells(table, id_column).take(rows), keys], [table.columns[id_column].type]
    return EdgeTable(
        table.source, ends, None, [*origins, origin], lambda row, _: table.where(rows[row], at)
    )


def with_one_class_a_cell(table: Table, at: int, classes: list[str]) -> Table:
    """The first of the classes that a cell is or lists, or none."""
    cells = table.text(at).combine_chunks().dictionary_encode()
    spellings = [cell.removesuffix(".0") for cell in cells.dictionary.to_pylist()]
    has = [
        {folded(item) for mark in lists.MARKS for item in [cell, *lists.items_of(cell, mark)]}
        for cell in spellings
    ]
    if absent := [name for name in classes if not any(folded(name) in items for items in has)]:
        raise ValueError(f"'classes': no cell of {quoted(table.names[at])} has {listed(absent)}")
    chosen = [next((name for name in classes if folded(name) in items), "") for items in has]
    columns = list(table.columns)
    columns[at] = pa.chunked_array([pa.array(chosen, TEXT).take(cells.indices)])
    return replace(table, columns=columns)


def _items(cells: pa.ChunkedArray, is_list: bool) -> Any:
    """Each cell as a list, if they are lists."""
    encoded = cells.combine_chunks().dictionary_encode()
    sample = lists.sample_of(encoded.dictionary).to_pylist()
    # Hardly a name has a bar or a semicolon in it, but Smith, John is one person.
    counts = {m: pc.sum(pc.match_substring(encoded.dictionary, m)).as_py() for m in ("|", "; ")}
    common = (m.strip() for m in counts if counts[m] > min(1, len(sample) / 20))
    mark = lists.mark_of(sample) or next(common, None)
    if mark is None and not is_list:
        return None
    mark = mark or max(lists.MARKS, key="".join(sample).count)
    return lists.split_cells(encoded, mark)
