"""Whether an edge's source and target are of two types, and which column holds which."""

import math
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from crgnn.ingest.guesses import type_evidence, type_names
from crgnn.ingest.schema_sections import EdgeSection
from crgnn.ingest.sources import EdgeSource
from crgnn.runtime.row_blocks import row_blocks
from crgnn.tables import column_names, ids
from crgnn.tables.table import Storage, Table
from crgnn.wording import ONE_TYPE, option, quoted

_FEWEST_EDGES = 8  # A few edges share no id by chance.
_SAMPLED_ROWS = 1 << 15  # Of a million nodes, a thousand would be in both columns.
_TESTED_ROWS = 1 << 21
_UNNAMED_SETS = ("source", "target")
_ROLES = ("source_column", "target_column")


def infer(sources: list[EdgeSource], by_type: bool, notes: list[str]) -> tuple[str, str] | None:
    """Gives edge tables with one set of ids their types. Returns the columns that name two.

    They are two if the header names two things, and an id is in both or there is data `by_type`.
    Whole numbers under any other header must not look like two counts of different things.
    """
    first = sources[0]
    header = None if first.is_converted else first.rows.header
    names = [first.rows.names[at] for at in first.endpoints] if header else []
    declared = [column_names.declared(name, "type") for name in names]
    is_declared = bool(names) and all(declared)
    plainly = (
        declared[0] != declared[1]
        if is_declared
        else bool(names) and type_names.are_plainly_different(*names)
    )
    types = _type_names(declared if is_declared else names)
    columns = " and ".join(map(quoted, names))
    sample = _endpoints([(own, own.rows.sample(_SAMPLED_ROWS)) for own in sources])
    shared, *repeat = _overlap(sample, None)
    if plainly and not is_declared and not by_type and max(map(len, names)) == 1:
        # Temporal benchmarks head any graph's endpoints u and i.
        plainly = (own := _whole_numbers(sample)) is None or not type_evidence.is_mutual(*own)
    is_open = not (plainly or is_declared or (names and type_names.are_of_one_type(*names)))
    numbers = _whole_numbers(sample) if is_open else None
    may_share = plainly or (numbers is not None and numbers.min(1).max() <= numbers.max(1).min())
    is_sampled = any(len(own.rows) > _SAMPLED_ROWS for own in sources)
    if may_share and not shared and is_sampled:
        shared = _overlap(_endpoints([(own, own.rows) for own in sources]), first.rows.storage)[0]
    if (
        shared
        and numbers is not None
        and _may_meet_by_chance(numbers, names, sources if is_sampled else [])
    ):
        raise ValueError(
            f"{first.rows.source}: nothing shows that a number means the same node in both "
            f"columns; pass {option('types', ','.join(types))} if they hold different things, "
            f"such as users and items, and else {option('types', ONE_TYPE)}"
        )
    are_two = plainly and (shared or by_type or is_declared)
    for source in sources:
        source.section.types = types if are_two else (ONE_TYPE, ONE_TYPE)
    if are_two:
        one = option("types", ONE_TYPE)
        notes.append(
            f"{columns} name different things, so their ids are kept apart; {one} makes them "
            "one type"
        )
        return names[0], names[1]
    # The edges of a tree of one level share no id either, but one of its columns has no repeats.
    unlikely = all(repeat) and sum(map(len, sample[0])) >= _FEWEST_EDGES
    if (
        not shared
        and (plainly or unlikely)
        and all(own.find("relation") is None for own in sources)
    ):
        first.section.bipartite = types
    return None


