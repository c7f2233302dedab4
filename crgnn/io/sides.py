"""Whether the two ends of the edges are two kinds of thing, where the user has not said."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc

from crgnn.graph import NodeTypes
from crgnn.io.options import LoadOptions
from crgnn.io.parts import Parts
from crgnn.tables import things
from crgnn.tables.ids import canonical
from crgnn.tables.table import Table
from crgnn.wording import listed, option, quoted

if TYPE_CHECKING:
    from crgnn.io.edge_table import EdgeTable

_FEWEST_EDGES = 8  # A few edges share no id by chance.
_UNNAMED_SIDES = ("source", "target")
SIDE_ATTRIBUTE = "bipartite"  # NetworkX's.


def with_ends_named_by_types(table: Table, options: LoadOptions) -> LoadOptions:
    """A column that is named after one of two types holds that type's ids, wherever it stands."""
    types = options.end_types
    if not types or types[0] == types[1] or not table.header:
        return options
    roles = ("source_column", "target_column")
    given = {role: table.find(column) for role in roles for column in options.columns(role)}
    named = {
        role: things.id_columns_of(n, table.header) for role, n in zip(roles, types, strict=True)
    }
    # A user's column must not be taken for the teacher's because both are people.
    exact = {
        at
        for at, column in enumerate(table.header)
        if any(things.is_named_after(column, n) for n in types)
    }
    for role, name in zip(roles, types, strict=True):
        free = [
            at
            for at in named[role]
            if at not in given.values()
            and (at not in exact or things.is_named_after(table.header[at], name))
        ]
        if free and role not in given:
            given[role] = free[0]
            chosen: Any = {role: table.names[free[0]]}
            options = replace(options, **chosen)
    return options


def are_crossed(end_names: tuple[str, str], options: LoadOptions) -> bool:
    """Whether the columns are such as item and customer, and the types user and product."""
    types = options.end_types
    if not types or options.source_column is not None or options.target_column is not None:
        return False
    straight, crossed = (
        sum(map(things.are_of_one_kind, n, types)) for n in (end_names, end_names[::-1])
    )
    return crossed > straight


def share_an_id(edges: "EdgeTable") -> bool:
    left, right = (canonical(end.unique()) for end in edges.ends)
    return bool(pc.any(pc.is_in(left, right)).as_py())


def to_keep_apart(
    edges: "EdgeTable", anyway: bool, notes: list[str], overlap: Callable[["EdgeTable"], bool]
) -> tuple[str, str] | None:
    """The types, if the header names two things and, unless `anyway`, an id is in both columns."""
    if edges.end_names is None:
        return None
    plainly = things.are_plainly_different(*edges.end_names)
    if not plainly and not things.may_be_different(*edges.end_names):
        return None
    shared, types = overlap(edges), _type_names(edges.end_names)
    columns = " and ".join(map(quoted, edges.end_names))
    if plainly and (shared or anyway):
        notes.append(
            f"{columns} name different things, so their ids are kept apart; "
            f"{option('types', 'node')} makes them one type"
        )
        return types
    if shared:
        notes.append(
            f"took an id in {columns} for one node; if they are different things, pass "
            f"{_as_option(types)}"
        )
    return None


def implied(
    pieces: Iterable[np.ndarray], nodes: int, end_names: tuple[str, str] | None, notes: list[str]
) -> NodeTypes | None:
    """Two sides, if a table's columns share no id. Each piece is 2 × E node numbers."""
    is_end, edges = np.zeros((2, nodes), bool), 0
    for sources, targets in pieces:
        is_end[0, sources] = is_end[1, targets] = True
        if is_end[1, sources].any() or is_end[0, targets].any():
            return None
        edges += len(sources)
    named = end_names is not None and things.are_plainly_different(*end_names)
    # The edges of a tree of one level share no id either.
    unlikely = edges >= _FEWEST_EDGES and edges > is_end.sum(axis=1).max()
    if not (named or unlikely):
        return None
    types = _type_names(end_names)
    if not is_end.any(axis=0).all():
        notes.append(
            "the two columns share no id, but a node without edges could be on either side: "
            f"{_as_option(types)} and a node table for each type tell them apart"
        )
        return None
    notes.append(
        f"the two columns share no id, so they are the sides {listed(types)}; "
        f"{_as_option(types)} also gives each its own features, and the files a type column"
    )
    return NodeTypes(types, is_end[1].astype(np.int32))


def marked_sides(parts: Parts) -> NodeTypes | None:
    """Those of a NetworkX graph, if every node has a side and no edge lies within one."""
    table = parts.node_table
    if (
        table is None
        or SIDE_ATTRIBUTE not in table.names
        or not isinstance(parts.edges, np.ndarray)
    ):
        return None
    cells = table.text(table.names.index(SIDE_ATTRIBUTE))
    values = sorted(cells.unique().to_pylist())
    if len(values) != 2 or "" in values:
        return None
    sides = pc.equal(cells, values[1]).to_numpy().astype(np.int32)
    across = (sides[parts.edges[0]] != sides[parts.edges[1]]).all()
    return NodeTypes(tuple(values), sides) if across else None


def _type_names(end_names: tuple[str, str] | None) -> tuple[str, str]:
    if end_names is None:
        return _UNNAMED_SIDES
    source, target = (re.sub(r"\W", "", things.type_name(name)) for name in end_names)
    return (source, target) if source and target and source != target else _UNNAMED_SIDES


def _as_option(types: tuple[str, str]) -> str:
    return option("types", ",".join(types))
