"""Numbers as people and spreadsheets write them: 1234.5, 1.234,5, $1,234.50, 12%."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.tables.table import TEXT, Table
from crgnn.wording import option, quoted

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "?", "-"})
FORMATS = {"decimal point": ".", "decimal comma": ","}
_FITS_BOTH_MARKS = r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"
_DECIDING_CELLS = 20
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


def format_shown(cells: pa.ChunkedArray) -> str | None:
    """That of a column's decimal mark. It is None if its cells fit both, and "" if none has one."""
    chunks = [
        chunk for chunk in cells.chunks if chunk.type == TEXT and may_contain(chunk, b".", b",")
    ]
    has_marks = False
    for chunk in [chunk[:_DECIDING_CELLS] for chunk in chunks[:1]] + chunks:
        marked = chunk.filter(pc.match_substring_regex(chunk, r"\d[.,]|[.,]\d"))
        clear = marked.filter(pc.invert(pc.match_substring_regex(marked, _FITS_BOTH_MARKS)))
        shown = Counter(m for cell in clear[:_DECIDING_CELLS].to_pylist() for m in _marks(cell))
        if shown:
            return max(FORMATS, key=lambda name: shown[FORMATS[name]])
        has_marks |= len(marked) > 0
    return None if has_marks else ""


def may_contain(cells: pa.Array, *signs: bytes) -> bool:
    """From the bytes of text, which takes a small part of the time of a search in the cells."""
    _, offsets, data = cells.buffers()
    if not len(cells) or data is None:
        return False
    start, stop = np.frombuffer(offsets, np.int64)[[cells.offset, cells.offset + len(cells)]]
    return any(map(data[start:stop].to_pybytes().__contains__, signs))


def takes_na_as_a_value(values: Collection[str]) -> bool:
    """As Namibia's code: if gaps are left empty, or the other values are such codes too."""
    words = [value for value in values if not is_missing(value)]
    codes = [w for w in words if re.fullmatch("[A-Z]{2,4}|[A-Z][a-z]", w) and w.upper() != "NO"]
    are_codes = 2 * len(codes) > len(words) > 1 and any(len(code) == 2 for code in codes)
    return "" in values or are_codes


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
        present = pc.invert(missing_cells(text := table.text(at)))
        rows, frozen = np.flatnonzero(present.to_numpy()), FORMATS.get(table.format(at))
        values = np.full(len(table), np.nan)
        values[rows] = _parsed(
            text if len(rows) == len(text) else text.filter(present),
            [frozen] if frozen else [*_PATTERNS],
            frozen or table.decimal,
            lambda row: table.where(rows[row], at),
            advice,
        ).to_numpy()
    if (bad := np.abs(values) > _LARGEST).any():
        row = int(bad.argmax())
        raise ValueError(
            f"{table.where(row, at)}: {quoted(cells[row].as_py())} is no finite float32 number"
        )
    return values


def _parsed(
    cells: pa.ChunkedArray,
    allowed: list[str],
    preferred: str | None,
    where: Callable[[int], str],
    advice: str,
) -> pa.ChunkedArray:
    """With one of the `allowed` decimal marks."""
    if preferred == ".":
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
        mark: ~pc.match_substring_regex(tidy, _PATTERNS[mark]).to_numpy() for mark in allowed
    }
    marks = [mark for mark, misfit in misfits.items() if not misfit.any()]
    if not marks:
        row = int(min(misfits.values(), key=np.sum).argmax())
        raise ValueError(
            f"{where(row)}: {quoted(cells[row].as_py())} is not a number"
            + (" in the form of the others" if is_number(cells[row].as_py()) else "")
            + advice
        )
    if len(marks) == 2 and preferred is None:
        row = pc.index(pc.match_substring_regex(tidy, "[.,]"), True).as_py()
        if row >= 0:
            raise ValueError(
                f"{where(row)}: the mark in {quoted(cells[row].as_py())} may be a decimal or a "
                f"thousands mark; pass {option('decimal', ',')} or {option('decimal', '.')}"
            )
    mark = preferred if preferred in marks else marks[0]
    digits = pc.replace_substring_regex(tidy, "[ '’.]" if mark == "," else "[ '’,]", "")
    return pc.divide(pc.replace_substring(digits, ",", ".").cast(pa.float64()), divisors)
