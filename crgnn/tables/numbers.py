"""Numbers as people and spreadsheets write them: 1234.5, 1.234,5, $1,234.50, 12%."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.tables.table import Table
from crgnn.wording import option, quoted

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "?", "-"})
_LARGEST = float(np.finfo(np.float32).max)
_ORNAMENTS = r"^([-+]?)[$€£¥] ?| ?[$€£¥%]$"


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:[{thousands} '’][0-9]{{3}})+|[0-9]+)"
    digits = rf"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"^[-+]?(?:{digits}(?:e[-+]?[0-9]+)?|nan|inf|infinity)$"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_COMPILED = {mark: re.compile(pattern, re.IGNORECASE) for mark, pattern in _PATTERNS.items()}


def _marks(cell: str) -> set[str]:
    """The decimal marks with which a cell is a number."""
    cell = re.sub(_ORNAMENTS, r"\1", " ".join(cell.split()).replace("−", "-"))
    return {mark for mark, pattern in _COMPILED.items() if pattern.match(cell)}


def is_number(cell: str) -> bool:
    return cell.isdecimal() or bool(_marks(cell))


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """The mark that a sample of a table's cells shows, or None if it leaves that open."""
    readings = [(cell, _marks(cell)) for cell in set(cells) if "," in cell or "." in cell]
    shown = {mark for _, marks in readings if len(marks) == 1 for mark in marks}
    if len(shown) == 1:
        return shown.pop()
    # Spreadsheets use semicolons where the decimal mark is a comma.
    doubtful = separator == ";" or any(marks and "," in cell for cell, marks in readings)
    return None if doubtful else "."


def missing_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.is_in(pc.ascii_lower(cells), pa.array(MISSING, cells.type))


def holds_numbers(cells: pa.ChunkedArray) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(is_kind(cells.type) for is_kind in kinds)


def read_numbers(table: Table, at: int, advice: str = "") -> np.ndarray:
    """A column in float64, with NaN for a missing value. Others must be finite."""
    cells = table.columns[at]
    if holds_numbers(cells):
        values = cells.cast(pa.float64(), safe=False).to_numpy()
    else:
        # Not by if_else, which spoils sliced text before pyarrow 24 (Arrow issue 41479).
        column = replace(table, columns=[table.text(at)])
        present = ~missing_cells(column.columns[0]).to_numpy()
        column = column.keep(present)
        values = np.full(len(table), np.nan)
        values[present] = _parsed(column, partial(column.where, at=at), advice).to_numpy()
    if (bad := np.abs(values) > _LARGEST).any():
        row = int(bad.argmax())
        raise ValueError(
            f"{table.where(row, at)}: {quoted(cells[row].as_py())} is no finite float32 number"
        )
    return values


def _parsed(column: Table, where: Callable[[int], str], advice: str) -> pa.ChunkedArray:
    cells = column.columns[0]
    if column.decimal == ".":
        try:
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            pass  # Not all of them are plain.
    tidy = pc.replace_substring(pc.utf8_lower(pc.utf8_normalize(cells, "NFKC")), "−", "-")
    divisors = pc.if_else(pc.ends_with(tidy, "%"), 100.0, 1.0)
    tidy = pc.replace_substring_regex(tidy, _ORNAMENTS, r"\1")
    for word, digit in (("^false$", "0"), ("^true$", "1")):  # Booleans, saved as text.
        tidy = pc.replace_substring_regex(tidy, word, digit)
    misfits = {
        mark: ~pc.match_substring_regex(tidy, pattern).to_numpy()
        for mark, pattern in _PATTERNS.items()
    }
    marks = [mark for mark, misfit in misfits.items() if not misfit.any()]
    if not marks:
        row = int(min(misfits.values(), key=np.sum).argmax())
        raise ValueError(
            f"{where(row)}: {quoted(cells[row].as_py())} is not a number"
            + (" in the form of the others" if is_number(cells[row].as_py()) else "")
            + advice
        )
    if len(marks) == 2 and column.decimal is None:
        row = pc.index(pc.match_substring_regex(tidy, "[.,]"), True).as_py()
        if row >= 0:
            raise ValueError(
                f"{where(row)}: the mark in {quoted(cells[row].as_py())} may be a decimal or a "
                f"thousands mark; pass {option('decimal', ',')} or {option('decimal', '.')}"
            )
    mark = column.decimal if column.decimal in marks else marks[0]
    digits = pc.replace_substring_regex(tidy, "[ '’.]" if mark == "," else "[ '’,]", "")
    return pc.divide(pc.replace_substring(digits, ",", ".").cast(pa.float64()), divisors)