def _may_meet_by_chance(sample: np.ndarray, names: list[str], sources: list[EdgeSource]) -> bool:
    """The `sources` are given if the sample is not all their rows. Two names lower the bar."""
    is_hinted = bool(names) and type_names.are_unrelated(*names)
    is_suspect = type_evidence.may_be_two_types(sample[0], sample[1], 0.05 if is_hinted else 0.001)
    signs = np.unique(np.sign(sample[0] - sample[1]))
    if is_hinted:
        is_suspect |= 0 in signs
    elif len(signs) == 1:  # Every edge starts at its lower number, as in a head of a sorted list.
        is_suspect &= bool(sources) or 0 in signs
    if not (is_suspect or (names and type_names.may_be_different(*names))):
        return False
    if type_evidence.shows_one_type(*sample):
        return False
    # Of a large table, the edges among every so many numbers.
    step, parts = math.ceil((sum(len(own.rows) for own in sources) / _TESTED_ROWS) ** 0.5), []
    for piece in ((own, chunk) for own in sources for _, chunk in own.rows.chunks()):
        if (numbers := _whole_numbers(_endpoints([piece]))) is None:
            return False
        parts.append(numbers[:, (numbers % step == 0).all(axis=0)])
    return not (parts and (every := np.hstack(parts)).size and type_evidence.shows_one_type(*every))


def _whole_numbers(sides: list[list[pa.ChunkedArray]]) -> np.ndarray | None:
    """2 × E, if the ids are such."""
    try:
        found = [
            np.concatenate([own.cast(pa.int64()).to_numpy() for own in side]) for side in sides
        ]
    except pa.ArrowInvalid:
        return None
    return np.stack(found) if len(found[0]) else None


def _endpoints(tables: list[tuple[EdgeSource, Table]]) -> list[list[pa.ChunkedArray]]:
    """The columns of sources, and those of targets, in the rows that are edges."""
    found: list[list[pa.ChunkedArray]] = [[], []]
    for source, table in tables:
        table = table.without(np.flatnonzero(np.logical_not(source.are_edges(table))))
        for side, at in enumerate(source.endpoints):
            found[side].append(ids.id_cells(table, at))
    return found


def _overlap(
    sides: list[list[pa.ChunkedArray]], storage: Storage | None
) -> tuple[bool, bool, bool]:
    """Whether an id is on both sides, and whether each side has an id twice."""
    numbers, distinct = ids.number([*sides[0], *sides[1]], storage, ordered=False)
    seen = np.zeros((2, len(distinct)), bool)
    for at, own in enumerate(numbers):
        for rows in row_blocks(len(own), 1):
            seen[int(at >= len(sides[0])), own[rows]] = True
    repeats = seen.sum(axis=1) < sum(map(len, sides[0]))
    return bool(seen.all(axis=0).any()), bool(repeats[0]), bool(repeats[1])


def _type_names(columns: list[str]) -> tuple[str, str]:
    names = [re.sub(r"\W", "", type_names.type_name(column)) for column in columns]
    return (names[0], names[1]) if len(set(filter(None, names))) == 2 else _UNNAMED_SETS


def named_after_types(table: Table, section: EdgeSection) -> EdgeSection:
    """A column that is named after one of two types holds that type's ids, wherever it stands."""
    types, header, section = section.types, table.header, replace(section)
    if not types or types[0] == types[1] or not header:
        return section
    taken = [table.find(c) for c, key in section.named_columns().items() if key in _ROLES]
    for role, name in zip(_ROLES, types, strict=True):
        # A user's column must not be taken for the teacher's because both are people.
        free = [
            at
            for at in type_names.id_columns_of(name, header)
            for owners in [[own for own in types if type_names.is_named_after(header[at], own)]]
            if at not in taken and (not owners or name in owners)
        ]
        if free and getattr(section, role) is None:
            taken.append(free[0])
            setattr(section, role, table.names[free[0]])
    return section


def are_crossed(columns: list[str], section: EdgeSection) -> bool:
    """Whether the columns are such as item and customer, and the types user and product."""
    if not (types := section.types) or not set(_ROLES).isdisjoint(section.named_columns().values()):
        return False
    straight, crossed = (
        sum(map(type_names.are_of_one_kind, n, types)) for n in (columns, columns[::-1])
    )
    return crossed > straight
