"""Which of a node table's columns are features, and which is the label."""

from typing import NamedTuple

import numpy as np

from crgnn.features.kinds import Kind, kind_of
from crgnn.io.labels import Labels
from crgnn.io.options import FEATURE_OPTIONS, LoadOptions
from crgnn.tables.lists import find_spread
from crgnn.tables.names import is_label_name
from crgnn.tables.table import Table, folded
from crgnn.wording import listed, option, quoted

_FEWEST_NUMBERS_BEFORE_A_LABEL = 5
_NO_CLASSES = (Kind.IDENTIFIER, Kind.TEXT, Kind.VECTOR)
_COMPARED_LABELS, _FEWEST_EQUAL_NUMBERS = 5_000, 30


class Roles(NamedTuple):
    features: dict[int, Kind]
    label: int | None


def assign_roles(
    table: Table,
    id_columns: tuple[int, ...],
    options: LoadOptions,
    outside: Labels | None,
    notes: list[str],
) -> Roles:
    """A column that may be a label is a feature only if the user names it as one.

    `outside` are the labels, if they came from elsewhere.
    """
    chosen, ignored, categorical, text, lists = (
        {at for column in options.columns(name) for at in find_spread(table, column)}
        for name in FEATURE_OPTIONS
    )
    wanted = chosen | categorical | text | lists
    label = None
    if options.label_column is not None and options.labels is None:
        label = table.find(options.label_column)
        if label in wanted or label == (id_columns or [None])[0]:
            raise ValueError(
                f"{quoted(table.names[label])} cannot be the label and have another use"
            )
    candidates = [
        at
        for at in range(len(table.columns))
        if (at in wanted or (not chosen and at not in id_columns)) and at not in {label, *ignored}
    ]
    forced = dict.fromkeys(categorical, Kind.CATEGORY) | dict.fromkeys(text, Kind.TEXT)
    forced |= dict.fromkeys(lists, Kind.LIST)
    kinds = {at: forced.get(at) or kind_of(table, at, wanted=at in wanted) for at in candidates}

    suspects = [
        at
        for at in sorted({*_possible_labels(table, kinds), *_copies_of(outside, table, kinds)})
        if at not in {label, *wanted, *ignored, *id_columns}
    ]
    classlike = [at for at in suspects if kinds.get(at) not in _NO_CLASSES]
    if label is None and options.labels is None and len(classlike) == 1:
        label = classlike[0]
    if left_out := [table.names[at] for at in suspects if at != label]:
        notes.append(
            f"ignored {listed(left_out)}: may be labels; {option('label_column')} or "
            f"{option('feature_columns')} decides"
        )
    asked = set(range(len(table.columns))) - {label, *id_columns, *candidates, *suspects}
    if asked:
        notes.append(f"ignored {listed([table.names[at] for at in sorted(asked)])}: as asked")
    # An empty column without a name is only a trailing separator.
    unnamed = {at for at in kinds if kinds[at] is Kind.EMPTY and not (table.header or {at: ""})[at]}
    return Roles({at: k for at, k in kinds.items() if at not in {*suspects, *unnamed}}, label)


def _copies_of(labels: Labels | None, table: Table, kinds: dict[int, Kind]) -> list[int]:
    """The columns with the labels' name, or with their values."""
    if labels is None:
        return []
    named = table.positions.get(folded(labels.column or ""), []) if table.header else []
    nodes = np.flatnonzero(labels.numbers >= 0)[:_COMPARED_LABELS]
    values = [folded(str(name)) for name in labels.classes[labels.numbers[nodes]]]
    if len(set(values)) < 2:
        return named
    return named + [
        at
        for at, kind in kinds.items()
        # A few numbers may agree by chance.
        if (kind is not Kind.NUMBER or len(nodes) >= _FEWEST_EQUAL_NUMBERS)
        and all(
            folded(str(table.columns[at][n].as_py())) == v
            for n, v in zip(nodes, values, strict=True)
        )
    ]


def _possible_labels(table: Table, kinds: dict[int, Kind]) -> list[int]:
    if table.header is not None:
        return [at for at, name in enumerate(table.names) if is_label_name(name, table.names)]
    # With no names to go by: a last column of words after many of numbers, as LINQS has it.
    filled = [at for at, kind in kinds.items() if kind is not Kind.EMPTY]
    numeric = [at for at in filled if kinds[at] is Kind.NUMBER]
    wide = len(numeric) >= _FEWEST_NUMBERS_BEFORE_A_LABEL and numeric == filled[:-1]
    return filled[-1:] if wide and kinds[filled[-1]] in (Kind.CATEGORY, Kind.LIST) else []
