"""Ids that an export has spoilt: NULL in place of an id, 100.0 for 100, or 1.23E+18."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.ingest.guesses.headers import Columns, occurs
from crgnn.ingest.sources import Source
from crgnn.tables import ids
from crgnn.tables.numbers import may_contain
from crgnn.tables.table import TEXT
from crgnn.wording import counted, option, quoted

_NO_ID = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"]
_ROUNDED = r"^\d(\.\d{1,9})?[eE]\+(1[1-9]|[2-9]\d)$"  # As a spreadsheet shows a long number.
_SAMPLED_ROWS = 1_000


def drop_missing(source: Source[Any], at: int, known_nodes: Columns, notes: list[str]) -> None:
    """A word for "no value" would become a hub. It is an id if the node table lists it."""
    table, rule = source.rows, source.section.odd_ids
    if ids.fits_int64((cells := table.columns[at]).type) and not cells.null_count:
        return
    if pc.all(pc.ascii_is_decimal(cells := ids.text_cells(table, at))).as_py():
        return
    words = [*compress(_NO_ID, ids.occurrences(cells, _NO_ID))]
    words = [w for w in words if not w or not (rule == "keep" or occurs(w, known_nodes))]
    if "NA" in words:  # It may be Namibia.
        others = set(table.only(at).sample(_SAMPLED_ROWS).text(0).to_pylist()) - {*_NO_ID}
        if others and all(len(code) == 2 and code.isalpha() and code.isupper() for code in others):
            words.remove("NA")
    if not words:
        return
    rows = np.concatenate([*ids.rows_with(cells, words)])
    if rule != "drop":
        word = cells[rows[0]].as_py()
        fault = f"{quoted(word)} seems to stand for a missing id" if word else "the id is empty"
        keep = f", or {option('odd_ids', 'keep')} if it is an id" * bool(word)
        raise ValueError(
            f"{table.where(rows[0], at)}: {fault}; pass {option('odd_ids', 'drop')} to drop such "
            f"rows{keep}"
        )
    notes.append(f"{table.source}: dropped {counted(len(rows), 'row')} with a missing id")
    source.table = table.without(rows)


def restore_numbers(source: Source[Any], at: int) -> None:
    """pandas writes a whole column as 100.0 and so on, if it once had a gap."""
    table, cells = source.rows, source.rows.columns[at]
    if cells.type != TEXT or source.section.odd_ids == "keep":
        return
    keep = f"or pass {option('odd_ids', 'keep')} if the ids are right as they are typed"
    if (row := _first_row(cells, b"+", _ROUNDED)) >= 0:
        raise ValueError(
            f"{table.where(row, at)}: the id {quoted(cells[row].as_py())} was rounded, as by a "
            f"spreadsheet, so different ids may have become one; export the ids as text, {keep}"
        )
    row = _first_row(cells, b".0", ids.WITH_A_POINT)
    if row < 0 or not pc.all(pc.match_substring_regex(cells, r"^-?\d+(\.0+)?$")).as_py():
        return
    if pc.all(pc.match_substring(cells, ".")).as_py():
        source.pointed[at] = "." + cells[0].as_py().partition(".")[2]
    elif len(table.files) < 2:  # Else each part may have been written in its own way.
        raise ValueError(
            f"{table.where(row, at)}: the id {quoted(cells[row].as_py())} has a decimal point, "
            f"and others in its column have none; write them alike, {keep}"
        )
    chunks = (
        replace(own, columns=[ids.without_points(own.columns[at])]) for _, own in table.chunks()
    )
    columns = [*table.columns]
    columns[at] = table.rebuilt(chunks).columns[0]
    source.table = replace(table, columns=columns)


def _first_row(cells: pa.ChunkedArray, sign: bytes, pattern: str) -> int:
    if not any(may_contain(chunk, sign) for chunk in cells.chunks):
        return -1
    return int(pc.index(pc.match_substring_regex(cells, pattern), True).as_py())
