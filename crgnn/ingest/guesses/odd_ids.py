"""Ids that an export has spoilt: NULL in place of an id, 100.0 for 100, or 1.23E+18."""

import re
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.ingest.guesses.headers import Columns, occurs
from crgnn.ingest.sources import Source
from crgnn.tables import ids
from crgnn.tables.numbers import MISSING, may_contain
from crgnn.tables.table import TEXT
from crgnn.wording import counted, option, quoted

_NO_ID = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"]
# These may be ids among other words, but not among numbers or codes such as u17.
_WORDS = MISSING | {"(null)", "nil", "nat", "undefined", "unknown", "n.a.", "inf"}
_WORDS |= {"#ref!", "#value!", "#div/0!", "#name?", "#num!"}
_NO_CODE = sorted({form(w) for w in _WORDS for form in (str, str.title, str.upper)} | {"NaT"})
# As a spreadsheet shows a long number, or with more digits than a float has.
_ROUNDED = (
    r"^\d([.,]\d{1,9})?[eE]\+(1[1-9]|[2-9]\d)$|^\d[.,]\d{1,9}[eE]\+?[1-9]\d$"
    r"|^\d[.,]\d+[eE]\+?(1[6-9]|[2-9]\d)$|^(9\d{15}|\d{17,})[.,]0$"
)
_LONG, _CUT = r"^\d{17,}$", r"^\d{15}00+$"  # A spreadsheet keeps 15 digits.
_SAMPLED_ROWS = 1_000


def drop_missing(source: Source[Any], at: int, known_nodes: Columns, notes: list[str]) -> None:
    """A word for "no value" would become a hub. It is an id if the node table lists it."""
    table, rule = source.rows, source.section.odd_ids
    are_whole = ids.fits_int64((cells := table.columns[at]).type) and not cells.null_count
    if are_whole and pc.min(cells).as_py() != -1:
        return
    if pc.all(pc.ascii_is_decimal(cells := ids.text_cells(table, at))).as_py():
        return
    suspects = [*dict.fromkeys([*_NO_ID, *_NO_CODE, "-1", "-1.0"])]
    words = [*compress(suspects, ids.occurrences(cells, suspects))]
    words = [w for w in words if not w or not (rule == "keep" or occurs(w, known_nodes))]
    if words:
        sample = table.sample(_SAMPLED_ROWS)
        sides = getattr(source, "endpoints", [at])
        others = {cell for side in sides for cell in sample.text(side).to_pylist()} - {*suspects}
        own = set(sample.text(at).to_pylist()) - {*suspects}
        words = [word for word in words if _stands_for_none(word, own, others)]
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


def _stands_for_none(word: str, column: set[str], endpoints: set[str]) -> bool:
    """Beside some other ids of its column, and of both endpoints."""
    if word.startswith("-1"):
        return all(own.removesuffix(".0").isdecimal() for own in endpoints)
    if word == "NA":  # It may be Namibia.
        return not column or not all(re.fullmatch("[A-Z]{2}", own) for own in column)
    return word in _NO_ID or (bool(column) and all(re.search(r"\d", own) for own in column))


def restore_numbers(source: Source[Any], at: int) -> None:
    """pandas writes a whole column as 100.0 and so on, if it once had a gap."""
    table, cells = source.rows, source.rows.columns[at]
    if cells.type != TEXT or source.section.odd_ids == "keep":
        return
    keep = f"or pass {option('odd_ids', 'keep')} if the ids are right as they are typed"
    if (row := max(_first_row(cells, _ROUNDED, b"+", b"E1", b".0", b",0"), _first_cut(cells))) >= 0:
        raise ValueError(
            f"{table.where(row, at)}: the id {quoted(cells[row].as_py())} was rounded, as by a "
            f"spreadsheet, so different ids may have become one; export the ids as text, {keep}"
        )
    row = _first_row(cells, ids.WITH_A_POINT, b".0", b",0")
    if row < 0 or not pc.all(pc.match_substring_regex(cells, r"^-?\d+(\.0+|,00?)?$")).as_py():
        return
    if pc.all(pc.match_substring_regex(cells, "[.,]")).as_py():
        source.pointed[at] = cells[0].as_py().lstrip("-0123456789")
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


def _first_cut(cells: pa.ChunkedArray) -> int:
    """Of long numbers, if every one of them has lost its last digits."""
    for some in (cells[:_SAMPLED_ROWS], cells):
        long = some.filter(is_long := pc.match_substring_regex(some, _LONG))
        if not pc.all(pc.match_substring_regex(long, _CUT)).as_py() or len(long.unique()) < 3:
            return -1
    return int(pc.index(is_long, True).as_py())


def _first_row(cells: pa.ChunkedArray, pattern: str, *signs: bytes) -> int:
    if not any(may_contain(chunk, *signs) for chunk in cells.chunks):
        return -1
    return int(pc.index(pc.match_substring_regex(cells, pattern), True).as_py())
