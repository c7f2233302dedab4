"""Whether an edge's source and target are of two types, and which column holds which."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from crgnn.ingest.guesses import type_names
from crgnn.ingest.schema_sections import EdgeSection
from crgnn.ingest.sources import EdgeSource
from crgnn.runtime.row_blocks import row_blocks
from crgnn.tables import ids
from crgnn.tables.table import Storage, Table
from crgnn.wording import ONE_TYPE, option, quoted

_FEWEST_EDGES = 8  # A few edges share no id by chance.
_SAMPLED_ROWS = 1 << 15  # Of a million nodes, a thousand would be in both columns.
_UNNAMED_SETS = ("source", "target")
_ROLES = ("source_column", "target_column")


def infer(sources: list[EdgeSource], by_type: bool, notes: list[str]) -> tuple[str, str] | None:
    """Gives edge tables with one set of ids their types. Returns the columns that name two.

    They are two if the header names two things, and an id is in both or there is data `by_type`.
    """
    first = sources[0]
    header = None if first.is_converted else first.rows.header
    names = [first.rows.names[at] for at in first.endpoints] if header else []
    plainly = bool(names) and type_names.are_plainly_different(*names)
    types, columns = _type_names(names), " and ".join(map(quoted, names))
    sample = _endpoints([(own, own.rows.sample(_SAMPLED_ROWS)) for own in sources], edges_only=True)
    shared, *repeat = _overlap(sample, None)
    may_differ = plainly or (bool(names) and type_names.may_be_different(*names))
    if may_differ and not shared and any(len(own.rows) > _SAMPLED_ROWS for own in sources):
        shared = _overlap(_endpoints([(own, own.rows) for own in sources]), first.rows.storage)[0]
    are_two = plainly and (shared or by_type)
    for source in sources:
        source.section.types = types if are_two else (ONE_TYPE, ONE_TYPE)
    if are_two:
        one = option("types", ONE_TYPE)
        notes.append(
            f"{columns} name different things, so their ids are kept apart; {one} makes them "
            "one type"
        )
        return names[0], names[1]
    if may_differ and shared:
        two = option("types", ",".join(types))
        notes.append(
            f"took an id in {columns} for one node; if they are different things, pass {two}"
        )
    # The edges of a tree of one level share no id either, but one of its columns has no repeats.
    unlikely = all(repeat) and sum(map(len, sample[0])) >= _FEWEST_EDGES
    if (
        not shared
        and (plainly or unlikely)
        and all(own.find("relation") is None for own in sources)
    ):
        first.section.bipartite = types
    return None


def _endpoints(
    tables: list[tuple[EdgeSource, Table]], edges_only: bool = False
) -> list[list[pa.ChunkedArray]]:
    """The columns of sources, and those of targets."""
    found: list[list[pa.ChunkedArray]] = [[], []]
    for source, table in tables:
        if edges_only and (at := source.find("is_edge")) is not None:
            table = table.without(np.flatnonzero(~table.columns[at].to_numpy()))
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
