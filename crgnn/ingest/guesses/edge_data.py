"""What an edge table says beside its endpoints: times, ratings, and columns to summarise."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from crgnn.features.kinds import USED_KINDS, Kind
from crgnn.ingest import cutoff, edge_values
from crgnn.ingest.guesses import cell_formats
from crgnn.ingest.guesses.column_kinds import kind_of
from crgnn.ingest.schema_sections import IGNORE
from crgnn.ingest.sources import EdgeSource
from crgnn.tables import column_names as names
from crgnn.tables import dates
from crgnn.tables.ratings import are_ratings, read_ratings
from crgnn.tables.table import Table, folded, words_of
from crgnn.wording import counted, listed, option, quoted

_FORMATS = {Kind.NUMBER: cell_formats.of_numbers, Kind.DATE: cell_formats.of_dates}
_FEWEST_COUNTED = 10  # Rows. Fewer may be 1, 2, 3 by chance.
_USUAL_TOPS, _FEWEST_LEVELS = (5, 10), 4  # Of a scale of ratings.


def settle_times(source: EdgeSource, others: list[int], as_of: Any, notes: list[str]) -> int | None:
    at = source.find("time")
    if at is None and as_of is not None:
        at = _find_times(source, others)
    elif at is None and source.needs_times:
        stated = [*source.section.columns, *source.section.ignore_edge_columns]
        at = _find_times(source, sorted({*others} - {*map(source.rows.find, stated)}))
    if at is not None:
        source.section.time_column = source.rows.reference(at)
        cell_formats.infer(source, {at: cell_formats.of_times})
        if as_of is not None:
            cutoff.drop_later_rows(source, as_of, notes)
    return at


def _find_times(source: EdgeSource, others: list[int]) -> int | None:
    """For a cut-off or dated labels, if no column was named: the only one that plainly has them."""
    table = source.rows
    found = [at for at in others if kind_of(table, at, wanted=False) is Kind.DATE]
    found = found or [at for at in others if names.is_time_name(table.names[at])]
    found = found or [at for at in others if _holds_compact_dates(table, at)]
    if len(found) > 1:
        raise ValueError(
            f"{table.source} has times in {listed([table.names[at] for at in found])}: say which "
            f"of them dates a row with {option('time_column')}"
        )
    return found[0] if found else None


def _holds_compact_dates(table: Table, at: int) -> bool:
    is_named = {"date", "day", "month", "dt", "at", "on"} & {*words_of(table.names[at])}
    return bool(is_named) and dates.are_compact(table, at)


def _find_ratings(source: EdgeSource, others: list[int]) -> int | None:
    table, section = source.rows, source.section
    if section.rating_column is not None or section.ratings is False or source.is_settled:
        return source.find("rating")
    ignored = {*map(table.find, section.ignore_edge_columns), *map(table.find, section.columns)}
    named = (at for at in others if names.is_rating_name(table.names[at]) and at not in ignored)
    return next((at for at in named if are_ratings(table, at)), None)


def settle_ratings(source: EdgeSource, others: list[int], notes: list[str]) -> int | None:
    section = source.section
    if (at := _find_ratings(source, others)) is None:
        section.refuse(["rating_threshold"], f"needs {option('rating_column')}")
        return None
    section.rating_column = source.rows.reference(at)
    cell_formats.infer(source, {at: cell_formats.of_numbers})
    if section.rating_threshold is None:
        section.rating_threshold = source.earlier.get("rating_threshold")
    if section.rating_threshold is None:
        section.rating_threshold = _above_the_middle(cutoff.judged_column(source, at))
    likes = sum(int(source.are_liked(own).sum()) for _, own in source.rows.chunks())
    if not likes:
        raise ValueError(
            f"{source.rows.source} has no rating of at least {section.rating_threshold:g}, and so "
            f"no edge: lower {option('rating_threshold')}, or pass {option('ratings', False)}"
        )
    notes.append(
        f"ratings: {quoted(source.rows.names[at])}; {counted(likes, 'like')} of at least "
        f"{section.rating_threshold:g}, and {counted(len(source.rows) - likes, 'dislike')}, which "
        f"make no edge; {option('rating_threshold')} changes that"
    )
    return at


def _above_the_middle(table: Table) -> float:
    """Of a scale that is signed, or else starts at 0 or at one star."""
    lowest, levels, step = math.inf, np.empty(0), 1.0
    for ratings in _ratings(table):
        lowest, levels = ratings.min(initial=lowest), np.union1d(levels, np.ceil(2 * ratings) / 2)
        step = next((own for own in (1, 0.5) if own <= step and not (ratings % own).any()), 0)
    for top in _USUAL_TOPS:  # A lone 55 or 99 is a slip or a code.
        if (levels <= top).sum() >= _FEWEST_LEVELS and not (levels[levels > top] <= 3 * top).any():
            levels = levels[levels <= top]
    highest = levels.max(initial=0)
    if lowest == -1 and highest >= min(_USUAL_TOPS):  # It stands for "not rated".
        lowest = levels[1]
    start = 1 if lowest > 0 and highest > 1 else 0
    middle = 0.0 if lowest < 0 else (start + highest) / 2
    return float(step * (middle // step + 1) if step else middle)


def _ratings(table: Table) -> Iterator[np.ndarray]:
    for _, chunk in table.chunks():
        ratings = read_ratings(chunk, 0)
        yield ratings[~np.isnan(ratings)]


def settle_columns(source: EdgeSource, others: list[int], hint: str, notes: list[str]) -> None:
    """Fills in the kind of each of the `others`. A saved model reads those that it read."""
    table, section = source.rows, source.section
    stated = {table.find(column): word for column, word in section.columns.items()}
    stated |= dict.fromkeys(map(table.find, section.ignore_edge_columns), IGNORE)
    before = {folded(name): word for name, word in source.earlier.get("columns", {}).items()}
    kept = [*map(table.find, section.keep_edge_columns)]
    section.keep_edge_columns = [table.names[at] for at in kept]
    words, left_out = {}, defaultdict[str, list[str]](list)
    # A weight or a rating is summarised too, unless it is ignored.
    others = others + [
        at
        for at in map(source.find, ("weight", "rating"))
        if at is not None
        and IGNORE in (stated.get(at), before.get(folded(str(table.reference(at)))))
    ]
    for at in others:
        word, why = stated.get(at), "as asked"
        if at in kept and word in (None, IGNORE):
            word, why = _guess(source, at, is_kept=True)
        elif word is None and section.edge_columns is False:
            word = IGNORE
        elif word is None and source.is_settled:
            word, why = before.get(folded(str(table.reference(at))), IGNORE), "not read before"
        elif word is None:
            word, why = _guess(source, at)
        if (kind := USED_KINDS.get(word)) in _FORMATS:
            cell_formats.infer(source, {at: _FORMATS[kind]})
        words[str(table.reference(at))] = word
        left_out[why] += [table.names[at]] * (word == IGNORE)
    section.columns, section.ignore_edge_columns = words, []
    used = [table.names[at] for at in edge_values.kinds_of(source) if at in others]
    lines = [f"edge columns: {listed(used)}"] * bool(used)
    lines += [
        f"ignored the edge columns {listed(own)}: {why}" for why, own in left_out.items() if own
    ]
    notes += [line + hint for line in lines[:1]] + lines[1:]


def _guess(source: EdgeSource, at: int, is_kept: bool = False) -> tuple[str, str]:
    """The column's word in the schema, and why it is ignored if it is."""
    table, name = source.rows, source.rows.names[at]
    kind = kind_of(cutoff.judged_column(source, at), 0, wanted=is_kept)
    if table.header and names.is_plain_label_name(name, table.names) and not is_kept:
        return IGNORE, f"may be labels; {option('keep_edge_columns')} uses them"
    if table.names.count(name) > 1:
        return IGNORE, "two have that name"
    is_numbered = table.header and names.is_row_number_name(table.header[at])
    if is_numbered or (len(table) >= _FEWEST_COUNTED and table.counts_rows(at)):
        return IGNORE, "row numbers"
    if kind is Kind.DATE and source.find("time") is not None:
        return IGNORE, "a second date may lie after the row's own"
    if kind not in edge_values.KINDS:
        return (
            IGNORE,
            f"{kind.value} cannot be summarised" if kind in USED_KINDS.values() else kind.value,
        )
    try:  # Nobody asked for the column, so a bad cell must not stop the run.
        if kind in _FORMATS:
            cell_formats.infer(source, {at: _FORMATS[kind]})
            for _, chunk in source.rows.chunks():
                edge_values.read_column(chunk, at, kind)
    except ValueError as error:
        return IGNORE, str(error).partition("; correct it")[0]
    return kind.name.lower(), ""
