"""Ratings as people write them: 4.5, 4/5, 4 stars, yes and no, like and dislike."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.tables.numbers import holds_numbers, is_missing, is_number, read_numbers
from crgnn.tables.table import Table
from crgnn.wording import listed, option, quoted

_WORDS = {
    "1": r"t|true|y|yes|liked?|(thumbs?[ _-]?)?up|positive|good",
    "5e-1": r"neutral",  # With either decimal mark.
    "0": r"f|false|n|no|disliked?|(thumbs?[ _-]?)?down|negative|bad",
}
_OUT_OF = r" ?(?:/|out of|of) ?(?P<top>\d+)(?:\.0)?$"
_SAMPLED_ROWS = 1 << 18


def are_ratings(table: Table, at: int) -> bool:
    """Whether most of a column's cells are. A film's PG-13 is none."""
    if table.is_opaque(at):
        return False
    cells = _in_digits(table.only(at).sample(_SAMPLED_ROWS), 0).text(0)
    counts = {own["values"]: own["counts"] for own in cells.value_counts().to_pylist()}
    votes = (n if is_number(cell) else -n for cell, n in counts.items() if not is_missing(cell))
    return sum(votes) > 0


def read_ratings(table: Table, at: int) -> np.ndarray:
    advice = f"; {option('ratings', False)} ignores the ratings"
    return read_numbers(_in_digits(table, at), 0, advice)


def _in_digits(table: Table, at: int) -> Table:
    if holds_numbers(own := table.columns[at]) and not pa.types.is_boolean(own.type):
        return table.only(at)
    cells = table.text(at).combine_chunks().dictionary_encode()
    typed = pc.replace_substring_regex(pc.utf8_lower(cells.dictionary), " ?stars?$", "")
    tops = {*pc.extract_regex(typed, _OUT_OF).flatten()[0].drop_null().to_pylist()}
    if len(tops) > 1:
        raise ValueError(
            f"{table.source}: the ratings in {quoted(table.names[at])} are out of "
            f"{listed(sorted(tops))}; put them on one scale, or pass {option('ratings', False)}"
        )
    typed = pc.replace_substring_regex(typed, _OUT_OF, "")
    for number, words in _WORDS.items():
        typed = pc.replace_substring_regex(typed, f"^({words})$", number)
    return replace(table.only(at), columns=[pa.chunked_array([typed.take(cells.indices)])])
