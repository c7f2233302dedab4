"""Which of a node table's columns are features and of what kind, and which is the label."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.features.kinds import USED_KINDS, Kind
from crgnn.features.table_encoder import names_read_by, parse_columns
from crgnn.ingest import cutoff, labels
from crgnn.ingest.guesses import cell_formats, id_columns, missing_values
from crgnn.ingest.guesses.column_kinds import kind_of
from crgnn.ingest.guesses.headers import Columns
from crgnn.ingest.schema_sections import FEATURE_KEYS, IGNORE, LabelSection, NodeSection, refuse
from crgnn.ingest.sources import NodeSource, Source, ids_of
from crgnn.runtime.row_blocks import sampled_rows
from crgnn.tables.column_names import is_label_name, is_plain_label_name
from crgnn.tables.databases.database import DatabaseTable
from crgnn.tables.lists import find_spread, vector_name
from crgnn.tables.table import TEXT, Column, Table, folded, repeated
from crgnn.wording import listed, option, quoted

_FEWEST_NUMBERS_BEFORE_A_LABEL = 5
_NO_CLASSES = (Kind.IDENTIFIER, Kind.TEXT, Kind.VECTOR)
_COMPARED_LABELS, _FEWEST_EQUAL_NUMBERS = 5_000, 30
_FORCED = {
    "categorical_columns": Kind.CATEGORY,
    "text_columns": Kind.TEXT,
    "list_columns": Kind.LIST,
}
_FORMATS = {Kind.NUMBER: cell_formats.of_numbers, Kind.DATE: cell_formats.of_dates}


def kinds_of(table: Table, section: NodeSection) -> dict[int, Kind]:
    """Of the features that a schema lists. Parquet's vectors are columns of numbers already."""
    found = {}
    for column, word in section.columns.items():
        for at in find_spread(table, column) if word != IGNORE else ():
            is_element = word == "vector" and table.names[at] != vector_name(table.names[at])
            found[at] = Kind.NUMBER if is_element else USED_KINDS[word]
    return dict(sorted(found.items()))


def infer(source: NodeSource, find_references: Callable[[], Columns], notes: list[str]) -> None:
    """A column that may be a label is a feature only if the user names it as one."""
    section = source.section
    if source.labels:
        known = find_references()
        known = known if source.table is None or source.numbered else [ids_of(source), *known]
        _infer_label_table(source.labels, known, notes)
    elif section.labels is None:
        section.refuse(["labels_header"], f"needs {option('labels')}")
    if source.table is None:
        needs = "needs a 'table'" if source.is_written else f"needs {option('nodes')}"
        refuse({"header" if source.is_written else "nodes_header": section.header}, needs)
        section.refuse([*FEATURE_KEYS, *section.COLUMN_KEYS * (section.labels is None)], needs)
        section.separator = section.decimal = section.day_first = None
        return
    table, keys = source.table, [source.table.find(column) for column in section.keys]
    named = {key: _find_all(table, getattr(section, key)) for key in FEATURE_KEYS}
    guesses = {
        at: partial(cell_formats.of_keys, is_list=at in named["list_columns"]) for at in keys
    }
    named["list_columns"] -= {*keys}  # Keys are edges, and features only if they are named so.
    reserved = {
        *keys,
        *id_columns.id_like_columns(source),
        *(table.find(c) for c in (section.time_column, section.label_time_column) if c is not None),
        *(source.numbered.marks if source.numbered else ()),
    }
    kinds, label, left_out = _roles(source, named, reserved)
    if isinstance(section.table, DatabaseTable):
        kinds = _without_misfits(source, kinds)
    if source.fitted:
        label, left_out = _for_model(source, label, named["ignore_columns"], reserved)
    source.notes += [f"ignored {listed(names)}: {why}" for why, names in left_out.items() if names]
    section.label_column = None if label is None else table.reference(label)
    unused = dict.fromkeys(set(range(len(table.columns))) - {label, *reserved}, IGNORE)
    section.columns = _by_name(table, unused | {at: k.name.lower() for at, k in kinds.items()})
    parsers = {at: _FORMATS[kind] for at, kind in kinds.items() if kind in _FORMATS}
    parsers |= {} if label is None or section.classes else {label: cell_formats.of_labels}
    cell_formats.infer(source, parsers | guesses | _of_label_times(source))
    for at in keys if label is None or section.classes else [*keys, label]:
        missing_values.infer(source, at, is_label=at == label)


