"""Which cells of a column of labels or keys stand for no value, where that is in doubt."""

from typing import Any

from crgnn.ingest.sources import Source
from crgnn.tables import lists
from crgnn.tables.numbers import is_missing, is_number, takes_na_as_a_value
from crgnn.tables.table import folded
from crgnn.wording import option, quoted

_NO_LABEL = {"unknown", "unlabeled", "unlabelled", "unassigned", "unclassified", "undefined"}
_NO_LABEL |= {"missing", "not known", "no label", "tbd"}


def infer(source: Source[Any], at: int, is_label: bool) -> None:
    """It lists in the schema those that are missing. Any list settles the doubts of its column."""
    table, section = source.rows, source.section
    name = table.names[at]
    settled = {table.names[table.find(column)]: own for column, own in section.missing.items()}
    if is_label and section.missing_labels:
        settled[name] = [str(value) for value in section.missing_labels if value != ""]
    section.missing = settled
    if name in settled:
        return
    values = table.text(at).unique().to_pylist()
    if mark := lists.FORMATS.get(table.format(at)):
        values = [*{item for cell in values for item in lists.items_of(cell, mark, True) or [""]}]
    classes = {value.removesuffix(".0") for value in values if not is_missing(value)}
    doubtful = [value for value in values if is_label and folded(value) in _NO_LABEL]
    others = classes - {"-1"}  # With one other class, -1 is the negative one.
    if is_label and "-1" in classes and len(others) > 1 and all(map(str.isdecimal, others)):
        doubtful.append("-1")
    na = [value for value in values if value.lower() == "na"]
    if na and all(map(is_number, classes)):
        section.missing[name] = na
    elif na and not takes_na_as_a_value(values):
        doubtful += na
    if not doubtful:
        return
    if name in (earlier := source.earlier.get("missing", {})):
        section.missing[name] = earlier[name]
        return
    word, thing = doubtful[0], "class" if is_label else "node"
    ways = [option("missing_labels", value) for value in (word, "")]
    if source.is_written:
        ways = [f"missing = {{ {name} = [{own}] }}" for own in (f'"{word}"', "")]
    raise ValueError(
        f"{table.source}: {quoted(word)} in {quoted(name)} may be a {thing} or stand for none; "
        f"give {ways[0]} if it stands for none, and else {ways[1]}"
    )
