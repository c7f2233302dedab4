"""Which cells of a column of labels or keys stand for no value, where that is in doubt."""

import json
import re
from typing import Any

from crgnn.ingest.sources import Source
from crgnn.tables import lists
from crgnn.tables.numbers import is_missing, is_number, takes_na_as_a_value
from crgnn.tables.table import folded
from crgnn.wording import listed, option, quoted

_NO_LABEL = {"unknown", "unlabeled", "unlabelled", "unassigned", "unclassified", "undefined"}
_NO_LABEL |= {"missing", "notknown", "nolabel", "tbd", "unk", "unspecified", "notspecified"}
_NO_LABEL |= {"notavailable", "nodata", "unbekannt", "inconnu", "desconocido", "desconhecido"}
_NO_LABEL |= {"sconosciuto", "onbekend", "неизвестно", "未知", "不明"}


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
    doubtful = [v for v in values if is_label and re.sub(r"[\W_]", "", folded(v)) in _NO_LABEL]
    negative = [value for value in classes if re.fullmatch(r"-\d+", value)]
    # With one other class, -1 is the negative one. So is a dash beside a plus.
    if is_label and len(negative) == 1 and len(classes) > 2:
        doubtful += negative
    if is_label and "-" in values and "+" not in values:
        doubtful.append("-")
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
    doubtful += section.missing.get(name, [])
    words = [*{word.lower(): word for word in reversed(doubtful)}.values()][::-1]
    thing = "class" if is_label else "node"
    ways = [option("missing_labels", value) for value in (",".join(words), "")]
    if source.is_written:
        key, *cells = (json.dumps(own, ensure_ascii=False) for own in (name, *words))
        ways = [f"missing = {{ {key} = [{own}] }}" for own in (", ".join(cells), "")]
    raise ValueError(
        f"{table.source}: {listed(words)} in {quoted(name)} may be a {thing} or stand for none; "
        f"give {ways[0]} if it stands for none, and else {ways[1]}"
    )