def _without_misfits(source: NodeSource, kinds: dict[int, Kind]) -> dict[int, Kind]:
    """A database is not corrected for one run, so numbers with a K1A among them are words."""
    found, stated = dict(kinds), kinds_of(source.rows, source.section)
    for at in (at for at, kind in kinds.items() if kind in _FORMATS and at not in stated):
        try:
            cell_formats.infer(source, {at: _FORMATS[kinds[at]]})
            for _, chunk in source.rows.chunks():
                parse_columns(chunk, {at: kinds[at]})
        except ValueError as error:
            if is_words := found.pop(at) is Kind.NUMBER and source.rows.columns[at].type == TEXT:
                found[at] = Kind.CATEGORY
            outcome = "holds categories" if is_words else "is ignored"
            source.notes.append(f"{str(error).partition('; ')[0]}, so the column {outcome}")
    return dict(sorted(found.items()))


def _find_all(table: Table, columns: Iterable[Column]) -> set[int]:
    return {at for column in columns for at in find_spread(table, column)}


def _roles(
    source: NodeSource, named: dict[str, set[int]], reserved: set[int]
) -> tuple[dict[int, Kind], int | None, dict[str, list[str]]]:
    """The features, the label, and the names of the other columns by why they are left out."""
    table, section = source.rows, source.section
    forced = {at: kind for key, kind in _FORCED.items() for at in named[key]}
    chosen, listed_kinds = named["feature_columns"], kinds_of(table, section)
    wanted = chosen | forced.keys()
    ignored = (
        _find_all(table, section.columns) - listed_kinds.keys() - wanted | named["ignore_columns"]
    )
    label = None
    if section.label_column is not None and section.labels is None:
        label = table.find(section.label_column)
        if label in wanted or (
            section.id_column is not None and label == table.find(section.id_column)
        ):
            raise ValueError(
                f"{quoted(table.names[label])} cannot be the label and have another use"
            )
    unreserved = set(range(len(table.columns))) - reserved | listed_kinds.keys()
    kinds = {
        at: forced.get(at)
        or listed_kinds.get(at)
        or kind_of(cutoff.judged_column(source, at), 0, wanted=at in wanted)
        for at in sorted((wanted if chosen else wanted | unreserved) - {label, *ignored})
    }
    copies = _copies_of_labels(source, kinds)
    suspects = copies | _possible_labels(table, kinds) - listed_kinds.keys()
    suspects -= {label, *wanted, *ignored, *reserved}
    classlike = [at for at in suspects if kinds.get(at) not in _NO_CLASSES]
    was_chosen = not {*FEATURE_KEYS[:2]}.isdisjoint(source.earlier.get("stated", ()))
    was_left_out = was_chosen and any(
        table.names[at] in source.earlier.get("columns", ()) for at in classlike
    )
    may_guess = source.may_guess_label and section.labels is None and not was_left_out
    if label is None and may_guess and len(classlike) == 1:
        label = classlike[0]
    # `columns` takes the place of the lists, but only they admit a copy of the label.
    for key in FEATURE_KEYS:
        if key == "ignore_columns" or named[key].isdisjoint(copies):
            setattr(section, key, [])

    left_out = defaultdict(list)
    flags = f"{option('label_column')} or {option('feature_columns')}"
    for at in sorted(set(range(len(table.columns))) - {label} - (reserved - kinds.keys())):
        # An empty column without a name is only a trailing separator.
        is_trailing = kinds.get(at) is Kind.EMPTY and not (table.header and table.header[at])
        if at in suspects:
            left_out[f"may be labels; {flags} decides"].append(table.names[at])
        elif kinds.get(at) not in USED_KINDS.values() and not is_trailing:
            left_out[kinds[at].value if at in kinds else "as asked"].append(table.names[at])
    used = {at: kind for at, kind in kinds.items() if kind in USED_KINDS.values()}
    return {at: kind for at, kind in used.items() if at not in suspects}, label, left_out


def _for_model(
    source: NodeSource, label: int | None, ignored: set[int], reserved: set[int]
) -> tuple[int | None, dict[str, list[str]]]:
    """A saved model reads its own columns, which can have no other role."""
    assert source.fitted
    table, read = source.rows, names_read_by(source.fitted.table_encoder)
    labelled = [table.names[label]] if label is not None and source.section.label_column else []
    if source.labels:
        labelled = [source.labels.rows.names[labels.column_of(source.labels)]]
    for names, fault in (
        (labelled, "is no fair label"),
        ([table.names[at] for at in ignored], "cannot be ignored"),
    ):
        for name in (name for name in names if folded(name) in read):
            raise ValueError(
                f"the model reads {quoted(name)} as a feature, so it {fault}: train the model "
                f"again with {option('ignore_columns', name)}"
            )
    unread = {at: name for at, name in enumerate(table.names) if folded(name) not in read}
    others = [name for at, name in unread.items() if at not in {label, *reserved}]
    return label if label in unread else None, {"not read by the model": others}


