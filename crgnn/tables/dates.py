"""Dates as people and spreadsheets write them: 2024-03-14, 14.03.2024, 3/14/24, March 14, 2024."""

import contextlib
import re
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.tables.numbers import is_missing, missing_cells
from crgnn.tables.table import TEXT, Table
from crgnn.wording import option, quoted

FORMATS = {"date": None, "day first": True, "month first": False}
UNIX_TIMES = (315_532_800, 4_102_444_800)  # From 1980 to 2100, in seconds.
_LATE_DAY = r"(?:1[3-9]|2\d|3[01])"  # It cannot be a month.
_SHOWN_BY = {
    "day first": rf"^{_LATE_DAY}[/.-]\d\d?[/.-]",
    "month first": rf"^\d\d?[/.-]{_LATE_DAY}[/.-]",
}
_SHAPE = re.compile(
    r"(\d{4}([/.-])\d\d?\2\d\d?|\d\d?([/.-])\d\d?\3\d{4}"
    r"|\d\d?([/-])\d\d?\4\d\d|\d\d\.\d\d\.\d\d"  # But 1.2.10 is a version.
    r"|\d\d?[ -][a-z]{3,9}[ -](\d\d){1,2}|[a-z]{3,9}\.? \d\d?,? \d{4})"
    r"(?=$|(,? |T)\d\d?:\d\d)",
    re.IGNORECASE,
)
# A feature leaves out the seconds and the zone, and the time of an edge does not.
_CLOCK = r"(?i)(?:,? |T)(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)[\d:.,]*\pZ?(?P<half>[ap]m)?.*$"
_SECONDS = r"\d:\d\d:(?P<second>\d\d(?:\.\d+)?)"
_ZONE = r"\d:\d\d[\d:.,]*\pZ?(?i:[ap]m\b)?\pZ*[(\[]?(?P<zone>[^)\]]*)"
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])(\d\d?):?(\d\d)?(?!\d)")
# In hours. Others, such as CST, IST and BST, stand for several offsets.
_ZONES = {"": 0, "Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_ZONES |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_YEAR, _MONTH_NUMBER, _DAY = r"((?:19|20)\d\d)", "(0[1-9]|1[012])", r"(0[1-9]|[12]\d|3[01])"
# Dates only in a time column: 2024-03, 20240314, 20240314101500 and 20240314T10:15.
_COMPACT = {
    rf"^{_YEAR}[-/]{_MONTH_NUMBER}$": r"\1-\2-01",
    rf"^{_YEAR}{_MONTH_NUMBER}{_DAY}[T ]?([01]\d|2[0-3])([0-5]\d)([0-5]\d)Z?$": (
        r"\1-\2-\3 \4:\5:\6"
    ),
    rf"^{_YEAR}{_MONTH_NUMBER}{_DAY}($|[T ]\d\d?:)": r"\1-\2-\3\4",
}
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# Times that are recognised, but not read.
_OTHER_TIMES = re.compile(
    r"\d\d?:\d\d(:\d\d([.,]\d+)?)?\s?([ap]m)?"
    r"|(19|20)\d\d([-/](0[1-9]|1[012])|-?W[0-5]\d|\d{4}T\d{4,6}Z?)"
    rf"|([a-z]{{3,9}},? )?(\d\d?\W?{_MONTH}\W?|{_MONTH} [\d:, ]*)(19|20)\d\d([ :].*)?",
    re.IGNORECASE,
)
_CLEAR_FORMS = ("%Y %m %d", "%d %b {}", "%d %B {}", "%b %d {}", "%B %d {}")
_FIRST_SHORT_YEAR = 1930  # As in spreadsheets: 29 is 2029, and 30 is 1930.


def has_shape_of_date(cell: str) -> bool:
    return _SHAPE.match(cell) is not None


def is_date(cell: str) -> bool:
    found = _SHAPE.match(cell)
    return found is not None and not np.isnan(_readings(found[0])).all()


def names_a_time(cell: str) -> bool:
    """A date, or such as 12:30, 2024-01, 20240131T1015, 31Jan2024 and an e-mail's date."""
    return is_date(cell) or _OTHER_TIMES.fullmatch(cell) is not None


def are_compact(table: Table, at: int) -> bool:
    """Whether all of a column is such as 20240314, which a counter may resemble for a while."""

    def fits(part: Table) -> bool:
        cells = part.text(at)
        fitting = pc.match_substring_regex(cells, "|".join(_COMPACT))
        return pc.any(fitting).as_py() and pc.all(pc.or_(fitting, missing_cells(cells))).as_py()

    if table.is_opaque(at) or not fits(table.slice(0, 100)):
        return False
    return all(fits(chunk) for _, chunk in table.chunks())


def read_dates(table: Table, at: int, to_the_second: bool = False) -> np.ndarray:
    """Seconds since 1970, or NaN. All of a column has its day and month in one order."""
    cells = table.text(at)
    if to_the_second and pc.any(pc.match_substring_regex(cells, "|".join(_COMPACT))).as_py():
        for compact, usual in _COMPACT.items():
            cells = pc.replace_substring_regex(cells, compact, usual)
    days = pc.replace_substring_regex(cells, _CLOCK, "").combine_chunks().dictionary_encode()
    rows, typed = days.indices.to_numpy(), days.dictionary.to_pylist()
    present = np.array([not is_missing(day) and day != "NaT" for day in typed])
    day_first, month_first = np.array([_readings(day) for day in typed]).T
    order = FORMATS.get(table.format(at)) if table.day_first is None else table.day_first
    orders = {True: [day_first], False: [month_first], None: [day_first, month_first]}[order]
    misfits = [present & np.isnan(own) for own in orders]
    fitting = [own for own, bad in zip(orders, misfits, strict=True) if not bad.any()]

    def first_of(marked: np.ndarray) -> str:
        row = int(marked.argmax())
        return f"{table.where(row, at)}: {quoted(cells[row].as_py())}"

    if not fitting:
        bad = min((misfit[rows] for misfit in misfits), key=np.sum)
        if not np.isnan(_readings(typed[rows[bad.argmax()]])).all():
            asked = (
                "the others" if table.day_first is None else option("day_first", table.day_first)
            )
            raise ValueError(f"{first_of(bad)} has its day and month in another order than {asked}")
        raise ValueError(
            f"{first_of(bad)} is not a date like 2024-01-31; correct it, or name the column in "
            f"{option('ignore_columns')} or {option('categorical_columns')}"
        )
    if (swappable := present & (fitting[0] != fitting[-1])).any():
        raise ValueError(
            f"{first_of(swappable[rows])} may start with the day or with the month; pass "
            f"{option('day_first', True)} or {option('day_first', False)}"
        )
    times = fitting[0][rows] + _seconds_of_day(cells)
    if to_the_second:
        (seconds,) = pc.extract_regex(cells, _SECONDS).flatten()
        times += seconds.cast(pa.float64()).fill_null(0).to_numpy()
        zones = pc.extract_regex(cells, _ZONE).flatten()[0].fill_null("")
        for zone in zones.unique().to_pylist():
            own = pc.equal(zones, zone).to_numpy()
            if (offsets := _offsets(zone, times[own])) is None:
                raise ValueError(
                    f"{first_of(own)} has the time zone {quoted(zone)}, which is unknown or "
                    "ambiguous; write the zones as offsets or places: -06:00 or America/Chicago"
                )
            times[own] -= offsets
    return times


def _offsets(zone: str, times: np.ndarray) -> np.ndarray | float | None:
    """From UTC, in seconds. An hour that comes twice, as summer time ends, is the later one."""
    if found := _OFFSET.match(zone):
        return int(found[1] + "1") * (3600 * int(found[2]) + 60 * int(found[3] or 0))
    if zone.upper() in _ZONES:
        return 3600 * _ZONES[zone.upper()]
    if "/" in zone:
        local = np.nan_to_num(times).astype(np.int64)
        with contextlib.suppress(pa.ArrowInvalid):
            clocks = pa.array(local, pa.timestamp("s"))
            utc = pc.assume_timezone(clocks, zone, ambiguous="latest", nonexistent="latest")
            return local - utc.cast(pa.int64()).to_numpy()
    return None


def format_shown(cells: pa.ChunkedArray) -> str | None:
    """The order of day and month that a column's dates show, if any."""
    if cells.type != TEXT:
        return None
    counts = {n: pc.sum(pc.match_substring_regex(cells, p)).as_py() for n, p in _SHOWN_BY.items()}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _readings(day: str) -> tuple[float, float]:
    """The start of a day in seconds, if the day comes before the month, and if after it."""
    if not has_shape_of_date(day):
        return np.nan, np.nan
    text = re.sub(r"\W+", " ", day).lower().replace("sept ", "sep ")
    year = "%Y" if re.search(r"\d{4}", text) else "%y"
    forms = [[order, *_CLEAR_FORMS] for order in ("%d %m {}", "%m %d {}")]
    return _parsed(text, forms[0], year), _parsed(text, forms[1], year)


def _parsed(text: str, forms: list[str], year: str) -> float:
    for form in forms:
        with contextlib.suppress(ValueError):
            date = datetime.strptime(text, form.format(year)).replace(tzinfo=UTC)
            if year == "%y" and date.year >= _FIRST_SHORT_YEAR + 100:
                date = date.replace(year=date.year - 100)
            return date.timestamp()
    return np.nan


def _seconds_of_day(cells: pa.ChunkedArray) -> np.ndarray:
    hours, minutes, halves = pc.extract_regex(cells, _CLOCK).flatten()
    hours, minutes = (part.cast(pa.int64()).fill_null(0).to_numpy() for part in (hours, minutes))
    am, pm = (
        pc.starts_with(halves, letter, ignore_case=True).fill_null(False).to_numpy()
        for letter in "ap"
    )
    return 3600 * np.where(am | pm, hours % 12 + 12 * pm, hours) + 60 * minutes