def _by_name(table: Table, words: dict[int, str]) -> dict[str, str]:
    """The elements of a vector share one entry, if all of them are numbers or are ignored."""
    by_vector = defaultdict(list)
    for at in sorted(words):
        by_vector[vector_name(table.names[at])].append(at)
    found = {}
    for name, own in by_vector.items():
        kinds = {words[at] for at in own}
        if folded(name) not in table.positions and kinds in ({"number"}, {IGNORE}):
            found[name] = IGNORE if IGNORE in kinds else "vector"
        else:
            found |= {str(table.reference(at)): words[at] for at in own}
    return found


def _infer_label_table(source: Source[LabelSection], known: Columns, notes: list[str]) -> None:
    id_columns.infer_keyed(source, "labels_header", known, notes)
    table, section = source.rows, source.section
    times = _of_label_times(source)
    if section.label_column is None:
        others = {*range(len(table.columns))} - {*id_columns.id_like_columns(source), *times}
        if times and not others:  # Every row is one to predict.
            table = source.table = table.with_columns(
                ["label"], [repeated(pa.scalar("", TEXT), len(table))]
            )
            others = {len(table.columns) - 1}
        found = [at for at in sorted(others) if pc.any(pc.not_equal(table.text(at), "")).as_py()]
        found = found or sorted(others) * bool(times)
        found = [at for at in found if is_label_name(table.names[at], table.names)] or found
        if len(found) != 1:
            raise ValueError(
                f"{table.source} has the columns {listed(table.names)}: name the one with the "
                f"labels with {option('label_column')}"
                + f", or one of dates with {option('label_time_column')}"
                * (not times)
            )
        section.label_column = table.reference(found[0])
        if not times:
            _refuse_unnamed_dates(source, others - {*found})
    cell_formats.infer(source, {labels.column_of(source): cell_formats.of_labels} | times)
    missing_values.infer(source, labels.column_of(source), is_label=True)


def _refuse_unnamed_dates(source: Source[LabelSection], columns: set[int]) -> None:
    """A node's labels of several dates would be taken for several labels at once."""
    table = source.rows
    dated = [at for at in sorted(columns) if kind_of(table, at, wanted=False) is Kind.DATE]
    if dated and len(ids_of(source).unique()) < len(table):
        raise ValueError(
            f"{table.source} has dates, and several rows of a node: pass "
            f"{option('label_time_column', table.names[dated[0]])}, or "
            f"{option('label_column', source.section.label_column)} if all its labels hold at once"
        )


def _of_label_times(source: Source[Any]) -> dict[int, cell_formats.Guess]:
    column = source.section.label_time_column
    return {} if column is None else {source.rows.find(column): cell_formats.of_times}


def _copies_of_labels(source: NodeSource, kinds: dict[int, Kind]) -> set[int]:
    """The columns with the name or the values of labels that came from elsewhere."""
    table = source.rows
    if not (outside := labels.of_rows(source)):
        return set()
    named = table.positions.get(folded(outside.column or ""), []) if table.header else []
    rows = np.flatnonzero(outside.numbers[: len(table)] >= 0)
    rows = rows[sampled_rows(len(rows), _COMPARED_LABELS)]
    values = [folded(str(name)) for name in outside.classes[outside.numbers[rows]]]
    return set(named) | {
        at
        for at, kind in kinds.items()
        # A few numbers may agree by chance.
        if len(set(values)) > 1
        and (kind is not Kind.NUMBER or len(rows) >= _FEWEST_EQUAL_NUMBERS)
        and all(
            folded(str(table.columns[at][n].as_py())) == v
            for n, v in zip(rows, values, strict=True)
        )
    }


def _possible_labels(table: Table, kinds: dict[int, Kind]) -> set[int]:
    if table.header is not None:
        return {at for at, name in enumerate(table.names) if is_plain_label_name(name, table.names)}
    # With no names to go by: a last column of words after many of numbers, as LINQS has it.
    filled = [at for at, kind in kinds.items() if kind is not Kind.EMPTY]
    numeric = [at for at in filled if kinds[at] is Kind.NUMBER]
    wide = len(numeric) >= _FEWEST_NUMBERS_BEFORE_A_LABEL and numeric == filled[:-1]
    return {*filled[-1:]} if wide and kinds[filled[-1]] in (Kind.CATEGORY, Kind.LIST) else set()
